"""The service's counts for every queue and WorkflowDeployment, pushed as they change. Nothing here polls."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from temporalio.service import RPCError, RPCStatusCode

from perdure.stream.connection import Connection
from perdure.stream.extensions import FleetLoad, QueueLoad, WatchQueuesRequest, WatchQueuesResponse

UNUSED = QueueLoad()
NO_FLEET = FleetLoad()

_PACE_SECONDS = 0.05  # The service merges the changes of a busy namespace while we hold no slot.
_FIRST_REPLY_SECONDS = 10.0
_ASK_AGAIN_SECONDS = 2.0

Listener = Callable[[str, Collection[str]], None]  # A namespace, and the names of what has changed in it.
LoadT = TypeVar("LoadT", QueueLoad, FleetLoad)


def _merge(known: dict[str, LoadT], news: dict[str, LoadT], nothing: LoadT, *, is_whole: bool) -> Collection[str]:
    changed = dict.fromkeys(known, nothing) | news if is_whole else news
    for name, load in changed.items():
        if load == nothing:
            known.pop(name, None)
        else:
            known[name] = load
    return changed


class _Watch:
    def __init__(self, connection: Connection, namespace: str, loads: "Loads") -> None:
        self._namespace = namespace
        self._loads = loads
        self._connection = connection
        self.queues: dict[str, QueueLoad] = {}
        self.fleets: dict[str, FleetLoad] = {}
        self.settled = asyncio.Event()  # By the first reply, or by a refusal in its place.
        self.refusal: BaseException | None = None
        self._ask()

    def _ask(self) -> None:
        request = WatchQueuesRequest(self._namespace)
        self._offer = self._connection.offer("WatchQueues", request, WatchQueuesResponse, self._take, slots=1)
        self._offer.ended.add_done_callback(self._end)

    def _take(self, reply: WatchQueuesResponse) -> None:
        self._connection.loop.call_later(_PACE_SECONDS, self._offer.grant)
        queues = _merge(self.queues, reply.queues, UNUSED, is_whole=reply.is_whole)
        fleets = _merge(self.fleets, reply.fleets, NO_FLEET, is_whole=reply.is_whole)
        self.settled.set()
        for listener in self._loads.listeners:
            listener(self._namespace, queues)
        for listener in self._loads.fleet_listeners:
            listener(self._namespace, fleets)

    def _end(self, ended: asyncio.Future[None]) -> None:
        refusal = ended.exception()
        is_gone = isinstance(refusal, RPCError) and refusal.status == RPCStatusCode.NOT_FOUND
        if refusal and self.settled.is_set() and not is_gone:  # The listeners rely on us by now.
            self._connection.loop.call_later(_ASK_AGAIN_SECONDS, self._ask)
        else:
            self.refusal = refusal
            self.settled.set()


class Loads:
    def __init__(self, connection: Connection) -> None:
        self.listeners: list[Listener] = []
        self.fleet_listeners: list[Listener] = []
        self._connection = connection
        self._watches: dict[str, _Watch] = {}

    async def of(self, namespace: str) -> Mapping[str, QueueLoad]:
        """The queues in use. From now on, the listeners hear of this namespace."""
        return (await self._watch(namespace)).queues

    async def fleets_of(self, namespace: str) -> Mapping[str, FleetLoad]:
        return (await self._watch(namespace)).fleets

    async def _watch(self, namespace: str) -> _Watch:
        watch = self._watches.get(namespace)
        if watch is None or watch.refusal:
            watch = self._watches[namespace] = _Watch(self._connection, namespace, self)
        try:
            async with asyncio.timeout(_FIRST_REPLY_SECONDS):
                await watch.settled.wait()
        except TimeoutError:
            text = f"Namespace {namespace} is not being served. The operator's log says why."
            raise RPCError(text, RPCStatusCode.UNAVAILABLE, b"") from None
        if watch.refusal:
            raise watch.refusal
        return watch
