from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from bench.processes import find_program


@asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=find_program("chromium"))
        yield browser
        await browser.close()
