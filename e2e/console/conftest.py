import pytest

from e2e.console.browser import chromium
from e2e.console.shop import open_shop


@pytest.fixture
async def shop():
    async with open_shop() as shop:
        yield shop


@pytest.fixture
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture
async def page(browser, shop):
    """Fails its test if a script throws, or if the content security policy blocks anything."""
    page, complaints = await browser.new_page(base_url=shop.server.url), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and complaints.append(message.text))
    yield page
    assert complaints == []
