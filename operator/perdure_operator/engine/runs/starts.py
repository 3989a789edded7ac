"""How a run begins. Every kind of start is first written as the run's first event, and checked in that form."""

from typing import TypeAlias

from google.protobuf.message import Message
from temporalio.api.enums.v1 import WorkflowIdConflictPolicy, WorkflowIdReusePolicy
from temporalio.api.enums.v1 import workflow_pb2 as kinds
from temporalio.api.enums.v1.event_type_pb2 import EVENT_TYPE_WORKFLOW_EXECUTION_STARTED
from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_KIND_NORMAL
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.api.history.v1 import HistoryEvent, WorkflowExecutionStartedEventAttributes

from perdure_operator.engine import times
from perdure_operator.engine.cron import next_cron_time
from perdure_operator.engine.errors import AlreadyExists, InvalidArgument, Unimplemented
from perdure_operator.engine.limits import check_depth
from perdure_operator.engine.messages import carry
from perdure_operator.engine.runs import labels, priorities, retries, versions, workflow_tasks
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import Run
from perdure_operator.engine.search_attributes import is_deletion
from perdure_operator.engine.times import NEVER, SECOND, as_timestamp, capped, instant, nanoseconds, set_duration

DEFAULT_TASK_TIMEOUT = 10 * SECOND
LONGEST_TASK_TIMEOUT = 120 * SECOND

Reuse: TypeAlias = WorkflowIdReusePolicy.ValueType
Conflict: TypeAlias = WorkflowIdConflictPolicy.ValueType


def first_event(context: Context, source: Message) -> HistoryEvent:
    """From a request, a command or an earlier event."""
    event = context.event(EVENT_TYPE_WORKFLOW_EXECUTION_STARTED)
    carry(source, event.workflow_execution_started_event_attributes)
    return event


def check(context: Context, started: WorkflowExecutionStartedEventAttributes) -> None:
    """Also fills in the defaults."""
    limits = context.limits
    limits.check_name("WorkflowId", started.workflow_id)
    limits.check_name("WorkflowType", started.workflow_type.name)
    limits.check_name("TaskQueue", started.task_queue.name)
    limits.check_name("Identity", started.identity, required=False)
    limits.check_payload("the workflow's input", started.input.ByteSize() + started.header.ByteSize())
    started.task_queue.kind = TASK_QUEUE_KIND_NORMAL

    execution, run, task = (
        nanoseconds(started.workflow_execution_timeout),
        nanoseconds(started.workflow_run_timeout),
        nanoseconds(started.workflow_task_timeout),
    )
    if min(execution, run, task, nanoseconds(started.first_workflow_task_backoff)) < 0:
        raise InvalidArgument("A workflow's timeouts and start delay cannot be negative.")
    if run := capped(run, execution):
        set_duration(started.workflow_run_timeout, run)
    set_duration(started.workflow_task_timeout, capped(min(task or DEFAULT_TASK_TIMEOUT, LONGEST_TASK_TIMEOUT), run))

    if started.completion_callbacks:
        raise Unimplemented("Completion callbacks belong to Nexus, which Perdure does not serve.")
    if started.cron_schedule:
        next_cron_time(started.cron_schedule, context.now)
    if started.HasField("retry_policy"):
        retries.normalize(started.retry_policy)
    if started.HasField("continued_failure"):
        check_depth(started.continued_failure)
    if started.HasField("memo"):
        labels.check_memo(started.memo, context)
    if started.HasField("search_attributes"):
        labels.check_search_attributes(started.search_attributes, context)
        fields = started.search_attributes.indexed_fields
        for name in [name for name, payload in fields.items() if is_deletion(payload)]:
            del fields[name]
    if started.HasField("priority"):
        priorities.check(started.priority)
    if started.HasField("versioning_override"):
        versions.check_override(started.versioning_override)


def policies(reuse: Reuse, conflict: Conflict, default: Conflict) -> tuple[Reuse, Conflict]:
    if reuse == kinds.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING:
        if conflict:
            raise InvalidArgument("The reuse policy TERMINATE_IF_RUNNING cannot be used with a conflict policy.")
        return kinds.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE, kinds.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING
    if (
        reuse == kinds.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
        and conflict == kinds.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING
    ):
        raise InvalidArgument("The reuse policy REJECT_DUPLICATE cannot be used with TERMINATE_EXISTING.")
    return reuse, conflict or default


def check_id_is_free(current: Run | None, reuse: Reuse, conflict: Conflict) -> None:
    if current is None:
        return
    if current.is_open:
        if conflict == kinds.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING:
            return
        reason = "Workflow execution is already running"
    elif reuse == kinds.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE:
        reason = "Workflow execution already finished, and the reuse policy rejects duplicates"
    elif (
        reuse == kinds.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY
        and current.status == kinds.WORKFLOW_EXECUTION_STATUS_COMPLETED
    ):
        reason = "Workflow execution already finished successfully, and the reuse policy allows only for failure"
    else:
        return
    raise AlreadyExists(
        f"{reason}. WorkflowId: {current.workflow_id}, RunId: {current.run_id}.",
        WorkflowExecutionAlreadyStartedFailure(
            start_request_id=current.request_id, run_id=current.run_id, first_execution_run_id=current.first_run_id
        ),
    )


def cron_delay(context: Context, schedule: str) -> int:
    """In whole seconds, rounded up."""
    return -((context.now - next_cron_time(schedule, context.now)) // SECOND) * SECOND


def create(context: Context, event: HistoryEvent, request_id: str) -> Run:
    """The run has no task until it is launched, so that a signal or an update can come first."""
    started = event.workflow_execution_started_event_attributes
    started.original_execution_run_id = run_id = context.new_id()
    started.attempt = started.attempt or 1
    if not started.first_execution_run_id:
        started.first_execution_run_id = run_id
        if started.cron_schedule:
            started.initiator = kinds.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE
            set_duration(started.first_workflow_task_backoff, cron_delay(context, started.cron_schedule))
        if timeout := nanoseconds(started.workflow_execution_timeout):
            expiry = context.now + nanoseconds(started.first_workflow_task_backoff) + timeout
            started.workflow_execution_expiration_time.CopyFrom(as_timestamp(min(expiry, NEVER)))
    run = from_first_event(context, event, run_id, request_id)
    run.record(event)
    return run


def from_first_event(context: Context, event: HistoryEvent, run_id: str, request_id: str) -> Run:
    started = event.workflow_execution_started_event_attributes
    delay = nanoseconds(started.first_workflow_task_backoff)
    run = Run(
        started.workflow_id,
        run_id,
        started.first_execution_run_id,
        request_id,
        started.workflow_type.name,
        started.task_queue.name,
        start_time=context.now,
        execution_time=context.now + delay,
        task_timeout=nanoseconds(started.workflow_task_timeout),
        priority=priorities.level(started.priority),
        first_task_at=context.now + delay if delay else 0,
        expires_at=min(
            times.deadline(context.now + delay, nanoseconds(started.workflow_run_timeout)), chain_deadline(started)
        ),
    )
    if started.HasField("parent_workflow_execution"):
        run.parent = started.parent_workflow_execution.workflow_id, started.parent_workflow_execution.run_id
        run.root = started.root_workflow_execution.workflow_id, started.root_workflow_execution.run_id
    run.sources[1] = event
    labels.upsert_memo(run, started.memo)
    labels.upsert_search_attributes(run, started.search_attributes)
    versions.begin(run)
    context.new_runs.append(run)
    return run


def launch(run: Run, context: Context) -> None:
    if run.task is None and not run.first_task_at:
        workflow_tasks.schedule(run, context)


def chain_deadline(started: WorkflowExecutionStartedEventAttributes) -> int:
    return instant(started.workflow_execution_expiration_time) or NEVER
