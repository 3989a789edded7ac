"""A lane is the tasks of one queue that suit the same workers. Only its front is in memory, however deep it is."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from perdure.stream.extensions import Holder
from perdure_operator.engine.routing import Kind
from perdure_operator.stores.contract import Batch, NamespaceStore, TaskRow

_FRONT = 1024


class LaneKey(NamedTuple):
    kind: Kind
    priority: int = 0
    pinned: str = ""
    ramped: bool = False
    sticky_queue: str = ""
    holder: Holder | None = None  # With one, the tasks are running: the lane finds them again if that worker ends.


class Lane:
    def __init__(self, lane_id: int, key: LaneKey, backlog: int = 0) -> None:
        self.id = lane_id
        self.key = key
        self.backlog = backlog
        self.front: OrderedDict[int, TaskRow] = OrderedDict()
        self._behind = backlog  # How many come after the front.
        self._last_in_front = 0
        self._passed_over: dict[int, TaskRow] = {}
        self._unsaved: dict[int, TaskRow] = {}
        self._gone: list[int] = []

    def add(self, task: TaskRow) -> None:
        self.backlog += 1
        self._unsaved[task.ticket] = task
        if self._behind or len(self.front) >= _FRONT:
            self._behind += 1
        else:
            self.front[task.ticket], self._last_in_front = task, task.ticket

    def remove(self, ticket: int) -> None:
        self.backlog -= 1
        if ticket > self._last_in_front:
            self._behind -= 1
        self.front.pop(ticket, None)
        self._passed_over.pop(ticket, None)
        if not self._unsaved.pop(ticket, None):
            self._gone.append(ticket)

    def pass_over(self, ticket: int) -> None:
        """The task still counts, but does not hold up those behind it."""
        self._passed_over[ticket] = self.front.pop(ticket)

    def take_back_passed_over(self) -> None:
        self.front, self._passed_over = OrderedDict(sorted((self.front | self._passed_over).items())), {}

    def save(self, batch: Batch) -> None:
        """A task that found a worker before the commit is never written."""
        batch.tasks += self._unsaved.values()
        batch.dropped_tasks += [(self.id, ticket) for ticket in self._gone]
        self._unsaved, self._gone = {}, []

    @property
    def runs_low(self) -> bool:
        return self._behind > 0 and len(self.front) <= _FRONT // 2

    async def refill(self, store: NamespaceStore) -> None:
        """Only while nothing is unsaved."""
        wanted = _FRONT - len(self.front)
        tasks = await store.waiting(self.id, self._last_in_front, wanted)
        for task in tasks:
            self.front[task.ticket], self._last_in_front = task, task.ticket
        self._behind = self._behind - len(tasks) if len(tasks) == wanted else 0


def oldest_queued_at(lanes: Iterable[Lane]) -> int | None:
    return min((next(iter(lane.front.values())).queued_at for lane in lanes if lane.front), default=None)
