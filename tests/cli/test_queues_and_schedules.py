import re

import pytest
from temporalio.api.workflowservice.v1 import CreateScheduleRequest

from perdure_operator.narration.schedules import OWNER_MEMO


async def test_a_paused_queue_holds_its_tasks_until_it_is_resumed(perdure, worker):
    await perdure("queue pause shop")
    await perdure("start Echo -q shop --id e -i 1")
    await perdure("start Echo -q nobody")
    rows = [line.split()[:5] for line in (await perdure("queue list")).splitlines()[1:]]
    assert rows == [["nobody", "NoWorker", "1", "0", "0"], ["shop", "Paused", "1", "0", "1"]]
    await perdure("queue resume shop")
    assert await perdure("result e") == "1\n"


async def test_a_limit_stays_until_it_is_lifted(perdure):
    await perdure("queue limit q --rate 0.5 --backlog 1")
    await perdure("queue limit q --concurrency 3 --rate none")
    queue = await perdure.json("queue describe q")
    assert (queue["maxActivitiesPerSecond"], queue["maxConcurrentActivities"], queue["maxBacklog"]) == (None, 3, 1)
    assert re.search(r"Most activities at once: +3", await perdure("queue describe q"))


async def test_a_schedule_from_creation_to_deletion(perdure, worker):
    await perdure("schedule create nightly Echo -q shop --cron '30 2 * * *' --time-zone Europe/Berlin -i 1 --paused")
    assert "exists" in await perdure.error("schedule create nightly Echo -q shop --every 1h")
    assert re.search(r"nightly +Echo +daily at 02:30 \(Europe/Berlin\) +paused", await perdure("schedule list"))

    await perdure("schedule update nightly -i 2")
    await perdure("schedule trigger nightly")
    (run,) = (await perdure.until("schedule describe nightly", lambda each: each["lastRuns"]))["lastRuns"]
    assert await perdure("result", run["workflowId"]) == "2\n"

    await perdure("schedule backfill nightly --from 2020-01-01T00:00Z --to 2020-01-03T12:00+01:00")
    await perdure.until("list -s completed", lambda runs: len(runs) == 4)

    await perdure("schedule update nightly --cron '0 4 * * *'")
    await perdure("schedule resume nightly")
    described = await perdure.json("schedule describe nightly")
    assert (described["when"], described["input"]) == ("daily at 04:00 (Europe/Berlin)", [2])
    assert len(described["nextTimes"]) == 5
    await perdure("schedule update nightly --every 90m")
    await perdure("schedule pause nightly --reason audit")
    assert re.search(r"Paused\nNote: +audit\nWhen: +every 1 h 30 min\n", await perdure("schedule describe nightly"))

    await perdure("schedule delete nightly")
    assert await perdure.json("schedule list") == []


async def test_a_schedule_that_is_never_due_is_pointed_out(perdure):
    assert "No time in the future" in (await perdure.run("schedule create s Echo -q q --cron '0 0 30 2 *'")).stderr


@pytest.mark.parametrize("line", ["pause declared", "update declared --every 1h", "delete declared"])
async def test_a_change_that_a_controller_would_undo_is_refused(perdure, client, line):
    workflow = {"workflow_id": "w", "workflow_type": {"name": "Echo"}, "task_queue": {"name": "q"}}
    request = CreateScheduleRequest(namespace="default", schedule_id="declared", request_id="1")
    request.MergeFrom(CreateScheduleRequest(schedule={"action": {"start_workflow": workflow}}))
    request.memo.fields[OWNER_MEMO].data = b"1"
    await client.workflow_service.create_schedule(request)
    assert "workflowschedule declared" in await perdure.error(f"schedule {line}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("queue limit q", "Name a limit"),
        ("queue limit q --rate nan", "above 0"),
        ("queue limit q --backlog 1.5", "whole number"),
        ("schedule create s Echo -q q", "--cron or --every"),
        ("schedule create s Echo -q q --every 1h --cron '* * * * *'", "Choose an interval or a calendar"),
        ("schedule create s Echo -q q --cron '61 * * * *'", "61"),
        ("schedule create s Echo -q q --cron '1 * * * *' --time-zone Mars", "Mars"),
        ("schedule backfill s --from 2020-01-01 --to 2020-01-02", "with its zone"),
        ("schedule describe s", "not found"),
    ],
)
async def test_a_mistake_gets_one_line(perdure, line, words):
    assert words in await perdure.error(line)
