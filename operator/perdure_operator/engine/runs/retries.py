"""Retry policies, which activities and workflows share."""

from temporalio.api.common.v1 import RetryPolicy
from temporalio.api.enums.v1 import RetryState, TimeoutType
from temporalio.api.failure.v1 import Failure, ServerFailureInfo

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.limits import Limits, is_too_deep
from perdure_operator.engine.times import LONGEST, SECOND, nanoseconds, set_duration

TIMEOUT_NAMES = {
    TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE: "StartToClose",
    TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START: "ScheduleToStart",
    TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE: "ScheduleToClose",
    TimeoutType.TIMEOUT_TYPE_HEARTBEAT: "Heartbeat",
}
_RETRIED_TIMEOUTS = (TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE, TimeoutType.TIMEOUT_TYPE_HEARTBEAT)


def normalize(policy: RetryPolicy) -> None:
    """Fills in the defaults, and refuses a policy that makes no sense."""
    initial, maximum = nanoseconds(policy.initial_interval), nanoseconds(policy.maximum_interval)
    if not initial:
        policy.initial_interval.seconds, initial = 1, SECOND
    if not maximum:
        maximum = min(100 * max(initial, 0), LONGEST)
        set_duration(policy.maximum_interval, maximum)
    if not policy.backoff_coefficient:
        policy.backoff_coefficient = 2
    if policy.maximum_attempts == 1:  # Nothing else in it will ever be read.
        return
    if initial < 0 or maximum < 0 or policy.maximum_attempts < 0:
        raise InvalidArgument("A retry policy's intervals and maximum attempts cannot be negative.")
    if not policy.backoff_coefficient >= 1:
        raise InvalidArgument("BackoffCoefficient cannot be less than 1 on retry policy.")
    if maximum < initial:
        raise InvalidArgument("MaximumInterval cannot be less than InitialInterval on retry policy.")


def decide(policy: RetryPolicy, attempt: int, failure: Failure, time_left: int) -> tuple[RetryState.ValueType, int]:
    """Whether there is another attempt after this one, and if so, the delay before it."""
    if not _is_retryable(policy, failure):
        return RetryState.RETRY_STATE_NON_RETRYABLE_FAILURE, 0
    if 0 < policy.maximum_attempts <= attempt:
        return RetryState.RETRY_STATE_MAXIMUM_ATTEMPTS_REACHED, 0
    delay = max(0, nanoseconds(failure.application_failure_info.next_retry_delay)) or _backoff(policy, attempt)
    if delay > time_left:
        return RetryState.RETRY_STATE_TIMEOUT, 0
    return RetryState.RETRY_STATE_IN_PROGRESS, delay


def shortened(failure: Failure, limits: Limits) -> Failure:
    """What is kept of a failure that will be retried."""
    if failure.ByteSize() <= limits.retry_failure_bytes and not is_too_deep(failure):
        return failure
    room = limits.retry_failure_bytes // 4
    kept = Failure(message="Failure exceeds size limit.", server_failure_info=ServerFailureInfo())
    kept.cause.source = failure.source[:100]
    kept.cause.message = failure.message[:room]
    kept.cause.stack_trace = failure.stack_trace[:room]
    kept.cause.application_failure_info.type = failure.application_failure_info.type[:100]
    return kept


def _is_retryable(policy: RetryPolicy, failure: Failure) -> bool:
    match failure.WhichOneof("failure_info"):
        case "canceled_failure_info" | "terminated_failure_info":
            return False
        case "server_failure_info":
            return not failure.server_failure_info.non_retryable
        case "application_failure_info":
            info = failure.application_failure_info
            return not info.non_retryable and info.type not in policy.non_retryable_error_types
        case "timeout_failure_info":
            kind = failure.timeout_failure_info.timeout_type
            return (
                kind in _RETRIED_TIMEOUTS
                and f"TemporalTimeout:{TIMEOUT_NAMES[kind]}" not in policy.non_retryable_error_types
            )
    return True


def _backoff(policy: RetryPolicy, attempt: int) -> int:
    maximum = nanoseconds(policy.maximum_interval)
    try:
        return int(min(nanoseconds(policy.initial_interval) * policy.backoff_coefficient ** (attempt - 1), maximum))
    except OverflowError:
        return maximum
