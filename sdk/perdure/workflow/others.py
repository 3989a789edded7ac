"""Other runs: children, workflows known by their id, and the run that continues this one."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar, Unpack, overload

from perdure.signatures import UNSET, arguments
from perdure.workflow.definitions import workflow_target
from perdure.workflow.handlers import handler_target
from perdure.workflow.interceptors import ContinueAsNewInput, SignalExternalWorkflowInput, StartChildWorkflowInput
from perdure.workflow.options import ChildWorkflowConfig, ContinueAsNewConfig
from perdure.workflow.runtime import externals
from perdure.workflow.runtime.children import ChildWorkflowHandle
from perdure.workflow.runtime.current import writable_run
from perdure.workflow.state import uuid4

W = TypeVar("W")  # A workflow's class.
R = TypeVar("R")  # Its result.
A = TypeVar("A")


@overload
async def start_child_workflow(
    workflow: Callable[[W, A], Awaitable[R]], arg: A, **options: Unpack[ChildWorkflowConfig]
) -> ChildWorkflowHandle[W, R]: ...
@overload
async def start_child_workflow(
    workflow: Callable[..., Awaitable[R]], *, args: Sequence[Any] = (), **options: Unpack[ChildWorkflowConfig]
) -> ChildWorkflowHandle[Any, R]: ...
@overload
async def start_child_workflow(
    workflow: str,
    arg: Any = ...,
    *,
    args: Sequence[Any] = (),
    result_type: Any = None,
    **options: Unpack[ChildWorkflowConfig],
) -> ChildWorkflowHandle[Any, Any]: ...
async def start_child_workflow(
    workflow: Any, arg: Any = UNSET, *, args: Sequence[Any] = (), result_type: Any = None, **options: Any
) -> Any:
    """Returns once the child has started. Its id is a fresh one unless `id` is given."""
    run, target = writable_run("start child workflow"), workflow_target(workflow)
    input = StartChildWorkflowInput(
        workflow=target.name,
        id=options.pop("id", None) or str(uuid4()),
        args=arguments(arg, args),
        arg_types=target.arg_types,
        ret_type=result_type or target.result_type,
        **options,
    )
    return await run.outbound.start_child_workflow(input)


@overload
async def execute_child_workflow(
    workflow: Callable[[W, A], Awaitable[R]], arg: A, **options: Unpack[ChildWorkflowConfig]
) -> R: ...
@overload
async def execute_child_workflow(
    workflow: Callable[..., Awaitable[R]], *, args: Sequence[Any] = (), **options: Unpack[ChildWorkflowConfig]
) -> R: ...
@overload
async def execute_child_workflow(
    workflow: str,
    arg: Any = ...,
    *,
    args: Sequence[Any] = (),
    result_type: Any = None,
    **options: Unpack[ChildWorkflowConfig],
) -> Any: ...
async def execute_child_workflow(
    workflow: Any, arg: Any = UNSET, *, args: Sequence[Any] = (), result_type: Any = None, **options: Any
) -> Any:
    """Starts a child and waits for its result, or raises `ChildWorkflowError`."""
    return await (await start_child_workflow(workflow, arg, args=args, result_type=result_type, **options))


@dataclass(frozen=True)
class ExternalWorkflowHandle(Generic[W]):
    """Another workflow in this namespace. Without a `run_id` it is whichever run is current."""

    id: str
    run_id: str | None = None

    async def signal(self, signal: str | Callable[..., Any], arg: Any = UNSET, *, args: Sequence[Any] = ()) -> None:
        run = writable_run("signal external handle")
        input = SignalExternalWorkflowInput(
            signal=handler_target("signal", signal).name,
            args=arguments(arg, args),
            namespace=run.host.namespace,
            workflow_id=self.id,
            workflow_run_id=self.run_id,
        )
        await run.outbound.signal_external_workflow(input)

    async def cancel(self, *, reason: str = "") -> None:
        await externals.request_cancel(writable_run("cancel external handle"), self.id, self.run_id, reason)


def get_external_workflow_handle(workflow_id: str, *, run_id: str | None = None) -> ExternalWorkflowHandle[Any]:
    return ExternalWorkflowHandle(workflow_id, run_id)


def get_external_workflow_handle_for(
    workflow: Callable[..., Awaitable[Any]], workflow_id: str, *, run_id: str | None = None
) -> ExternalWorkflowHandle[Any]:
    return ExternalWorkflowHandle(workflow_id, run_id)


def continue_as_new(
    arg: Any = UNSET,
    *,
    args: Sequence[Any] = (),
    workflow: str | Callable[..., Awaitable[Any]] | None = None,
    **options: Unpack[ContinueAsNewConfig],
) -> NoReturn:
    """Ends this run and starts another under the same workflow id, with an empty history."""
    run = writable_run("continue as new")
    target = workflow_target(workflow) if workflow else None
    input = ContinueAsNewInput(
        workflow=target.name if target else None,
        args=arguments(arg, args),
        arg_types=target.arg_types if target else run.definition.signature.arg_types,
        **options,
    )
    run.outbound.continue_as_new(input)
