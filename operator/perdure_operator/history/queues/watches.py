"""Tells those who watch a namespace's queues of each change in load, as fast as they can take it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from perdure.stream.extensions import WatchQueuesResponse
from perdure_operator.history.calls import Call
from perdure_operator.history.queues.queue import Queue

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace


class Watches:
    def __init__(self, namespace: "Namespace") -> None:
        self._namespace = namespace
        self._untold: dict[Call, set[Queue] | None] = {}  # None until the first response, which has every queue.

    def add(self, call: Call) -> None:
        self._untold[call] = None
        call.on_grant = self._namespace.host.nudge
        self._namespace.hold(call, lambda: self._untold.pop(call))

    def report(self, changed: Iterable[Queue]) -> None:
        for call, untold in list(self._untold.items()):
            if untold is not None:
                untold.update(changed)
            if call.slots and (untold is None or untold):
                self._untold[call] = set()
                queues = self._namespace.board.queues.values() if untold is None else untold
                response = WatchQueuesResponse({queue.name: queue.load() for queue in queues}, is_whole=untold is None)
                self._namespace.respond(call, response)
