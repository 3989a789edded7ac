"""A handle on a workflow. Without a `run_id` it addresses the latest run with its id."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, TypeVar, Unpack, cast, overload

from temporalio.client import (
    WorkflowContinuedAsNewError,
    WorkflowFailureError,
    WorkflowHistory,
    WorkflowHistoryEventFilterType,
    WorkflowUpdateStage,
)

from perdure import exceptions
from perdure.client import inputs
from perdure.client.calls import open_result, unsealed
from perdure.client.options import PageOptions, QueryOptions, RpcOptions, UpdateOptions
from perdure.client.updates import WorkflowUpdateHandle
from perdure.converter.conversion import Conversion
from perdure.signatures import UNSET, arguments
from perdure.workflow.handlers import UpdateMethodMultiParam as Update
from perdure.workflow.handlers import handler_target

if TYPE_CHECKING:
    from perdure.client.client import Client
    from perdure.client.executions import WorkflowExecutionDescription
    from perdure.client.pages import WorkflowHistoryEventAsyncIterator

W = TypeVar("W")  # The workflow's class.
R = TypeVar("R")  # The workflow's result.
A = TypeVar("A")
T = TypeVar("T")


class WorkflowHandle(Generic[W, R]):
    def __init__(
        self,
        client: Client,
        id: str,
        *,
        run_id: str | None = None,
        result_run_id: str | None = None,
        first_execution_run_id: str | None = None,
        result_type: type | None = None,
    ) -> None:
        self._client = client
        self._result_type = result_type
        self.id = id
        self.run_id = run_id
        self.result_run_id = result_run_id
        """The run at which `result` begins to follow the chain."""
        self.first_execution_run_id = first_execution_run_id
        """Keeps `cancel`, `terminate` and updates from reaching a later workflow that reuses the id."""

    @classmethod
    def of_start(
        cls, client: Client, start: inputs.UpdateWithStartStartWorkflowInput, response: Any
    ) -> WorkflowHandle[Any, Any]:
        first = response.first_execution_run_id or response.run_id  # A run that was joined may be in mid-chain.
        return cls(
            client, start.id, result_run_id=response.run_id, first_execution_run_id=first, result_type=start.ret_type
        )

    def __repr__(self) -> str:
        return f"<WorkflowHandle {self.id!r}>"

    async def result(self, *, follow_runs: bool = True, **rpc: Unpack[RpcOptions]) -> R:
        """Waits for the end, through retries, cron runs and continue-as-new. A bad end is a `WorkflowFailureError`."""
        run_id = self.result_run_id
        while True:
            input = inputs.FetchWorkflowHistoryEventsInput(
                id=self.id,
                run_id=run_id,
                wait_new_event=True,
                event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT,
                **rpc,
            )
            event = await anext(self._client.outbound.fetch_workflow_history_events(input))
            kind = event.WhichOneof("attributes") or ""
            closed = getattr(event, kind)
            run_id = getattr(closed, "new_execution_run_id", None)
            if not (run_id and follow_runs):
                break
        conversion = self._client.conversion.for_workflow(self._client.namespace, self.id)
        if kind == "workflow_execution_completed_event_attributes":
            return cast(R, await open_result(conversion, closed.result, self._result_type))
        if kind == "workflow_execution_continued_as_new_event_attributes":
            raise WorkflowContinuedAsNewError(closed.new_execution_run_id)
        raise WorkflowFailureError(cause=_cause(kind, await unsealed(conversion, closed), conversion))

    @overload
    async def signal(self, signal: Callable[[W], Awaitable[None] | None], **rpc: Unpack[RpcOptions]) -> None: ...
    @overload
    async def signal(
        self, signal: Callable[[W, A], Awaitable[None] | None], arg: A, **rpc: Unpack[RpcOptions]
    ) -> None: ...
    @overload
    async def signal(
        self,
        signal: Callable[Concatenate[W, ...], Awaitable[None] | None],
        *,
        args: Sequence[Any],
        **rpc: Unpack[RpcOptions],
    ) -> None: ...
    @overload
    async def signal(
        self, signal: str, arg: Any = ..., *, args: Sequence[Any] = ..., **rpc: Unpack[RpcOptions]
    ) -> None: ...
    async def signal(self, signal: Any, arg: Any = UNSET, *, args: Sequence[Any] = (), **rpc: Any) -> None:
        """Returns once the signal is durable, which may be before the workflow has seen it."""
        name = handler_target("signal", signal).name
        input = inputs.SignalWorkflowInput(
            id=self.id, run_id=self.run_id, signal=name, args=arguments(arg, args), **rpc
        )
        await self._client.outbound.signal_workflow(input)

    @overload
    async def query(self, query: Callable[[W], Awaitable[T] | T], **options: Unpack[QueryOptions]) -> T: ...
    @overload
    async def query(self, query: Callable[[W, A], Awaitable[T] | T], arg: A, **options: Unpack[QueryOptions]) -> T: ...
    @overload
    async def query(
        self,
        query: Callable[Concatenate[W, ...], Awaitable[T] | T],
        *,
        args: Sequence[Any],
        **options: Unpack[QueryOptions],
    ) -> T: ...
    @overload
    async def query(
        self,
        query: str,
        arg: Any = ...,
        *,
        args: Sequence[Any] = ...,
        result_type: type | None = ...,
        **options: Unpack[QueryOptions],
    ) -> Any: ...
    async def query(
        self, query: Any, arg: Any = UNSET, *, args: Sequence[Any] = (), result_type: Any = None, **options: Any
    ) -> Any:
        """Asks a worker for the run's state. The answer reflects everything that was acknowledged before."""
        target = handler_target("query", query)
        input = inputs.QueryWorkflowInput(
            id=self.id,
            run_id=self.run_id,
            query=target.name,
            args=arguments(arg, args),
            ret_type=result_type or target.result_type,
            **options,
        )
        input.reject_condition = (
            input.reject_condition or self._client.config()["default_workflow_query_reject_condition"]
        )
        return await self._client.outbound.query_workflow(input)

    @overload
    async def execute_update(self, update: Update[[W], T], **options: Unpack[UpdateOptions]) -> T: ...
    @overload
    async def execute_update(self, update: Update[[W, A], T], arg: A, **options: Unpack[UpdateOptions]) -> T: ...
    @overload
    async def execute_update(
        self, update: Update[..., T], *, args: Sequence[Any], **options: Unpack[UpdateOptions]
    ) -> T: ...
    @overload
    async def execute_update(
        self,
        update: str,
        arg: Any = ...,
        *,
        args: Sequence[Any] = ...,
        result_type: type | None = ...,
        **options: Unpack[UpdateOptions],
    ) -> Any: ...
    async def execute_update(self, update: Any, arg: Any = UNSET, **options: Any) -> Any:
        """Sends an update and waits for its result. A refusal or a failure is a `WorkflowUpdateFailedError`."""
        handle = await self.start_update(update, arg, wait_for_stage=WorkflowUpdateStage.COMPLETED, **options)
        return await handle.result()

    @overload
    async def start_update(
        self, update: Update[[W], T], *, wait_for_stage: WorkflowUpdateStage, **options: Unpack[UpdateOptions]
    ) -> WorkflowUpdateHandle[T]: ...
    @overload
    async def start_update(
        self,
        update: Update[[W, A], T],
        arg: A,
        *,
        wait_for_stage: WorkflowUpdateStage,
        **options: Unpack[UpdateOptions],
    ) -> WorkflowUpdateHandle[T]: ...
    @overload
    async def start_update(
        self,
        update: Update[..., T],
        *,
        args: Sequence[Any],
        wait_for_stage: WorkflowUpdateStage,
        **options: Unpack[UpdateOptions],
    ) -> WorkflowUpdateHandle[T]: ...
    @overload
    async def start_update(
        self,
        update: str,
        arg: Any = ...,
        *,
        args: Sequence[Any] = ...,
        wait_for_stage: WorkflowUpdateStage,
        result_type: type | None = ...,
        **options: Unpack[UpdateOptions],
    ) -> WorkflowUpdateHandle[Any]: ...
    async def start_update(
        self,
        update: Any,
        arg: Any = UNSET,
        *,
        args: Sequence[Any] = (),
        id: str | None = None,
        result_type: Any = None,
        **options: Any,
    ) -> WorkflowUpdateHandle[Any]:
        """Sends an update. Sending the same `id` to a run again gives a handle on the first one."""
        target = handler_target("update", update)
        input = inputs.StartWorkflowUpdateInput(
            id=self.id,
            run_id=self.run_id,
            first_execution_run_id=self.first_execution_run_id,
            update=target.name,
            update_id=id,
            args=arguments(arg, args),
            ret_type=result_type or target.result_type,
            **options,
        )
        return await self._client.outbound.start_workflow_update(input)

    def get_update_handle(
        self, id: str, *, workflow_run_id: str | None = None, result_type: type | None = None
    ) -> WorkflowUpdateHandle[Any]:
        run_id = workflow_run_id or self.run_id
        return WorkflowUpdateHandle(self._client, id, self.id, workflow_run_id=run_id, result_type=result_type)

    def get_update_handle_for(
        self, update: Update[..., T], id: str, *, workflow_run_id: str | None = None
    ) -> WorkflowUpdateHandle[T]:
        result_type = handler_target("update", update).result_type
        return self.get_update_handle(id, workflow_run_id=workflow_run_id, result_type=result_type)

    async def cancel(self, *, reason: str = "", **rpc: Unpack[RpcOptions]) -> None:
        """Asks the workflow to stop. Its code sees `asyncio.CancelledError`, and may clean up."""
        first = self.first_execution_run_id
        await self._client.outbound.cancel_workflow(
            inputs.CancelWorkflowInput(
                id=self.id, run_id=self.run_id, first_execution_run_id=first, reason=reason, **rpc
            )
        )

    async def terminate(self, *args: Any, reason: str | None = None, **rpc: Unpack[RpcOptions]) -> None:
        """Ends the workflow at once, without running any more of its code."""
        first = self.first_execution_run_id
        await self._client.outbound.terminate_workflow(
            inputs.TerminateWorkflowInput(
                id=self.id, run_id=self.run_id, first_execution_run_id=first, args=args, reason=reason, **rpc
            )
        )

    async def describe(self, **rpc: Unpack[RpcOptions]) -> WorkflowExecutionDescription:
        return await self._client.outbound.describe_workflow(
            inputs.DescribeWorkflowInput(id=self.id, run_id=self.run_id, **rpc)
        )

    async def fetch_history(
        self,
        *,
        event_filter_type: WorkflowHistoryEventFilterType = WorkflowHistoryEventFilterType.ALL_EVENT,
        skip_archival: bool = False,
        **rpc: Unpack[RpcOptions],
    ) -> WorkflowHistory:
        events = self.fetch_history_events(event_filter_type=event_filter_type, skip_archival=skip_archival, **rpc)
        return WorkflowHistory(self.id, [event async for event in events])

    def fetch_history_events(
        self,
        *,
        wait_new_event: bool = False,
        event_filter_type: WorkflowHistoryEventFilterType = WorkflowHistoryEventFilterType.ALL_EVENT,
        skip_archival: bool = False,
        **options: Unpack[PageOptions],
    ) -> WorkflowHistoryEventAsyncIterator:
        """With `wait_new_event`, the iterator follows the run until it closes."""
        input = inputs.FetchWorkflowHistoryEventsInput(
            id=self.id,
            run_id=self.run_id,
            wait_new_event=wait_new_event,
            event_filter_type=event_filter_type,
            skip_archival=skip_archival,
            **options,
        )
        return self._client.outbound.fetch_workflow_history_events(input)


def _cause(kind: str, closed: Any, conversion: Conversion) -> BaseException:
    match kind:
        case "workflow_execution_failed_event_attributes":
            return conversion.read_failure(closed.failure)
        case "workflow_execution_canceled_event_attributes":
            return exceptions.CancelledError("Workflow cancelled", *conversion.read(closed.details))
        case "workflow_execution_terminated_event_attributes":
            return exceptions.TerminatedError(closed.reason or "Workflow terminated", *conversion.read(closed.details))
    timeout = exceptions.TimeoutType.START_TO_CLOSE
    return exceptions.TimeoutError("Workflow timed out", type=timeout, last_heartbeat_details=[])
