"""The operator's console, with Kubernetes' own credentials. e2e/console/ tests the pages in a browser."""

import asyncio
import ssl
from functools import partial

import aiohttp

from e2e.cluster.callers import account
from perdure_operator.console import paths
from perdure_operator.console.relay import relayed_console


async def test_each_role_sees_its_share_of_a_run_through_the_relay(installation, namespace, client):
    await client.start_workflow("Order", "card 4242", id="order-1042", task_queue="orders")
    tls, path = ssl.create_default_context(cadata=installation.ca.decode()), paths.run(namespace.name, "order-1042")
    for role, sees_payloads in (("view", False), ("edit", True)):
        token = partial(asyncio.sleep, 0, account(namespace, role))
        with installation.forwarded() as (url, _):
            async with (
                relayed_console(
                    url, path, token=token, tls=tls, server_name=f"perdure.{installation.name}.svc"
                ) as link,
                aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True), raise_for_status=True) as browser,
            ):
                page = await (response := await browser.get(link)).text()
                assert "in queue orders, which no worker serves" in page
                assert ("card 4242" in page, "Terminate" in page) == (sees_payloads, sees_payloads)
                assert "--accent" in await (await browser.get(response.url.with_path("/static/base.css"))).text()
                assert (await browser.get(response.url.with_path("/"))).url.path == paths.runs(namespace.name)
