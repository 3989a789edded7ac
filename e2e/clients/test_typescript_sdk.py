"""The order example runs on Perdure's SDK, except for its shipping, which a worker in TypeScript serves."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from bench.processes import ROOT, running
from bench.servers import PERDURE, perdure_on_sqlite
from bench.systems import stream_client
from perdure.client import WorkflowFailureError

ORDER = {"productId": 30979484, "price": "28.99", "quantity": 2}
PYTHON_MODULES = {"orders": "orders.workflows", "payments": "orders.payments", "inventory": "orders.inventory"}


@pytest.fixture(scope="module")
def shipping_script(tmp_path_factory):
    folder = shutil.copytree(Path(__file__).with_name("typescript"), tmp_path_factory.mktemp("npm") / "shipping")
    subprocess.run(["npm", "install", "--ignore-scripts", "--prefer-offline"], cwd=folder, check=True)
    subprocess.run(["npm", "run", "build"], cwd=folder, check=True)
    return folder / "shipping.js"


@pytest.fixture(scope="module")
def server():
    with perdure_on_sqlite() as server, ExitStack() as workers:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PERDURE_")}
        environment["PERDURE_ADDRESS"] = server.http_url
        for queue, module in PYTHON_MODULES.items():
            command = [PERDURE, "worker", module, f"--task-queue={queue}"]
            workers.enter_context(running(command, cwd=ROOT / "examples", env=environment))
        yield server


@pytest.fixture
async def place(server, shipping_script):
    async with stream_client(server) as client:
        with running(["node", shipping_script, server.grpc_address]) as worker:
            yield lambda order, id: client.execute_workflow("OrderFulfillment", order, id=id, task_queue="orders")
    assert worker.process.returncode == 0, "The worker did not shut down by itself on SIGTERM."


async def test_ships_on_the_second_attempt_with_the_first_ones_heartbeat(place):
    assert await place(ORDER, "order-1") == {
        "total": "57.98",
        "payment": "bank/order-1",
        "reservation": "warehouse/order-1",
        "shipment": "order-1: 2 at 28.99, attempt 2",
    }


async def test_a_refusal_reaches_the_client_whole(place):
    too_large = ORDER | {"quantity": 101}
    with pytest.raises(WorkflowFailureError) as ended:
        await place(too_large, "order-2")

    refusal = ended.value.cause.cause
    assert (refusal.type, refusal.message) == ("TooLarge", "A parcel holds at most 100 items.")
    assert refusal.non_retryable
    assert list(refusal.details) == [too_large]
