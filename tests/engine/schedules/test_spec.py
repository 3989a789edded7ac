import pytest
from google.protobuf.json_format import ParseDict
from temporalio.api.schedule.v1 import ScheduleSpec

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.schedules.spec import FIELDS, canonical

# As Temporal 1.31 describes them: second, minute, hour, day, month, weekday, year.
CRON_STRINGS = {
    "*/15 9-17 * jan-mar,Dec MON-FRI": "0 0-59/15 9-17 1-31 1-3,12 1-5",
    "5/10 0 1 * 7 2030": "0 5-59/10 0 1 1-12 0 2030",
    "1 2 3 4 5 5-7 2030/2": "1 2 3 4 5 0,5-6 2030-2100/2",
    "0 0 * * */2": "0 0 0 1-31 1-12 0-6/2",
    "0 0 * * 1-7/2": "0 0 0 1-31 1-12 0,1-6/2",
    "0 0 * * 2-7/2": "0 0 0 1-31 1-12 2-6/2",
    "0 0 * * 1/3": "0 0 0 1-31 1-12 0,1-6/3",
    "0 0 * * 0-7": "0 0 0 1-31 1-12 0-6",
    "0 0 * * 1-7": "0 0 0 1-31 1-12 0,1-6",  # Except this one, where Temporal leaves out Sunday.
    "0 0 * * * */2": "0 0 0 1-31 1-12 0-6 2000-2100/2",
    "@weekly": "0 0 0 1-31 1-12 0",
}
REFUSED = {
    "has 4 fields": {"cron_string": ["* * * *"]},
    "minute '60'": {"cron_string": ["60 * * * *"]},
    "minute '\\*/0'": {"cron_string": ["*/0 * * * *"]},
    "day_of_week 'sat-sun'": {"cron_string": ["0 0 * * sat-sun"]},
    "month cannot be 'ju'": {"calendar": [{"month": "ju"}]},
    "hour cannot be ''": {"exclude_calendar": [{"hour": "1,,2"}]},
    "hour 5-2/1": {"structured_calendar": [{"hour": [{"start": 5, "end": 2}]}]},
    "second 0-2000000000/1": {"exclude_structured_calendar": [{"second": [{"end": 2_000_000_000}]}]},
    "Invalid duration 5": {"cron_string": ["@every 5"]},
    "at least one second": {"interval": [{"interval": "0.5s"}]},
    "less than the interval": {"interval": [{"interval": "5s", "phase": "5s"}]},
    "jitter is negative": {"jitter": "-1s"},
    "unknown time zone": {"timezone_name": "Mars/Olympus"},
    "one time zone": {"cron_string": ["CRON_TZ=Asia/Tokyo @daily"], "timezone_name": "UTC"},
    "timezone_data is not supported": {"timezone_data": "VFppZg=="},
    "may have 500": {"cron_string": ["@daily"] * 501},
    "may list 5000": {"calendar": [{"second": "1," * 5001 + "1"}]},
    "may have 200": {"calendar": [{"comment": "x" * 201}]},
}


def canonical_of(**fields):
    return canonical(ParseDict(fields, ScheduleSpec()))


def written(calendar):
    def term(r):
        return f"{r.start}{f'-{r.end}' * (r.end != r.start)}{f'/{r.step}' * (r.step != 1)}"

    return " ".join(",".join(map(term, getattr(calendar, field.name))) for field in FIELDS).strip()


@pytest.mark.parametrize(("expression", "expected"), CRON_STRINGS.items())
def test_a_cron_string_becomes_a_calendar(expression, expected):
    spec = canonical_of(cron_string=[expression])
    assert [written(calendar) for calendar in spec.structured_calendar] == [expected]
    assert canonical(spec) == spec
    assert not spec.cron_string


def test_a_cron_string_carries_a_zone_and_a_comment():
    spec = canonical_of(cron_string=["CRON_TZ=Asia/Tokyo @daily # the report"])
    assert (spec.timezone_name, spec.structured_calendar[0].comment) == ("Asia/Tokyo", "the report")


def test_every_becomes_an_interval():
    assert canonical_of(cron_string=["@every 2d/5m"]) == canonical_of(
        interval=[{"interval": "172800s", "phase": "300s"}]
    )


def test_a_calendar_gains_defaults_and_a_structured_one_does_not():
    spec = canonical_of(structured_calendar=[{"second": [{"start": 3}]}], exclude_calendar=[{"hour": "3"}])
    assert written(spec.structured_calendar[0]) == "3"
    assert written(spec.exclude_structured_calendar[0]) == "0 0 3 1-31 1-12 0-6"
    assert not spec.exclude_calendar


@pytest.mark.parametrize(("cause", "fields"), REFUSED.items(), ids=REFUSED.keys())
def test_a_bad_spec_is_refused_with_its_cause(cause, fields):
    with pytest.raises(InvalidArgument, match=cause):
        canonical_of(**fields)
