"""The server needs the test's loop, so blocking code runs in threads and processes."""

import asyncio
import sys
from decimal import Decimal

import pytest

from perdure.client import BlockingClient, WorkflowFailureError
from tests.sdk.client.tally import TALLY, Double, Tally


@pytest.fixture
def url(client):
    return client.service_client.config.url


@pytest.fixture
async def blocking(url):
    blocking = await asyncio.to_thread(BlockingClient.connect, url)
    yield blocking
    await asyncio.to_thread(lambda: blocking.close())


async def test_handles_lists_and_errors_need_no_await(blocking):
    def script():
        tally = blocking.start_workflow(Tally.run, Decimal(10), **TALLY, memo={"till": 3})
        tally.signal(Tally.add, Decimal(5))
        assert tally.execute_update(Tally.withdraw, Decimal(1)) == tally.query(Tally.total) == 14
        assert [(run.id, run.memo()) for run in blocking.list_workflows()] == [("tally", {"till": 3})]
        tally.terminate()
        with pytest.raises(WorkflowFailureError):
            tally.result()

    await asyncio.to_thread(script)


async def test_threads_share_one_client(blocking):
    def double(number):
        return blocking.execute_workflow(Double.run, Decimal(number), id=f"double-{number}", task_queue="tallies")

    assert await asyncio.gather(*(asyncio.to_thread(double, number) for number in range(5))) == [0, 2, 4, 6, 8]


async def test_the_async_client_serves_one_loop_after_another(client):
    def count():
        return [asyncio.run(client.count_workflows()).count for _ in range(2)]

    assert await asyncio.to_thread(count) == [0, 0]


FORKING = """
import os, sys
from perdure.client import BlockingClient

client = BlockingClient.connect(sys.argv[1])
if child := os.fork():
    os.waitpid(child, 0)
print(client.execute_workflow("Double", 2 if child else 1, id=str(child), task_queue="tallies"))
"""


async def test_a_fork_and_its_parent_both_go_on_and_exit_quietly(url):
    output = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", FORKING, url, **output)
    assert (await process.communicate())[0].decode().split() == ["2", "4"]
