import pytest
from google.protobuf.json_format import ParseDict
from temporalio.api.enums.v1 import ScheduleOverlapPolicy, WorkflowExecutionStatus
from temporalio.api.schedule.v1 import SchedulePatch
from temporalio.api.workflowservice.v1 import CreateScheduleRequest, UpdateScheduleRequest

from perdure_operator.engine.errors import FailedPrecondition, InvalidArgument
from perdure_operator.engine.schedules import actions, requests, views
from perdure_operator.engine.schedules.state import Outcome
from perdure_operator.engine.times import DAY, MINUTE, NEVER, SECOND

ACTION = {"start_workflow": {"workflow_id": "w", "workflow_type": {"name": "W"}, "task_queue": {"name": "q"}}}


def policy(name):
    return ScheduleOverlapPolicy.Value(f"SCHEDULE_OVERLAP_POLICY_{name}")


def message(overlap="SKIP", spec=None, state=None, **policies):
    return {
        "spec": spec or {"cron_string": ["@every 1m"]},
        "action": ACTION,
        "policies": {"overlap_policy": policy(overlap), **policies},
        "state": state or {},
    }


class Rig:
    """A schedule that begins at the epoch and whose starts all succeed. Times are in minutes."""

    def __init__(self, *args, **kwargs):
        request = ParseDict({"schedule_id": "s", "schedule": message(*args, **kwargs)}, CreateScheduleRequest())
        self.schedule = requests.create(request, "first", 0)
        self.progress = self.schedule.progress
        self.now = 0
        self.started = []

    def run_to(self, minute):
        while (wake := actions.wake_at(self.schedule, self.now)) <= minute * MINUTE:
            self.now = wake
            actions.advance(self.schedule, wake)
            self._start()
        self.now = int(minute * MINUTE)

    def sleep_to(self, minute):
        self.now = minute * MINUTE
        self.run_to(minute + 0.5)

    def close(self, status="COMPLETED", **outcome):
        status = WorkflowExecutionStatus.Value(f"WORKFLOW_EXECUTION_STATUS_{status}")
        actions.closed(self.schedule, self.progress.current, status, Outcome(**outcome), self.now)
        self._start()

    def patch(self, request_id="", **change):
        requests.patch(self.schedule, ParseDict(change, SchedulePatch()), request_id, self.now)
        self._start()

    def update(self, schedule, **fields):
        request = UpdateScheduleRequest(schedule_id="s", **fields)
        ParseDict(schedule, request.schedule)
        requests.update(self.schedule, request, self.now)
        self._start()

    def _start(self):
        for action in actions.to_start(self.progress):
            actions.started(self.schedule, action, f"run-{action.number}", self.now)
            self.started.append(action.slot.nominal // MINUTE)


def backfill(start, end, overlap):
    return {"start_time": actions.rfc3339(start * MINUTE), "end_time": actions.rfc3339(end * MINUTE)} | {
        "overlap_policy": policy(overlap)
    }


OVERLAPS = {  # With the first run open through minute 4: who starts, how many are skipped, and whether it is stopped.
    "SKIP": ([1], 3, False),
    "BUFFER_ONE": ([1, 2], 2, False),
    "BUFFER_ALL": ([1, 2, 3, 4], 0, False),
    "CANCEL_OTHER": ([1, 4], 0, True),
    "TERMINATE_OTHER": ([1, 4], 0, True),
    "ALLOW_ALL": ([1, 2, 3, 4], 0, False),
}


@pytest.mark.parametrize(("overlap", "expected"), OVERLAPS.items())
def test_overlap(overlap, expected):
    rig = Rig(overlap)
    rig.run_to(4)
    stopped = actions.displacement(rig.progress) == policy(overlap)
    assert overlap == "ALLOW_ALL" or rig.started == [1]
    while rig.progress.current:
        rig.close()
    assert (rig.started, rig.progress.skipped, stopped) == expected


def test_an_outage_is_made_up_for_within_the_catch_up_window():
    rig = Rig("ALLOW_ALL", catchup_window="150s")
    rig.sleep_to(500)
    assert (rig.started, rig.progress.missed) == ([498, 499, 500], 497)


def test_a_step_is_bounded_however_long_the_outage():
    rig = Rig(spec={"cron_string": ["@every 1s"]})
    actions.advance(rig.schedule, 300 * DAY)
    assert rig.progress.cursor == actions.SLOTS_PER_STEP * SECOND


def test_the_line_of_waiting_actions_is_bounded():
    rig = Rig("BUFFER_ALL")
    rig.sleep_to(1200)
    assert (len(rig.progress.waiting), rig.progress.dropped) == (1000, 199)


def test_a_clock_that_steps_back_repeats_nothing():
    rig = Rig("ALLOW_ALL")
    rig.run_to(3)
    rig.now = MINUTE
    rig.update(message("ALLOW_ALL"))
    rig.run_to(4)
    assert rig.started == [1, 2, 3, 4]


def test_slots_in_a_pause_are_not_made_up_for():
    rig = Rig("ALLOW_ALL")
    rig.run_to(1)
    rig.patch(pause="holiday")
    assert (rig.progress.notes, actions.wake_at(rig.schedule, rig.now)) == ("holiday", NEVER)
    rig.run_to(5)
    rig.patch(unpause="back")
    rig.run_to(6)
    assert rig.started == [1, 6]


def test_triggers_and_backfills_ignore_the_pause_and_the_count():
    rig = Rig("ALLOW_ALL", state={"paused": True, "limited_actions": True, "remaining_actions": 1})
    rig.run_to(9)
    rig.patch(trigger_immediately={}, backfill_request=[backfill(2, 4, "UNSPECIFIED")])
    assert (rig.started, rig.progress.remaining) == ([9, 2, 3, 4], 1)


def test_a_wide_backfill_drops_nothing():
    rig = Rig(state={"paused": True})
    rig.patch(backfill_request=[backfill(1, 1500, "BUFFER_ALL")])
    while rig.progress.current:
        rig.run_to((rig.now + SECOND) / MINUTE)
        rig.close()
    assert rig.started == list(range(1, 1501))


def test_only_starts_use_up_remaining_actions_and_then_the_schedule_is_finished():
    rig = Rig(state={"limited_actions": True, "remaining_actions": 2})
    rig.run_to(3)
    rig.close()
    rig.run_to(9)
    assert actions.removal_at(rig.schedule) == NEVER
    rig.close()
    assert (rig.started, actions.wake_at(rig.schedule, rig.now)) == ([1, 4], NEVER)
    assert actions.removal_at(rig.schedule) == 9 * MINUTE + 7 * DAY


@pytest.mark.parametrize(
    ("status", "paused"), [("FAILED", True), ("TIMED_OUT", True), ("CANCELED", False), ("TERMINATED", False)]
)
def test_pause_on_failure_holds_back_the_next_in_line(status, paused):
    rig = Rig("BUFFER_ALL", pause_on_failure=True)
    rig.run_to(2)
    rig.close(status)
    assert (rig.progress.paused, rig.started) == (paused, [1] if paused else [1, 2])


def test_the_last_result_outlives_a_failure():
    rig = Rig("BUFFER_ALL")
    rig.run_to(3)
    rig.close(result=b"first")
    rig.close("FAILED", failure=b"second")
    assert rig.schedule.outcome == Outcome(b"first", b"second")
    rig.close(result=b"third")
    assert rig.schedule.outcome == Outcome(b"third")


JITTERED = {"cron_string": ["@every 1h"], "jitter": "3000s"}
CHANGES = {
    "nothing": lambda rig: None,
    "the same spec": lambda rig: rig.update(message("ALLOW_ALL", JITTERED)),
    "no more jitter": lambda rig: rig.update(message("ALLOW_ALL", {"cron_string": ["@every 1h"]})),
    "another spec": lambda rig: rig.update(message("ALLOW_ALL", {"cron_string": ["@daily"]})),
    "a short pause": lambda rig: (rig.patch(pause="wait"), rig.patch(unpause="go")),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES.keys())
def test_a_slot_changed_during_its_jitter_still_fires_once(change):
    rig = Rig("ALLOW_ALL", JITTERED)
    [due] = views.future_times(rig.schedule, 0, 1)
    rig.run_to((60 + due / MINUTE) / 2)
    change(rig)
    change(rig)
    assert (rig.started, views.future_times(rig.schedule, rig.now, 1)) == ([], [due])
    rig.run_to(119)
    assert (rig.started, rig.progress.recent[0].started_at) == ([60], due)


def test_an_update_does_not_reach_into_the_past():
    rig = Rig("ALLOW_ALL", {"cron_string": ["@daily"]})
    rig.run_to(10)
    rig.update(message("ALLOW_ALL"))
    rig.run_to(11)
    assert rig.started == [11]


def test_a_stale_token_is_refused_but_a_repeated_request_is_not():
    rig = Rig()
    token = requests.conflict_token(rig.progress)
    for notes in ("first", "repeat"):
        rig.update(message(state={"notes": notes}), conflict_token=token, request_id="a")
    with pytest.raises(FailedPrecondition, match="Describe it again"):
        rig.update(message(state={"notes": "stale"}), conflict_token=token, request_id="b")
    assert rig.progress.notes == "first"


def test_a_repeated_trigger_starts_one_run():
    rig = Rig("ALLOW_ALL")
    for request_id in "aaba":
        rig.patch(request_id, trigger_immediately={})
    assert rig.progress.started == 2


def test_a_refused_patch_changes_nothing():
    rig = Rig()
    with pytest.raises(InvalidArgument, match="no earlier"):
        rig.patch(pause="now", trigger_immediately={}, backfill_request=[backfill(2, 1, "SKIP")])
    assert rig.progress == Rig().progress


@pytest.mark.parametrize(
    ("overlap", "keep", "expected"),
    [("SKIP", False, "w-1970-01-01T00:01:00Z"), ("SKIP", True, "w"), ("ALLOW_ALL", True, "w-1970-01-01T00:01:00Z")],
)
def test_workflow_id(overlap, keep, expected):
    rig = Rig(overlap, keep_original_workflow_id=keep)
    rig.run_to(1)
    assert views.start_request(rig.schedule, rig.progress.recent[0], "default").workflow_id == expected
