"""The service's one source of time, in nanoseconds since the epoch, so that tests can move it."""

import asyncio
import time
from collections.abc import Callable

from perdure_operator.engine.times import MINUTE, NEVER, SECOND


class Clock:
    def __init__(self) -> None:
        self._alarms: set[Alarm] = set()

    def now(self) -> int:
        return time.time_ns()


class SkippingClock(Clock):
    """Runs at the usual speed, and jumps ahead when it is told to."""

    def __init__(self, start: int | None = None) -> None:
        super().__init__()
        self._ahead = 0 if start is None else start - time.time_ns()

    def now(self) -> int:
        return time.time_ns() + self._ahead

    def skip_to(self, instant: int) -> None:
        self._ahead += max(0, instant - self.now())
        for alarm in list(self._alarms):
            alarm.check()


class Alarm:
    """Rings once, when the clock reaches the time that was last set."""

    def __init__(self, clock: Clock, ring: Callable[[], None]) -> None:
        self._clock = clock
        self._ring = ring
        self._at = NEVER
        self._timer: asyncio.TimerHandle | None = None

    def set(self, instant: int) -> None:
        if instant != self._at:
            self._at = instant
            self.check()

    def check(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._clock._alarms.discard(self)
        if self._at == NEVER:
            return
        left = self._at - self._clock.now()
        if left <= 0:
            self._at = NEVER
            self._ring()
            return
        self._clock._alarms.add(self)
        # The loop's time stands still while a laptop sleeps, so a long wait looks at the clock again.
        self._timer = asyncio.get_running_loop().call_later(max(min(left, MINUTE) / SECOND, 0.001), self.check)
