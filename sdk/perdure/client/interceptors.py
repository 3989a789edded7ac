"""Interceptors see every call of a client, the first in its list first. The last link of the chain sends it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from temporalio.client import ScheduleDescription, WorkflowExecutionCount

    from perdure.client import inputs
    from perdure.client.executions import WorkflowExecutionDescription
    from perdure.client.handles import WorkflowHandle
    from perdure.client.pages import (
        ScheduleAsyncIterator,
        WorkflowExecutionAsyncIterator,
        WorkflowHistoryEventAsyncIterator,
    )
    from perdure.client.schedules import ScheduleHandle
    from perdure.client.updates import WorkflowUpdateHandle


class Interceptor:
    """One that is also a `perdure.worker.Interceptor` applies to this client's workers too."""

    def intercept_client(self, next: OutboundInterceptor) -> OutboundInterceptor:
        return next


class OutboundInterceptor:
    """Passes every call on. Override those that you care about."""

    def __init__(self, next: OutboundInterceptor) -> None:
        self.next = next

    async def start_workflow(self, input: inputs.StartWorkflowInput) -> WorkflowHandle[Any, Any]:
        return await self.next.start_workflow(input)

    async def cancel_workflow(self, input: inputs.CancelWorkflowInput) -> None:
        await self.next.cancel_workflow(input)

    async def terminate_workflow(self, input: inputs.TerminateWorkflowInput) -> None:
        await self.next.terminate_workflow(input)

    async def describe_workflow(self, input: inputs.DescribeWorkflowInput) -> WorkflowExecutionDescription:
        return await self.next.describe_workflow(input)

    def fetch_workflow_history_events(
        self, input: inputs.FetchWorkflowHistoryEventsInput
    ) -> WorkflowHistoryEventAsyncIterator:
        return self.next.fetch_workflow_history_events(input)

    def list_workflows(self, input: inputs.ListWorkflowsInput) -> WorkflowExecutionAsyncIterator:
        return self.next.list_workflows(input)

    async def count_workflows(self, input: inputs.CountWorkflowsInput) -> WorkflowExecutionCount:
        return await self.next.count_workflows(input)

    async def signal_workflow(self, input: inputs.SignalWorkflowInput) -> None:
        await self.next.signal_workflow(input)

    async def query_workflow(self, input: inputs.QueryWorkflowInput) -> Any:
        return await self.next.query_workflow(input)

    async def start_workflow_update(self, input: inputs.StartWorkflowUpdateInput) -> WorkflowUpdateHandle[Any]:
        return await self.next.start_workflow_update(input)

    async def start_update_with_start_workflow(
        self, input: inputs.StartWorkflowUpdateWithStartInput
    ) -> WorkflowUpdateHandle[Any]:
        return await self.next.start_update_with_start_workflow(input)

    async def heartbeat_async_activity(self, input: inputs.HeartbeatAsyncActivityInput) -> None:
        await self.next.heartbeat_async_activity(input)

    async def complete_async_activity(self, input: inputs.CompleteAsyncActivityInput) -> None:
        await self.next.complete_async_activity(input)

    async def fail_async_activity(self, input: inputs.FailAsyncActivityInput) -> None:
        await self.next.fail_async_activity(input)

    async def report_cancellation_async_activity(self, input: inputs.ReportCancellationAsyncActivityInput) -> None:
        await self.next.report_cancellation_async_activity(input)

    async def create_schedule(self, input: inputs.CreateScheduleInput) -> ScheduleHandle:
        return await self.next.create_schedule(input)

    def list_schedules(self, input: inputs.ListSchedulesInput) -> ScheduleAsyncIterator:
        return self.next.list_schedules(input)

    async def describe_schedule(self, input: inputs.DescribeScheduleInput) -> ScheduleDescription:
        return await self.next.describe_schedule(input)

    async def update_schedule(self, input: inputs.UpdateScheduleInput) -> None:
        await self.next.update_schedule(input)

    async def backfill_schedule(self, input: inputs.BackfillScheduleInput) -> None:
        await self.next.backfill_schedule(input)

    async def trigger_schedule(self, input: inputs.TriggerScheduleInput) -> None:
        await self.next.trigger_schedule(input)

    async def pause_schedule(self, input: inputs.PauseScheduleInput) -> None:
        await self.next.pause_schedule(input)

    async def unpause_schedule(self, input: inputs.UnpauseScheduleInput) -> None:
        await self.next.unpause_schedule(input)

    async def delete_schedule(self, input: inputs.DeleteScheduleInput) -> None:
        await self.next.delete_schedule(input)
