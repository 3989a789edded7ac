import asyncio
import os
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from decimal import Decimal
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient, TestServer

from perdure.client import WorkflowFailureError
from perdure.testing import mock_activity
from perdure.worker import Worker

from . import inventory, payments, service, shipping
from .model import Order, Receipt
from .workflows import OrderFulfillment, complete_order

EXAMPLES = Path(__file__).parent.parent
ORDER = Order(product_id=30979484, price=Decimal("28.99"), quantity=2)
RECEIPT = Receipt(
    total=Decimal("57.98"), payment="bank/order-1", reservation="warehouse/order-1", shipment="carrier/order-1"
)
ACTIVITIES = {
    "orders": [complete_order],
    "payments": [payments.debit_payment, payments.refund_payment],
    "inventory": [inventory.reserve_inventory, inventory.release_inventory],
    "shipping": [shipping.ship_goods],
}
STEPS = ["debit_payment", "reserve_inventory", "ship_goods"]
UNDOS = ["release_inventory", "refund_payment"]


@pytest.fixture
def workflow_env_options():
    return {"port": 0}


@asynccontextmanager
async def our_workers(env, activities=ACTIVITIES):
    async with AsyncExitStack() as workers:
        for queue, served in activities.items():
            workflows = [OrderFulfillment] if queue == "orders" else []
            await workers.enter_async_context(
                Worker(env.client, task_queue=queue, workflows=workflows, activities=served)
            )
        yield


@asynccontextmanager
async def official_workers(env, *queues):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    environment |= {"TEMPORAL_ADDRESS": env.grpc_address, "TEMPORAL_CONFIG_FILE": os.devnull}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "orders.official", *queues, cwd=EXAMPLES, env=environment
    )
    try:
        yield
    finally:
        process.terminate()
        await process.wait()


def place(env, order, id="order-1"):
    return env.client.start_workflow(OrderFulfillment.run, order, id=id, task_queue="orders")


async def steps(handle):
    events = (await handle.fetch_history()).events
    return list(filter(None, (event.activity_task_scheduled_event_attributes.activity_type.name for event in events)))


@pytest.mark.parametrize(
    "official_queues",
    [[], list(ACTIVITIES), ["orders", "inventory"], ["payments", "shipping"]],
    ids=["our SDK", "the official SDK", "their workflow, our activities", "our workflow, their activities"],
)
async def test_an_order_ships_or_is_undone_in_reverse(workflow_env, official_queues):
    async with AsyncExitStack() as workers:
        ours = {queue: served for queue, served in ACTIVITIES.items() if queue not in official_queues}
        await workers.enter_async_context(our_workers(workflow_env, ours))
        if official_queues:
            await workers.enter_async_context(official_workers(workflow_env, *official_queues))

        order = await place(workflow_env, ORDER)
        assert await order.result() == RECEIPT
        assert await steps(order) == STEPS

        too_large = await place(workflow_env, ORDER.model_copy(update={"quantity": 101}), "order-2")
        with pytest.raises(WorkflowFailureError) as ended:
            await too_large.result()
        assert ended.value.cause.cause.message == "A parcel holds at most 100 items."
        assert await steps(too_large) == STEPS + UNDOS


async def test_a_step_gets_three_attempts(workflow_env):
    ship_goods = mock_activity(shipping.ship_goods, side_effect=ConnectionError("The carrier is down."))
    async with our_workers(workflow_env, ACTIVITIES | {"shipping": [ship_goods]}):
        order = await place(workflow_env, ORDER)
        with pytest.raises(WorkflowFailureError):
            await order.result()
    assert ship_goods.await_count == 3
    assert await steps(order) == STEPS + UNDOS


@pytest.fixture
async def shop(workflow_env):
    async with our_workers(workflow_env), TestClient(TestServer(await service.make_app(workflow_env.client))) as shop:
        yield shop


async def test_an_order_that_is_posted_twice_is_paid_once(workflow_env, shop, capsys):
    for _ in range(2):
        response = await shop.post("/orders", json={"id": 1, "productId": 30979484, "price": 28.99, "quantity": 2})
        assert response.status == 202
        await workflow_env.client.get_workflow_handle("order-1").result()

    shown = await shop.get(response.headers["Location"])
    assert await shown.json() == {"status": "COMPLETED", "receipt": RECEIPT.model_dump(mode="json")}
    assert capsys.readouterr().out.count("bank: debit") == 1


async def test_a_bad_order_starts_nothing(workflow_env, shop):
    response = await shop.post("/orders", json={"id": 1, "productId": 1, "price": 1, "quantity": 0})
    assert response.status == 400
    assert [problem["loc"] for problem in await response.json()] == [["quantity"]]
    assert (await shop.get("/orders/1")).status == 404
