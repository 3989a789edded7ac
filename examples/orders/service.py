"""The shop's HTTP service. `POST /orders` starts an order's run, and `GET /orders/{id}` says how it stands."""

import os
from contextlib import suppress
from uuid import uuid4

from aiohttp import web
from pydantic import Field, ValidationError

from perdure.client import Client, RPCError, RPCStatusCode, WorkflowExecutionStatus
from perdure.common import WorkflowIDReusePolicy
from perdure.exceptions import WorkflowAlreadyStartedError

from .model import Order
from .workflows import OrderFulfillment

CLIENT = web.AppKey("client", Client)
routes = web.RouteTableDef()


class NewOrder(Order):
    id: str = Field(default_factory=lambda: uuid4().hex, pattern=r"^[A-Za-z0-9_-]{1,64}$", coerce_numbers_to_str=True)


@routes.post("/orders")
async def place_order(request: web.Request) -> web.Response:
    try:
        order = NewOrder.model_validate_json(await request.read())
    except ValidationError as error:
        return web.json_response(text=error.json(include_url=False, include_input=False), status=400)
    with suppress(WorkflowAlreadyStartedError):  # Sending an order again does not pay for it again.
        await request.app[CLIENT].start_workflow(
            OrderFulfillment.run,
            order,
            id=f"order-{order.id}",
            task_queue="orders",
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        )
    return web.json_response({"id": order.id}, status=202, headers={"Location": f"/orders/{order.id}"})


@routes.get("/orders/{id}")
async def show_order(request: web.Request) -> web.Response:
    handle = request.app[CLIENT].get_workflow_handle(f"order-{request.match_info['id']}")
    try:
        status = (await handle.describe()).status
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise web.HTTPNotFound from None
        raise
    receipt = await handle.result() if status == WorkflowExecutionStatus.COMPLETED else None
    return web.json_response({"status": status and status.name, "receipt": receipt})


async def make_app(client: Client | None = None) -> web.Application:
    app = web.Application()
    app[CLIENT] = client or await Client.connect()
    app.add_routes(routes)
    return app


if __name__ == "__main__":
    web.run_app(make_app(), host=os.environ.get("HOST", "127.0.0.1"), port=int(os.environ.get("PORT", "8080")))
