import random
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from google.protobuf.json_format import ParseDict
from temporalio.api.schedule.v1 import ScheduleSpec

from perdure_operator.engine.cron import next_cron_time
from perdure_operator.engine.schedules.spec import canonical
from perdure_operator.engine.schedules.timetable import Timetable
from perdure_operator.engine.times import DAY, HOUR, MINUTE, NEVER, SECOND

ALL_DAY = {"second": "*", "minute": "*", "hour": "*"}


def instant(text):
    return int(datetime.fromisoformat(text).timestamp()) * SECOND


def timetable(seed="report", **fields):
    return Timetable(canonical(ParseDict(fields, ScheduleSpec())), seed)


def cron(expression, zone="", **rest):
    return {"cron_string": [expression], "timezone_name": zone, **rest}


NEW_YEAR = instant("2027-01-01T00:00Z")  # A Friday.
TIMES = {  # The spec, an instant, and the times that follow it.
    "an interval counts from the epoch": (
        cron("@every 7h/5m"),
        "2027-01-01T00:00Z 2027-01-01T04:05Z 2027-01-01T11:05Z",
    ),
    "a long interval": (cron("@every 10000d"), "2027-01-01T00:00Z 2052-02-20T00:00Z 2079-07-08T00:00Z"),
    "day and weekday must both match": (cron("0 0 13 * FRI"), "2027-01-01T00:00Z 2027-08-13T00:00Z 2028-10-13T00:00Z"),
    "a far year": (cron("0 0 29 2 * 2096"), "2027-01-01T00:00Z 2096-02-29T00:00Z"),
    "rules that agree give one time": (
        {"cron_string": ["@hourly", "@every 30m"]},
        "2027-01-01T00:30Z 2027-01-01T01:00Z 2027-01-01T01:30Z",
    ),
    "the start is included": (cron("@daily", start_time="2030-01-01T00:00:00Z"), "2027-01-01T00:00Z 2030-01-01T00:00Z"),
    "years of excluded seconds": (
        cron("@every 1s", exclude_calendar=[{**ALL_DAY, "year": "2027-2040"}]),
        "2027-01-01T00:00Z 2041-01-01T00:00:00Z 2041-01-01T00:00:01Z",
    ),
    "exclusions are in the zone": (
        cron("@every 1h", "Asia/Tokyo", exclude_calendar=[{"hour": "*", "day_of_week": "sat,sun"}]),
        "2027-01-01T22:00+09:00 2027-01-01T23:00+09:00 2027-01-04T00:00+09:00",
    ),
    "a missing 02:30 fires as the gap ends": (
        cron("30 2 * * *", "Europe/Berlin"),
        "2027-03-27T02:30+01:00 2027-03-28T03:00+02:00 2027-03-29T02:30+02:00",
    ),
    "a repeated 02:30 fires on its first pass": (
        cron("30 2 * * *", "Europe/Berlin"),
        "2027-10-30T02:30+02:00 2027-10-31T02:30+02:00 2027-11-01T02:30+01:00",
    ),
    "and not if asked during the second": (
        cron("30 2 * * *", "Europe/Berlin"),
        "2027-10-31T02:10+01:00 2027-11-01T02:30+01:00",
    ),
    "so does a repeated 01:30 in the west": (
        cron("30 1 * * *", "America/New_York"),
        "2027-11-07T00:00-04:00 2027-11-07T01:30-04:00 2027-11-08T01:30-05:00",
    ),
    "times in one gap become one": (
        cron("0,30 2,3 * * *", "Europe/Berlin"),
        "2027-03-28T00:00+01:00 2027-03-28T03:00+02:00 2027-03-28T03:30+02:00",
    ),
    "a moved time can be excluded": (
        cron("30 2 * * *", "Europe/Berlin", exclude_calendar=[{"hour": "3"}]),
        "2027-03-27T02:30+01:00 2027-03-29T02:30+02:00",
    ),
    "hourly goes on through a repeat": (
        cron("30 * * * *", "Europe/Berlin"),
        "2027-10-31T02:00+02:00 2027-10-31T02:30+02:00 2027-10-31T02:30+01:00 2027-10-31T03:30+01:00",
    ),
    "hourly gains nothing from a gap": (
        cron("30 * * * *", "Europe/Berlin"),
        "2027-03-28T01:30+01:00 2027-03-28T03:30+02:00",
    ),
    "a missing midnight": (
        cron("@daily", "America/Santiago"),
        "2027-09-04T00:00-04:00 2027-09-05T01:00-03:00 2027-09-06T00:00-03:00",
    ),
    "a gap of half an hour": (
        cron("15 2 * * *", "Australia/Lord_Howe"),
        "2027-10-03T00:00+10:30 2027-10-03T02:30+11:00",
    ),
}
BARREN = {
    "no rule": {},
    "no such date": cron("0 0 30 2 *"),
    "a past year": cron("0 0 * * * 2020"),
    "every second excluded": cron("@every 1s", exclude_calendar=[ALL_DAY]),
    "a calendar that excludes itself": {"calendar": [{"minute": "*/2"}], "exclude_calendar": [{"minute": "*/2"}]},
    "every tick excluded": cron("@every 2s", "Europe/Berlin", exclude_calendar=[{**ALL_DAY, "second": "*/2"}]),
    "excluded piece by piece": {
        "cron_string": [f"@every {n}m" for n in range(1, 200)],
        "exclude_calendar": [{"minute": "*", "hour": str(n % 24), "day_of_week": str(n % 7)} for n in range(168)],
    },
}


@pytest.mark.parametrize(("spec", "times"), TIMES.values(), ids=TIMES.keys())
def test_next_times(spec, times):
    after, *expected = map(instant, times.split())
    assert [slot.nominal for slot in timetable(**spec).slots(after, limit=len(expected)).slots] == expected


def test_the_end_is_included_and_nothing_follows():
    table = timetable(**cron("@daily", end_time="2027-01-02T00:00:00Z"))
    assert table.slots(NEW_YEAR, limit=5) == ([(NEW_YEAR + DAY, NEW_YEAR + DAY)], NEVER)


@pytest.mark.parametrize("spec", BARREN.values(), ids=BARREN.keys())
def test_a_spec_with_no_time_is_answered_and_not_asked_again_for_days(spec):
    slots, searched_to = timetable(**spec).slots(NEW_YEAR, limit=10)
    assert slots == []
    assert searched_to > NEW_YEAR + 3 * DAY


def test_a_search_that_gave_up_can_be_continued():
    table = timetable(**cron("@every 1h", exclude_calendar=[{"hour": "*", "year": "2027-2039"}]))
    searches = [table.slots(NEW_YEAR, limit=1)]
    while not searches[-1].slots:
        searches.append(table.slots(searches[-1].searched_to, limit=1))
    assert len(searches) > 1
    assert searches[-1].slots[0].nominal == instant("2040-01-01T00:00Z")


@pytest.mark.parametrize(("jitter", "most"), [("10s", 10 * SECOND), ("9000s", MINUTE)])
def test_jitter_is_spread_out_and_stops_at_the_next_slot(jitter, most):
    spec = cron("@every 1m", jitter=jitter, exclude_calendar=[{"minute": "*/2", "hour": "*"}])
    slots = timetable(**spec).slots(NEW_YEAR, limit=200).slots
    delays = sorted(slot.due - slot.nominal for slot in slots)
    assert 0 <= delays[0] < most / 10 < most * 0.9 < delays[-1] < most
    assert timetable(**spec).slots(slots[99].nominal, limit=100).slots == slots[100:]
    assert timetable("another", **spec).slots(NEW_YEAR, limit=200).slots != slots


CHANGES = [
    ("Europe/Berlin", "2027-03-27"),
    ("Europe/Berlin", "2027-10-30"),
    ("America/Santiago", "2027-04-03"),
    ("America/Santiago", "2027-09-04"),
    ("America/Havana", "2027-11-06"),
    ("America/Nuuk", "2027-03-27"),
    ("Antarctica/Troll", "2027-10-30"),
]


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_a_calendar_agrees_with_a_workflow_cron_when_clocks_change(zone, day):
    choose = random.Random(zone + day).choice
    for _ in range(20):
        rule = f"{choose(['0', '30', '*/20', '59'])} {choose(['*', '0', '2', '23', '0-3', '*/2'])} * * *"
        expression, start = f"CRON_TZ={zone} {rule}", instant(f"{day}T00:00Z")
        slots = timetable(cron_string=[expression]).slots(start, start + 2 * DAY, limit=1000).slots
        for previous, following in pairwise([start, *(slot.nominal for slot in slots)]):
            assert next_cron_time(expression, previous) == following, expression


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_an_interval_with_exclusions_agrees_with_trying_each_tick(zone, day):
    chance = random.Random(zone + day)
    for _ in range(10):
        period, hours = chance.choice([7, 30, 60, 95]) * MINUTE, chance.sample(range(24), 12)
        exclusion = {**ALL_DAY, "hour": ",".join(map(str, hours))}
        table = timetable(**cron(f"@every {period}ns", zone, exclude_calendar=[exclusion]))
        start = instant(f"{day}T00:00Z") // period * period
        expected = [
            tick
            for tick in range(start + period, start + 48 * HOUR + 1, period)
            if datetime.fromtimestamp(tick // SECOND, UTC).astimezone(ZoneInfo(zone)).hour not in hours
        ]
        assert [slot.nominal for slot in table.slots(start, start + 48 * HOUR, limit=1000).slots] == expected
