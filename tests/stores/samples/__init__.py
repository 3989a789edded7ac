"""A small store of each kind and format, as it was written then. `python -m e2e.stores.make_samples` adds the present.

Each holds the same runs, stopped at different steps.
"""

from datetime import UTC, datetime
from pathlib import Path

from perdure.client import WorkflowExecutionStatus
from perdure_operator.engine.times import HOUR, SECOND
from perdure_operator.history.clock import SkippingClock
from tests.stores.parcels import Parcel, start, working

FOLDER = Path(__file__).parent
MADE_AT = int(datetime(2027, 1, 1, tzinfo=UTC).timestamp()) * SECOND


def of_kind(kind):
    found = sorted(FOLDER.glob(f"{kind}-*"))
    assert found
    return found


async def leave_in_flight(store):
    async with working(store, clock := SkippingClock(MADE_AT)) as (client, service):
        await (finished := await start(client, "finished")).signal(Parcel.note, "?")
        await service.at_rest()
        clock.skip_to(clock.now() + HOUR)
        await finished.result()
        await (await start(client, "sleeping")).signal(Parcel.note, "?")
        await start(client, "waiting")
        await service.at_rest()
    async with working(store, clock, task_queue="elsewhere") as (client, _):
        await (await start(client, "queued")).signal(Parcel.note, "?")


async def finish(store):
    async with working(store, clock := SkippingClock(MADE_AT + 3 * HOUR)) as (client, service):
        await client.get_workflow_handle("waiting").signal(Parcel.note, "?")
        await service.at_rest()
        clock.skip_to(clock.now() + HOUR)
        names = ["finished", "queued", "sleeping", "waiting"]
        assert [await client.get_workflow_handle(name).result() for name in names] == [f"{name}!?!" for name in names]
        listed = {run.id: run.status async for run in client.list_workflows("WorkflowType = 'Parcel'")}
        assert listed == dict.fromkeys(names, WorkflowExecutionStatus.COMPLETED)
