"""Every kind of page, with something on it. `python -m e2e.console.tour FOLDER` takes a screenshot of each."""

import asyncio
import logging
import sys
from pathlib import Path

from e2e.console.browser import chromium
from e2e.console.shop import Invoice, Subscription, open_shop
from perdure_operator.console import paths

LOOKS = {
    "light": {"color_scheme": "light", "viewport": {"width": 1280, "height": 720}},
    "dark": {"color_scheme": "dark", "viewport": {"width": 1280, "height": 720}},
    "narrow": {"color_scheme": "light", "viewport": {"width": 375, "height": 720}},
}


def view(name, /, **query):
    return paths.view("default", name, **query)


async def stops(shop):
    """Yields the name and the path of each page, and brings about what it shows."""
    client = shop.client
    for name in ("runs", "attention", "queues", "schedules"):
        yield f"empty-{name}", view(name)

    await client.start_workflow(Subscription.run, 11, id="subscription-88", task_queue="orders")
    await shop.stuck_order()
    yield "stuck", paths.run("default", "order-1042")
    yield "step", view("run", id="order-1042", step=5)

    shop.warehouse.carrier_is_down = False
    await shop.order("order-1043")
    await shop.order("order-1044", card="expired")
    await shop.order("order-1045", needs_approval=True)
    await (await shop.order("order-1046", needs_approval=True)).terminate(reason="placed twice")
    await client.start_workflow(Invoice.run, {"net": 298}, id="invoice-2291", task_queue="orders")
    await shop.until("WorkflowId IN ('order-1043', 'order-1044') AND CloseTime IS NOT NULL", 2)
    await shop.skip(seconds=11)  # A worker lets a task's later attempts time out.
    await shop.until("PerdureAttention = 'workflowTask'")
    yield "runs", view("runs")
    yield "bad-filter", view("runs", filter="WorkflowType == Order AND")
    for name, workflow_id in {"completed": "order-1043", "failed": "order-1044", "code-fails": "invoice-2291"}.items():
        yield name, paths.run("default", workflow_id)
    for action in ("signal", "terminate", "reset"):
        yield action, view(action, id="order-1042", step=5)
    yield "start", view("start")
    yield "not-found", paths.run("default", "order-9")
    yield "namespaces", paths.NAMESPACES

    await shop.roll_out()
    await shop.schedule("sales-report")
    await (await shop.schedule("stock-count", cron_expressions=["30 2 * * *"], time_zone_name="Europe/Berlin")).pause()
    shop.warehouse.carrier_is_down = True
    for number in range(80):
        if number in (12, 15, 30, 31, 34, 52, 70):
            await client.start_workflow("Invoice", id=f"invoice-{2300 + number}", task_queue="invoices")
        await shop.skip(seconds=15)
    yield "attention", view("attention")
    yield "no-worker", paths.run("default", "invoice-2312")
    yield "queues", view("queues")
    yield "queue", view("queue", name="invoices")
    yield "workers", view("queue", name="orders")
    yield "schedules", view("schedules")


async def photograph(folder):
    async with open_shop() as shop, chromium() as browser:
        pages = {name: await browser.new_page(device_scale_factor=1.5, **look) for name, look in LOOKS.items()}
        async for name, path in stops(shop):
            for look, page in pages.items():
                await page.goto(shop.server.url + path)
                await page.screenshot(path=folder / f"{name}-{look}.png", full_page=True)


if __name__ == "__main__":
    logging.getLogger("perdure").setLevel(logging.CRITICAL)  # The shop fails on purpose.
    asyncio.run(photograph(Path(sys.argv[1])))
