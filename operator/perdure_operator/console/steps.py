"""Groups a history's events into steps. It does little for each event, since a page shows few of a long run's steps."""

from typing import Literal

from temporalio.api.history.v1 import HistoryEvent

from perdure_operator.narration.story import attributes, kind_of

Kind = Literal["start", "activity", "timer", "signal", "update", "child", "message", "marker", "task", "cancel", "end"]
Step = list[HistoryEvent]

KINDS: dict[str, Kind] = {
    "WorkflowExecutionStarted": "start",
    "ActivityTaskScheduled": "activity",
    "TimerStarted": "timer",
    "WorkflowExecutionSignaled": "signal",
    "WorkflowExecutionUpdateAccepted": "update",
    "StartChildWorkflowExecutionInitiated": "child",
    "SignalExternalWorkflowExecutionInitiated": "message",
    "RequestCancelExternalWorkflowExecutionInitiated": "message",
    "MarkerRecorded": "marker",
    "WorkflowTaskFailed": "task",
    "WorkflowTaskTimedOut": "task",
    "WorkflowExecutionCancelRequested": "cancel",
    **{
        f"WorkflowExecution{ending}": "end"
        for ending in ("Completed", "Failed", "Canceled", "Terminated", "TimedOut", "ContinuedAsNew")
    },
}

# The events that carry a step on, and the field in which they name its first event.
_SEQUELS = {
    **{
        f"ActivityTask{news}": "scheduled_event_id"
        for news in ("Started", "Completed", "Failed", "TimedOut", "Canceled")
    },
    **{
        f"ChildWorkflowExecution{news}": "initiated_event_id"
        for news in ("Started", "Completed", "Failed", "TimedOut", "Canceled", "Terminated")
    },
    "StartChildWorkflowExecutionFailed": "initiated_event_id",
    "ExternalWorkflowExecutionSignaled": "initiated_event_id",
    "SignalExternalWorkflowExecutionFailed": "initiated_event_id",
    "ExternalWorkflowExecutionCancelRequested": "initiated_event_id",
    "RequestCancelExternalWorkflowExecutionFailed": "initiated_event_id",
    "TimerFired": "started_event_id",
    "TimerCanceled": "started_event_id",
    "WorkflowExecutionUpdateCompleted": "accepted_event_id",
}


class Steps(dict[int, Step]):
    """By the id of each one's first event."""

    def add(self, event: HistoryEvent) -> None:
        kind = kind_of(event)
        if kind in KINDS:
            self[event.event_id] = [event]
        elif (field := _SEQUELS.get(kind)) and (step := self.get(getattr(attributes(event), field))):
            step.append(event)
