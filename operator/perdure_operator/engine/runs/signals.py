"""Signals and requests to cancel, as the run that gets them sees them."""

from google.protobuf.message import Message
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import event_type_pb2 as events
from temporalio.api.history.v1 import HistoryEvent

from perdure_operator.engine.errors import InvalidArgument, NotFound
from perdure_operator.engine.messages import carry
from perdure_operator.engine.runs import workflow_tasks
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import Run


def check_open(run: Run) -> None:
    if not run.is_open:
        raise NotFound("workflow execution already completed")


def is_closing(run: Run) -> bool:
    """New events would keep the run from closing once more, so their senders wait for this task to end."""
    return run.closing and run.task is not None and run.task.started_id > 0


def signaled_event(context: Context, source: Message) -> HistoryEvent:
    event = context.event(events.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED)
    carry(source, event.workflow_execution_signaled_event_attributes)
    return event


def check(context: Context, event: HistoryEvent) -> None:
    signaled, limits = event.workflow_execution_signaled_event_attributes, context.limits
    limits.check_name("SignalName", signaled.signal_name)
    limits.check_name("Identity", signaled.identity, required=False)
    limits.check_payload("the signal's input", signaled.input.ByteSize() + signaled.header.ByteSize())


def has_room(run: Run, context: Context) -> bool:
    return run.signals < context.limits.signals_per_run


def signal(run: Run, context: Context, event: HistoryEvent) -> None:
    check_open(run)
    if not has_room(run, context):
        raise InvalidArgument(
            f"exceeded workflow execution limit for signal events: a run takes {context.limits.signals_per_run}. "
            "A workflow that needs more must continue as new."
        )
    run.signals += 1
    workflow_tasks.deliver(run, context, event)


def request_cancel(
    run: Run, context: Context, reason: str, identity: str, sender: Run | None = None, initiated_id: int = 0
) -> None:
    if run.cancel_requested or not run.is_open:
        return
    event = context.event(events.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED)
    requested = event.workflow_execution_cancel_requested_event_attributes
    requested.cause, requested.identity, requested.external_initiated_event_id = reason, identity, initiated_id
    if sender:
        requested.external_workflow_execution.CopyFrom(execution_of(sender))
    run.cancel_requested = True
    run.first_task_at = 0  # Only the workflow's code can close it as cancelled, so that must not wait.
    workflow_tasks.deliver(run, context, event)


def execution_of(run: Run) -> WorkflowExecution:
    return WorkflowExecution(workflow_id=run.workflow_id, run_id=run.run_id)
