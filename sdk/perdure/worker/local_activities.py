"""Runs the local activities of one run, with the timeouts and retries that a server would give a queued one."""

import asyncio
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


class _LocalAttempt(Attempt):
    is_local = True


class LocalActivities:
    def __init__(self, run: Run, shop: Workshop, slots: asyncio.Semaphore) -> None:
        self.run, self.shop, self.slots = run, shop, slots
        self._executions: dict[int, _Execution] = {}
        self._loop = asyncio.get_running_loop()
        self._epoch = self._loop.time() - run.loop.time()

    def now_ns(self) -> int:
        """The run's own clock, carried forward: this machine's need not agree with the server's."""
        return max(self.run.loop.now_ns, int((self._loop.time() - self._epoch) * 1e9))

    async def work(self, deadline: float) -> bool:
        """Records outcomes until none is awaited, one is durable, or time is up. False if a shutdown cut one short."""
        run, must_store = self.run, False
        while run.local_activities and not (run.closing or must_store):
            self._follow_the_code()
            if (seconds := deadline - self._loop.time()) <= 0:
                break
            jobs = [each.job for each in self._executions.values()]
            await asyncio.wait(jobs, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            for number, execution in list(self._executions.items()):
                if execution.job.done() and number in run.local_activities and not run.closing:
                    del self._executions[number]
                    if (outcome := execution.job.result()) is None:
                        return False
                    record_local_activity(run, execution.activity, execution.note, outcome)
                    must_store |= execution.activity.input.durable
        return True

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
        self.job = owner.shop.keep(self._retry())

    def stop(self) -> None:
        self._is_stopped.set()
        if self._attempt:
            self._attempt.context.cancel(_REQUESTED)

    def abandon(self) -> None:
        """The attempt at hand may finish, if the code has cancelled it without telling it."""
        self._is_stopped.set()
        if self.activity.is_told_to_stop or not self.activity.is_cancel_requested:
            self.stop()

    async def _retry(self) -> Payloads | Failure | None:
        note, shop = self.note, self._owner.shop
        threshold = (self.activity.input.local_retry_threshold or _RETRY_THRESHOLD).total_seconds()
        while True:
            outcome = await self._try_once()
            note.ended_ns = self._owner.now_ns()
            if isinstance(outcome, Payloads):
                return outcome
            if shop.is_out_of_time:
                return None
            delay = self._delay(outcome)
            if state := self._reason_to_stop(outcome, delay):
                note.retry_state = state
                return outcome
            if delay <= threshold:
                waits = [asyncio.ensure_future(each) for each in (self._is_stopped.wait(), shop.is_closing.wait())]
                await asyncio.wait(waits, timeout=delay, return_when=asyncio.FIRST_COMPLETED)
                for wait in waits:
                    wait.cancel()
            if delay > threshold or shop.is_closing.is_set:
                note.retry_in_seconds = delay
                return outcome
            note.attempt += 1

    async def _try_once(self) -> Payloads | Failure:
        owner, input = self._owner, self.activity.input
        queued_ns = owner.now_ns()
        try:
            async with asyncio.timeout(_seconds(input.schedule_to_start_timeout)):
                await owner.slots.acquire()
        except TimeoutError:
            return _timeout("ScheduleToStart", TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START)
        if self._is_stopped.is_set():
            owner.slots.release()
            return cancellation()
        task = self.activity.describe(owner.run)
        task.attempt = self.note.attempt
        task.current_attempt_scheduled_time.FromNanoseconds(queued_ns)
        task.started_time.FromNanoseconds(owner.now_ns())
        self._attempt = attempt = _LocalAttempt(owner.shop, task, owner.run.task_queue)
        # In a task of its own, so that code which ignores its cancellation still times out.
        job = owner.shop.keep(self._run(attempt))
        own, left = _seconds(input.start_to_close_timeout), self._seconds_left()
        limit = min(each for each in (own, left) if each is not None)
        if (await asyncio.wait([job], timeout=limit))[0]:
            return job.result()
        attempt.context.cancel(TIMED_OUT)
        if limit == own:
            return _timeout("StartToClose", TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE)
        return _timeout("ScheduleToClose", TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE)

    async def _run(self, attempt: Attempt) -> Payloads | Failure:
        try:
            await attempt.run(result := Payloads(), 0)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            return attempt.explain(error)
        finally:
            self._owner.slots.release()
        return result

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


def _seconds(duration: timedelta | None) -> float | None:
    return duration.total_seconds() if duration else None


def _timeout(name: str, kind: TimeoutType.ValueType) -> Failure:
    failure = Failure(message=f"activity {name} timeout")
    failure.timeout_failure_info.timeout_type = kind
    return failure
