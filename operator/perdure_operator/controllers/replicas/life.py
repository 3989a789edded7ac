"""One replica's life: it serves its share of the namespaces, takes its turn at the controllers, and hands both over."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple

from perdure_operator.api.server import serve
from perdure_operator.controllers.controller import Addresses
from perdure_operator.controllers.installation import check_store_kind
from perdure_operator.controllers.kube.client import NAMESPACE, Key, Kube, KubeError
from perdure_operator.controllers.kube.lease import Lease, LeaseLost
from perdure_operator.controllers.manager import controlling
from perdure_operator.controllers.replicas.leases import DURATION_SECONDS
from perdure_operator.controllers.replicas.placement import GuardedStore, LeasePlacement
from perdure_operator.controllers.replicas.upkeep import keep_copies_warm, preload, report_lack_of_room
from perdure_operator.engine.errors import Unavailable
from perdure_operator.engine.limits import Limits
from perdure_operator.stores.urls import opened_store

logger = logging.getLogger(__name__)

GRPC_PORT, HTTP_PORT = 7233, 8233
CONTROLLERS_LEASE = "controllers"


class Settings(NamedTuple):
    namespace: str
    service_host: str
    pod_ip: str
    store_url: str
    limits: Limits


async def operate(settings: Settings, stop: asyncio.Event) -> None:
    home, me = settings.namespace, socket.gethostname()
    host = f"[{settings.pod_ip}]" if ":" in settings.pod_ip else settings.pod_ip
    async with AsyncExitStack() as stack:
        kube = await stack.enter_async_context(Kube.connect())
        lease_kube = await stack.enter_async_context(Kube.connect())  # Callers must not keep renewals waiting.
        store = await stack.enter_async_context(opened_store(settings.store_url))
        await check_store_kind(kube, home, settings.store_url)
        placement = LeasePlacement(lease_kube, home, me, f"http://{host}:{HTTP_PORT}")
        stack.push_async_callback(placement.withdraw)
        stored = await store.namespaces()
        await preload(store, stored)

        serving = serve(
            GuardedStore(store, placement),
            host="0.0.0.0",
            grpc_port=GRPC_PORT,
            http_port=HTTP_PORT,
            limits=settings.limits,
            provisioned=partial(_namespace_exists, kube, placement),
            placement=placement,
        )
        server = await stack.enter_async_context(serving)
        logger.info("Replica %s is serving.", me)
        service, lease = server.service, Lease(lease_kube, Key(home, CONTROLLERS_LEASE), me, DURATION_SECONDS)

        async def take_part() -> None:
            await asyncio.gather(*map(placement.settle, stored))  # Their timers must run with nobody calling.
            await _lead(lease, server.url, settings.service_host)

        async with _running(
            placement.keep_renewing(),
            placement.keep_looking(service),
            keep_copies_warm(store, service),
            report_lack_of_room(kube, Key(home, me), service),
        ):
            async with _running(take_part()):
                await stop.wait()
            await placement.hand_over()


async def _lead(lease: Lease, service_url: str, host: str) -> None:
    """Runs the controllers whenever this replica holds their Lease."""
    addresses = Addresses(stream=f"http://{host}:{HTTP_PORT}", grpc=f"{host}:{GRPC_PORT}")
    try:
        while True:
            await lease.acquire()
            logger.info("This replica runs the controllers.")
            try:
                async with controlling(service_url, addresses):
                    await lease.renew()
            except LeaseLost as error:
                logger.warning("%s", error)
    finally:
        await lease.release()


async def _namespace_exists(kube: Kube, placement: LeasePlacement, name: str) -> bool:
    try:
        return bool(await placement.holder_of(name) or await kube.find_lasting(NAMESPACE, Key("", name)))
    except KubeError as error:
        raise Unavailable(f"Kubernetes cannot say whether namespace {name!r} exists: {error}") from error


@asynccontextmanager
async def _running(*jobs: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """The jobs last as long as the block, and if one of them fails, so does the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
        yield
        for task in tasks:
            task.cancel()
