"""Says when a schedule acts."""

from collections.abc import Sequence

from temporalio.api.schedule.v1 import Range, ScheduleSpec, StructuredCalendarSpec

from perdure_operator.narration.text import duration

OWNER_MEMO = "perdure.dev/workflow-schedule"  # Marks a schedule that a WorkflowSchedule declares.

_CRON_FIELDS = {"minute": (0, 59), "hour": (0, 23), "day_of_month": (1, 31), "month": (1, 12), "day_of_week": (0, 6)}


def in_words(spec: ScheduleSpec) -> str:
    """Of a spec as the service returns it, in which cron strings have become calendars."""
    rules = [f"every {duration(each.interval.ToTimedelta().total_seconds())}" for each in spec.interval]
    rules += [f"{_calendar(each)} ({spec.timezone_name or 'UTC'})" for each in spec.structured_calendar]
    exceptions = ", with exceptions" if spec.exclude_structured_calendar else ""
    return " and ".join(rules) + exceptions if rules else "only when triggered"


def _calendar(calendar: StructuredCalendarSpec) -> str:
    fields = [_field(getattr(calendar, name), span) for name, span in _CRON_FIELDS.items()]
    second, year = _field(calendar.second, (0, 59)), _field(calendar.year, (2000, 2100)) or "*"
    if (second, year) != ("0", "*"):
        return " ".join([second, *fields, year])
    minute, hour, *days = fields
    if minute.isdecimal() and hour.isdecimal() and set(days) == {"*"}:
        return f"daily at {hour:0>2}:{minute:0>2}"
    return " ".join(fields)


def _field(ranges: Sequence[Range], whole: tuple[int, int]) -> str:
    def term(each: Range) -> str:
        if each.end <= each.start:
            return str(each.start)
        span = "*" if (each.start, each.end) == whole else f"{each.start}-{each.end}"
        return f"{span}/{each.step}" if each.step > 1 else span

    return ",".join(map(term, ranges))
