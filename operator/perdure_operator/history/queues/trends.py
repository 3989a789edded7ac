"""Each queue's backlog over the last hour. It is kept in memory alone, so a namespace that moves starts afresh."""

from collections import deque
from typing import TYPE_CHECKING

from perdure.stream.extensions import BacklogSample
from perdure_operator.engine.times import HOUR, SECOND
from perdure_operator.history.queues.lanes import oldest_queued_at

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace

INTERVAL = 15 * SECOND
SPAN = HOUR
_MOST_QUEUES = 200


class Trends:
    def __init__(self, namespace: "Namespace") -> None:
        self._namespace = namespace
        self._began = namespace.context.now
        self.by_queue: dict[str, deque[BacklogSample]] = {}  # A queue with no backlog takes no sample.
        self._plan()

    @property
    def since(self) -> int:
        return max(self._began, self._namespace.context.now - SPAN)

    def _plan(self) -> None:
        self._namespace.agenda.set("trends", self._namespace.context.now + INTERVAL, self._sample, is_chore=True)

    def _sample(self) -> None:
        self._plan()
        now, since = self._namespace.context.now, self.since
        self.by_queue = {name: samples for name, samples in self.by_queue.items() if samples[-1].at_ns >= since}
        for name, queue in self._namespace.board.queues.items():
            if queue.lanes and (name in self.by_queue or len(self.by_queue) < _MOST_QUEUES):
                sample = BacklogSample(now, queue.backlog(), now - (oldest_queued_at(queue.lanes.values()) or now))
                self.by_queue.setdefault(name, deque(maxlen=SPAN // INTERVAL)).append(sample)
