"""A workflow's `cron_schedule`, and the parts of cron's notation that schedules share with it.

When clocks change, a time of day fires once: as the gap ends if it was skipped, and on its first pass if it repeats.
An expression that names every hour follows the clock instead.
"""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import durationpy
from cronsim import CronSim, CronSimError

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.times import LONGEST, SECOND

EVERY = "@every "
SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
LONGEST_EXPRESSION = 1000

_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=(\S*)\s*")


def next_cron_time(expression: str, after: int) -> int:
    """The first whole second later than `after` at which the expression fires."""
    try:
        return _next_second(expression, after // SECOND) * SECOND
    except (ValueError, CronSimError) as error:
        raise InvalidArgument(f"Invalid CronSchedule {expression[:100]!r}: {error}.") from error


def split_zone(expression: str) -> tuple[str, str]:
    """The name of an expression's time zone, or "", and the rest of it."""
    if len(expression) > LONGEST_EXPRESSION:
        raise ValueError(f"it has {len(expression)} characters, and may have {LONGEST_EXPRESSION}")
    expression = expression.strip()
    prefix = _ZONE_PREFIX.match(expression)
    return (prefix[1], expression[prefix.end() :]) if prefix else ("", expression)


def zone_named(name: str) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError(f"unknown time zone {name[:100]!r}; use an IANA name such as Europe/Berlin") from error


def parse_duration(text: str) -> int:
    """Reads a duration as Go writes it, such as 1h30m."""
    duration = durationpy.from_str(text.strip()) // timedelta(microseconds=1) * 1000
    if not 0 <= duration <= LONGEST:
        raise ValueError(f"the duration {text.strip()} is not between zero and 100 years")
    return duration


def _next_second(expression: str, after: int) -> int:
    zone_name, rule = split_zone(expression)
    zone = zone_named(zone_name)
    if rule.startswith(EVERY):
        return after + max(1, parse_duration(rule.removeprefix(EVERY)) // SECOND)
    start = datetime.fromtimestamp(after, zone)
    for moment in CronSim(_for_cronsim(SHORTHANDS.get(rule, rule), start), start):
        # During a repeated hour's second pass, cronsim offers times from its first.
        if moment.timestamp() > after:
            return int(moment.timestamp())
    raise ValueError("no time matches it")


def _for_cronsim(rule: str, start: datetime) -> str:
    """To cronsim, a field that starts with a star changes how the others are read. Here only a whole field does."""
    fields = rule.replace("?", "*").split()
    if len(fields) != 5:
        raise ValueError(f"expected 5 fields (minute, hour, day, month, weekday), found {len(fields)}")
    minute, hour, day, month, weekday = fields
    if len(CronSim(f"0 {hour} * * *", start).hours) == 24:
        hour = "*"
    else:
        minute, hour = minute.replace("*", "0-59"), hour.replace("*", "0-23")
    return " ".join((minute, hour, _spelled_out(day, "1-31"), month, _spelled_out(weekday, "0-6")))


def _spelled_out(field: str, whole_range: str) -> str:
    return "*" if {"*", "*/1"} & set(field.split(",")) else field.replace("*", whole_range)
