"""Brings a cluster's console to a browser on this machine, with no certificate warning and no token in the browser.

The relay checks the operator's certificate and adds the token. The browser proves only that it opened the link.
"""

import secrets
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web
from yarl import URL

from perdure_operator.api.origins import refuse_foreign_hosts, refuse_foreign_origins

_ENTRANCE = "/enter"
_PASSED_ON = ("Host", "Origin", "Content-Type", "If-None-Match")
_HOP_BY_HOP = ("connection", "keep-alive", "transfer-encoding")


class _Relay:
    def __init__(
        self,
        operator: aiohttp.ClientSession,
        token: Callable[[], Awaitable[str]],
        path: str,
        port: int,
        server_name: str | None,
    ) -> None:
        self._operator = operator
        self._token = token
        self._path = path
        self._server_name = server_name
        self._cookie = f"perdure-relay-{port}"  # A cookie belongs to a host, whatever the port.
        self._session = secrets.token_urlsafe()
        self.code = secrets.token_urlsafe()

    async def enter(self, request: web.Request) -> web.Response:
        response = web.HTTPSeeOther(self._path)
        if _is_same(request.query.get("code", ""), self.code):
            self.code = secrets.token_urlsafe()  # The old one is in the browser's history.
            response.set_cookie(self._cookie, self._session, httponly=True, samesite="Lax")
        raise response

    async def pass_on(self, request: web.Request) -> web.StreamResponse:
        if not _is_same(request.cookies.get(self._cookie, ""), self._session):
            raise web.HTTPForbidden(text="The link signs in one browser, once. Run `perdure console` again.")
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        headers["Authorization"] = f"Bearer {await self._token()}"
        try:
            answer = await self._operator.request(
                request.method,
                URL.build(path=request.rel_url.raw_path, query_string=request.rel_url.raw_query_string, encoded=True),
                headers=headers,
                data=await request.read(),
                allow_redirects=False,
                server_hostname=self._server_name,
            )
        except aiohttp.ClientError as error:
            raise web.HTTPBadGateway(text=f"Perdure cannot be reached: {error}") from None
        async with answer:
            kept = [(name, value) for name, value in answer.headers.items() if name.lower() not in _HOP_BY_HOP]
            response = web.StreamResponse(status=answer.status, headers=kept)
            with suppress(ConnectionResetError):  # The browser has gone on to another page.
                await response.prepare(request)
                async for data in answer.content.iter_any():
                    await response.write(data)
            return response


@asynccontextmanager
async def relayed_console(
    url: str,
    path: str,
    *,
    token: Callable[[], Awaitable[str]],
    tls: ssl.SSLContext | None = None,
    server_name: str | None = None,
    port: int = 0,
) -> AsyncIterator[str]:
    """Gives a link to `path` of the console at `url`. The link works once, and the relay until the block ends."""
    connector, jar = aiohttp.TCPConnector(ssl=tls or True), aiohttp.DummyCookieJar()
    async with aiohttp.ClientSession(url, connector=connector, cookie_jar=jar, auto_decompress=False) as operator:
        with socket.create_server(("127.0.0.1", port)) as listener:
            port = listener.getsockname()[1]
            relay = _Relay(operator, token, path, port, server_name)
            application = web.Application(middlewares=[refuse_foreign_hosts, refuse_foreign_origins])
            application.router.add_get(_ENTRANCE, relay.enter, allow_head=False)
            application.router.add_route("*", "/{path:.*}", relay.pass_on)
            runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                yield f"http://127.0.0.1:{port}{_ENTRANCE}?code={relay.code}"
            finally:
                await runner.cleanup()


def _is_same(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)
