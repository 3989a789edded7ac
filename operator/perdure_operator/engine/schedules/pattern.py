"""Finds the seconds that calendars and intervals name and no exclusion does, with bounded work for any spec.

It goes a day at a time and takes all the seconds of a day at once, as bits (see `days`), so a day costs the same
however many of them are excluded. Times here are whole seconds since the epoch.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from temporalio.api.schedule.v1 import IntervalSpec, Range, StructuredCalendarSpec

from perdure_operator.engine.schedules.days import DAY_SECONDS, LocalDay, below
from perdure_operator.engine.times import SECOND, nanoseconds

# A search gives up after this much effort, which is some milliseconds. Passing over a day or a month counts as one.
_EFFORT = 12_000
_EFFORT_PER_SET = 6  # For each set of a day's seconds that it combines.
_LONGEST_DAY = 2 * DAY_SECONDS
_WHOLE_DAY = below(DAY_SECONDS)
_ONE_DAY = timedelta(days=1)


class Found(NamedTuple):
    seconds: list[int]
    searched_to: int  # Nothing up to here is missing from them.


class _Wall(NamedTuple):
    """What the calendars of one date say of its seconds."""

    fixed: int
    hourly: int  # From calendars that name every hour, and so follow the clock when it changes.
    allowed: int


class Pattern:
    def __init__(
        self,
        calendars: Sequence[StructuredCalendarSpec],
        intervals: Sequence[IntervalSpec],
        exclusions: Sequence[StructuredCalendarSpec],
        zone: tzinfo,
    ) -> None:
        self._zone = zone
        self._intervals = [(nanoseconds(i.interval) // SECOND, nanoseconds(i.phase) // SECOND) for i in intervals]
        # A set of rules has a bit for each. Those that apply on a date are the intersection of four lookups.
        rules = [*calendars, *exclusions]
        self._including = below(len(calendars))
        self._any_year = sum(1 << index for index, rule in enumerate(rules) if not rule.year)
        self._by_year = _rules_by_value(rule.year for rule in rules)
        self._by_month = _rules_by_value(rule.month for rule in rules)
        self._by_day = _rules_by_value(rule.day_of_month for rule in rules)
        self._by_weekday = _rules_by_value(rule.day_of_week for rule in rules)
        self._times = [(_values(rule.hour), _values(rule.minute), _values(rule.second)) for rule in rules]

    def search(self, after: int, until: int, limit: int) -> Found:
        """The first matches later than `after`, as far as `until`, the limit or the bound on effort."""
        found: list[int] = []
        if after >= until:
            return Found(found, until)
        walls: dict[int, _Wall] = {}
        day, last_day, tick_day = self._date(after), self._date(until), self._next_tick_day(after)
        effort = 0
        while day <= last_day:
            effort += 1
            rules = (self._any_year | self._by_year.get(day.year, 0)) & self._by_month.get(day.month, 0)
            if not rules & self._including and day < tick_day:
                day = min(tick_day, date(day.year + day.month // 12, day.month % 12 + 1, 1))
                continue
            rules &= self._by_day.get(day.day, 0) & self._by_weekday.get(day.isoweekday() % 7, 0)
            if rules not in walls:
                walls[rules] = self._wall(rules)
                effort += _EFFORT_PER_SET * rules.bit_count()
            wall = walls[rules]
            if wall.fixed or wall.hourly or (wall.allowed and day >= tick_day):
                local = LocalDay.of(day, self._zone)
                for second in self._matches(local, wall, found[-1] if found else after):
                    if second > until:
                        return Found(found, until)
                    found.append(second)
                    if len(found) == limit:
                        return Found(found, second)
                tick_day = self._next_tick_day(local.start + DAY_SECONDS - local.shift - 1)
                effort += _EFFORT_PER_SET * (2 + len(self._intervals))
            day += _ONE_DAY
            if effort > _EFFORT and (reached := LocalDay.of(day, self._zone).start - 1) > after:
                return Found(found, min(until, max([reached, *found[-1:]])))
        return Found(found, until)

    def _date(self, second: int) -> date:
        return datetime.fromtimestamp(second, self._zone).date()

    def _next_tick_day(self, after: int) -> date:
        ticks = [after + 1 + (phase - after - 1) % period for period, phase in self._intervals]
        return self._date(min(ticks)) if ticks else date.max

    def _wall(self, rules: int) -> _Wall:
        fixed = hourly = excluded = 0
        for index in _bits(rules):
            hours, minutes, seconds = self._times[index]
            times = _times_of_day(hours, minutes, seconds)
            if not self._including >> index & 1:
                excluded |= times
            elif len(hours) == 24:
                hourly |= times
            else:
                fixed |= times
        return _Wall(fixed & ~excluded, hourly & ~excluded, _WHOLE_DAY ^ excluded)

    def _matches(self, day: LocalDay, wall: _Wall, after: int) -> Iterator[int]:
        seconds = day.whenever_shown(wall.hourly)
        for period, phase in self._intervals:
            if (first := (phase - day.start) % period) < _LONGEST_DAY:
                seconds |= _every(period) << first
        seconds &= day.whenever_shown(wall.allowed)
        # A time that a gap moved may have landed on an excluded one.
        seconds |= day.once_each(wall.fixed) & ~day.whenever_shown(_WHOLE_DAY ^ wall.allowed)
        passed = max(0, after + 1 - day.start)
        return (day.start + passed + second for second in _bits(seconds >> passed))


def _values(ranges: Iterable[Range]) -> frozenset[int]:
    return frozenset().union(*(range(each.start, each.end + 1, each.step) for each in ranges))


def _rules_by_value(fields: Iterable[Iterable[Range]]) -> dict[int, int]:
    rules: dict[int, int] = {}
    for index, ranges in enumerate(fields):
        for value in _values(ranges):
            rules[value] = rules.get(value, 0) | 1 << index
    return rules


@lru_cache(maxsize=1024)
def _times_of_day(hours: frozenset[int], minutes: frozenset[int], seconds: frozenset[int]) -> int:
    in_a_minute = sum(1 << second for second in seconds)
    in_an_hour = sum(in_a_minute << 60 * minute for minute in minutes)
    return sum(in_an_hour << 3600 * hour for hour in hours)


@lru_cache(maxsize=512)
def _every(period: int) -> int:
    ticks, span = 1, period
    while span < _LONGEST_DAY:
        ticks, span = ticks | ticks << span, 2 * span
    return ticks & below(_LONGEST_DAY)


def _bits(bits: int) -> Iterator[int]:
    while bits:
        rest = bits & (bits - 1)
        yield (bits ^ rest).bit_length() - 1
        bits = rest
