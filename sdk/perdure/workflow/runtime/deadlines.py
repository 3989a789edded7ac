"""Lets `except TimeoutError` work around a step that `asyncio.timeout` or `wait_for` has cancelled.

A cancelled step raises its own error, as in temporalio, and asyncio turns only a bare `CancelledError` into a timeout.
So that error is made a `TimeoutError` as well.
"""

import sys
from types import FrameType

from perdure.exceptions import ActivityError, ChildWorkflowError
from perdure.workflow.runtime.current import LOOP_MODULE

_CANCELLERS = {("asyncio.timeouts", "_on_timeout"), ("asyncio.tasks", "_cancel_and_wait")}


class ActivityDeadlineError(ActivityError, TimeoutError):
    pass


class ChildWorkflowDeadlineError(ChildWorkflowError, TimeoutError):
    pass


_WITH_DEADLINE: dict[type, type[BaseException]] = {
    ActivityError: ActivityDeadlineError,
    ChildWorkflowError: ChildWorkflowDeadlineError,
}


def is_deadline_cancelling() -> bool:
    """asyncio gives no reason with the cancellation, so only the stack tells."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (module := frame.f_globals.get("__name__")) != LOOP_MODULE:
        if (module, frame.f_code.co_name) in _CANCELLERS:
            return True
        frame = frame.f_back
    return False


def also_timeout(error: BaseException) -> BaseException:
    if (cls := _WITH_DEADLINE.get(type(error))) is None:  # A custom failure converter has made it.
        return error
    twin = cls.__new__(cls)
    twin.args, twin.__cause__ = error.args, error.__cause__
    vars(twin).update(vars(error))
    return twin
