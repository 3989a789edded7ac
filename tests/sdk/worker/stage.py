"""A server, and the few moves that these tests make on it."""

import asyncio
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

from perdure import activity
from perdure.client import Client
from perdure.worker import Worker

QUEUE = "queue"
MINUTE = {"start_to_close_timeout": timedelta(minutes=1)}


@activity.defn
async def echo(text: str) -> str:
    return text


class Stage:
    def __init__(self, env):
        self.env = env
        # Without the environment's interceptor, which would turn an AssertionError into a failure.
        self.client = Client(**env.client.config() | {"interceptors": []})

    def reconfigure(self, **options):
        self.client = Client(**self.client.config() | options)

    def worker(self, *workflows, activities=(echo,), **options):
        return Worker(self.client, task_queue=QUEUE, workflows=workflows, activities=activities, **options)

    async def start(self, workflow, *args, **options):
        return await self.client.start_workflow(workflow.run, args=args, id=uuid4().hex, task_queue=QUEUE, **options)

    async def run(self, workflow, *args, **options):
        async with self.worker(workflow, **options):
            self.handle = await self.start(workflow, *args)
            return await self.handle.result()

    async def task_failure(self, workflow, *args, **options):
        async with self.worker(workflow, **options):
            self.handle = await self.start(workflow, *args)
            return (await self.event(self.handle, "workflow_task_failed")).failure.message

    async def event(self, handle, name):
        """Waits for the first event of this kind, and skips no time meanwhile."""
        with self.env.auto_time_skipping_disabled():
            async with asyncio.timeout(20):
                async for event in handle.fetch_history_events(wait_new_event=True):
                    if event.HasField(field := f"{name}_event_attributes"):
                        return getattr(event, field)
        raise AssertionError(f"The run closed without {name}")


async def count_events(handle, name):
    return sum(event.HasField(f"{name}_event_attributes") for event in (await handle.fetch_history()).events)


def line_of(marker, file):
    """`file:line` of the line that ends with this comment."""
    lines = Path(file).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"# {marker}"))
    return f"{file}:{number}"
