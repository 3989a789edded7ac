"""Long work that shares the event loop with the partitions."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_STRETCH_SECONDS = 0.002


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets other work run whenever its consumer has had the loop for a while."""
    since = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - since > _STRETCH_SECONDS:
            await asyncio.sleep(0)
            since = time.monotonic()
