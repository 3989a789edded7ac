"""Checks a schedule's spec and gives its canonical form: structured calendars, intervals and one time zone."""

from collections.abc import Iterator
from typing import NamedTuple

from temporalio.api.schedule.v1 import CalendarSpec, IntervalSpec, Range, ScheduleSpec, StructuredCalendarSpec

from perdure_operator.engine import cron
from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.times import SECOND, as_duration, nanoseconds

MOST_RULES = 500  # Calendars, exclusions, intervals and cron strings together.
MOST_RANGES = 5000
LONGEST_COMMENT = 200


class Field(NamedTuple):
    name: str
    least: int
    most: int
    default: str
    words: tuple[str, ...] = ()  # The names of its values, from the least.
    shortest_word: int = 0


_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_OTHER_SUNDAY = 7

WEEKDAY = Field("day_of_week", 0, 6, "*", _WEEKDAYS, 2)
YEAR = Field("year", 2000, 2100, "*")
FIELDS = (  # In the order of a cron string that has them all.
    Field("second", 0, 59, "0"),
    Field("minute", 0, 59, "0"),
    Field("hour", 0, 23, "0"),
    Field("day_of_month", 1, 31, "*"),
    Field("month", 1, 12, "*", _MONTHS, 3),
    WEEKDAY,
    YEAR,
)


def canonical(spec: ScheduleSpec) -> ScheduleSpec:
    result = ScheduleSpec()
    result.CopyFrom(spec)
    try:
        _check_size(result)
        _convert_text(result)
        _check(result)
    except ValueError as error:
        raise InvalidArgument(f"Invalid schedule spec: {error}.") from error
    return result


def _check_size(spec: ScheduleSpec) -> None:
    written = [*spec.calendar, *spec.exclude_calendar]
    structured = [*spec.structured_calendar, *spec.exclude_structured_calendar]
    rules = len(written) + len(structured) + len(spec.interval) + len(spec.cron_string)
    if rules > MOST_RULES:
        raise ValueError(f"it has {rules} calendars, intervals and cron strings, and may have {MOST_RULES}")
    texts = [*spec.cron_string, *(getattr(calendar, field.name) for calendar in written for field in FIELDS)]
    ranges = sum(text.count(",") for text in texts)
    ranges += sum(len(getattr(calendar, field.name)[1:]) for calendar in structured for field in FIELDS)
    if ranges > MOST_RANGES:
        raise ValueError(f"its fields list {ranges} further values or ranges, and may list {MOST_RANGES}")


def _convert_text(spec: ScheduleSpec) -> None:
    spec.structured_calendar.extend(map(_structured, spec.calendar))
    spec.exclude_structured_calendar.extend(map(_structured, spec.exclude_calendar))
    zones = set()
    for expression in spec.cron_string:
        zone, rest = cron.split_zone(expression)
        zones.add(zone or spec.timezone_name)
        rule, _, comment = (part.strip() for part in rest.partition("#"))
        if rule.startswith(cron.EVERY):
            spec.interval.append(_interval(rule.removeprefix(cron.EVERY)))
        else:
            spec.structured_calendar.append(_structured(_calendar(rule, comment)))
    if spec.timezone_name:
        zones.add(spec.timezone_name)
    if len(zones) > 1:
        raise ValueError(f"a schedule has one time zone, and this names {sorted(zone or 'none' for zone in zones)}")
    spec.timezone_name = zones.pop() if zones else ""
    del spec.calendar[:], spec.exclude_calendar[:], spec.cron_string[:]


def _interval(text: str) -> IntervalSpec:
    period, _, phase = text.partition("/")
    return IntervalSpec(
        interval=as_duration(cron.parse_duration(period)),
        phase=as_duration(cron.parse_duration(phase)) if phase else None,
    )


def _calendar(rule: str, comment: str) -> CalendarSpec:
    texts = cron.SHORTHANDS.get(rule, rule).split()
    if not 5 <= len(texts) <= 7:
        raise ValueError(f"the cron string {rule!r} has {len(texts)} fields, and needs 5 to 7")
    fields = FIELDS if len(texts) == len(FIELDS) else FIELDS[1:]
    return CalendarSpec(comment=comment, **{field.name: text for field, text in zip(fields, texts, strict=False)})


def _structured(calendar: CalendarSpec) -> StructuredCalendarSpec:
    result = StructuredCalendarSpec(comment=calendar.comment)
    for field in FIELDS:
        text = getattr(calendar, field.name).strip() or field.default
        if field is not YEAR or text != "*":  # No range of years means every year.
            getattr(result, field.name).extend(each for term in text.split(",") for each in _ranges(field, term))
    return result


def _ranges(field: Field, term: str) -> Iterator[Range]:
    span, slash, stride = term.strip().partition("/")
    first, dash, last = span.partition("-")
    step = _number(field, stride) if slash else 1
    most = _OTHER_SUNDAY if field is WEEKDAY else field.most
    if span in ("*", "?"):
        start, end = field.least, most
    else:
        start = _value(field, first)
        end = _value(field, last) if dash else most if slash else start
    if not field.least <= start <= end <= most or step == 0:
        raise ValueError(f"{field.name} {term[:50]!r} is not a rising range within {field.least}-{most}")
    if field is WEEKDAY and end == _OTHER_SUNDAY:
        if start and (end - start) % step == 0:
            yield Range(step=1)
        end = field.most
    if start <= end:
        yield Range(start=start, end=end, step=step)


def _value(field: Field, text: str) -> int:
    if len(text) >= field.shortest_word:
        for value, word in enumerate(field.words, field.least):
            if word.startswith(text.lower()):
                return value
    return _number(field, text)


def _number(field: Field, text: str) -> int:
    if not (text.isdecimal() and len(text) < 10):
        raise ValueError(f"{field.name} cannot be {text[:50]!r}")
    return int(text)


def _check(spec: ScheduleSpec) -> None:
    for calendar in (*spec.structured_calendar, *spec.exclude_structured_calendar):
        if len(calendar.comment) > LONGEST_COMMENT:
            raise ValueError(f"a comment has {len(calendar.comment)} characters, and may have {LONGEST_COMMENT}")
        for field in FIELDS:
            for each in getattr(calendar, field.name):
                each.end, each.step = each.end or each.start, each.step or 1
                if not field.least <= each.start <= each.end <= field.most or each.step < 0:
                    raise ValueError(
                        f"{field.name} {each.start}-{each.end}/{each.step} is not a rising range "
                        f"within {field.least}-{field.most}"
                    )
    for interval in spec.interval:
        if nanoseconds(interval.interval) < SECOND:
            raise ValueError("an interval must be at least one second")
        if not 0 <= nanoseconds(interval.phase) < nanoseconds(interval.interval):
            raise ValueError("an interval's phase must be at least zero and less than the interval")
    if nanoseconds(spec.jitter) < 0:
        raise ValueError("jitter is negative")
    if spec.timezone_data:
        raise ValueError("timezone_data is not supported; set timezone_name alone")
    cron.zone_named(spec.timezone_name)
