"""A server for one test, in memory and on the test's own event loop."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from datetime import UTC, datetime, timedelta
from typing import Any, Self, Unpack

from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest

from perdure.client.client import Client, ClientOptions
from perdure.common import SearchAttributeKey
from perdure.service import ConnectConfig, ServiceClient
from perdure.testing.assertions import FailOnAssertions
from perdure.testing.skipping import Skipper, SkippingServiceClient
from perdure_operator.api.server import Server, serve
from perdure_operator.engine.limits import Limits
from perdure_operator.history.clock import SkippingClock
from perdure_operator.stores.urls import open_store

_RETENTION = timedelta(days=100 * 365)  # However far a test skips, it can still look at its closed runs.


class EnvironmentOptions(ClientOptions, total=False):
    namespace: str
    identity: str
    search_attributes: Sequence[SearchAttributeKey[Any]]
    port: int | None
    """Serves gRPC too, for the official SDKs. 0 is a free port."""
    limits: Limits
    start_time: datetime


class WorkflowEnvironment:
    """Leaving its `async with` block shuts it down."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.grpc_address: str | None = None
        self._clock = SkippingClock()
        self._skipper: Skipper | None = None
        self._cleanup = AsyncExitStack()

    @classmethod
    def from_client(cls, client: Client) -> Self:
        """For a server that is running already."""
        config = client.config()
        config["interceptors"] = [*config["interceptors"], FailOnAssertions()]
        return cls(Client(**config))

    @classmethod
    async def start_local(cls, **options: Unpack[EnvironmentOptions]) -> Self:
        """A server on which time passes as usual."""
        return await cls._start(skips_time=False, **options)

    @classmethod
    async def start_time_skipping(cls, **options: Unpack[EnvironmentOptions]) -> Self:
        """A server that skips to the next timer whenever the test awaits a result and no task is left to do."""
        return await cls._start(skips_time=True, **options)

    @classmethod
    async def _start(
        cls,
        *,
        skips_time: bool,
        namespace: str = "default",
        identity: str = "",
        search_attributes: Sequence[SearchAttributeKey[Any]] = (),
        port: int | None = None,
        limits: Limits | None = None,
        start_time: datetime | None = None,
        **client_options: Unpack[ClientOptions],
    ) -> Self:
        clock = SkippingClock(round(start_time.timestamp() * 1e6) * 1000 if start_time else None)
        async with AsyncExitStack() as cleanup:
            server = await _serve(cleanup, namespace, port, limits or Limits(), clock)
            config = ConnectConfig(server.url, identity=identity)
            skipper = Skipper(server, clock) if skips_time else None
            service_client = SkippingServiceClient(config, skipper) if skipper else ServiceClient(config)
            cleanup.push_async_callback(service_client.close)
            env = cls.from_client(Client(service_client, namespace=namespace, **client_options))
            await _prepare_namespace(env.client, search_attributes)
            if skipper:
                cleanup.push_async_callback(_stop, asyncio.create_task(skipper.keep_skipping()))
            env.grpc_address = None if port is None else server.address
            env._clock, env._skipper, env._cleanup = clock, skipper, cleanup.pop_all()
        return env

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.shutdown()

    async def shutdown(self) -> None:
        await self._cleanup.aclose()

    @property
    def supports_time_skipping(self) -> bool:
        return self._skipper is not None

    async def get_current_time(self) -> datetime:
        return datetime.fromtimestamp(self._clock.now() / 1e9, UTC)

    async def sleep(self, duration: timedelta | float) -> None:
        """Lets time pass, and with it everything that falls due, in order."""
        await (self._skipper or asyncio).sleep(_seconds(duration))

    def jump(self, duration: timedelta | float) -> None:
        """Moves the clock at once, even while tasks are waiting or running. That is how to test their timeouts."""
        if not self.supports_time_skipping:
            raise RuntimeError("Only an environment from start_time_skipping() can jump.")
        self._clock.skip_to(self._clock.now() + round(_seconds(duration) * 1e9))

    def auto_time_skipping_disabled(self) -> AbstractContextManager[None]:
        """In this block, awaiting a result skips no time. `sleep` still does."""
        return self._skipper.paused() if self._skipper else nullcontext()


async def _serve(
    cleanup: AsyncExitStack, namespace: str, grpc_port: int | None, limits: Limits, clock: SkippingClock
) -> Server:
    async def is_ours(name: str) -> bool:
        return name == namespace

    store = await open_store("sqlite:///:memory:")
    cleanup.push_async_callback(store.close)
    return await cleanup.enter_async_context(
        serve(
            store, host="127.0.0.1", grpc_port=grpc_port, http_port=0, limits=limits, clock=clock, provisioned=is_ours
        )
    )


async def _prepare_namespace(client: Client, search_attributes: Sequence[SearchAttributeKey[Any]]) -> None:
    update = UpdateNamespaceRequest(namespace=client.namespace)
    update.config.workflow_execution_retention_ttl.FromTimedelta(_RETENTION)
    await client.workflow_service.update_namespace(update)
    if search_attributes:
        types: dict[str, Any] = {key.name: int(key.indexed_value_type) for key in search_attributes}
        request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=types)
        await client.operator_service.add_search_attributes(request)


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def _seconds(duration: timedelta | float) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not seconds >= 0:
        raise ValueError(f"Time only moves forward, and {duration} does not.")
    return seconds
