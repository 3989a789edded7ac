"""A small shop whose runs are in every state that the console shows."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

from perdure import activity, workflow
from perdure.client import Client, Schedule, ScheduleActionStartWorkflow, ScheduleIntervalSpec, ScheduleSpec
from perdure.common import RetryPolicy
from perdure.exceptions import ApplicationError
from perdure.stream import extensions
from perdure.worker import Worker
from perdure_operator.api.security import OPEN
from perdure_operator.api.server import serve
from perdure_operator.console.app import mount
from perdure_operator.engine.times import SECOND
from perdure_operator.history.clock import SkippingClock
from perdure_operator.stores.urls import opened_store

PATIENT = {
    "start_to_close_timeout": timedelta(minutes=1),
    "retry_policy": RetryPolicy(initial_interval=timedelta(minutes=2)),
}


class Warehouse:
    def __init__(self):
        self.carrier_is_down = False

    @activity.defn
    async def reserve_stock(self, order: dict) -> dict:
        await asyncio.sleep(0.02)
        return {"reserved": order["quantity"], "shelf": "B-17"}

    @activity.defn
    async def charge_card(self, order: dict) -> dict:
        await asyncio.sleep(0.12)
        if order["card"] == "expired":
            raise ApplicationError("the card has expired", type="CardDeclined", non_retryable=True)
        return {"charged": order["price"] * order["quantity"], "receipt": "rc_8f31"}

    @activity.defn
    async def book_carrier(self, order: dict) -> str:
        if self.carrier_is_down:
            raise ConnectionError("the carrier answered 503")
        return "parcel-77120"


@workflow.defn
class FraudCheck:
    @workflow.run
    async def run(self, order: dict) -> str:
        await workflow.sleep(timedelta(milliseconds=60))
        return "clear"


@workflow.defn
class Order:
    def __init__(self):
        self.approver = None
        self.address = "unknown"

    @workflow.run
    async def run(self, order: dict) -> dict:
        check = workflow.execute_child_workflow(FraudCheck.run, order, id=f"fraud-{workflow.info().workflow_id}")
        await asyncio.gather(workflow.execute_activity("reserve_stock", order, **PATIENT), check)
        if order.get("needs_approval"):
            await workflow.wait_condition(lambda: self.approver)
        if days := order.get("ships_in_days"):
            await workflow.sleep(timedelta(days=days))
        await workflow.execute_activity("charge_card", order, **PATIENT)
        return {"tracking": await workflow.execute_activity("book_carrier", order, **PATIENT), "by": self.approver}

    @workflow.signal
    def approve(self, approver: str) -> None:
        self.approver = approver

    @workflow.update
    def change_address(self, address: str) -> str:
        before, self.address = self.address, address
        return before

    @workflow.query
    def address_now(self) -> str:
        return self.address


@workflow.defn
class Invoice:
    @workflow.run
    async def run(self, invoice: dict) -> float:
        return invoice["net"] * invoice["tax_rate"]


@workflow.defn
class Subscription:
    @workflow.run
    async def run(self, months_left: int) -> None:
        await workflow.sleep(timedelta(days=30))
        if months_left:
            workflow.continue_as_new(months_left - 1)


@workflow.defn
class SalesReport:
    @workflow.run
    async def run(self) -> str:
        return "sent"


class Shop:
    def __init__(self, server, client, clock, warehouse):
        self.server, self.client, self.clock, self.warehouse = server, client, clock, warehouse

    async def order(self, workflow_id, **options):
        order = {"product": "Espresso grinder", "quantity": 2, "price": 149, "card": "visa"} | options
        return await self.client.start_workflow(Order.run, order, id=workflow_id, task_queue="orders")

    async def until(self, query, count=1):
        async with asyncio.timeout(20):
            while (await self.client.count_workflows(query)).count < count:
                await asyncio.sleep(0.02)

    async def reaches(self, handle, kind, attempt=0):
        async with asyncio.timeout(20):
            async for event in handle.fetch_history_events(wait_new_event=True):
                if event.WhichOneof("attributes") == f"{kind}_event_attributes":
                    break
            while attempt and attempt not in [
                each.attempt for each in (await handle.describe()).raw_description.pending_activities
            ]:
                await asyncio.sleep(0.02)

    async def skip(self, **span):
        self.clock.skip_to(self.clock.now() + int(timedelta(**span).total_seconds()) * SECOND)
        await self.client.count_workflows()

    async def stuck_order(self, workflow_id="order-1042"):
        """It sleeps for 60 days, and then finds the carrier down."""
        handle = await self.order(workflow_id, needs_approval=True, ships_in_days=60)
        await self.reaches(handle, "child_workflow_execution_completed")
        await handle.execute_update(Order.change_address, "12 Harbour Street")
        await self.skip(minutes=14)
        await handle.signal(Order.approve, "risk desk")
        await self.reaches(handle, "timer_started")
        self.warehouse.carrier_is_down = True
        await self.skip(days=60)
        for attempt in (2, 3, 4):
            await self.reaches(handle, "timer_fired", attempt)
            await self.skip(minutes=2 ** (attempt - 1) if attempt < 4 else 1)
        return handle

    async def schedule(self, schedule_id, **spec):
        action = ScheduleActionStartWorkflow(SalesReport.run, id=schedule_id, task_queue="orders")
        spec = spec or {"intervals": [ScheduleIntervalSpec(every=timedelta(minutes=15))]}
        return await self.client.create_schedule(schedule_id, Schedule(action=action, spec=ScheduleSpec(**spec)))

    async def roll_out(self):
        versions = {"5d41c0b7": ("invoices",), "9e7a23f1": ("invoices",)}
        rollout = extensions.Rollout(versions, current="5d41c0b7", ramping="9e7a23f1", percent=10)
        request = extensions.SetRolloutRequest("default", "billing", 0, rollout, b"")
        await self.server.service.call("SetRollout", request, extensions.SetRolloutResponse, token="")


@asynccontextmanager
async def open_shop(security=OPEN, api_key=None):
    clock, warehouse = SkippingClock(), Warehouse()
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(opened_store("sqlite:///:memory:"))
        serving = serve(store, grpc_port=None, clock=clock, security=security, mount=mount)
        server = await stack.enter_async_context(serving)
        client = await Client.connect(server.url, identity="orders-7c9f6d-x2k4p", api_key=api_key)
        stack.push_async_callback(client.close)
        worker = Worker(
            client,
            task_queue="orders",
            workflows=[Order, FraudCheck, Invoice, Subscription, SalesReport],
            activities=[warehouse.reserve_stock, warehouse.charge_card, warehouse.book_carrier],
        )
        await stack.enter_async_context(worker)
        yield Shop(server, client, clock, warehouse)
