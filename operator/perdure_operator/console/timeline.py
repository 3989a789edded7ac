"""A step as a row of the timeline: its name, how it went, the bars that draw it, and what opens under it."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.workflow.v1 import PendingActivityInfo

from perdure_operator.console.steps import KINDS, Kind, Step
from perdure_operator.console.values import Value, shown, values_in
from perdure_operator.engine.times import instant, nanoseconds
from perdure_operator.narration.story import attributes, kind_of, local_activity

State = Literal["done", "open", "retrying", "failed", "timed out", "cancelled", "terminated", "abandoned"]

_STATES: dict[str, State] = {
    "Failed": "failed",
    "TimedOut": "timed out",
    "Canceled": "cancelled",
    "Terminated": "terminated",
}
_LASTING = ("activity", "timer", "update", "child", "message")
_NAMES = {
    "WorkflowExecutionStarted": "Started",
    "WorkflowExecutionCancelRequested": "Asked to cancel",
    "WorkflowExecutionCompleted": "Completed",
    "WorkflowExecutionFailed": "Failed",
    "WorkflowExecutionCanceled": "Cancelled",
    "WorkflowExecutionTerminated": "Terminated",
    "WorkflowExecutionTimedOut": "Timed out",
    "WorkflowExecutionContinuedAsNew": "Continued as new",
    "WorkflowTaskFailed": "Workflow code",
    "WorkflowTaskTimedOut": "Workflow task",
    "TimerStarted": "Timer",
}


class Bar(NamedTuple):
    phase: Literal["queued", "retries", "work"]
    begins: int
    ends: int


class Row:
    def __init__(
        self, step: Step, activities: Mapping[str, PendingActivityInfo], until: int, *, run_is_open: bool
    ) -> None:
        """`activities` are the pending ones, by id. A step that has not ended is drawn `until` then."""
        self._step = step
        self._first = attributes(step[0])
        self.id = step[0].event_id
        self.kind: Kind = KINDS[kind_of(step[0])]
        self.begins, self.ends = instant(step[0].event_time), instant(step[-1].event_time)
        start = next((event for event in step[1:] if kind_of(event).endswith("Started")), None)
        self._start = start and attributes(start)
        self.work_begins = instant(start.event_time) if start and self.kind == "activity" else self.begins
        is_unfinished = self.kind in _LASTING and (len(step) == 1 or step[-1] is start)
        self._pending = pending = activities.get(getattr(self._first, "activity_id", "")) if is_unfinished else None
        self.attempt: int = pending.attempt if pending else getattr(self._start, "attempt", 1)
        self.state = self._outcome()
        if is_unfinished:
            self.ends = max(until, self.ends)
            self.state = "abandoned" if not run_is_open else "retrying" if self.attempt > 1 else "open"
            if self.kind == "activity":
                began = instant(pending.last_started_time) if pending else 0
                is_running = pending and began > instant(pending.last_attempt_complete_time)
                self.work_begins = began if is_running else self.ends

    @property
    def name(self) -> str:
        first = self._first
        match self.kind:
            case "activity":
                return str(first.activity_type.name)
            case "signal":
                return str(first.signal_name)
            case "update":
                return str(first.accepted_request.input.name or "Update")
            case "child":
                return str(first.workflow_type.name)
            case "message":
                return f"{getattr(first, 'signal_name', 'Cancel')} to {first.workflow_execution.workflow_id}"
            case "marker":
                return local_activity(self._step[0]) or str(first.marker_name)
        return "Reset" if self._is_reset else _NAMES[kind_of(self._step[0])]

    @property
    def is_local_activity(self) -> bool:
        return self.kind == "marker" and local_activity(self._step[0]) is not None

    @property
    def is_culprit(self) -> bool:
        """Whether a run that failed may have done so because of this step."""
        return self.kind in ("activity", "child", "marker") and self.state in ("failed", "timed out")

    @property
    def bars(self) -> list[Bar]:
        """History keeps an activity's last attempt alone, so the earlier ones share a bar."""
        before = Bar("retries" if self.attempt > 1 else "queued", self.begins, self.work_begins)
        return [bar for bar in (before, Bar("work", self.work_begins, self.ends)) if bar.begins < bar.ends]

    @property
    def fires_at(self) -> int | None:
        return self.begins + nanoseconds(self._first.start_to_fire_timeout) if self.kind == "timer" else None

    @property
    def linked_run(self) -> tuple[str, str] | None:
        if self.kind == "child":
            return self._first.workflow_id, self._start.workflow_execution.run_id if self._start else ""
        if self.kind == "message":
            return self._first.workflow_execution.workflow_id, self._first.workflow_execution.run_id
        return None

    @property
    def reset_point(self) -> int:
        """The end of the workflow task that decided on this step. Zero if it came from outside."""
        return self.id if self.kind == "task" else getattr(self._first, "workflow_task_completed_event_id", 0)

    @property
    def facts(self) -> dict[str, str]:
        worker = self._pending.last_worker_identity if self._pending else getattr(self._start, "identity", "")
        facts = {
            "Queue": self._first.task_queue.name if hasattr(self._first, "task_queue") else "",
            "Worker": worker,
            "By": getattr(self._first, "identity", ""),
            "Events": ", ".join(str(event.event_id) for event in self._step),
        }
        return {label: text for label, text in facts.items() if text}

    def values(self, limit_bytes: int) -> Iterator[Value]:
        if reason := getattr(self._first, "cause" if self.kind == "cancel" else "reason", ""):
            yield Value("Reason", reason)
        for key in sorted(self._first.details) if self.kind == "marker" else ():
            yield from shown(key.capitalize(), self._first.details[key], limit_bytes)
        for event in self._step:
            yield from values_in(attributes(event), limit_bytes)
        if self._pending:
            yield from values_in(self._pending, limit_bytes)

    @property
    def _is_reset(self) -> bool:
        reset = WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW
        return self.kind == "task" and getattr(self._first, "cause", None) == reset

    def _outcome(self) -> State:
        if self.kind == "marker" and self._first.HasField("failure"):
            return "failed"
        last = "" if self._is_reset else kind_of(self._step[-1])
        return next((state for ending, state in _STATES.items() if last.endswith(ending)), "done")
