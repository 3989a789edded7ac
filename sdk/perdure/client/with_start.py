"""Update-with-start: one call that starts a workflow unless it is running, and sends it an update."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Concatenate, Generic, TypeVar, Unpack, cast, overload

from temporalio.api.workflowservice.v1 import StartWorkflowExecutionResponse
from temporalio.client import WorkflowUpdateStage

from perdure.client import inputs
from perdure.client.handles import WorkflowHandle
from perdure.client.options import RunOptions, UpdateOptions
from perdure.client.updates import WorkflowUpdateHandle
from perdure.signatures import UNSET, arguments
from perdure.workflow.definitions import workflow_target
from perdure.workflow.handlers import UpdateMethodMultiParam as Update
from perdure.workflow.handlers import handler_target

if TYPE_CHECKING:
    from perdure.client.client import Client

W = TypeVar("W")
R = TypeVar("R")
A = TypeVar("A")


class WithStartWorkflowOperation(Generic[W, R]):
    """Takes the options of `Client.start_workflow`, and needs `id_conflict_policy`. It is good for one call."""

    @overload
    def __init__(self, workflow: Callable[[W], Awaitable[R]], **options: Unpack[RunOptions]) -> None: ...
    @overload
    def __init__(self, workflow: Callable[[W, A], Awaitable[R]], arg: A, **options: Unpack[RunOptions]) -> None: ...
    @overload
    def __init__(
        self,
        workflow: Callable[Concatenate[W, ...], Awaitable[R]],
        *,
        args: Sequence[Any],
        **options: Unpack[RunOptions],
    ) -> None: ...
    @overload
    def __init__(
        self,
        workflow: str,
        arg: Any = ...,
        *,
        args: Sequence[Any] = ...,
        result_type: type | None = ...,
        **options: Unpack[RunOptions],
    ) -> None: ...
    def __init__(
        self, workflow: Any, arg: Any = UNSET, *, args: Sequence[Any] = (), result_type: Any = None, **options: Any
    ) -> None:
        if not options.get("id_conflict_policy"):
            error = ValueError if "id_conflict_policy" in options else TypeError
            raise error(
                "Set id_conflict_policy to say what happens if the workflow is running; most want USE_EXISTING."
            )
        target = workflow_target(workflow)
        self._start = inputs.UpdateWithStartStartWorkflowInput(
            workflow=target.name, args=arguments(arg, args), ret_type=result_type or target.result_type, **options
        )
        self._workflow_handle = Future[WorkflowHandle[W, R]]()  # Of no event loop, like the client.
        self._workflow_handle.set_running_or_notify_cancel()  # A waiter that gives up cannot cancel it.
        self._is_used = False

    async def workflow_handle(self) -> WorkflowHandle[W, R]:
        """Ready once the workflow has been started or found, even if the update then fails."""
        return await asyncio.wrap_future(self._workflow_handle)

    async def _send(
        self, client: "Client", update: inputs.UpdateWithStartUpdateWorkflowInput, call: inputs.CallInput
    ) -> WorkflowUpdateHandle[Any]:
        if self._is_used:
            raise RuntimeError("A WithStartWorkflowOperation cannot be reused: make one for each call.")
        self._is_used = True

        def on_start(response: StartWorkflowExecutionResponse) -> None:
            if not self._workflow_handle.done():
                self._workflow_handle.set_result(WorkflowHandle.of_start(client, self._start, response))

        input = inputs.StartWorkflowUpdateWithStartInput(
            start_workflow_input=self._start, update_workflow_input=update, on_start=on_start, **vars(call)
        )
        try:
            return await client.outbound.start_update_with_start_workflow(input)
        except BaseException as error:
            if not self._workflow_handle.done():
                self._workflow_handle.set_exception(error)
            raise


class _ExecuteOptions(UpdateOptions):
    start_workflow_operation: WithStartWorkflowOperation[Any, Any]


class _StartOptions(_ExecuteOptions):
    wait_for_stage: WorkflowUpdateStage


class UpdateWithStart:
    """The part of `Client` that sends them."""

    @overload
    async def execute_update_with_start_workflow(
        self, update: Update[[Any], R], **options: Unpack[_ExecuteOptions]
    ) -> R: ...
    @overload
    async def execute_update_with_start_workflow(
        self, update: Update[[Any, A], R], arg: A, **options: Unpack[_ExecuteOptions]
    ) -> R: ...
    @overload
    async def execute_update_with_start_workflow(
        self, update: Update[..., R], *, args: Sequence[Any], **options: Unpack[_ExecuteOptions]
    ) -> R: ...
    @overload
    async def execute_update_with_start_workflow(
        self,
        update: str,
        arg: Any = ...,
        *,
        args: Sequence[Any] = ...,
        result_type: type | None = ...,
        **options: Unpack[_ExecuteOptions],
    ) -> Any: ...
    async def execute_update_with_start_workflow(self, update: Any, arg: Any = UNSET, **options: Any) -> Any:
        stage = WorkflowUpdateStage.COMPLETED
        return await (
            await self.start_update_with_start_workflow(update, arg, wait_for_stage=stage, **options)
        ).result()

    @overload
    async def start_update_with_start_workflow(
        self, update: Update[[Any], R], **options: Unpack[_StartOptions]
    ) -> WorkflowUpdateHandle[R]: ...
    @overload
    async def start_update_with_start_workflow(
        self, update: Update[[Any, A], R], arg: A, **options: Unpack[_StartOptions]
    ) -> WorkflowUpdateHandle[R]: ...
    @overload
    async def start_update_with_start_workflow(
        self, update: Update[..., R], *, args: Sequence[Any], **options: Unpack[_StartOptions]
    ) -> WorkflowUpdateHandle[R]: ...
    @overload
    async def start_update_with_start_workflow(
        self,
        update: str,
        arg: Any = ...,
        *,
        args: Sequence[Any] = ...,
        result_type: type | None = ...,
        **options: Unpack[_StartOptions],
    ) -> WorkflowUpdateHandle[Any]: ...
    async def start_update_with_start_workflow(
        self,
        update: Any,
        arg: Any = UNSET,
        *,
        start_workflow_operation: WithStartWorkflowOperation[Any, Any],
        wait_for_stage: WorkflowUpdateStage,
        args: Sequence[Any] = (),
        id: str | None = None,
        result_type: Any = None,
        **rpc: Any,
    ) -> WorkflowUpdateHandle[Any]:
        target = handler_target("update", update)
        input = inputs.UpdateWithStartUpdateWorkflowInput(
            update=target.name,
            update_id=id,
            args=arguments(arg, args),
            ret_type=result_type or target.result_type,
            wait_for_stage=wait_for_stage,
        )
        return await start_workflow_operation._send(cast("Client", self), input, inputs.CallInput(**rpc))
