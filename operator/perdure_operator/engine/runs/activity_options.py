"""An activity's queue, timeouts and retry policy: checked, and with their defaults filled in as Temporal does."""

from functools import lru_cache

from temporalio.api.activity.v1 import ActivityOptions
from temporalio.api.command.v1 import ScheduleActivityTaskCommandAttributes
from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_KIND_NORMAL
from temporalio.api.history.v1 import ActivityTaskScheduledEventAttributes

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.limits import KIB, Limits
from perdure_operator.engine.messages import carry
from perdure_operator.engine.runs import priorities, retries
from perdure_operator.engine.runs.state import Run
from perdure_operator.engine.times import capped, nanoseconds, set_duration

Order = ScheduleActivityTaskCommandAttributes

_LARGEST_TO_REMEMBER = 2 * KIB


def normalize(run: Run, limits: Limits, options: ActivityOptions, activity_type: str) -> None:
    _normalize(options, activity_type, run.task_queue, nanoseconds(run.started.workflow_run_timeout), limits)


def write(run: Run, limits: Limits, order: Order, into: ActivityTaskScheduledEventAttributes) -> None:
    """All of the command but its id, input and header. Calls from one line of code share that, so it is remembered."""
    shared = Order()
    shared.CopyFrom(order)
    shared.ClearField("activity_id")
    shared.ClearField("input")
    shared.ClearField("header")
    encoded = shared.SerializeToString()
    as_recorded = _as_recorded if len(encoded) <= _LARGEST_TO_REMEMBER else _as_recorded.__wrapped__
    into.MergeFromString(as_recorded(encoded, run.task_queue, nanoseconds(run.started.workflow_run_timeout), limits))


@lru_cache(maxsize=1024)
def _as_recorded(encoded: bytes, default_queue: str, run_timeout: int, limits: Limits) -> bytes:
    order, recorded = Order.FromString(encoded), ActivityTaskScheduledEventAttributes()
    _normalize(order, order.activity_type.name, default_queue, run_timeout, limits)
    carry(order, recorded)
    return recorded.SerializeToString()


def _normalize(
    options: Order | ActivityOptions, name: str, default_queue: str, run_timeout: int, limits: Limits
) -> None:
    queue = options.task_queue
    queue.name, queue.kind = queue.name or default_queue, TASK_QUEUE_KIND_NORMAL
    limits.check_name("TaskQueue", queue.name)
    fields = (
        options.schedule_to_close_timeout,
        options.schedule_to_start_timeout,
        options.start_to_close_timeout,
        options.heartbeat_timeout,
    )
    whole, to_start, to_close, heartbeat = given = [nanoseconds(field) for field in fields]
    if min(given) < 0:
        raise InvalidArgument(f"Activity {name} has a negative timeout.")
    if not (whole or to_close):
        raise InvalidArgument(f"Activity {name} needs a StartToClose or a ScheduleToClose timeout, and has neither.")
    whole = capped(whole, run_timeout)
    to_close = capped(to_close, whole)
    wanted = (whole, capped(to_start, whole), to_close, min(heartbeat, to_close))
    for field, value in zip(fields, wanted, strict=True):
        set_duration(field, value)
    retries.normalize(options.retry_policy)
    if options.HasField("priority"):
        priorities.check(options.priority)
