from datetime import UTC, datetime

import pytest
from temporalio.api.workflowservice.v1 import CreateScheduleRequest

from perdure_operator.controllers.resources.workflow_schedule import Overlap, WorkflowSchedule
from perdure_operator.controllers.schedules.plans import matches, recheck_seconds, schedule_status, wanted_schedule
from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.schedules import requests, views
from perdure_operator.engine.times import SECOND
from tests.controllers.objects import body

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)  # A Tuesday.


def wanted(**spec):
    workflow = {"workflowType": "Report", "taskQueue": "reports", "args": [{"b": 1, "a": 2}]}
    return wanted_schedule(WorkflowSchedule.model_validate(body(spec={"workflow": workflow} | spec)), "reports")


def described(**spec):
    now = int(NOW.timestamp()) * SECOND
    request = CreateScheduleRequest(schedule_id="report", schedule=wanted(**spec))
    return views.description(requests.create(request, "first", now), now)


TIMES = {
    "a time zone": ({"cron": "30 2 * * *", "timeZone": "Europe/Berlin"}, "02 01:30, 03 01:30, 04 01:30"),
    "a weekday alone": ({"cron": "0 0 ? * FRI"}, "04 00:00, 11 00:00, 18 00:00"),
    "a day or a weekday": ({"cron": "0 0 6 * 5"}, "04 00:00, 06 00:00, 11 00:00"),
    "a day that is both, once": ({"cron": "0 0 4 * 5"}, "04 00:00, 11 00:00, 18 00:00"),
    "a stepped star is not every day": ({"cron": "0 0 */5 * 5"}, "04 00:00, 06 00:00, 11 00:00"),
    "a step stops at Saturday": ({"cron": "0 0 * * 3/2"}, "02 00:00, 04 00:00, 09 00:00"),
    "a stepped range": ({"cron": "0 0 * * 1-3/2"}, "02 00:00, 07 00:00, 09 00:00"),
    "a word": ({"cron": "@weekly"}, "06 00:00, 13 00:00, 20 00:00"),
    "an interval": ({"every": "15m"}, "01 12:15, 01 12:30, 01 12:45"),
}


@pytest.mark.parametrize(("spec", "days_and_times"), TIMES.values(), ids=TIMES)
def test_cron_reads_as_a_cronjobs_does(spec, days_and_times):
    assert ", ".join(f"{time:%d %H:%M}" for time in schedule_status(described(**spec)).next_runs) == days_and_times


@pytest.mark.parametrize(("spec", "cause"), [({"cron": "0 24 * * *"}, "hour"), ({"every": "0s"}, "one second")])
def test_impossible_times_are_refused(spec, cause):
    with pytest.raises(InvalidArgument, match=cause):
        wanted(**spec)


@pytest.mark.parametrize("overlap", Overlap.__args__)
def test_a_schedule_that_we_made_needs_no_update(overlap):
    spec = {"cron": "0 0 6 * 5", "timeZone": "Asia/Tokyo", "overlap": overlap}
    assert matches(described(**spec).schedule, wanted(**spec))


@pytest.mark.parametrize(
    "edit",
    [{"every": "2h"}, {"paused": True}, {"overlap": "AllowAll"}, {"workflow": {"workflowType": "B", "taskQueue": "q"}}],
)
def test_every_edit_needs_one(edit):
    assert not matches(described(every="1h").schedule, wanted(**{"every": "1h"} | edit))


@pytest.mark.parametrize(
    ("spec", "reason", "seconds"),
    [
        ({"every": "10s"}, "Active", 11),
        ({"every": "10s", "paused": True}, "Paused", 30),
        ({"cron": "0 0 30 2 *"}, "NeverDue", 30),
    ],
)
def test_the_status_and_its_next_look(spec, reason, seconds):
    status = schedule_status(described(**spec))
    assert (status.conditions[0].reason, recheck_seconds(status, NOW)) == (reason, seconds)
