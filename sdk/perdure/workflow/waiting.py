"""Waiting: for a time, for a condition, or for some of several things."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

from perdure.workflow.runtime.current import writable_run
from perdure.workflow.runtime.loop import Numbered, check
from perdure.workflow.runtime.timers import Timer

T = TypeVar("T")
FutureT = TypeVar("FutureT", bound=asyncio.Future[Any])


def _seconds(duration: timedelta | float) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


async def sleep(duration: timedelta | float, *, summary: str | None = None) -> None:
    """Like `asyncio.sleep`, which is just as durable. The summary is shown beside the timer."""
    woken = writable_run("sleep").loop.create_future()
    timer = Timer(_seconds(duration), check, (lambda: True, woken), summary=summary)
    try:
        await woken
    finally:
        timer.cancel()


async def wait_condition(
    fn: Callable[[], object], *, timeout: timedelta | float | None = None, timeout_summary: str | None = None
) -> None:
    """Returns at a moment when `fn()` is true, or raises `TimeoutError`. It must look only at the run's own state."""
    loop = writable_run("wait condition").loop
    woken = loop.create_future()
    loop.conditions.append((fn, woken))

    def give_up() -> None:
        if not check(fn, woken) and not woken.done():
            woken.set_exception(TimeoutError())

    timer: asyncio.Handle | None = None
    if timeout is not None:
        seconds = _seconds(timeout)
        timer = Timer(seconds, give_up, summary=timeout_summary) if seconds > 0 else loop.call_soon(give_up)
    try:
        await woken
    finally:
        if timer:
            timer.cancel()


async def wait(
    fs: Iterable[FutureT], *, timeout: float | None = None, return_when: str = asyncio.ALL_COMPLETED
) -> tuple[list[FutureT], list[FutureT]]:
    """Like `asyncio.wait`, but gives lists, in the order of `fs`."""
    futures = list(fs)
    done, pending = await asyncio.wait(futures, timeout=timeout, return_when=return_when)
    return [each for each in futures if each in done], [each for each in futures if each in pending]


def as_completed(fs: Iterable[Awaitable[T]], *, timeout: float | None = None) -> Iterator[Awaitable[T]]:
    """Like `asyncio.as_completed`, but starts the coroutines in the order of `fs`."""
    futures = [each if isinstance(each, Numbered) else asyncio.create_task(_outcome(each)) for each in fs]
    return asyncio.tasks.as_completed(futures, timeout=timeout)


async def _outcome(awaitable: Awaitable[T]) -> T:
    return await awaitable
