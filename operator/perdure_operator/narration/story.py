"""A run's history as people read it, built one event at a time. It keeps what is pending and the last few steps."""

from collections import deque
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import EventType
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent

from perdure.workflow.runtime import markers
from perdure_operator.narration.text import moment, printable, result_text

RECENT_STEPS = 20
_NAME_BYTES = 200

_ENDINGS = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW,
}
_ROUTINE = {"WorkflowTaskScheduled", "WorkflowTaskStarted", "WorkflowTaskCompleted", "ActivityTaskStarted"}


def attributes(event: HistoryEvent) -> Any:
    return getattr(event, event.WhichOneof("attributes") or "", None)


class Activity(NamedTuple):
    id: str
    name: str
    queue: str


class Story:
    def __init__(self) -> None:
        self.last_event_id = 0
        self.last_event_at = datetime.fromtimestamp(0, UTC)
        self.steps: deque[str] = deque(maxlen=RECENT_STEPS)
        self.activities: dict[int, Activity] = {}  # Those pending, by the event that scheduled them.
        self.timers: dict[str, datetime] = {}  # Those pending, with the time at which each fires.
        self.task_failure: Failure | None = None  # Of the last workflow task, if none has succeeded since.
        self.ending: HistoryEvent | None = None

    @property
    def successor(self) -> str:
        """The run that carries on after this one, if there is one."""
        return str(getattr(attributes(self.ending), "new_execution_run_id", "")) if self.ending else ""

    def add(self, event: HistoryEvent) -> None:
        self.last_event_id, self.last_event_at = event.event_id, event.event_time.ToDatetime(UTC)
        kind = EventType.Name(event.event_type).removeprefix("EVENT_TYPE_").title().replace("_", "")
        subject = self._take(kind, event)
        if kind not in _ROUTINE:
            self.steps.append(f"{moment(event.event_time)} {kind} {printable(subject, _NAME_BYTES)}".rstrip())
        if event.event_type in _ENDINGS:
            self.ending = event

    def _take(self, kind: str, event: HistoryEvent) -> str:
        """Notes what the event begins or ends, and returns the name of what it is about."""
        details = attributes(event)
        match kind:
            case "ActivityTaskScheduled":
                activity = Activity(details.activity_id, details.activity_type.name, details.task_queue.name)
                self.activities[event.event_id] = activity
                return activity.name
            case "ActivityTaskCancelRequested" if details.scheduled_event_id in self.activities:
                return self.activities[details.scheduled_event_id].name
            case "ActivityTaskCompleted" | "ActivityTaskFailed" | "ActivityTaskTimedOut" | "ActivityTaskCanceled":
                return self.activities.pop(details.scheduled_event_id).name
            case "TimerStarted":
                self.timers[details.timer_id] = self.last_event_at + details.start_to_fire_timeout.ToTimedelta()
            case "TimerFired" | "TimerCanceled":
                self.timers.pop(details.timer_id, None)
            case "WorkflowTaskFailed":
                self.task_failure = details.failure
            case "WorkflowTaskCompleted":
                self.task_failure = None
            case "MarkerRecorded":
                return _marker_subject(event)
            case "WorkflowExecutionUpdateAccepted":
                return str(details.accepted_request.input.name)
        if hasattr(details, "workflow_type"):
            return str(details.workflow_type.name)
        return str(getattr(details, "signal_name", "") or getattr(details, "timer_id", ""))


class _LocalActivity(msgspec.Struct):
    activity_type: str


def _marker_subject(event: HistoryEvent) -> str:
    """SDKs record a local activity as a marker, with its name inside. The official ones' detail is `data`."""
    marker = event.marker_recorded_event_attributes
    try:
        data = result_text(marker.details.get(markers.NOTE) or marker.details.get("data", Payloads()))
        return f"{msgspec.json.decode(data, type=_LocalActivity).activity_type} (local activity)"
    except msgspec.DecodeError:
        return marker.marker_name
