"""Says how a workflow ended."""

from typing import Literal

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent

from perdure_operator.narration.text import failure_text, result_text

Ending = Literal["Completed", "Failed", "Cancelled", "Terminated", "TimedOut"]


def outcome(ending: HistoryEvent) -> tuple[Ending, str]:
    """With the result or the cause. It is for the last run of a chain, which does not continue as new."""
    match ending.event_type:
        case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
            return "Completed", result_text(ending.workflow_execution_completed_event_attributes.result)
        case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED:
            return "Failed", failure_text(ending.workflow_execution_failed_event_attributes.failure)
        case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED:
            return "Cancelled", "The workflow was cancelled."
        case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED:
            reason = ending.workflow_execution_terminated_event_attributes.reason
            return "Terminated", f"The workflow was terminated: {reason or 'no reason was given'}"
        case _:
            return "TimedOut", "The workflow ran out of time."
