"""Creating, updating and patching a schedule. A refused request changes nothing, and nor does a repeated one."""

from copy import deepcopy
from hashlib import blake2b

from temporalio.api.common.v1 import Memo, SearchAttributes
from temporalio.api.enums.v1 import ResourceExhaustedCause, ScheduleOverlapPolicy, TaskQueueKind, WorkflowIdReusePolicy
from temporalio.api.schedule.v1 import Schedule as ScheduleMessage
from temporalio.api.schedule.v1 import SchedulePatch, SchedulePolicies, ScheduleState
from temporalio.api.workflowservice.v1 import CreateScheduleRequest, UpdateScheduleRequest

from perdure_operator.engine.errors import FailedPrecondition, InvalidArgument, ResourceExhausted
from perdure_operator.engine.schedules import actions
from perdure_operator.engine.schedules.spec import canonical
from perdure_operator.engine.schedules.state import Backfill, Definition, Overlap, Progress, Schedule
from perdure_operator.engine.schedules.timetable import Slot, instant
from perdure_operator.engine.times import DAY, SECOND, as_duration, nanoseconds

DEFAULT_CATCH_UP = 365 * DAY
SHORTEST_CATCH_UP = 10 * SECOND
REMEMBERED_REQUESTS = 100
MOST_BACKFILLS = 100
LONGEST_NOTE = 10_000


def create(request: CreateScheduleRequest, incarnation: str, now: int) -> Schedule:
    definition = _definition(request.schedule_id, request.schedule, request.memo, request.search_attributes)
    schedule = Schedule(definition, Progress(incarnation, created_at=now, cursor=now, active_at=now))
    _set_state(schedule.progress, request.schedule.state)
    patch(schedule, request.initial_patch, request.request_id, now)
    return schedule


def update(schedule: Schedule, request: UpdateScheduleRequest, now: int) -> None:
    progress, old = schedule.progress, schedule.definition
    if has_seen(progress, request.request_id):
        return
    if request.conflict_token and request.conflict_token != conflict_token(progress):
        raise FailedPrecondition(
            f"Schedule {request.schedule_id!r} has changed since its conflict token was read, and was not updated. "
            "Describe it again and repeat the update."
        )
    memo = request.memo if request.HasField("memo") else old.memo
    attributes = request.search_attributes if request.HasField("search_attributes") else old.attributes
    definition = _definition(request.schedule_id, request.schedule, memo, attributes)
    actions.advance(schedule, now)  # The old spec decides everything up to now, including a slot still in its jitter.
    schedule.definition = definition
    _set_state(progress, request.schedule.state)
    progress.cursor = max(progress.cursor, now)
    progress.updated_at = progress.active_at = now
    progress.revision += 1
    _remember(progress, request.request_id)


def patch(schedule: Schedule, change: SchedulePatch, request_id: str, now: int) -> None:
    progress = schedule.progress
    if has_seen(progress, request_id):
        return
    _check_patch(progress, change)
    actions.advance(schedule, now)
    if change.pause or change.unpause:
        progress.paused, progress.notes = not change.unpause, change.unpause or change.pause
        progress.revision += 1
    if change.HasField("trigger_immediately"):
        trigger = change.trigger_immediately
        time = instant(trigger.scheduled_time) or now
        actions.admit(schedule, Slot(time, time), trigger.overlap_policy, manual=True)
    for backfill in change.backfill_request:
        overlap = backfill.overlap_policy or schedule.definition.message.policies.overlap_policy
        progress.backfills.append(Backfill(instant(backfill.start_time) - 1, instant(backfill.end_time), overlap))
    progress.active_at = now
    _remember(progress, request_id)
    actions.advance(schedule, now)


def conflict_token(progress: Progress) -> bytes:
    return _digest(f"{progress.incarnation} {progress.revision}")


def has_seen(progress: Progress, request_id: str) -> bool:
    return _digest(request_id) in progress.requests


def _remember(progress: Progress, request_id: str) -> None:
    if request_id:
        progress.requests = [*progress.requests, _digest(request_id)][-REMEMBERED_REQUESTS:]


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=8).digest()


def _definition(schedule_id: str, given: ScheduleMessage, memo: Memo, attributes: SearchAttributes) -> Definition:
    if not given.action.HasField("start_workflow"):
        raise InvalidArgument("The schedule has no action: set the workflow that it starts.")
    _check_note(given.state.notes)
    message = ScheduleMessage(spec=canonical(given.spec), action=given.action, policies=given.policies)
    _fill_in_policies(message.policies)
    workflow = message.action.start_workflow
    if workflow.cron_schedule:
        raise InvalidArgument("A scheduled workflow cannot have a cron schedule of its own.")
    if workflow.workflow_id_reuse_policy > WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE:
        raise InvalidArgument("A scheduled workflow cannot have a workflow id reuse policy other than ALLOW_DUPLICATE.")
    workflow.task_queue.kind = workflow.task_queue.kind or TaskQueueKind.TASK_QUEUE_KIND_NORMAL
    # Copies, because a part of a request keeps the whole of it in memory.
    return Definition(schedule_id, message, deepcopy(memo), deepcopy(attributes))


def _fill_in_policies(policies: SchedulePolicies) -> None:
    _check_overlap(policies.overlap_policy)
    policies.overlap_policy = policies.overlap_policy or ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_SKIP
    window = nanoseconds(policies.catchup_window) or DEFAULT_CATCH_UP
    policies.catchup_window.CopyFrom(as_duration(max(window, SHORTEST_CATCH_UP)))


def _set_state(progress: Progress, state: ScheduleState) -> None:
    progress.notes, progress.paused = state.notes, state.paused
    progress.limited, progress.remaining = state.limited_actions, state.remaining_actions


def _check_patch(progress: Progress, change: SchedulePatch) -> None:
    _check_note(change.unpause or change.pause)
    _check_overlap(change.trigger_immediately.overlap_policy)
    cause = ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_CONCURRENT_LIMIT
    if len(progress.backfills) + len(change.backfill_request) > MOST_BACKFILLS:
        raise ResourceExhausted(f"A schedule may have {MOST_BACKFILLS} backfills in progress.", cause)
    if change.HasField("trigger_immediately") and actions.is_full(progress):
        raise ResourceExhausted(f"The schedule already has {actions.MOST_WAITING} actions waiting to start.", cause)
    for backfill in change.backfill_request:
        _check_overlap(backfill.overlap_policy)
        if not backfill.HasField("start_time") or instant(backfill.start_time) > instant(backfill.end_time):
            raise InvalidArgument("A backfill needs a start time, and an end time that is no earlier.")


def _check_overlap(overlap: Overlap) -> None:
    if overlap not in ScheduleOverlapPolicy.values():
        raise InvalidArgument(f"Unknown overlap policy {overlap}.")


def _check_note(note: str) -> None:
    if len(note) > LONGEST_NOTE:
        raise InvalidArgument(f"The schedule's note has {len(note)} characters, and may have {LONGEST_NOTE}.")
