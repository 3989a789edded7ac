"""Signing in and out, and choosing a namespace. The server keeps no session, so any replica can serve any page."""

from http import HTTPStatus

from aiohttp import web
from temporalio.api.workflowservice import v1 as api

from perdure_operator.console import paths
from perdure_operator.console.visits import COOKIE, Visit
from perdure_operator.engine.errors import Unauthenticated

_LONGEST_TOKEN = 4000  # Browsers drop a larger cookie.


async def home(visit: Visit) -> web.Response:
    names = await _names(visit)
    raise web.HTTPFound(paths.runs(names[0]) if len(names) == 1 else paths.NAMESPACES)


async def namespaces(visit: Visit) -> web.Response:
    if name := visit.text("name").strip():
        raise web.HTTPFound(paths.runs(name))
    return await visit.page("namespaces", names=await _names(visit))


async def ask_for_token(visit: Visit, error: str, destination: str) -> web.Response:
    return await visit.page("sign_in", status=HTTPStatus.UNAUTHORIZED, error=error, destination=destination)


async def sign_in(visit: Visit) -> web.Response:
    form = await visit.form()
    token, destination = "".join(form.get("token", "").split()), form.get("destination", "")
    if len(token) > _LONGEST_TOKEN:
        return await ask_for_token(visit, "The token is too long for a cookie. Use `perdure console`.", destination)
    try:
        await visit.service.gate.caller(token)
    except Unauthenticated as refusal:
        return await ask_for_token(visit, refusal.message, destination)
    response = web.HTTPSeeOther(destination if destination.startswith(f"{paths.NAMESPACES}/") else "/")
    is_secure = visit.request.headers["Origin"].startswith("https:")  # An Ingress may have changed the scheme.
    response.set_cookie(COOKIE, token, httponly=True, samesite="Lax", secure=is_secure)
    raise response


async def sign_out(visit: Visit) -> web.Response:
    response = web.HTTPSeeOther("/")
    response.del_cookie(COOKIE)
    raise response


async def _names(visit: Visit) -> list[str]:
    listed = await visit.call(api.ListNamespacesRequest(), api.ListNamespacesResponse)
    return [each.namespace_info.name for each in listed.namespaces]
