"""How workflows and activities reach the driver without going through the server that is being tested."""

import asyncio
from collections import defaultdict
from typing import ClassVar


class Stage:
    """One for each task queue. Workflows call it from their own threads."""

    _by_queue: ClassVar[dict[str, "Stage"]] = {}

    def __init__(self, task_queue, perform):
        self._by_queue[task_queue] = self
        self._loop = asyncio.get_running_loop()
        self._perform = perform
        self._seen = set()
        self._announcements = defaultdict(self._loop.create_future)

    @classmethod
    def of(cls, task_queue):
        return cls._by_queue[task_queue]

    def is_first_time(self, step):
        is_new = step not in self._seen
        self._seen.add(step)
        return is_new

    def ask(self, step, action, workflow_id, *arguments):
        if self.is_first_time(step):
            self._loop.call_soon_threadsafe(self._perform, action, workflow_id, *arguments)

    def announce(self, name, value=None):
        if self.is_first_time(("announcement", name)):
            self._loop.call_soon_threadsafe(lambda: self._announcements[name].set_result(value))

    async def announced(self, name):
        return await asyncio.shield(self._announcements[name])
