"""Child workflows: starting them, and what becomes of them when their parent closes."""

from google.protobuf.message import Message
from temporalio.api.command.v1 import StartChildWorkflowExecutionCommandAttributes
from temporalio.api.enums.v1 import ParentClosePolicy, StartChildWorkflowExecutionFailedCause, WorkflowTaskFailedCause
from temporalio.api.enums.v1 import event_type_pb2 as events
from temporalio.api.enums.v1 import workflow_pb2 as kinds
from temporalio.api.history.v1 import HistoryEvent, StartChildWorkflowExecutionInitiatedEventAttributes

from perdure_operator.engine.errors import AlreadyExists, InvalidArgument
from perdure_operator.engine.messages import carry
from perdure_operator.engine.runs import closing, priorities, signals, starts, versions, workflow_tasks
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.draft import Draft
from perdure_operator.engine.runs.state import Child, Run

_TOO_MANY = WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_PENDING_CHILD_WORKFLOWS_LIMIT_EXCEEDED
_ID_IN_USE = StartChildWorkflowExecutionFailedCause.START_CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_EXISTS


def initiated(run: Run, child: Child) -> StartChildWorkflowExecutionInitiatedEventAttributes:
    return run.sources[child.id].start_child_workflow_execution_initiated_event_attributes


def check_namespace(context: Context, namespace: str) -> None:
    if namespace and namespace != context.namespace:
        raise InvalidArgument(f"A workflow cannot reach into another namespace, such as {namespace[:100]!r}.")


def check_start(draft: Draft, command: StartChildWorkflowExecutionCommandAttributes) -> None:
    run, context = draft.run, draft.context
    check_namespace(context, command.namespace)
    command.namespace = context.namespace
    command.task_queue.name = command.task_queue.name or run.task_queue
    command.parent_close_policy = command.parent_close_policy or ParentClosePolicy.PARENT_CLOSE_POLICY_TERMINATE
    started = starts.first_event(context, command).workflow_execution_started_event_attributes
    starts.check(context, started)
    for name in ("task_queue", "workflow_run_timeout", "workflow_task_timeout", "retry_policy", "search_attributes"):
        normalized: Message = getattr(started, name)
        if normalized.ByteSize():
            getattr(command, name).CopyFrom(normalized)
    draft.check_room("children", len(run.children) + draft.children, context.limits.pending_children, _TOO_MANY)
    draft.children += 1


def on_initiated(run: Run, context: Context, event: HistoryEvent) -> None:
    run.sources[event.event_id] = event
    run.add(Child(event.event_id))


def start(parent: Run, context: Context, child: Child, current: Run | None) -> None:
    """`current` is the latest run that has the child's workflow id."""
    request = initiated(parent, child)
    reuse, conflict = starts.policies(
        request.workflow_id_reuse_policy,
        kinds.WORKFLOW_ID_CONFLICT_POLICY_UNSPECIFIED,
        default=kinds.WORKFLOW_ID_CONFLICT_POLICY_FAIL,
    )
    try:
        starts.check_id_is_free(
            current, reuse, kinds.WORKFLOW_ID_CONFLICT_POLICY_FAIL if current is parent else conflict
        )
    except AlreadyExists:
        event = context.event(events.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_FAILED)
        failed = event.start_child_workflow_execution_failed_event_attributes
        carry(request, failed)
        failed.cause, failed.initiated_event_id = _ID_IN_USE, child.id
        parent.drop(child)
        workflow_tasks.deliver(parent, context, event)
        return

    run = starts.create(context, _first_event(parent, context, child), context.new_id())
    starts.launch(run, context)
    note_started(parent, child, run.run_id)
    event = context.event(events.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED)
    started = event.child_workflow_execution_started_event_attributes
    carry(request, started)
    started.initiated_event_id = child.id
    started.workflow_execution.CopyFrom(signals.execution_of(run))
    workflow_tasks.deliver(parent, context, event)
    if current and current.is_open:
        closing.terminate(current, context, "TerminateIfRunning WorkflowIdReusePolicy", "history-service")


def note_started(parent: Run, child: Child, run_id: str) -> None:
    child.run_id = run_id
    del parent.outbox[child.id]
    parent.touched.add(child.id)


def apply_close_policy(parent: Run, context: Context, child: Child, current: Run | None) -> None:
    policy = initiated(parent, child).parent_close_policy
    parent.drop(child)
    if current is None or not current.is_open or current.first_run_id != child.run_id:
        return
    if policy == ParentClosePolicy.PARENT_CLOSE_POLICY_REQUEST_CANCEL:
        signals.request_cancel(current, context, "by parent close policy", "history-service", parent)
    else:
        closing.terminate(current, context, "by parent close policy", "history-service")


def _first_event(parent: Run, context: Context, child: Child) -> HistoryEvent:
    source, request = parent.sources[child.id], initiated(parent, child)
    event = starts.first_event(context, request)
    if source.HasField("user_metadata"):
        event.user_metadata.CopyFrom(source.user_metadata)
    started = event.workflow_execution_started_event_attributes
    started.parent_workflow_namespace, started.parent_initiated_event_id = context.namespace, child.id
    started.parent_workflow_execution.CopyFrom(signals.execution_of(parent))
    root = started.root_workflow_execution
    root.workflow_id, root.run_id = parent.root or (parent.workflow_id, parent.run_id)
    if parent.started.HasField("priority"):
        started.priority.CopyFrom(priorities.inherit(parent.started.priority, request.priority))
    versions.bequeath(parent, context, started)
    return event
