"""The console in Chromium, over real workflows. It needs no cluster."""

import pytest
from playwright.async_api import expect
from temporalio.client import WorkflowHistory

from e2e.console.shop import Order, open_shop
from e2e.console.tour import LOOKS, stops, view
from perdure.worker import Replayer
from perdure_operator.api.permits import OneToken
from perdure_operator.api.security import Security
from perdure_operator.console.relay import relayed_console

pytestmark = pytest.mark.core
expect.set_options(timeout=30_000)  # A page that was slow to come is refreshed less often.

MARKUP = "<img src=x onerror=alert(1)>"
TOKEN = "a-token-for-this-test"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


async def test_a_stuck_order_is_found_explained_and_retried_without_javascript(shop, browser):
    handle = await shop.stuck_order()
    page = await browser.new_page(java_script_enabled=False)
    await page.goto(shop.server.url)
    await page.get_by_role("link", name="Need attention").click()
    await link(page, "order-1042").click()
    await expect(page.locator(".sentence")).to_contain_text("book_carrier, attempt 4, due in")
    await page.get_by_text("Stack trace").click()
    await expect(page.locator(".verdict pre")).to_contain_text("raise ConnectionError")

    quick, sleep = (page.locator(".step", has_text=name).locator(".work") for name in ("reserve_stock", "Timer"))
    assert 12 < (await quick.bounding_box())["width"] < (await sleep.bounding_box())["width"]

    shop.warehouse.carrier_is_down = False
    await button(page, "Retry book_carrier now").click()
    assert (await handle.result())["tracking"] == "parcel-77120"

    async with page.expect_download() as downloading:
        await link(page, "History").click()
    download = await downloading.value
    assert download.suggested_filename == "order-1042.json"
    history = WorkflowHistory.from_json("order-1042", (await download.path()).read_text())
    assert history.events == (await handle.fetch_history()).events
    await Replayer(workflows=[Order]).replay_workflow(history)


async def test_pages_follow_the_runs_and_keep_what_the_reader_has_opened_or_typed(shop, page):
    await page.goto("/")
    await page.keyboard.press("/")
    await page.keyboard.type("ord")
    handle = await shop.order("order-1", needs_approval=True)
    await expect(link(page, "order-1")).to_be_visible()
    await expect(page.get_by_role("searchbox")).to_be_focused()
    await page.keyboard.type("er\n")
    await page.wait_for_url("**/runs?id=order&filter=")

    await link(page, "order-1").click()
    step = page.locator(".step", has_text="reserve_stock")
    await step.locator("summary").press("Enter")
    await handle.signal(Order.approve, "risk desk")
    await expect(page.locator(".sentence")).to_contain_text("Completed after")
    await expect(page.locator(".verdict pre")).to_contain_text('"by": "risk desk"')
    await expect(step.get_by_text('"shelf": "B-17"')).to_be_visible()
    await expect(step.locator("summary")).to_be_focused()
    await expect(button(page, "Live")).to_be_hidden()


async def test_every_action_from_start_to_reset(shop, page):
    async def send(action, submit, **fields):
        await link(page, action).click()
        for label, text in fields.items():
            await page.get_by_label(label).first.fill(text)
        await button(page, submit).click()

    order = '{"quantity": 1, "price": 5, "card": "visa", "needs_approval": true, "ships_in_days": 1}'
    await page.goto("/")
    fields = {"Workflow type": "Order", "Task queue": "orders", "Workflow id": MARKUP, "Input": order}
    await send("Start a workflow", "Start", **fields)
    await expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)

    await send("Update", "Send update", Name="change_address", Input=f'"{MARKUP}"')
    await expect(page.get_by_role("status")).to_contain_text('"unknown"')
    await link(page, "Go back").click()
    await send("Query", "Ask", Name="address_now")
    await expect(page.get_by_role("status")).to_contain_text(MARKUP)
    await link(page, "Go back").click()
    await send("Signal", "Send signal", Name="approve", Input='"me"')
    await expect(page.locator(".sentence")).to_contain_text("a timer that fires in")

    await send("Terminate", "Terminate the run", Reason=MARKUP)
    await expect(page.locator(".sentence")).to_have_text(f"The workflow was terminated: {MARKUP}")
    await expect(page.locator("main img")).to_have_count(0)
    await page.locator(".step.timer summary").click()
    await send("Reset to this step", "Reset the run")
    await expect(page.locator(".sentence")).to_contain_text("a timer that fires in")
    await send("Cancel", "Cancel the run")
    await expect(page.locator(".sentence")).to_contain_text("Cancelled after")


async def test_every_page_fits_a_phone_and_loads_nothing_from_elsewhere(shop, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await page.set_viewport_size(LOOKS["narrow"]["viewport"])
    async for name, path in stops(shop):
        await page.goto(path)
        assert await page.locator("html").evaluate("html => html.scrollWidth <= html.clientWidth"), name
        await expect(page.get_by_role("heading").first).to_be_visible()
    assert all(url.startswith(shop.server.url) for url in requests)

    backgrounds = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        backgrounds.add(await page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
    assert len(backgrounds) == 2


async def test_a_closed_server_takes_a_pasted_token_or_the_relay(browser):
    async def token():
        return TOKEN

    async with open_shop(Security(OneToken(TOKEN)), api_key=TOKEN) as shop:
        await shop.schedule("sales-report")
        page = await browser.new_page()
        await page.goto(shop.server.url + view("schedules"))
        await page.get_by_label("paste a token").fill(TOKEN)
        await page.keyboard.press("Enter")
        await button(page, "Pause").click()
        await expect(button(page, "Resume")).to_be_visible()
        await button(page, "Sign out").click()
        await expect(button(page, "Sign in")).to_be_visible()

        async with relayed_console(shop.server.url, view("schedules"), token=token) as entrance:
            await page.goto(entrance)
            assert "code=" not in page.url
            await button(page, "Resume").click()
            await expect(button(page, "Pause")).to_be_visible()
