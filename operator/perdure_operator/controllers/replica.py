"""One replica's life: it waits for the Lease, serves and controls while it holds it, and frees it last of all."""

import asyncio
import logging
import socket
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from functools import partial
from typing import NamedTuple

from perdure_operator.api.server import serve
from perdure_operator.controllers.controller import Addresses
from perdure_operator.controllers.installation import check_store_kind
from perdure_operator.controllers.kube.client import NAMESPACE, Key, Kube, KubeError
from perdure_operator.controllers.kube.lease import Lease
from perdure_operator.controllers.manager import controlling
from perdure_operator.engine.errors import Unavailable
from perdure_operator.engine.limits import Limits
from perdure_operator.stores.urls import open_store

logger = logging.getLogger(__name__)

GRPC_PORT, HTTP_PORT = 7233, 8233
LEASE_NAME = "perdure"


class Settings(NamedTuple):
    namespace: str
    service_host: str
    store_url: str
    limits: Limits


async def operate(settings: Settings, stop: asyncio.Event) -> None:
    """Returns after `stop`, and raises `LeaseLost` if another replica takes over."""
    # The Lease has connections of its own, so that callers cannot keep its renewals waiting.
    async with Kube.connect() as kube, Kube.connect() as lease_kube:
        lease = Lease(lease_kube, Key(settings.namespace, LEASE_NAME), socket.gethostname())
        try:
            await _first(lease.acquire(), stop.wait())
            if not stop.is_set():
                await _first(_serve(kube, settings), lease.renew(), stop.wait())
        finally:
            await lease.release()


async def _serve(kube: Kube, settings: Settings) -> None:
    """Until it is cancelled."""
    host = settings.service_host
    async with AsyncExitStack() as stack:
        store = await open_store(settings.store_url)
        stack.push_async_callback(store.close)
        await check_store_kind(kube, settings.namespace, settings.store_url)
        serving = serve(
            store,
            host="0.0.0.0",
            grpc_port=GRPC_PORT,
            http_port=HTTP_PORT,
            limits=settings.limits,
            provisioned=partial(_namespace_exists, kube),
        )
        await stack.enter_async_context(serving)
        addresses = Addresses(stream=f"http://{host}:{HTTP_PORT}", grpc=f"{host}:{GRPC_PORT}")
        await stack.enter_async_context(controlling(f"http://127.0.0.1:{HTTP_PORT}", addresses))
        logger.info("Serving %s and %s", *addresses)
        await asyncio.Future()


async def _namespace_exists(kube: Kube, name: str) -> bool:
    try:
        return await kube.find_lasting(NAMESPACE, Key("", name)) is not None
    except KubeError as error:
        raise Unavailable(f"Kubernetes cannot say whether namespace {name!r} exists: {error}") from error


async def _first(*jobs: Coroutine[None, None, object]) -> None:
    """Runs the jobs until one ends, and waits for the others to clean up. Raises what any of them raised."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()
