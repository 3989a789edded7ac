"""Reads a cron expression as a Kubernetes CronJob does."""

import re

_EVERY_DAY = {"*", "?", "*/1", "?/1"}
_OPEN_RANGE = re.compile(r"(^|,)(\w+)/")


def cron_strings(cron: str) -> list[str]:
    """A CronJob's expression, as expressions that mean the same to a schedule."""
    if len(fields := cron.split()) != 5:
        return [cron]
    minute, hour, day, month, weekday = fields
    weekday = _OPEN_RANGE.sub(r"\1\2-6/", weekday)  # A CronJob's week ends on Saturday, a schedule's on Sunday.
    if _EVERY_DAY & {*day.split(","), *weekday.split(",")}:
        return [f"{minute} {hour} {day} {month} {weekday}"]
    # Given both kinds of day, a CronJob fires on either. A schedule would wait for a day that is both.
    return [f"{minute} {hour} {day} {month} *", f"{minute} {hour} * {month} {weekday}"]
