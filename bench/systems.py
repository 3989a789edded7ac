"""A system is a server and the SDK that reaches it. Server and worker have a process each; the client is this one."""

import json
import os
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import temporalio.client

import perdure.client
from bench import servers
from bench.processes import Program, running
from bench.servers import Server


@dataclass(frozen=True)
class System:
    title: str
    start_server: Callable[[], AbstractContextManager[Server]]
    sdk: Literal["perdure", "temporalio"]
    callers: int  # How many runs at once give it its highest rate.


SYSTEMS = {
    "temporal": System("Temporal", servers.temporal, "temporalio", callers=16),
    "official": System("Perdure, official SDK", servers.perdure_on_sqlite, "temporalio", callers=50),
    "sqlite": System("Perdure", servers.perdure_on_sqlite, "perdure", callers=200),
    "postgresql": System("Perdure, PostgreSQL", servers.perdure_on_postgresql, "perdure", callers=200),
    "configmaps": System("Perdure, ConfigMaps", servers.perdure_on_configmaps, "perdure", callers=200),
}


@dataclass(frozen=True)
class Queue:
    """A task queue with a worker of its own."""

    name: str
    worker: Program
    client: Any  # Of either SDK: they have the same methods.

    async def start(self, workflow: str, *arguments: object) -> Any:
        return await self.client.start_workflow(workflow, args=arguments, id=uuid.uuid4().hex, task_queue=self.name)

    async def execute(self, workflow: str, *arguments: object) -> Any:
        return await (await self.start(workflow, *arguments)).result()


@dataclass(frozen=True)
class Site:
    """A system while it runs."""

    system: System
    server: Server
    address: str
    client: Any

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {"BENCH_SDK": self.system.sdk}

    @contextmanager
    def unwatched_queue(self, **worker_options: object) -> Iterator[Queue]:
        name = uuid.uuid4().hex[:8]
        command = [sys.executable, "-m", "bench.worker", self.address, name, json.dumps(worker_options)]
        with running(command, env=self.environment) as worker:
            yield Queue(name, worker, self.client)

    @asynccontextmanager
    async def queue(self, **worker_options: object) -> AsyncIterator[Queue]:
        with self.unwatched_queue(**worker_options) as queue:
            async with queue.worker.watched():
                yield queue


@asynccontextmanager
async def started(system: System) -> AsyncIterator[Site]:
    with system.start_server() as server:
        async with server.program.watched():
            if system.sdk == "temporalio":
                client = await temporalio.client.Client.connect(server.grpc_address)
                yield Site(system, server, server.grpc_address, client)
            else:
                async with stream_client(server) as ours:
                    yield Site(system, server, server.http_url, ours)


@asynccontextmanager
async def stream_client(server: Server) -> AsyncIterator[perdure.client.Client]:
    client = await perdure.client.Client.connect(server.http_url, namespace="default")
    try:
        yield client
    finally:
        await client.close()
