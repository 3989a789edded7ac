"""A system is a server and the SDK that reaches it. Server and worker have a process each; the client is this one."""

import json
import os
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import aiohttp
import temporalio.client

import perdure.client
from bench import servers
from bench.peers import servers as peers
from bench.processes import Program, running
from bench.servers import Server


@dataclass(frozen=True)
class System:
    title: str
    start_server: Callable[..., AbstractContextManager[Server]]
    sdk: Literal["perdure", "temporalio", "own"]
    callers: int  # How many runs at once give it its highest rate.


SYSTEMS = {
    "temporal": System("Temporal", servers.temporal, "temporalio", callers=16),
    "dbos": System("DBOS", peers.dbos, "own", callers=16),
    "restate": System("Restate", peers.restate, "own", callers=200),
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
    client: Any  # The two SDKs have the same methods. A peer's client only executes.

    async def start(self, workflow: str, *arguments: object) -> Any:
        return await self.client.start_workflow(workflow, args=arguments, id=uuid.uuid4().hex, task_queue=self.name)

    async def execute(self, workflow: str, *arguments: object) -> Any:
        return await self.client.execute_workflow(workflow, args=arguments, id=uuid.uuid4().hex, task_queue=self.name)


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
    def unwatched_queue(self, name: str = "", **worker_options: object) -> Iterator[Queue]:
        name = name or uuid.uuid4().hex[:8]
        command = [sys.executable, "-m", "bench.worker", self.address, name, json.dumps(worker_options)]
        start_worker = self.server.start_worker or partial(running, command, env=self.environment)
        with start_worker() as worker:
            yield Queue(name, worker, self.client)

    @asynccontextmanager
    async def queue(self, name: str = "", **worker_options: object) -> AsyncIterator[Queue]:
        with self.unwatched_queue(name, **worker_options) as queue:
            async with queue.worker.watched():
                yield queue


@asynccontextmanager
async def started(system: System, **server_options: object) -> AsyncIterator[Site]:
    with system.start_server(**server_options) as server:
        async with server.program.watched():
            if system.sdk == "temporalio":
                key = os.environ.get("PERDURE_API_KEY") or None  # `perdure dev` asks for it if it is set.
                client = await temporalio.client.Client.connect(server.grpc_address, api_key=key, tls=False)
                yield Site(system, server, server.grpc_address, client)
            elif system.sdk == "own":
                async with aiohttp.ClientSession(server.http_url, connector=aiohttp.TCPConnector(limit=0)) as session:
                    yield Site(system, server, server.http_url, peers.Client(session))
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
