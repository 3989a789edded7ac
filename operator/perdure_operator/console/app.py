"""The console's routes, and what holds for all of them: who is asking, from which page, and how a refusal looks."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from perdure_operator.api.service import Service
from perdure_operator.console import actions, download, entrance, lists, paths, queues, reading, run, schedules
from perdure_operator.console.refusals import http_status
from perdure_operator.console.visits import Visit
from perdure_operator.engine.errors import NotFound, Refused, Unauthenticated

View = Callable[[Visit], Awaitable[web.StreamResponse]]

_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_IN_NAMESPACE = f"{paths.NAMESPACES}/{{namespace}}"
_ROUTES: list[tuple[str, str, View]] = [
    ("GET", "/", entrance.home),
    ("POST", paths.SIGN_IN, entrance.sign_in),
    ("POST", paths.SIGN_OUT, entrance.sign_out),
    ("GET", paths.NAMESPACES, entrance.namespaces),
    ("GET", f"{_IN_NAMESPACE}/runs", lists.runs),
    ("GET", f"{_IN_NAMESPACE}/attention", lists.attention),
    ("GET", f"{_IN_NAMESPACE}/run", run.show),
    ("GET", f"{_IN_NAMESPACE}/history", download.history),
    ("GET", f"{_IN_NAMESPACE}/queues", queues.show_all),
    ("GET", f"{_IN_NAMESPACE}/queue", queues.show),
    ("GET", f"{_IN_NAMESPACE}/schedules", schedules.show_all),
    ("POST", f"{_IN_NAMESPACE}/schedules", schedules.patch),
    ("GET", f"{_IN_NAMESPACE}/{{action:{'|'.join(actions.ACTIONS)}}}", actions.ask),
    ("POST", f"{_IN_NAMESPACE}/{{action:{'|'.join(actions.ACTIONS)}}}", actions.act),
]
_OPEN_TO_ALL = (entrance.sign_in, entrance.sign_out)


def mount(application: web.Application, service: Service) -> None:
    application[reading.LONG_READS] = asyncio.Semaphore(reading.MOST_LONG_READS)
    application.router.add_static(paths.STATIC, _STATIC)
    for method, path, view in [*_ROUTES, ("GET", f"{paths.NAMESPACES}/{{rest:.*}}", _no_such_page)]:
        application.router.add_route(method, path, _handler(view, service))
    application.on_response_prepare.append(_add_headers)


def _handler(view: View, service: Service) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        # A browser names the page behind each POST, and the port has refused any page but ours.
        if request.method == "POST" and "Origin" not in request.headers:
            raise web.HTTPForbidden(text="A form must be sent from the console's own page.")
        visit = Visit(request, service)
        try:
            if view not in _OPEN_TO_ALL:
                visit.caller = await service.gate.caller(visit.token, visit.namespace)
            return await view(visit)
        except Unauthenticated as refusal:
            return await entrance.ask_for_token(visit, refusal.message if visit.token else "", request.path_qs)
        except Refused as refusal:
            return await visit.page("refusal", status=(status := http_status(refusal)), code=status, refusal=refusal)

    return handle


async def _no_such_page(visit: Visit) -> web.Response:
    raise NotFound("The console has no page at this address.")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.path.startswith(paths.STATIC) else "no-store"
