"""Tells those who watch a namespace's queues of each change in load, as fast as they can take it."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from perdure.stream.extensions import WatchQueuesResponse
from perdure_operator.history.calls import Call
from perdure_operator.history.fleets.loads import load_of
from perdure_operator.history.queues.queue import Queue

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace


class Watches:
    def __init__(self, namespace: "Namespace") -> None:
        self._namespace = namespace
        # Queues and fleets. None until the first response, which has them all.
        self._untold: dict[Call, tuple[set[Queue], set[str]] | None] = {}

    def add(self, call: Call) -> None:
        self._untold[call] = None
        call.on_grant = self._namespace.host.nudge
        self._namespace.hold(call, lambda: self._untold.pop(call))

    def report(self, changed: Collection[Queue]) -> None:
        board, fleets = self._namespace.board, self._namespace.fleets
        changed_fleets = fleets.take_changed(changed)
        for call, untold in list(self._untold.items()):
            if untold is not None:
                untold[0].update(changed)
                untold[1].update(changed_fleets)
            if call.slots and (untold is None or any(untold)):
                self._untold[call] = set(), set()
                queues, names = untold or (board.queues.values(), fleets.by_name)
                loads = {queue.name: queue.load() for queue in queues}
                response = WatchQueuesResponse(
                    loads, untold is None, {name: load_of(self._namespace, name) for name in names}
                )
                self._namespace.respond(call, response)
