"""Runs the local activities of one run, with the timeouts and retries that a server would give a queued one."""

import asyncio
from collections import deque
from collections.abc import Awaitable
from datetime import timedelta
from typing import Any

from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import RetryState, TimeoutType
from temporalio.api.failure.v1 import Failure

from perdure.activity.context import ActivityCancellationDetails
from perdure.common import RetryPolicy
from perdure.worker.attempts import TIMED_OUT, Attempt, Workshop
from perdure.workflow.runtime.handles import cancellation
from perdure.workflow.runtime.local_activities import LocalActivity
from perdure.workflow.runtime.markers import LocalActivityNote
from perdure.workflow.runtime.player import record_local_activity
from perdure.workflow.runtime.run import Run

_RETRY_THRESHOLD = timedelta(minutes=1)  # A longer wait for the next attempt becomes a durable timer.
_REQUESTED = ActivityCancellationDetails(cancel_requested=True)

Ending = Payloads | Failure | Exception | None  # None if a shutdown has cut it short.


class _LocalAttempt(Attempt):
    is_local = True


class LocalActivities:
    def __init__(self, run: Run, shop: Workshop, slots: asyncio.Semaphore) -> None:
        self.run, self.shop, self.slots = run, shop, slots
        self.loop = asyncio.get_running_loop()
        self._executions: dict[int, _Execution] = {}
        self._ended: deque[tuple[_Execution, Ending]] = deque()
        self._has_ended = asyncio.Event()
        self._epoch = self.loop.time() - run.loop.time()

    def now_ns(self) -> int:
        """The run's own clock, carried forward: this machine's need not agree with the server's."""
        return max(self.run.loop.now_ns, int((self.loop.time() - self._epoch) * 1e9))

    async def work(self, deadline: float) -> bool:
        """Records outcomes until none is awaited, one is durable, or time is up. False if a shutdown cut one short."""
        run, must_stop = self.run, False

        def ring() -> None:
            nonlocal must_stop
            must_stop = True
            self._has_ended.set()

        alarm = self.loop.call_at(deadline, ring)
        try:
            while run.local_activities and not (run.closing or must_stop):
                self._follow_the_code()
                await self._has_ended.wait()
                self._has_ended.clear()
                while self._ended and not run.closing:
                    execution, outcome = self._ended.popleft()
                    self._executions.pop(execution.note.number, None)
                    if execution.note.number in run.local_activities:
                        if isinstance(outcome, Exception):
                            raise outcome
                        if outcome is None:
                            return False
                        record_local_activity(run, execution.activity, execution.note, outcome)
                        must_stop |= execution.activity.input.durable
        finally:
            alarm.cancel()
        return True

    def take(self, execution: "_Execution", outcome: Ending) -> None:
        self._ended.append((execution, outcome))
        self._has_ended.set()

    def _follow_the_code(self) -> None:
        wanted = self.run.local_activities
        for number in self._executions.keys() - wanted.keys():
            self._executions.pop(number).abandon()
        for number, activity in wanted.items():
            if number not in self._executions:
                self._executions[number] = _Execution(self, activity)
            if activity.is_told_to_stop:
                self._executions[number].stop()

    def abandon(self) -> None:
        while self._executions:
            self._executions.popitem()[1].abandon()


class _Execution:
    """One local activity's attempts, up to the outcome that its marker records."""

    _attempt: Attempt | None = None

    def __init__(self, owner: LocalActivities, activity: LocalActivity[Any]) -> None:
        self._owner, self.activity = owner, activity
        self.note = LocalActivityNote(
            activity.sequence, activity.activity_type, activity.activity_id, activity.task.attempt
        )
        self._is_stopped = asyncio.Event()
        owner.shop.keep(self._follow(self._try()))

    def stop(self) -> None:
        self._is_stopped.set()
        if self._attempt:
            self._attempt.context.cancel(_REQUESTED)

    def abandon(self) -> None:
        """The attempt at hand may finish, if the code has cancelled it without telling it."""
        self._is_stopped.set()
        if self.activity.is_told_to_stop or not self.activity.is_cancel_requested:
            self.stop()

    async def _follow(self, job: Awaitable[None]) -> None:
        try:
            await job
        except Exception as error:  # Not the activity's own, so it fails the workflow task.
            self._owner.take(self, error)

    async def _try(self) -> None:
        owner, input = self._owner, self.activity.input
        queued_ns = owner.now_ns()
        if not await self._take_slot():
            self._judge(_timeout("ScheduleToStart", TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START))
            return
        try:
            if self._is_stopped.is_set():
                self._judge(cancellation())
                return
            task = self.activity.describe(owner.run, self.note.attempt, queued_ns, owner.now_ns())
            self._attempt = attempt = _LocalAttempt(owner.shop, task, owner.run.task_queue)
            own, left = _seconds(input.start_to_close_timeout), self._seconds_left()
            limit = min(each for each in (own, left) if each is not None)
            # The timer does not wait for this task, so code that ignores its cancellation still times out.
            timer = owner.loop.call_later(limit, self._time_out, attempt, limit == own)
            outcome = await _outcome_of(attempt)
            timer.cancel()
        finally:
            owner.slots.release()
        if self._attempt is attempt:
            self._judge(outcome)

    async def _take_slot(self) -> bool:
        slots = self._owner.slots
        if not slots.locked():
            return await slots.acquire()
        try:
            async with asyncio.timeout(_seconds(self.activity.input.schedule_to_start_timeout)):
                return await slots.acquire()
        except TimeoutError:
            return False

    def _time_out(self, attempt: Attempt, is_own_limit: bool) -> None:
        attempt.context.cancel(TIMED_OUT)
        if is_own_limit:
            self._judge(_timeout("StartToClose", TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE))
        else:
            self._judge(_timeout("ScheduleToClose", TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE))

    def _judge(self, outcome: Payloads | Failure) -> None:
        self._attempt, self.note.ended_ns = None, self._owner.now_ns()
        if isinstance(outcome, Payloads):
            self._owner.take(self, outcome)
        elif self._owner.shop.is_out_of_time:
            self._owner.take(self, None)
        else:
            self._owner.shop.keep(self._follow(self._retry(outcome)))

    async def _retry(self, failure: Failure) -> None:
        note, is_closing, delay = self.note, self._owner.shop.is_closing, self._delay(failure)
        if state := self._reason_to_stop(failure, delay):
            note.retry_state = state
            self._owner.take(self, failure)
            return
        threshold = (self.activity.input.local_retry_threshold or _RETRY_THRESHOLD).total_seconds()
        if delay <= threshold:
            waits = [asyncio.ensure_future(each) for each in (self._is_stopped.wait(), is_closing.wait())]
            await asyncio.wait(waits, timeout=delay, return_when=asyncio.FIRST_COMPLETED)
            for wait in waits:
                wait.cancel()
        if delay > threshold or is_closing.is_set:
            note.retry_in_seconds = delay
            self._owner.take(self, failure)
            return
        note.attempt += 1
        await self._try()

    def _seconds_left(self) -> float | None:
        limit = _seconds(self.activity.input.schedule_to_close_timeout)
        return None if limit is None else limit - (self._owner.now_ns() - self.activity.scheduled_ns) / 1e9

    @property
    def _policy(self) -> RetryPolicy:
        return self.activity.input.retry_policy or RetryPolicy()

    def _delay(self, failure: Failure) -> float:
        if asked := _seconds(failure.application_failure_info.next_retry_delay.ToTimedelta()):
            return asked
        policy = self._policy
        first = policy.initial_interval.total_seconds() or 1.0
        longest = _seconds(policy.maximum_interval) or 100 * first
        try:
            return min(first * float(policy.backoff_coefficient) ** (self.note.attempt - 1), longest)
        except OverflowError:
            return longest

    def _reason_to_stop(self, failure: Failure, delay: float) -> int:
        error, left = failure.application_failure_info, self._seconds_left()
        if self._is_stopped.is_set():
            return RetryState.RETRY_STATE_CANCEL_REQUESTED
        if failure.timeout_failure_info.timeout_type in _FINAL_TIMEOUTS:
            return RetryState.RETRY_STATE_TIMEOUT
        if error.non_retryable or error.type in (self._policy.non_retryable_error_types or ()):
            return RetryState.RETRY_STATE_NON_RETRYABLE_FAILURE
        if 0 < self._policy.maximum_attempts <= self.note.attempt:
            return RetryState.RETRY_STATE_MAXIMUM_ATTEMPTS_REACHED
        return RetryState.RETRY_STATE_TIMEOUT if left is not None and delay >= left else 0


_FINAL_TIMEOUTS = (TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START, TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE)


async def _outcome_of(attempt: Attempt) -> Payloads | Failure:
    try:
        await attempt.run(result := Payloads(), 0)
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        return attempt.explain(error)
    return result


def _seconds(duration: timedelta | None) -> float | None:
    return duration.total_seconds() if duration else None


def _timeout(name: str, kind: TimeoutType.ValueType) -> Failure:
    failure = Failure(message=f"activity {name} timeout")
    failure.timeout_failure_info.timeout_type = kind
    return failure
