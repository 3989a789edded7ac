"""The slots of a canonical spec. Each has the same jitter whenever it is asked for, and is due before the next."""

from hashlib import blake2b
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.schedule.v1 import ScheduleSpec

from perdure_operator.engine.cron import zone_named
from perdure_operator.engine.schedules.pattern import Pattern
from perdure_operator.engine.times import MILLISECOND, NEVER, SECOND, nanoseconds

HORIZON = 5_680_281_600 * SECOND  # The year 2150. The longest jitter past it still fits 64 bits.


class Slot(NamedTuple):
    nominal: int
    due: int  # With its jitter.


class Slots(NamedTuple):
    slots: list[Slot]
    searched_to: int  # No slot with a nominal time up to here is missing from them.


def instant(timestamp: Timestamp) -> int:
    """Any timestamp that a caller can send, brought within the years that schedules know."""
    return min(max(0, timestamp.seconds * SECOND + timestamp.nanos), HORIZON)


class Timetable:
    def __init__(self, spec: ScheduleSpec, seed: str) -> None:
        zone = zone_named(spec.timezone_name)
        self._pattern = self._unrestricted = Pattern(
            spec.structured_calendar, spec.interval, spec.exclude_structured_calendar, zone
        )
        self._start = instant(spec.start_time)
        self._end = instant(spec.end_time) if spec.HasField("end_time") else HORIZON - 1
        self._jitter = nanoseconds(spec.jitter)
        self._seed = seed
        if self._jitter and spec.exclude_structured_calendar:
            self._unrestricted = Pattern(spec.structured_calendar, spec.interval, (), zone)

    def slots(self, after: int, until: int = NEVER, *, limit: int) -> Slots:
        """Those with nominal times later than `after`. A long search stops early, and says how far it came."""
        last_second = min(until, self._end) // SECOND
        seconds, searched_to = self._pattern.search(max(after, self._start - 1) // SECOND, last_second, limit)
        slots = [Slot(second * SECOND, second * SECOND + self._delay(second)) for second in seconds]
        return Slots(slots, until if searched_to == last_second else searched_to * SECOND)

    def _delay(self, second: int) -> int:
        if not self._jitter:
            return 0
        following = self._unrestricted.search(second, second + self._jitter // SECOND, 1).seconds
        most = (following[0] - second) * SECOND if following else self._jitter
        draw = int.from_bytes(blake2b(f"{second} {self._seed}".encode(), digest_size=8).digest())
        return (draw * (most // MILLISECOND) >> 64) * MILLISECOND
