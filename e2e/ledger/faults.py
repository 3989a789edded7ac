"""A server and two workers as real processes, and the faults that can befall them and their store."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from bench.processes import ROOT, free_ports
from e2e.ledger.bank import QUEUE

PERDURE = Path(sys.executable).with_name("perdure")


class Site:
    """Clients and workers reach the present server through `door`, as they would through a Service."""

    def __init__(self, folder, store_url, door, rng, *, store_relay=None, postgresql=None, environment=None):
        self.attempts = folder / "attempts"
        self.log = folder / "log"
        self.url = f"http://127.0.0.1:{door.port}"
        self._store_url, self._door, self._rng = store_url, door, rng
        self._store_relay, self._postgresql = store_relay, postgresql
        self._environment = os.environ | {"LEDGER_ATTEMPTS": str(self.attempts)} | (environment or {})
        self._processes = []
        self._server, self._workers = None, []

    async def start(self):
        self._workers = [self._start_worker(), self._start_worker()]
        await self._start_server()

    def stop(self):
        for process in self._processes:
            _kill(process)

    async def kill_the_server(self):
        _kill(self._server)
        await self._start_server()

    async def freeze_the_server(self):
        self._server.send_signal(signal.SIGSTOP)
        await self._a_while(3)
        self._server.send_signal(signal.SIGCONT)

    async def depose_the_frozen_server(self):
        """It wakes with every client and worker still connected to it, and whatever it acknowledged would be lost."""
        (deposed := self._server).send_signal(signal.SIGSTOP)
        await self._start_server()
        deposed.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.5)
        _kill(deposed)

    async def kill_a_worker(self):
        _kill(self._workers.pop(0))
        self._workers.append(self._start_worker())

    async def cut_off_the_clients(self):
        await self._stall(self._door, 0.3)
        self._door.cut()

    async def fill_the_servers_disk(self):
        """Every write to a file fails."""
        server = psutil.Process(self._server.pid)
        limits = server.rlimit(psutil.RLIMIT_FSIZE)
        server.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
        await self._a_while(1.5)
        server.rlimit(psutil.RLIMIT_FSIZE, limits)

    async def stall_the_store(self):
        """Requests arrive late, and some after the server has given up on them."""
        await self._stall(self._store_relay, 7)

    async def cut_off_the_store(self):
        for _ in range(5):
            await self._stall(self._store_relay, 0.05)
            self._store_relay.cut()
            await self._a_while(0.2)

    async def crash_postgresql(self):
        await asyncio.to_thread(self._postgresql.crash)
        await asyncio.to_thread(self._postgresql.start)

    async def fill_postgresqls_disk(self):
        await asyncio.to_thread(self._postgresql.fail_writes)
        await self._a_while(1)
        with suppress(subprocess.CalledProcessError):  # It may have stopped by itself.
            await asyncio.to_thread(self._postgresql.crash)
        await asyncio.to_thread(self._postgresql.start)

    async def _stall(self, relay, longest_seconds):
        relay.flowing.clear()
        await self._a_while(longest_seconds)
        relay.flowing.set()

    async def _a_while(self, longest_seconds):
        await asyncio.sleep(self._rng.uniform(0.2, 1) * longest_seconds)

    async def _start_server(self):
        (port,) = free_ports(1)
        options = (f"--store={self._store_url}", "--grpc-port=0", f"--http-port={port}")
        self._server = self._start("dev", *options, stdout=subprocess.PIPE)
        assert b"ready" in await asyncio.to_thread(self._server.stdout.readline), self.log.read_text()[-3000:]
        self._door.target = "127.0.0.1", port

    def _start_worker(self):
        return self._start("worker", "e2e.ledger.bank", f"--task-queue={QUEUE}", f"--address={self.url}")

    def _start(self, *arguments, stdout=None):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [PERDURE, *arguments], cwd=ROOT, env=self._environment, stdout=stdout, stderr=log
            )
        self._processes.append(process)
        return process


def _kill(process):
    with process:
        process.kill()
