"""A run's history, which accepts only an event that may come next. It shares no code with the engine."""

_BEGINS = {
    "activity_task_scheduled": "activity",
    "timer_started": "timer",
    "start_child_workflow_execution_initiated": "child",
    "signal_external_workflow_execution_initiated": "external",
    "request_cancel_external_workflow_execution_initiated": "external",
}
# The kind of thing that an event ends, and the field in which it names that thing's first event.
_ENDS = {
    **{
        f"activity_task_{end}": ("activity", "scheduled_event_id")
        for end in ("completed", "failed", "timed_out", "canceled")
    },
    **{
        f"child_workflow_execution_{end}": ("child", "initiated_event_id")
        for end in ("completed", "failed", "timed_out", "canceled", "terminated")
    },
    "timer_fired": ("timer", "started_event_id"),
    "timer_canceled": ("timer", "started_event_id"),
    "start_child_workflow_execution_failed": ("child", "initiated_event_id"),
    "external_workflow_execution_signaled": ("external", "initiated_event_id"),
    "signal_external_workflow_execution_failed": ("external", "initiated_event_id"),
    "external_workflow_execution_cancel_requested": ("external", "initiated_event_id"),
    "request_cancel_external_workflow_execution_failed": ("external", "initiated_event_id"),
}
_STARTS = {"activity_task_started": "scheduled_event_id", "child_workflow_execution_started": "initiated_event_id"}
_TASK_ENDS = {"workflow_task_completed", "workflow_task_failed", "workflow_task_timed_out"}
_CLOSES = {
    f"workflow_execution_{end}"
    for end in ("completed", "failed", "timed_out", "canceled", "terminated", "continued_as_new")
}
_SUFFIX = -len("_event_attributes")


def unpack(event):
    """Its kind, such as `timer_fired`, and its attributes."""
    field = event.WhichOneof("attributes")
    return field[:_SUFFIX], getattr(event, field)


class History:
    def __init__(self, events=()):
        self.events = []
        self.pending = {"activity": {}, "timer": {}, "child": {}, "external": {}}  # Attributes, by event id.
        self.started_ids = {}  # Of the activities and children, by the id of their first event.
        self.signals = []
        self.admitted = {}  # The requests of updates, by id.
        self.accepted = {}  # The ids of their events.
        self.outcomes = {}
        self.tasks_completed = 0
        self.cancel_requested_id = 0
        self.reset_id = 0  # The event at which the latest reset left its base run.
        self.base_run_id = ""
        self.ending = ""
        self._task = ()  # The ids of the open workflow task's events.
        for event in events:
            self.add(event)

    @property
    def started(self):
        return self.events[0].workflow_execution_started_event_attributes

    def add(self, event):
        kind, attributes = unpack(event)
        event_id = event.event_id
        assert event_id == len(self.events) + 1, f"event {event_id} follows event {len(self.events)}"
        assert not self.ending, f"{kind} follows {self.ending}"
        assert (kind == "workflow_execution_started") == (event_id == 1), f"event {event_id} is {kind}"
        assert len(self._task) < 2 or kind in _TASK_ENDS, f"{kind} was recorded while a workflow task ran"
        self.events.append(event)
        if kind in _BEGINS:
            self.pending[_BEGINS[kind]][event_id] = attributes
        elif kind in _ENDS:
            self._end(kind, attributes, event)
        elif kind in _STARTS:
            first_id = getattr(attributes, _STARTS[kind])
            assert first_id in self.pending[kind.partition("_")[0]], f"{kind} for {first_id}, which is not pending"
            assert first_id not in self.started_ids, f"{kind} was recorded twice for event {first_id}"
            self.started_ids[first_id] = event_id
        elif kind in _TASK_ENDS:
            self._end_task(kind, attributes, event_id)
        elif kind in _CLOSES:
            self.ending = kind.removeprefix("workflow_execution_")
        elif rule := getattr(self, f"_on_{kind}", None):
            rule(attributes, event_id)

    def _end(self, kind, attributes, event):
        what, field = _ENDS[kind]
        first_id = getattr(attributes, field)
        begun = self.pending[what].pop(first_id, None)
        assert begun is not None, f"{kind} for event {first_id}, which is not pending: a result was recorded twice"
        if kind == "timer_fired":
            due = self.events[first_id - 1].event_time.ToNanoseconds() + begun.start_to_fire_timeout.ToNanoseconds()
            assert event.event_time.ToNanoseconds() >= due, f"timer {begun.timer_id} fired early"
        elif kind.startswith(("activity", "child")):
            assert attributes.started_event_id == self.started_ids.get(first_id, 0), f"{kind} names the wrong start"

    def _end_task(self, kind, attributes, event_id):
        named = tuple(filter(None, (attributes.scheduled_event_id, attributes.started_event_id)))
        assert named == self._task, f"{kind} names the task {named}, and the open one is {self._task}"
        self._task = ()
        if kind == "workflow_task_completed":
            self.tasks_completed += 1
        elif kind == "workflow_task_failed" and attributes.base_run_id:
            self.reset_id, self.base_run_id = event_id, attributes.base_run_id

    def _on_workflow_task_scheduled(self, attributes, event_id):
        assert not self._task, f"event {event_id} schedules a second workflow task"
        self._task = (event_id,)

    def _on_workflow_task_started(self, attributes, event_id):
        assert self._task == (attributes.scheduled_event_id,), f"event {event_id} starts a task that is not scheduled"
        self._task += (event_id,)

    def _on_workflow_execution_signaled(self, attributes, event_id):
        self.signals.append(attributes.signal_name)

    def _on_workflow_execution_cancel_requested(self, attributes, event_id):
        assert self.cancel_requested_id <= self.reset_id, "a request to cancel was recorded twice"
        self.cancel_requested_id = event_id

    def _on_workflow_execution_update_admitted(self, attributes, event_id):
        update_id = attributes.request.meta.update_id
        assert update_id not in self.accepted, f"{update_id} was admitted after it was accepted"
        self.admitted[update_id] = attributes.request

    def _on_workflow_execution_update_accepted(self, attributes, event_id):
        update_id = attributes.protocol_instance_id
        assert update_id not in self.accepted, f"the acceptance of {update_id} was recorded twice"
        self.accepted[update_id] = event_id

    def _on_workflow_execution_update_completed(self, attributes, event_id):
        update_id = attributes.meta.update_id
        assert attributes.accepted_event_id == self.accepted.get(update_id), f"{update_id} names the wrong acceptance"
        assert update_id not in self.outcomes, f"the outcome of {update_id} was recorded twice"
        self.outcomes[update_id] = attributes.outcome
