"""One day of a time zone, and what a change of its clocks does to a set of its seconds.

A set of seconds is an integer with a bit for each. On the wall, bit 9000 is 02:30:00. In elapsed time, it is 9000
seconds after the day began. The two differ only once the clocks have changed.
"""

from bisect import bisect_left
from datetime import date, datetime, time, tzinfo
from typing import NamedTuple, Self

DAY_SECONDS = 86_400


def below(second: int) -> int:
    return (1 << second) - 1


class LocalDay(NamedTuple):
    start: int  # Seconds since the epoch.
    change_at: int = DAY_SECONDS  # Seconds since the start.
    shift: int = 0  # How far the clocks go forward then.

    @classmethod
    def of(cls, day: date, zone: tzinfo) -> Self:
        midnight = datetime.combine(day, time.min, zone)
        start = int(midnight.timestamp())
        end = int(datetime.combine(day, time(23, 59, 59, fold=1), zone).timestamp()) + 1
        shift = DAY_SECONDS - (end - start)
        if not shift:
            return cls(start)

        def has_changed(elapsed: int) -> bool:
            return datetime.fromtimestamp(start + elapsed, zone).utcoffset() != midnight.utcoffset()

        return cls(start, bisect_left(range(end - start), True, key=has_changed), shift)

    def whenever_shown(self, wall: int) -> int:
        """The elapsed seconds at which the clock shows one of these: a skipped time never, a repeated one twice."""
        if not self.shift:
            return wall
        return wall & below(self.change_at) | wall >> max(0, self.change_at + self.shift) << self.change_at

    def once_each(self, wall: int) -> int:
        """Likewise, but a skipped time comes as the gap ends, and a repeated one on its first pass alone."""
        shown = self.whenever_shown(wall)
        if self.shift > 0 and wall >> self.change_at & below(self.shift):
            return shown | 1 << self.change_at
        if self.shift < 0:
            return shown & ~(below(-self.shift) << self.change_at)
        return shown
