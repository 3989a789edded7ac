from datetime import datetime

import pytest

from perdure_operator.engine.cron import next_cron_time
from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.times import SECOND

BERLIN = "CRON_TZ=Europe/Berlin "
NEXT = {
    "the next minute": ("* * * * *", "2027-01-01T10:00:30Z", "2027-01-01T10:01Z"),
    "never the instant itself": ("0 10 * * *", "2027-01-01T10:00Z", "2027-01-02T10:00Z"),
    "names": ("0 0 * feb MON", "2027-01-01T00:00Z", "2027-02-01T00:00Z"),
    "a shorthand": ("@weekly", "2027-01-01T00:00Z", "2027-01-03T00:00Z"),
    "a period counts from the instant": ("@every 1h30m", "2027-01-01T10:00:07Z", "2027-01-01T11:30:07Z"),
    "a period is at least a second": ("@every 1ms", "2027-01-01T10:00:07Z", "2027-01-01T10:00:08Z"),
    "a question mark is a star": ("0 0 ? * MON", "2027-01-01T00:00Z", "2027-01-04T00:00Z"),
    "day or weekday": ("0 0 15 * MON", "2027-01-01T00:00Z", "2027-01-04T00:00Z"),
    "stepped day or weekday": ("0 0 */10 * TUE", "2027-01-01T00:00Z", "2027-01-05T00:00Z"),
    "a leap day": ("0 0 29 2 *", "2027-01-01T00:00Z", "2028-02-29T00:00Z"),
    "a time zone": ("TZ=Asia/Tokyo 0 9 * * *", "2027-01-01T01:00Z", "2027-01-02T00:00Z"),
    "a missing time": (BERLIN + "30 2 * * *", "2027-03-28T00:00+01:00", "2027-03-28T03:00+02:00"),
    "a repeated time": (BERLIN + "30 2 * * *", "2027-10-31T00:00+02:00", "2027-10-31T02:30+02:00"),
    "not again after it fired": (BERLIN + "30 2 * * *", "2027-10-31T02:30+02:00", "2027-11-01T02:30+01:00"),
    "not again in the second pass": (BERLIN + "30 2 * * *", "2027-10-31T02:10+01:00", "2027-11-01T02:30+01:00"),
    "nor for stepped hours": (BERLIN + "*/30 */2 * * *", "2027-10-31T02:30+02:00", "2027-10-31T04:00+01:00"),
    "hourly follows the clock": (BERLIN + "30 0-23 * * *", "2027-10-31T02:30+02:00", "2027-10-31T02:30+01:00"),
}
REFUSED = {
    "": "expected 5 fields",
    "* * * * * *": "found 6",
    "61 * * * *": "minute",
    "0 0 30 2 *": "day-of-month",
    "0 0 * 2 MON#6": "day-of-week",
    "@every soon": "soon",
    "@every -1h": "between zero and 100 years",
    "@every 9999999h": "between zero and 100 years",
    "CRON_TZ=Mars/Olympus * * * * *": "unknown time zone",
    "CRON_TZ=Europe * * * * *": "unknown time zone",
    "CRON_TZ=../UTC * * * * *": "unknown time zone",
    "1," * 1000 + "1 * * * *": "may have 1000",
}


def instant(text):
    return int(datetime.fromisoformat(text).timestamp()) * SECOND


@pytest.mark.parametrize(("expression", "after", "expected"), NEXT.values(), ids=NEXT.keys())
def test_next_time(expression, after, expected):
    assert next_cron_time(expression, instant(after) + 5) == instant(expected)


@pytest.mark.parametrize(("expression", "cause"), REFUSED.items(), ids=lambda text: text[:30])
def test_a_bad_expression_is_refused_with_its_cause(expression, cause):
    with pytest.raises(InvalidArgument, match=cause):
        next_cron_time(expression, instant("2027-01-01T00:00Z"))
