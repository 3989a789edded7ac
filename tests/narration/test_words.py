from datetime import timedelta

import pytest
from temporalio.api.schedule.v1 import ScheduleSpec

from perdure_operator.engine.schedules.spec import canonical
from perdure_operator.narration.schedules import in_words
from perdure_operator.narration.text import duration

DURATIONS = {
    -1: "0 ms",
    0.02: "20 ms",
    0.9999: "1 s",
    1.54: "1.5 s",
    9.99: "10 s",
    59.7: "1 min",
    200: "3 min 20 s",
    3605: "1 h",
    60 * 86400 + 7200: "60 d 2 h",
}
SPECS = {
    "every 15 min": {"interval": [{"interval": timedelta(minutes=15)}]},
    "daily at 02:30 (Europe/Berlin)": {"cron_string": ["30 2 * * *"], "timezone_name": "Europe/Berlin"},
    "*/5 9-17 * * 1-5 (UTC)": {"cron_string": ["*/5 9-17 * * MON-FRI"]},
    "30 0 12 1,15 * * 2031 (UTC)": {"cron_string": ["30 0 12 1,15 * * 2031"]},
    "every 1 h, with exceptions": {"cron_string": ["@every 1h"], "exclude_calendar": [{"hour": "3"}]},
    "only when triggered": {},
}


@pytest.mark.parametrize("seconds", DURATIONS)
def test_durations(seconds):
    assert duration(seconds) == DURATIONS[seconds]


@pytest.mark.parametrize("words", SPECS)
def test_schedules(words):
    assert in_words(canonical(ScheduleSpec(**SPECS[words]))) == words
