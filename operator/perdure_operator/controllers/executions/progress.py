"""The status of a WorkflowExecution, from what its run shows. Conditions, which become Events, quote no payload."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from perdure_operator.controllers.executions.following import Sighting
from perdure_operator.controllers.resources.base import Condition
from perdure_operator.controllers.resources.workflow_execution import Phase, WorkflowExecutionStatus
from perdure_operator.narration.endings import outcome
from perdure_operator.narration.text import cut, printable
from perdure_operator.narration.waiting import Queues, waiting_on

TEXT_BYTES = 4096

_SOONEST_RECHECK_SECONDS = 2.0
_LATEST_RECHECK_SECONDS = 60.0


class Progress(NamedTuple):
    status: WorkflowExecutionStatus
    recheck_seconds: float | None = None


def _status(phase: Phase, reason: str, message: str, *, is_trouble: bool, **fields: Any) -> WorkflowExecutionStatus:
    is_open = phase in ("Pending", "Running")
    truths = {"Progressing": is_open, "Completed": phase == "Completed", "Failed": not is_open and phase != "Completed"}
    conditions = [
        Condition.of(type, None if phase == "Unknown" else holds, reason, message, is_trouble=is_trouble)
        for type, holds in truths.items()
    ]
    return WorkflowExecutionStatus(phase=phase, conditions=conditions, **fields)


def awaiting_predecessor(workflow_id: str) -> Progress:
    waiting = f"the end of the cancelled workflow that still has the id {workflow_id}"
    status = _status("Pending", "AwaitingPredecessor", f"Waiting for {waiting}.", is_trouble=False, waiting_on=waiting)
    return Progress(status, _SOONEST_RECHECK_SECONDS)


def never_started(phase: Phase, reason: str, message: str, now: datetime) -> Progress:
    return Progress(_status(phase, reason, message, is_trouble=phase == "Failed", failure=message, finished_at=now))


def history_gone(run_id: str | None) -> Progress:
    message = "The workflow was started before, and its history is gone. It is not started again."
    return Progress(_status("Unknown", "HistoryGone", message, is_trouble=True, run_id=run_id), _LATEST_RECHECK_SECONDS)


def progress(
    sighting: Sighting, queues: Queues, now: datetime, *, shows_payloads: bool = True, is_orphan: bool = False
) -> Progress:
    run, story = sighting
    info = run.workflow_execution_info
    facts: dict[str, Any] = {
        "run_id": info.execution.run_id,
        "started_at": info.start_time.ToDatetime(UTC),
        "recent_history": story.steps,
    }
    if story.ending:
        phase, text = outcome(story.ending)
        facts["finished_at"] = story.ending.event_time.ToDatetime(UTC)
        if phase == "Completed":
            facts["result"] = cut(text, TEXT_BYTES) if shows_payloads else None
            return Progress(_status(phase, phase, "The workflow completed.", is_trouble=False, **facts))
        facts["failure"] = printable(text, TEXT_BYTES) if shows_payloads else None
        message = f"The workflow did not complete: see {'status.failure' if shows_payloads else 'its history'}."
        return Progress(_status(phase, phase, message, is_trouble=phase != "Cancelled", **facts))

    facts["waiting_on"] = waiting_on(run, story, queues, now, quotes_errors=shows_payloads)
    if is_orphan:
        message = "The workflow goes on, though its WorkflowExecution is gone. Apply that again, or set cancel here."
        status = _status("Running", "Orphaned", message, is_trouble=True, **facts)
    elif story.task_failure is not None:
        message = "The workflow's code fails, and is retried until it is fixed: see status.waitingOn."
        status = _status("Running", "CodeFails", message, is_trouble=True, **facts)
    elif run.workflow_extended_info.cancel_requested:
        status = _status("Running", "Cancelling", "The workflow was asked to stop.", is_trouble=False, **facts)
    else:
        status = _status("Running", "Started", "The workflow is running.", is_trouble=False, **facts)
    if not run.pending_activities and not run.HasField("pending_workflow_task"):
        return Progress(status)
    # A task's pickups and retries write no event, so we look again: the longer nothing happens, the less often.
    quiet_seconds = (now - story.last_event_at).total_seconds()
    return Progress(status, min(max(quiet_seconds / 4, _SOONEST_RECHECK_SECONDS), _LATEST_RECHECK_SECONDS))
