"""Each peer at its best, with every step synced before the next begins, and a client that reaches either over HTTP."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import aiohttp

from bench.processes import ROOT, Program, answers, free_ports, memory_bytes, running
from bench.servers import Server, postgresql, postgresql_bytes, serving

PEERS = ROOT / ".peers"
RESTATE_SETTINGS = {
    "RESTATE_DEFAULT_NUM_PARTITIONS": "1",  # Its default of 24 nearly halves its rate on a small machine.
    "RESTATE_BIND_IP": "127.0.0.1",
    "RESTATE_ADVERTISED_HOST": "127.0.0.1",
    "RESTATE_LISTEN_MODE": "tcp",
    "RESTATE_LOG_FILTER": "error",
    "RESTATE_DISABLE_TELEMETRY": "true",
}


class Client:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def execute_workflow(self, workflow: str, *, args: Sequence[object], id: str, task_queue: str) -> Any:
        async with self._session.post(f"/{workflow}/{id}/run", json=args[0], raise_for_status=True) as response:
            return await response.json()


@contextmanager
def restate(sync_ms: float = 0) -> Iterator[Server]:
    ingress_port, admin_port, node_port, worker_port = free_ports(4)
    addresses = {
        "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress_port}",
        "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin_port}",
    }

    @contextmanager
    def worker() -> Iterator[Program]:
        with _granian("restate_app", worker_port, "/health", "--interface=asginl", "--loop=uvloop") as program:
            deployment = json.dumps({"uri": f"http://127.0.0.1:{worker_port}"}).encode()
            headers = {"Content-Type": "application/json"}
            urlopen(Request(f"http://127.0.0.1:{admin_port}/deployments", deployment, headers)).close()
            yield program

    with tempfile.TemporaryDirectory() as folder:

        def stored_bytes() -> int:
            return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())

        program = _installed("node_modules/@restatedev/restate-server-*/bin/restate-server")
        command = [program, f"--base-dir={folder}", f"--bind-port={node_port}"]
        environment = os.environ | RESTATE_SETTINGS | addresses
        with serving(command, 0, ingress_port, "/restate/health", stored_bytes, sync_ms, env=environment) as server:
            yield replace(server, start_worker=worker)


@contextmanager
def dbos(sync_ms: float = 0) -> Iterator[Server]:
    """Its server is PostgreSQL. Its work is all in the application, which therefore gets a process for each core."""
    (port,) = free_ports(1)
    options = "--interface=wsgi", f"--workers={os.cpu_count()}", "--blocking-threads=8"
    with postgresql(sync_ms) as (url, program):
        pids = [program.process.pid]
        yield Server(
            program,
            grpc_address="",
            http_url=f"http://127.0.0.1:{port}",
            pids=pids,
            idle_bytes=memory_bytes(pids),
            stored_bytes=lambda: postgresql_bytes(url),
            start_worker=lambda: _granian("dbos_app", port, "/", *options, BENCH_DATABASE=url),
        )


@contextmanager
def _granian(module: str, port: int, ready_path: str, *options: str, **variables: str) -> Iterator[Program]:
    command = [_installed("bin/granian"), f"bench.peers.{module}:app", f"--port={port}", "--no-ws", *options]
    with running([*command, "--workers-kill-timeout=1"], env=os.environ | variables) as program:
        program.wait_until(lambda: answers(port, ready_path))
        yield program


def _installed(pattern: str) -> Path:
    if found := next(PEERS.glob(pattern), None):
        return found
    raise FileNotFoundError(f"{PEERS / pattern} is missing. `make .peers` installs it.")
