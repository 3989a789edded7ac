"""From slots to runs. The caller starts, watches and stops the runs, and says here what became of them.

No step takes more than a bounded number of slots, however long the outage or wide the backfill.
"""

from datetime import UTC, datetime

from msgspec.structs import replace
from temporalio.api.enums.v1.schedule_pb2 import (
    SCHEDULE_OVERLAP_POLICY_ALLOW_ALL,
    SCHEDULE_OVERLAP_POLICY_BUFFER_ALL,
    SCHEDULE_OVERLAP_POLICY_BUFFER_ONE,
    SCHEDULE_OVERLAP_POLICY_CANCEL_OTHER,
    SCHEDULE_OVERLAP_POLICY_SKIP,
    SCHEDULE_OVERLAP_POLICY_TERMINATE_OTHER,
)
from temporalio.api.enums.v1.workflow_pb2 import (
    WORKFLOW_EXECUTION_STATUS_COMPLETED,
    WORKFLOW_EXECUTION_STATUS_FAILED,
    WORKFLOW_EXECUTION_STATUS_RUNNING,
    WORKFLOW_EXECUTION_STATUS_TIMED_OUT,
)

from perdure_operator.engine.schedules.state import Action, Outcome, Overlap, Progress, Schedule, Status
from perdure_operator.engine.schedules.timetable import Slot, Slots
from perdure_operator.engine.times import DAY, MILLISECOND, NEVER, SECOND, nanoseconds

SLOTS_PER_STEP = 100
BETWEEN_STEPS = 50 * MILLISECOND
MOST_WAITING = 1000
RECENT_ACTIONS = 10
KEPT_WHEN_FINISHED = 7 * DAY

_DISPLACING = (SCHEDULE_OVERLAP_POLICY_TERMINATE_OTHER, SCHEDULE_OVERLAP_POLICY_CANCEL_OTHER)
_FAILURES = {WORKFLOW_EXECUTION_STATUS_FAILED: "failed", WORKFLOW_EXECUTION_STATUS_TIMED_OUT: "timed out"}


def advance(schedule: Schedule, now: int) -> None:
    """Takes one step: the slots that are due, then some of those to backfill, then the next action in line."""
    _take_due_slots(schedule, now)
    _take_backfill_slots(schedule)
    _launch_next(schedule)


def wake_at(schedule: Schedule, now: int) -> int:
    """When to call `advance` again. `started` and `closed` can bring it forward."""
    progress = schedule.progress
    times = [slot.due for slot in progress.jittered]
    if progress.may_act():
        slots, searched_to = schedule.definition.timetable.slots(progress.cursor, limit=1)
        times.append(slots[0].due if slots else searched_to)
    if any(_room(progress, backfill.overlap) for backfill in progress.backfills):
        times.append(now)
    soonest = min(times, default=NEVER)
    return soonest if soonest > now else now + BETWEEN_STEPS


def removal_at(schedule: Schedule) -> int:
    """When a schedule that has nothing to wake for is removed."""
    progress = schedule.progress
    in_use = progress.paused or progress.current or progress.overlapping
    return NEVER if in_use else progress.active_at + KEPT_WHEN_FINISHED


def admit(schedule: Schedule, slot: Slot, overlap: Overlap, *, manual: bool) -> None:
    progress = schedule.progress
    action = Action(slot, overlap or schedule.definition.message.policies.overlap_policy, manual)
    if action.overlap in _DISPLACING:  # Starting a run only to stop it at once would help nobody.
        progress.waiting = [other for other in progress.waiting if other.overlap not in _DISPLACING]
    ahead = len(progress.waiting) + (progress.current is not None)
    if ahead > {SCHEDULE_OVERLAP_POLICY_SKIP: 0, SCHEDULE_OVERLAP_POLICY_BUFFER_ONE: 1}.get(action.overlap, ahead):
        progress.skipped += 1
    elif is_full(progress):
        progress.dropped += 1
    elif action.overlap == SCHEDULE_OVERLAP_POLICY_ALLOW_ALL:
        progress.overlapping.append(_launched(schedule, action))
    else:
        progress.waiting.append(action)


def is_full(progress: Progress) -> bool:
    return len(progress.waiting) + len(progress.overlapping) >= MOST_WAITING


def to_start(progress: Progress) -> list[Action]:
    current = [progress.current] if progress.current and not progress.current.run_id else []
    return current + progress.overlapping


def to_watch(progress: Progress) -> dict[int, Action]:
    """The runs whose close matters, by number. One that allows overlaps does so for as long as it is recent."""
    actions = [*progress.recent, progress.current]
    return {a.number: a for a in actions if a and a.run_id and a.status == WORKFLOW_EXECUTION_STATUS_RUNNING}


def displacement(progress: Progress) -> Overlap | None:
    """The policy under which the current run must now be stopped, if any."""
    if progress.current is None or not progress.current.run_id:
        return None
    wanted = {action.overlap for action in progress.waiting if action.manual or progress.may_act()}
    return next((overlap for overlap in _DISPLACING if overlap in wanted), None)


def started(schedule: Schedule, action: Action, run_id: str, now: int) -> None:
    progress = schedule.progress
    action.run_id, action.started_at = run_id, now
    progress.overlapping = [other for other in progress.overlapping if other is not action]
    progress.recent = [*progress.recent, action][-RECENT_ACTIONS:]
    progress.started += 1
    progress.active_at = now


def not_started(schedule: Schedule, action: Action) -> None:
    """The start was refused for good, or a pause overtook it."""
    progress = schedule.progress
    progress.overlapping = [other for other in progress.overlapping if other is not action]
    progress.dropped += 1
    if progress.current is action:
        progress.current = None
        _launch_next(schedule)


def closed(schedule: Schedule, action: Action, status: Status, outcome: Outcome, now: int) -> None:
    """The action's last run has closed, after any retries and continuations."""
    progress = schedule.progress
    progress.active_at = now
    progress.recent = [replace(it, status=status) if it.number == action.number else it for it in progress.recent]
    if status in _FAILURES and schedule.definition.message.policies.pause_on_failure and not progress.paused:
        progress.paused = True
        progress.notes = f"Paused because workflow {action.workflow_id} {_FAILURES[status]}."
        progress.revision += 1
    if progress.current is None or progress.current.number != action.number:
        return
    if status == WORKFLOW_EXECUTION_STATUS_COMPLETED:
        schedule.outcome = outcome
    elif status in _FAILURES:
        schedule.outcome = replace(schedule.outcome, failure=outcome.failure)
    progress.current = None
    _launch_next(schedule)


def rfc3339(instant: int) -> str:
    return f"{datetime.fromtimestamp(instant // SECOND, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _take_due_slots(schedule: Schedule, now: int) -> None:
    progress = schedule.progress
    slots, searched_to = Slots([], now)
    if progress.may_act():
        slots, searched_to = schedule.definition.timetable.slots(progress.cursor, now, limit=SLOTS_PER_STEP)
    progress.cursor = max(progress.cursor, searched_to)  # A clock that steps back must repeat nothing.
    slots = progress.jittered + slots
    progress.jittered = [slot for slot in slots if slot.due > now]
    policies = schedule.definition.message.policies
    for slot in slots:
        if slot.due > now or not progress.may_act():
            continue
        if now - slot.due > nanoseconds(policies.catchup_window):
            progress.missed += 1
        else:
            admit(schedule, slot, policies.overlap_policy, manual=False)


def _take_backfill_slots(schedule: Schedule) -> None:
    progress = schedule.progress
    allowance = SLOTS_PER_STEP
    for backfill in progress.backfills:
        if (limit := min(allowance, _room(progress, backfill.overlap))) == 0:
            continue
        slots, backfill.after = schedule.definition.timetable.slots(backfill.after, backfill.until, limit=limit)
        for slot in slots:
            admit(schedule, slot, backfill.overlap, manual=True)
        if backfill.after < backfill.until:
            break
        allowance -= max(1, len(slots))
    progress.backfills = [backfill for backfill in progress.backfills if backfill.after < backfill.until]


def _room(progress: Progress, overlap: Overlap) -> int:
    """A backfill waits rather than fill the line, so none of its slots is dropped and it crowds out no others."""
    line = {
        SCHEDULE_OVERLAP_POLICY_BUFFER_ALL: progress.waiting,
        SCHEDULE_OVERLAP_POLICY_ALLOW_ALL: progress.overlapping,
    }
    return max(0, SLOTS_PER_STEP - len(line.get(overlap, ())))


def _launch_next(schedule: Schedule) -> None:
    progress = schedule.progress
    while progress.current is None and progress.waiting:
        action = progress.waiting.pop(0)
        if action.manual or progress.may_act():
            progress.current = _launched(schedule, action)


def _launched(schedule: Schedule, action: Action) -> Action:
    progress, message = schedule.progress, schedule.definition.message
    if progress.limited and not action.manual:
        progress.remaining -= 1
        progress.revision += 1
    progress.numbered += 1
    action.number = progress.numbered
    action.workflow_id = message.action.start_workflow.workflow_id
    if action.overlap == SCHEDULE_OVERLAP_POLICY_ALLOW_ALL or not message.policies.keep_original_workflow_id:
        action.workflow_id += f"-{rfc3339(action.slot.nominal)}"
    return action
