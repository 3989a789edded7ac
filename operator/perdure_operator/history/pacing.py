"""Long work that shares the event loop. It gives the loop up after each slice, so that no other call waits long."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_SLICE_SECONDS = 0.002


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets other work run whenever its consumer has had the loop for a while."""
    since = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - since > _SLICE_SECONDS:
            await asyncio.sleep(0)
            since = time.monotonic()


class Pace:
    """Shared by tasks that should together take no more than a slice from each turn of the loop."""

    def __init__(self) -> None:
        self._slice_ends: float | None = None
        self._queue = asyncio.Lock()

    def is_due(self) -> bool:
        """Whether to `rest` before the next piece of work."""
        if self._slice_ends is None:
            self._slice_ends = time.monotonic() + _SLICE_SECONDS
            asyncio.get_running_loop().call_soon(self._end_turn)
            return False
        return time.monotonic() > self._slice_ends

    async def rest(self) -> None:
        async with self._queue:
            await asyncio.sleep(0)
            while self.is_due():
                await asyncio.sleep(0)

    def _end_turn(self) -> None:
        self._slice_ends = None
