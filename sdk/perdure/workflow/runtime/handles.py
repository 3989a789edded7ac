"""The future of a step that others carry out. Cancelling it asks them to stop, and they may finish all the same."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from temporalio.api.common.v1 import Payloads
from temporalio.api.failure.v1 import CanceledFailureInfo, Failure

from perdure.converter import ConversionError
from perdure.converter.conversion import Conversion
from perdure.workflow.runtime import deadlines
from perdure.workflow.runtime.current import writable_run
from perdure.workflow.runtime.loop import Future
from perdure.workflow.runtime.steps import Waiter

if TYPE_CHECKING:
    from perdure.workflow.runtime.run import Run

T = TypeVar("T")


class Handle(Future[T], Waiter):
    is_cancel_requested = False
    _has_missed_deadline = False

    def __init__(self, run: Run, conversion: Conversion, result_type: Any) -> None:
        Future.__init__(self, run.loop)
        self.conversion = conversion
        self._result_type = result_type

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        run = writable_run("cancel")
        if run.loop.is_evicted or self._is_unsent(run):
            self.is_withdrawn = True
            return super().cancel(msg)
        if not self.is_cancel_requested:
            self.is_cancel_requested = True
            self._has_missed_deadline = deadlines.is_deadline_cancelling()
            self._request_cancel(run, msg if isinstance(msg, str) else "")
        return True

    def _is_unsent(self, run: Run) -> bool:
        return not self.event_id

    def _request_cancel(self, run: Run, reason: str) -> None:
        raise NotImplementedError

    def _wrap(self, cause: Failure, retry_state: Any) -> Failure:
        """The failure that says which step the cause befell."""
        raise NotImplementedError

    def _succeed(self, result: Payloads) -> None:
        if self.done():
            return
        try:
            self.set_result(self.conversion.read_result(result, self._result_type))
        except ConversionError as error:
            raise ConversionError(f"The result of {self._describe()}: {error}") from None

    def _describe(self) -> str:
        raise NotImplementedError

    def _fail(self, cause: Failure, retry_state: Any = 0) -> None:
        if not self.done():
            error = self.conversion.read_failure(self._wrap(cause, retry_state))
            is_timeout = self._has_missed_deadline and cause.HasField("canceled_failure_info")
            self.set_exception(deadlines.also_timeout(error) if is_timeout else error)
            if self.is_cancel_requested:
                self.exception()  # Whoever cancels need not look at the outcome.


def cancellation(details: Payloads | None = None) -> Failure:
    return Failure(message="Cancelled", canceled_failure_info=CanceledFailureInfo(details=details))
