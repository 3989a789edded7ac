"""A real server, client and worker on each store."""

import asyncio
import itertools
import random

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from perdure.service import RPCError, RPCStatusCode
from perdure.stream.connection import PATIENCE_SECONDS
from perdure_operator.engine.times import DAY, HOUR
from perdure_operator.history.clock import SkippingClock
from perdure_operator.stores.migration import Migration
from tests.stores.parcels import Parcel, start, working


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.mark.core
async def test_runs_in_flight_carry_on_in_each_store_that_they_move_to(connect, clock, postgresql_url, configmaps_url):
    sqlite, configmaps, postgresql = await connect(), await connect(configmaps_url), await connect(postgresql_url)
    names = [f"parcel-{number}" for number in range(20)]
    async with working(sqlite, clock) as (client, service):
        await asyncio.gather(*(start(client, name) for name in names))
        await service.at_rest()

    await Migration(sqlite, configmaps, "default").run()
    async with working(configmaps, clock) as (client, service):
        await asyncio.gather(*(client.get_workflow_handle(name).signal(Parcel.note, " fragile") for name in names))
        await service.at_rest()

    await Migration(configmaps, postgresql, "default").run()
    clock.skip_to(clock.now() + 2 * HOUR)
    async with working(postgresql, clock) as (client, _):
        assert [await client.get_workflow_handle(name).result() for name in names] == [
            f"{name}! fragile!" for name in names
        ]


async def test_runs_outlast_a_crash_of_postgresql(connect, clock, postgresql, postgresql_url):
    async with working(await connect(postgresql_url), clock) as (client, _):
        handles = await asyncio.gather(*(start(client, f"parcel-{number}") for number in range(50)))
        await asyncio.to_thread(postgresql.crash)
        notes = asyncio.gather(*(handle.signal(Parcel.note, "") for handle in handles))
        await asyncio.to_thread(postgresql.start)
        await notes
        results = asyncio.gather(*(handle.result() for handle in handles))
        while not results.done():  # A task whose delivery was lost in the crash must time out.
            clock.skip_to(clock.now() + HOUR)
            await asyncio.wait([results], timeout=0.2)
        assert await results == [f"{handle.id}!!" for handle in handles]


@pytest.mark.parametrize("way_out", ["deletion", "retention"])
async def test_a_full_configmap_store_has_a_way_out(connect, clock, configmaps_url, monkeypatch, way_out):
    rng = random.Random(1)
    monkeypatch.setitem(PATIENCE_SECONDS, RPCStatusCode.RESOURCE_EXHAUSTED, 0)
    monkeypatch.setitem(PATIENCE_SECONDS, RPCStatusCode.UNAVAILABLE, 3)
    async with working(await connect(f"{configmaps_url}?budget_mib=2"), clock) as (client, service):
        sleeper = await start(client, "sleeper")
        await sleeper.signal(Parcel.note, "")
        await service.at_rest()

        closed = []
        hoarder = await start(client, "hoarder", "unserved")
        with pytest.raises(RPCError, match="move to the PostgreSQL store") as refusal:
            for number in itertools.count():
                closed.append(await start(client, f"{number}", "unserved", rng.randbytes(100_000).hex()))
                await closed[-1].terminate()
        assert refusal.value.status == RPCStatusCode.RESOURCE_EXHAUSTED

        with pytest.raises(RPCError, match="store is full"):
            while True:
                await hoarder.signal(Parcel.note, rng.randbytes(100_000).hex())

        clock.skip_to(clock.now() + 2 * HOUR)  # The sleeper's timer is due, and cannot be recorded.
        assert (await sleeper.describe()).close_time is None
        assert (await client.count_workflows()).count == len(closed) + 2
        if way_out == "retention":
            clock.skip_to(clock.now() + 8 * DAY)
        else:
            for handle in closed:
                execution = WorkflowExecution(workflow_id=handle.id)
                await client.workflow_service.delete_workflow_execution(
                    DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
                )
        assert await asyncio.wait_for(sleeper.result(), 60) == "sleeper!!"
