"""`perdure reset`."""

from collections.abc import Sequence

import click
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import ResetReapplyExcludeType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from perdure.client.calls import new_request_id
from perdure_operator.cli.history import read_history
from perdure_operator.cli.options import reason_option, run_arguments
from perdure_operator.cli.output import Form, confirm, output_option
from perdure_operator.cli.remote import Session, remote
from perdure_operator.cli.target import RemoteCommand
from perdure_operator.cli.terminal import Stop
from perdure_operator.narration.story import attributes, kind_of

_TASK_ENDS = {"WorkflowTaskCompleted", "WorkflowTaskFailed", "WorkflowTaskTimedOut"}
# The fields by which an event names an earlier one that led to it.
_ORIGINS = ("workflow_task_completed_event_id", "scheduled_event_id", "initiated_event_id", "started_event_id")
_MESSAGES = (
    ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL,
    ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE,
)


@click.command(cls=RemoteCommand)
@run_arguments
@click.option("--to", "step", required=True, metavar="STEP", help="first, last, or the id of an event in `history`.")
@click.option("--drop-messages", is_flag=True, help="Leave out the signals and updates that came after that step.")
@reason_option
@output_option
@remote
async def reset(
    session: Session, workflow_id: str, run_id: str | None, step: str, drop_messages: bool, reason: str, form: Form
) -> None:
    """Run a workflow again from an earlier step, in a new run. A run that is open is terminated.

    Given an event of an activity, a timer or a child, it goes back to where the code asked for that, so it happens
    again. `first` starts over, and `last` takes the code's last decision again.
    """
    run = await session.describe(workflow_id, run_id)
    events: list[HistoryEvent] = []
    await read_history(session, run, events.append)
    point = reset_point(events, step)
    request = ResetWorkflowExecutionRequest(
        namespace=session.client.namespace,
        workflow_execution=WorkflowExecution(workflow_id=workflow_id, run_id=run.run_id),
        workflow_task_finish_event_id=point,
        reset_reapply_exclude_types=_MESSAGES if drop_messages else (),
        reason=reason,
        identity=session.client.identity,
        request_id=new_request_id(),
    )
    new_run_id = (await session.client.workflow_service.reset_workflow_execution(request)).run_id
    sentence = f"Reset {workflow_id} to event {point}, {session.place}. Its new run is {new_run_id}."
    confirm(form, sentence, workflowId=workflow_id, runId=new_run_id, eventId=point)


def reset_point(events: Sequence[HistoryEvent], step: str) -> int:
    """The id of the event that ends the workflow task to go back to."""
    ends = [event.event_id for event in events if kind_of(event) in _TASK_ENDS]
    if not ends:
        raise Stop("No worker has taken a step of this run yet, so there is nothing to go back to.")
    if step == "first":
        return ends[0]
    if step == "last":  # A task that failed decided nothing, and may have failed on a message that came before it.
        return max((event.event_id for event in events if kind_of(event) == "WorkflowTaskCompleted"), default=ends[0])
    if not (step.isdecimal() and 1 <= int(step[:20]) <= len(events)):
        raise Stop(f"--to takes first, last, or an event's id from 1 to {len(events)}. `history` shows them.")
    event = events[int(step) - 1]
    while not kind_of(event).startswith("WorkflowTask") and (origin := _origin(event)):
        event = events[origin - 1]
    if kind_of(event).startswith("WorkflowTask"):
        return next((end for end in ends if end >= event.event_id), ends[-1])
    return max((end for end in ends if end < event.event_id), default=ends[0])


def _origin(event: HistoryEvent) -> int:
    named = (getattr(attributes(event), field, 0) for field in _ORIGINS)
    return next((each for each in named if 0 < each < event.event_id), 0)
