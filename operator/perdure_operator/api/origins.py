"""Keeps other sites' pages away from the HTTP port, which a browser would otherwise reach on their behalf."""

import re
from contextlib import suppress
from ipaddress import ip_address

from aiohttp import web
from aiohttp.typedefs import Handler


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@web.middleware
async def refuse_foreign_origins(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The scheme is left out, because an Ingress may have changed it."""
    if (origin := request.headers.get("Origin")) and origin.partition("://")[2] != request.host:
        raise web.HTTPForbidden(text="This request comes from another site's page.")
    return await handler(request)


@web.middleware
async def refuse_foreign_hosts(request: web.Request, handler: Handler) -> web.StreamResponse:
    """For a server on loopback. A site can point its own name there, and then has no foreign origin."""
    if not is_loopback(re.sub(r":\d+$", "", request.host).strip("[]")):
        raise web.HTTPForbidden(text="This server answers only as localhost or 127.0.0.1.")
    return await handler(request)
