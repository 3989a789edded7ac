"""The client for code that has no event loop, such as Django views and scripts.

It is the same client, run on one background thread. Any thread may use it, and so may a process forked later.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator
from functools import wraps
from inspect import isawaitable, ismethod
from typing import Any, Self, TypeVar

from perdure.client.client import Client

T = TypeVar("T")

_END: Any = object()


class _Background:
    """The process's one loop for blocking clients, started on first use."""

    def __init__(self) -> None:
        self._inherited: list[object] = []
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def wait(self, awaitable: Awaitable[T]) -> T:
        async def run() -> T:
            return await awaitable

        loop = self._start()
        if threading.current_thread() is self._thread:
            raise RuntimeError(
                "An interceptor, codec or updater cannot use a BlockingClient: it would wait for itself."
            )
        future = asyncio.run_coroutine_threadsafe(run(), loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, for one.

    def _start(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._run(self._loop)
            return self._loop

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        self._thread = threading.Thread(target=loop.run_forever, name="perdure client", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Leaves the loop stopped, so that its connections are closed at exit like any others."""
        if self._loop and threading.current_thread() is not self._thread:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def pause(self) -> None:
        """A lock that the thread held at a fork would stay held in the child."""
        self._lock.acquire()
        self.stop()

    def resume(self) -> None:
        if self._loop and not self._thread.is_alive():
            self._run(self._loop)
        self._lock.release()

    def forget(self) -> None:
        """A fork has no copy of the thread. It shares the loop's sockets, so it must not even collect them."""
        self._inherited.append(self._loop)
        self._lock, self._loop = threading.Lock(), None


_background = _Background()
atexit.register(_background.stop)
os.register_at_fork(before=_background.pause, after_in_parent=_background.resume, after_in_child=_background.forget)


class Blocking:
    """Stands for a client, a handle or a list. Its methods wait for their results, and lists iterate with `for`."""

    def __init__(self, target: Any) -> None:
        vars(self)["_target"] = target

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        if not ismethod(attribute):
            return _blocking(attribute)
        return wraps(attribute)(lambda *args, **kwargs: _blocking(attribute(*args, **kwargs)))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._target, name, value)

    def __iter__(self) -> Iterator[Any]:
        items = aiter(self._target)
        while (item := _background.wait(anext(items, _END))) is not _END:
            yield _blocking(item)

    def __repr__(self) -> str:
        return f"Blocking({self._target!r})"


class BlockingClient(Blocking):
    """Has every method of `Client`, without `await`."""

    @classmethod
    def connect(cls, target_host: str | None = None, **options: Any) -> Self:
        return cls(_background.wait(Client.connect(target_host, **options)))

    @staticmethod
    def wait(awaitable: Awaitable[Any]) -> Any:
        """For the few coroutines that it does not reach, such as raw calls and an operation's `workflow_handle`."""
        return _blocking(awaitable)


def _blocking(value: Any) -> Any:
    if isawaitable(value):
        value = _background.wait(value)
    has_coroutines = type(value).__module__.startswith("perdure.client.") or hasattr(value, "memo_value")
    return Blocking(value) if has_coroutines or isinstance(value, AsyncIterator) else value
