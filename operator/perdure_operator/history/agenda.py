"""Things to do at a time, other than waking runs. They are kept in memory, and set again when a namespace opens."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from perdure_operator.engine.times import NEVER


class _Entry(NamedTuple):
    at: int
    job: Callable[[], object]
    is_chore: bool


class Agenda:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._heap: list[tuple[int, str]] = []

    def set(self, name: str, at: int, job: Callable[[], object], *, is_chore: bool = False) -> None:
        """Replaces any entry of that name. A chore is housekeeping, which no workflow waits for."""
        before = self._entries.pop(name, None)
        if at == NEVER:
            return
        self._entries[name] = _Entry(at, job, is_chore)
        if len(self._heap) > 2 * len(self._entries) + 16:
            self._heap = sorted((entry.at, name) for name, entry in self._entries.items())
        elif before is None or before.at != at:
            heapq.heappush(self._heap, (at, name))

    def next_at(self) -> int:
        while self._heap:
            at, name = self._heap[0]
            if (entry := self._entries.get(name)) and entry.at == at:
                return at
            heapq.heappop(self._heap)
        return NEVER

    def next_apart_from_chores(self) -> int:
        return min((entry.at for entry in self._entries.values() if not entry.is_chore), default=NEVER)

    def take_due(self, now: int) -> list[Callable[[], object]]:
        due = []
        while self.next_at() <= now:
            due.append(self._entries.pop(heapq.heappop(self._heap)[1]).job)
        return due
