"""Runs a function for each key that is woken: never twice at once for a key, and never one key behind another."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from temporalio.service import RPCError

from perdure import logs
from perdure_operator.controllers.kube.client import Key, KubeError

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 30.0

KeyT = TypeVar("KeyT", bound=Hashable)


class Reconciler(Generic[KeyT]):
    """The function returns the seconds after which to run it again unasked, or `None`. If it raises, it is retried.

    Wake-ups that come during a run, or within `pace_seconds` of its end, are merged into one further run.
    """

    def __init__(self, name: str, run: Callable[[KeyT], Awaitable[float | None]], *, pace_seconds: float = 0) -> None:
        self._name = name
        self._run = run
        self._pace_seconds = pace_seconds
        self._woken: set[KeyT] = set()
        self._tasks: dict[KeyT, asyncio.Task[None]] = {}
        self._alarms: dict[KeyT, asyncio.TimerHandle] = {}
        self._retry_seconds: dict[KeyT, float] = {}
        self._complaints: dict[KeyT, str] = {}  # So that a lasting refusal is logged once.
        self._is_closed = False

    def wake(self, key: KeyT) -> None:
        self._woken.add(key)
        if key not in self._tasks and not self._is_closed:
            self._tasks[key] = asyncio.create_task(self._work(key), name=f"{self._name} {key}")

    def close(self) -> None:
        self._is_closed = True
        for task in self._tasks.values():
            task.cancel()

    async def _work(self, key: KeyT) -> None:
        logs.subject.set(lambda: {"namespace": key.namespace, "object": key.name} if isinstance(key, Key) else {})
        while key in self._woken:
            self._woken.remove(key)
            if alarm := self._alarms.pop(key, None):
                alarm.cancel()
            if (seconds := await self._attempt(key)) is not None:
                self._alarms[key] = asyncio.get_running_loop().call_later(seconds, self.wake, key)
            await asyncio.sleep(self._pace_seconds)
        del self._tasks[key]

    async def _attempt(self, key: KeyT) -> float | None:
        retry_seconds = self._retry_seconds.pop(key, FIRST_RETRY_SECONDS)
        complaint = self._complaints.pop(key, None)
        try:
            return await self._run(key)
        except (KubeError, RPCError) as error:
            is_routine = str(error) == complaint or (isinstance(error, KubeError) and error.is_outdated)
            self._complaints[key] = str(error)
            logger.log(logging.DEBUG if is_routine else logging.WARNING, "%s %s: %s", self._name, key, error)
        except Exception:
            logger.exception("%s %s failed", self._name, key)
        self._retry_seconds[key] = min(2 * retry_seconds, LONGEST_RETRY_SECONDS)
        return retry_seconds
