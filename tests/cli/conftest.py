import asyncio
import json
import os
import shlex

import pytest
from click.testing import CliRunner

from perdure.client import Client
from perdure.worker import Worker
from perdure_operator.cli import main
from tests.cli import shop


class Terminal:
    """Runs a command on a thread, since the server is on the test's loop."""

    async def run(self, line, *more, stdin=None, root=main):
        arguments = [*shlex.split(line), *map(str, more)]
        return await asyncio.to_thread(CliRunner().invoke, root, arguments, input=stdin, catch_exceptions=False)

    async def __call__(self, line, *more, **options):
        done = await self.run(line, *more, **options)
        assert done.exit_code == 0, done.output
        return done.stdout

    async def json(self, line, *more, **options):
        return json.loads(await self(line, *more, "--output=json", **options))

    async def error(self, line, *more, code=2, **options):
        done = await self.run(line, *more, **options)
        lines = [line for line in done.stderr.splitlines() if not line.startswith("Started ")]
        assert (done.exit_code, [line[:7] for line in lines]) == (code, ["Error: "]), done.output
        return lines[0]

    async def until(self, line, holds):
        async with asyncio.timeout(20):
            while not holds(seen := await self.json(line)):
                await asyncio.sleep(0.02)
        return seen


@pytest.fixture(autouse=True)
def no_outside_server(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PERDURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))


@pytest.fixture
def terminal():
    return Terminal()


@pytest.fixture
def perdure(terminal, server, monkeypatch):
    monkeypatch.setenv("PERDURE_ADDRESS", server.url)
    return terminal


@pytest.fixture
async def client(server):
    client = await Client.connect(server.url)
    yield client
    await client.close()


@pytest.fixture
async def worker(client):
    shop.charges.clear()
    async with Worker(client, task_queue="shop", workflows=shop.WORKFLOWS, activities=[shop.charge]):
        yield
