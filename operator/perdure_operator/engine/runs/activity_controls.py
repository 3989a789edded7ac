"""What an operator can do to a pending activity: pause it, start it over, or change its options. None is an event."""

from collections.abc import Sequence

from google.protobuf.field_mask_pb2 import FieldMask
from temporalio.api.activity.v1 import ActivityOptions
from temporalio.api.workflow.v1 import PendingActivityInfo

from perdure_operator.engine.errors import InvalidArgument, NotFound
from perdure_operator.engine.messages import carry
from perdure_operator.engine.runs import activities, activity_options, labels, priorities
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import Activity, Run
from perdure_operator.engine.search_attributes import KEYWORD_LIST
from perdure_operator.engine.times import as_duration, nanoseconds


def select(run: Run, activity_id: str, activity_type: str, *, everything: bool = False) -> list[Activity]:
    chosen = [
        activity
        for activity in run.activities.values()
        if everything
        or activity.activity_id == activity_id
        or activities.scheduled(run, activity).activity_type.name == activity_type
    ]
    if not chosen:
        raise NotFound(f"Run {run.run_id} has no pending activity that matches {(activity_id or activity_type)!r}.")
    return chosen


def pause(run: Run, context: Context, chosen: Sequence[Activity], identity: str, reason: str) -> None:
    for activity in chosen:
        if activity.pause is None:
            manual = PendingActivityInfo.PauseInfo.Manual(identity=identity, reason=reason)
            activity.pause = PendingActivityInfo.PauseInfo(pause_time=context.timestamp, manual=manual)
            run.touched.add(activity.id)
    _publish_pauses(run)


def unpause(
    run: Run, context: Context, chosen: Sequence[Activity], *, reset_attempts: bool, reset_heartbeat: bool, delay: int
) -> None:
    for activity in chosen:
        if activity.pause is not None:
            activity.pause = None
            if reset_attempts:
                activity.attempt = 1
            _make_ready(run, context, activity, reset_heartbeat, delay)
    _publish_pauses(run)


def reset(
    run: Run, context: Context, chosen: Sequence[Activity], *, keep_paused: bool, reset_heartbeat: bool, delay: int
) -> None:
    """A running attempt learns of it from its next heartbeat."""
    for activity in chosen:
        activity.attempt, activity.reset_asked = 1, bool(activity.started_at)
        if not keep_paused:
            activity.pause = None
        _make_ready(run, context, activity, reset_heartbeat, delay)
    _publish_pauses(run)


def options_of(run: Run, activity: Activity) -> ActivityOptions:
    options = original_options(run, activity)
    options.task_queue.name = activity.task_queue
    options.schedule_to_close_timeout.CopyFrom(as_duration(activity.schedule_to_close))
    options.schedule_to_start_timeout.CopyFrom(as_duration(activity.schedule_to_start))
    options.start_to_close_timeout.CopyFrom(as_duration(activity.start_to_close))
    options.heartbeat_timeout.CopyFrom(as_duration(activity.heartbeat_timeout))
    options.retry_policy.CopyFrom(activities.policy(run, activity))
    if activity.priority != priorities.level(options.priority, run.priority):
        options.priority.priority_key = activity.priority
    return options


def original_options(run: Run, activity: Activity) -> ActivityOptions:
    options = ActivityOptions()
    carry(activities.scheduled(run, activity), options)
    return options


def changed_options(
    run: Run, context: Context, activity: Activity, changes: ActivityOptions, mask: FieldMask
) -> ActivityOptions:
    if not mask.paths or not mask.IsValidForDescriptor(ActivityOptions.DESCRIPTOR):
        raise InvalidArgument(f"The update mask must name fields of ActivityOptions, and has {list(mask.paths)[:10]}.")
    options = options_of(run, activity)
    mask.MergeMessage(changes, options, replace_message_field=True, replace_repeated_field=True)
    activity_options.normalize(run, context.limits, options, activities.scheduled(run, activity).activity_type.name)
    return options


def set_options(run: Run, activity: Activity, options: ActivityOptions) -> None:
    activity.task_queue = options.task_queue.name
    activity.schedule_to_close = nanoseconds(options.schedule_to_close_timeout)
    activity.schedule_to_start = nanoseconds(options.schedule_to_start_timeout)
    activity.start_to_close = nanoseconds(options.start_to_close_timeout)
    activity.heartbeat_timeout = nanoseconds(options.heartbeat_timeout)
    activity.priority = priorities.level(options.priority, run.priority)
    activity.changed_policy = options.retry_policy
    if activity.backing_off:
        longest = nanoseconds(options.retry_policy.maximum_interval)
        activity.ready_at = min(activity.ready_at, activity.last_ended_at + longest)
    run.touched.add(activity.id)


def _make_ready(run: Run, context: Context, activity: Activity, reset_heartbeat: bool, delay: int) -> None:
    if activity.started_at:
        activity.forget_heartbeat = reset_heartbeat
    else:
        activity.ready_at, activity.backing_off = context.now + delay, delay > 0
        if reset_heartbeat:
            activity.heartbeat_details, activity.heartbeat_at = None, 0
    run.touched.add(activity.id)


def _publish_pauses(run: Run) -> None:
    paused = (activity for activity in run.activities.values() if activity.pause is not None)
    types = {activities.scheduled(run, activity).activity_type.name for activity in paused}
    labels.put(run, "TemporalPauseInfo", KEYWORD_LIST, [f"property:activityType={name}" for name in sorted(types)])
