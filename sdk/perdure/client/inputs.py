"""What each call of the client hands to its interceptors, which may change it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, dataclass_transform

import temporalio.client as official
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionResponse
from temporalio.converter import DataConverter

from perdure import common
from perdure.service import Metadata

ScheduleUpdater = Callable[
    [official.ScheduleUpdateInput], official.ScheduleUpdate | Awaitable[official.ScheduleUpdate | None] | None
]


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class _Input:
    def __init_subclass__(cls) -> None:
        dataclass(kw_only=True)(cls)


class CallInput(_Input):
    rpc_metadata: Metadata = field(default_factory=dict)
    rpc_timeout: timedelta | None = None


class MessageInput(_Input):
    """Of a call that reaches a workflow's code."""

    args: Sequence[Any] = ()
    headers: Mapping[str, Payload] = field(default_factory=dict)
    ret_type: type | None = None


class RunInput(CallInput):
    id: str
    run_id: str | None = None


class PageInput(CallInput):
    page_size: int | None = None
    next_page_token: bytes | None = None


class UpdateWithStartStartWorkflowInput(MessageInput):
    workflow: str
    id: str
    task_queue: str
    execution_timeout: timedelta | None = None
    run_timeout: timedelta | None = None
    task_timeout: timedelta | None = None
    id_reuse_policy: common.WorkflowIDReusePolicy = common.WorkflowIDReusePolicy.ALLOW_DUPLICATE
    id_conflict_policy: common.WorkflowIDConflictPolicy = common.WorkflowIDConflictPolicy.UNSPECIFIED
    retry_policy: common.RetryPolicy | None = None
    cron_schedule: str = ""
    memo: Mapping[str, Any] | None = None
    search_attributes: common.TypedSearchAttributes | common.SearchAttributes | None = None
    start_delay: timedelta | None = None
    static_summary: str | None = None
    static_details: str | None = None
    priority: common.Priority = common.Priority.default
    versioning_override: common.VersioningOverride | None = None


class StartWorkflowInput(UpdateWithStartStartWorkflowInput, CallInput):
    start_signal: str | None = None
    start_signal_args: Sequence[Any] = ()
    request_eager_start: bool = False  # Changes nothing: a free worker is sent the first task with the same commit.
    request_id: str | None = None


class CancelWorkflowInput(RunInput):
    first_execution_run_id: str | None = None
    reason: str = ""


class TerminateWorkflowInput(RunInput):
    first_execution_run_id: str | None = None
    args: Sequence[Any] = ()
    reason: str | None = None


class DescribeWorkflowInput(RunInput):
    pass


class FetchWorkflowHistoryEventsInput(RunInput, PageInput):
    wait_new_event: bool = False
    event_filter_type: official.WorkflowHistoryEventFilterType = official.WorkflowHistoryEventFilterType.ALL_EVENT
    skip_archival: bool = False


class ListWorkflowsInput(PageInput):
    query: str | None = None
    limit: int | None = None


class CountWorkflowsInput(CallInput):
    query: str | None = None


class SignalWorkflowInput(RunInput, MessageInput):
    signal: str


class QueryWorkflowInput(RunInput, MessageInput):
    query: str
    reject_condition: common.QueryRejectCondition | None = None


class UpdateWithStartUpdateWorkflowInput(MessageInput):
    update: str
    update_id: str | None = None
    wait_for_stage: official.WorkflowUpdateStage


class StartWorkflowUpdateInput(UpdateWithStartUpdateWorkflowInput, RunInput):
    first_execution_run_id: str | None = None


class StartWorkflowUpdateWithStartInput(CallInput):
    start_workflow_input: UpdateWithStartStartWorkflowInput
    update_workflow_input: UpdateWithStartUpdateWorkflowInput
    on_start: Callable[[StartWorkflowExecutionResponse], None]


class AsyncActivityInput(CallInput):
    id_or_token: official.AsyncActivityIDReference | bytes
    data_converter_override: DataConverter | None = None


class HeartbeatAsyncActivityInput(AsyncActivityInput):
    details: Sequence[Any] = ()


class CompleteAsyncActivityInput(AsyncActivityInput):
    result: Any = None


class FailAsyncActivityInput(AsyncActivityInput):
    error: Exception
    last_heartbeat_details: Sequence[Any] = ()


class ReportCancellationAsyncActivityInput(AsyncActivityInput):
    details: Sequence[Any] = ()


class ScheduleInput(CallInput):
    id: str


class CreateScheduleInput(ScheduleInput):
    schedule: official.Schedule
    trigger_immediately: bool = False
    backfill: Sequence[official.ScheduleBackfill] = ()
    memo: Mapping[str, Any] | None = None
    search_attributes: common.TypedSearchAttributes | common.SearchAttributes | None = None


class ListSchedulesInput(PageInput):
    query: str | None = None


class BackfillScheduleInput(ScheduleInput):
    backfills: Sequence[official.ScheduleBackfill]


class DeleteScheduleInput(ScheduleInput):
    pass


class DescribeScheduleInput(ScheduleInput):
    pass


class PauseScheduleInput(ScheduleInput):
    note: str | None = None


class UnpauseScheduleInput(ScheduleInput):
    note: str | None = None


class TriggerScheduleInput(ScheduleInput):
    overlap: official.ScheduleOverlapPolicy | None = None


class UpdateScheduleInput(ScheduleInput):
    updater: ScheduleUpdater
