import asyncio
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from e2e.cluster.manifests import code, deployment, schedule


async def schedule_ids(client):
    return {entry.id async for entry in await client.list_schedules()}


async def wait_for_schedules(client, ids):
    async with asyncio.timeout(30):
        while await schedule_ids(client) != ids:
            await asyncio.sleep(0.4)


async def test_a_schedule_runs_until_it_is_paused_or_deleted(namespace, client):
    namespace.apply(code(), deployment(), schedule("tick", every="3s"))
    status = namespace.status("wfs/tick", lambda status: status.get("lastRun", {}).get("phase") == "Completed")
    assert await client.get_workflow_handle(status["lastRun"]["workflowId"]).result() == "tick"
    assert len(status["nextRuns"]) == 3

    namespace.patch("wfs/tick", paused=True)
    namespace.status("wfs/tick", reason="Paused", nextRuns=None, observedGeneration=2)
    assert (await client.get_schedule_handle("tick").describe()).schedule.state.paused

    namespace.kubectl("delete", "wfs/tick")
    await wait_for_schedules(client, set())


def test_cron_is_read_in_its_time_zone_and_a_bad_edit_changes_nothing(namespace):
    namespace.apply(schedule("nightly", cron="30 4 * * *", timeZone="Asia/Kathmandu"))
    next_runs = namespace.status("wfs/nightly", reason="Active")["nextRuns"]
    times = [datetime.fromisoformat(time).astimezone(ZoneInfo("Asia/Kathmandu")) for time in next_runs]
    assert {f"{time:%H:%M}" for time in times} == {"04:30"}
    assert times[0] > datetime.now(UTC)

    namespace.patch("wfs/nightly", timeZone="Asia/Atlantis")
    status = namespace.status("wfs/nightly", reason="InvalidSpec", nextRuns=next_runs)
    assert "Asia/Atlantis" in status["conditions"][0]["message"]


async def test_only_the_operators_own_schedules_are_put_right(installation, namespace):
    namespace.apply(*(schedule(name, cron="@yearly") for name in ("untouched", "paused", "abandoned")))
    for name in ("untouched", "paused", "abandoned"):
        namespace.status(f"wfs/{name}", reason="Active")
    async with installation.client(namespace) as client:
        theirs = (await client.get_schedule_handle("untouched").describe()).schedule
        await client.create_schedule("theirs", theirs)
        await client.create_schedule("taken", theirs)
        await client.get_schedule_handle("paused").pause()
    with installation.stopped():
        namespace.kubectl("delete", "wfs/abandoned")
        namespace.apply(schedule("taken", every="1s"))

    namespace.status("wfs/taken", reason="NameTaken")
    async with installation.client(namespace) as client:
        await wait_for_schedules(client, {"untouched", "paused", "theirs", "taken"})
        assert not (await client.get_schedule_handle("paused").describe()).schedule.state.paused
        for name in ("untouched", "taken"):
            assert (await client.get_schedule_handle(name).describe()).info.last_updated_at is None
