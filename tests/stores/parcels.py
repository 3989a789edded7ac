"""A workflow to leave in flight. The stored samples hold its runs, so its steps must never change."""

from contextlib import asynccontextmanager
from datetime import timedelta

from perdure import activity, workflow
from perdure.client import Client
from perdure.worker import Worker
from perdure_operator.api.server import serve


@activity.defn
async def stamp(text: str) -> str:
    return f"{text}!"


@workflow.defn
class Parcel:
    """Takes a step, waits for a signal and then for an hour, and takes another."""

    def __init__(self):
        self.notes = []

    @workflow.run
    async def run(self, name: str) -> str:
        label = await workflow.execute_activity(stamp, name, start_to_close_timeout=timedelta(days=1))
        await workflow.wait_condition(lambda: self.notes)
        await workflow.sleep(timedelta(hours=1))
        return await workflow.execute_activity(stamp, label + self.notes[0], start_to_close_timeout=timedelta(days=1))

    @workflow.signal
    def note(self, text: str) -> None:
        self.notes.append(text)


@asynccontextmanager
async def working(store, clock, task_queue="parcels"):
    async with serve(store, grpc_port=None, clock=clock) as server:
        client = await Client.connect(server.url, identity="courier")
        async with Worker(client, task_queue=task_queue, workflows=[Parcel], activities=[stamp]):
            yield client, server.service
        await client.service_client.close()


def start(client, name, task_queue="parcels", argument=None):
    return client.start_workflow(Parcel.run, argument or name, id=name, task_queue=task_queue)
