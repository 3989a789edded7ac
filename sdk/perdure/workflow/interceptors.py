"""Interceptors see each call into and out of a workflow. They run as workflow code, in replays too."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from temporalio.api.common.v1 import Payload

from perdure import common
from perdure.workflow import options

if TYPE_CHECKING:
    from perdure.workflow.facts import Info
    from perdure.workflow.runtime.activities import ActivityHandle
    from perdure.workflow.runtime.children import ChildWorkflowHandle


@dataclass(kw_only=True)
class _Call:
    args: Sequence[Any]
    headers: Mapping[str, Payload] = field(default_factory=dict)


@dataclass(kw_only=True)
class ExecuteWorkflowInput(_Call):
    type: type
    run_fn: Callable[..., Awaitable[Any]]


@dataclass(kw_only=True)
class HandleSignalInput(_Call):
    signal: str


@dataclass(kw_only=True)
class HandleQueryInput(_Call):
    id: str
    query: str


@dataclass(kw_only=True)
class HandleUpdateInput(_Call):
    id: str
    update: str


@dataclass(kw_only=True)
class SignalChildWorkflowInput(_Call):
    signal: str
    child_workflow_id: str


@dataclass(kw_only=True)
class SignalExternalWorkflowInput(_Call):
    signal: str
    namespace: str
    workflow_id: str
    workflow_run_id: str | None


@dataclass(kw_only=True)
class AnyActivityInput(_Call):
    activity: str
    arg_types: list[type] | None = None
    ret_type: type | None = None
    activity_id: str | None = None
    schedule_to_close_timeout: timedelta | None = None
    schedule_to_start_timeout: timedelta | None = None
    start_to_close_timeout: timedelta | None = None
    retry_policy: common.RetryPolicy | None = None
    cancellation_type: options.ActivityCancellationType = options.ActivityCancellationType.TRY_CANCEL
    summary: str | None = None


@dataclass(kw_only=True)
class StartActivityInput(AnyActivityInput):
    task_queue: str | None = None
    heartbeat_timeout: timedelta | None = None
    priority: common.Priority = common.Priority.default


@dataclass(kw_only=True)
class StartLocalActivityInput(AnyActivityInput):
    local_retry_threshold: timedelta | None = None
    durable: bool = False


@dataclass(kw_only=True)
class NewRunInput(_Call):
    arg_types: list[type] | None = None
    task_queue: str | None = None
    run_timeout: timedelta | None = None
    task_timeout: timedelta | None = None
    retry_policy: common.RetryPolicy | None = None
    memo: Mapping[str, Any] | None = None
    search_attributes: common.TypedSearchAttributes | common.SearchAttributes | None = None


@dataclass(kw_only=True)
class StartChildWorkflowInput(NewRunInput):
    workflow: str
    id: str
    ret_type: type | None = None
    cancellation_type: options.ChildWorkflowCancellationType = (
        options.ChildWorkflowCancellationType.WAIT_CANCELLATION_COMPLETED
    )
    parent_close_policy: options.ParentClosePolicy = options.ParentClosePolicy.TERMINATE
    execution_timeout: timedelta | None = None
    id_reuse_policy: common.WorkflowIDReusePolicy = common.WorkflowIDReusePolicy.ALLOW_DUPLICATE
    cron_schedule: str = ""
    static_summary: str | None = None
    static_details: str | None = None
    priority: common.Priority = common.Priority.default


@dataclass(kw_only=True)
class ContinueAsNewInput(NewRunInput):
    workflow: str | None
    backoff_start_interval: timedelta | None = None
    initial_versioning_behavior: options.ContinueAsNewVersioningBehavior | None = None


class WorkflowInboundInterceptor:
    """Each run makes its own. To see outgoing calls too, wrap `outbound` in `init`."""

    def __init__(self, next: WorkflowInboundInterceptor) -> None:
        self.next = next

    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        self.next.init(outbound)

    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        return await self.next.execute_workflow(input)

    async def handle_signal(self, input: HandleSignalInput) -> None:
        await self.next.handle_signal(input)

    async def handle_query(self, input: HandleQueryInput) -> Any:
        return await self.next.handle_query(input)

    def handle_update_validator(self, input: HandleUpdateInput) -> None:
        self.next.handle_update_validator(input)

    async def handle_update_handler(self, input: HandleUpdateInput) -> Any:
        return await self.next.handle_update_handler(input)


class WorkflowOutboundInterceptor:
    def __init__(self, next: WorkflowOutboundInterceptor) -> None:
        self.next = next

    def info(self) -> Info:
        return self.next.info()

    def start_activity(self, input: StartActivityInput) -> ActivityHandle[Any]:
        return self.next.start_activity(input)

    def start_local_activity(self, input: StartLocalActivityInput) -> ActivityHandle[Any]:
        return self.next.start_local_activity(input)

    async def start_child_workflow(self, input: StartChildWorkflowInput) -> ChildWorkflowHandle[Any, Any]:
        return await self.next.start_child_workflow(input)

    async def signal_child_workflow(self, input: SignalChildWorkflowInput) -> None:
        await self.next.signal_child_workflow(input)

    async def signal_external_workflow(self, input: SignalExternalWorkflowInput) -> None:
        await self.next.signal_external_workflow(input)

    def continue_as_new(self, input: ContinueAsNewInput) -> NoReturn:
        self.next.continue_as_new(input)
