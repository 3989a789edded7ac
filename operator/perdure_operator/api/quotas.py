"""What each namespace may take of a replica. Only calls that have passed the gate count, so no stranger uses it up."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from temporalio.api.enums.v1.failed_cause_pb2 import (
    RESOURCE_EXHAUSTED_CAUSE_CONCURRENT_LIMIT,
    RESOURCE_EXHAUSTED_CAUSE_RPS_LIMIT,
)

from perdure_operator.api.rights import RULES, WORK
from perdure_operator.engine.errors import Refused, ResourceExhausted, Unavailable
from perdure_operator.engine.limits import KIB, Limits
from perdure_operator.history.calls import Call

SMALL_REPLY_BYTES = 4 * KIB  # These are not counted. A stream that has many of them unsent is read no further.

_WORKERS_CALLS = {method for method, rule in RULES.items() if rule.any_of == frozenset({WORK})}
_WAITING_CALLS = {method for method, rule in RULES.items() if rule.waits}
_BYTES_PER_PLACE = 4 * KIB
_LONGEST_NAME = 254
_SWEEP_SECONDS = 1.0
_SWEEP_REST_PER_CALL = 1e-6  # So that a full room spends a small share of its time on looking for space.


def namespace_of(call: Call) -> str:
    """Calls that name none, which any valid credential may make, count against their caller alone."""
    return getattr(call.request, "namespace", "")[:_LONGEST_NAME] or f"of {call.caller.name}"


class _Room:
    """Calls that stay open. It learns of their end by looking, which spares every call a callback."""

    def __init__(self, places: int, what: str) -> None:
        self.calls: list[Call] = []
        self._places = places
        self._what = what
        self._taken = 0
        self._next_look = 0.0

    def enter(self, namespace: str, call: Call) -> None:
        if self._taken + _places(call) > self._places and call.arrived >= self._next_look:
            self.sweep()
            self._next_look = call.arrived + len(self.calls) * _SWEEP_REST_PER_CALL
        if self._taken + _places(call) > self._places:
            reason = f"Namespace {namespace!r} has as many {self._what} as it may have: {self._places}."
            raise ResourceExhausted(reason, RESOURCE_EXHAUSTED_CAUSE_CONCURRENT_LIMIT)
        self.calls.append(call)
        self._taken += _places(call)

    def sweep(self) -> None:
        self.calls = [call for call in self.calls if not call.ended]
        self._taken = sum(map(_places, self.calls))


def _places(call: Call) -> int:
    return 1 + call.size // _BYTES_PER_PLACE


class _Share:
    """Workers and clients have one each, so that a flood of starts or of waits cannot keep runs from finishing."""

    def __init__(self, open_calls: _Room) -> None:
        self.open_calls = open_calls
        self.recent_calls = 0
        self.second_ends = 0.0


class _Quota:
    def __init__(self, limits: Limits) -> None:
        self.workers = _Share(_Room(limits.open_polls, "open polls (the limit open_polls)"))
        self.clients = _Share(_Room(limits.open_waits, "calls that wait (the limit open_waits)"))
        self.in_transit = _Room(limits.calls_in_transit, "calls on their way to it (the limit calls_in_transit)")
        self.unread_bytes = 0

    def sweep(self, now: float) -> bool:
        """Whether it still counts anything."""
        rooms = (self.workers.open_calls, self.clients.open_calls, self.in_transit)
        for room in rooms:
            room.sweep()
        is_recent = now < max(self.workers.second_ends, self.clients.second_ends)
        return is_recent or self.unread_bytes > 0 or any(room.calls for room in rooms)


class Quotas:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._quotas: dict[str, _Quota] = {}
        self._sweep: asyncio.TimerHandle | None = None

    def admit(self, method: str, call: Call, namespace: str, *, is_here: bool) -> None:
        """Raises `ResourceExhausted`."""
        quota = self._quotas.get(namespace) or self._open(namespace)
        share = quota.workers if method in _WORKERS_CALLS else quota.clients
        if call.arrived >= share.second_ends:
            share.recent_calls, share.second_ends = 0, call.arrived + 1
        share.recent_calls += 1
        if share.recent_calls > (most := self._limits.calls_per_second):
            reason = f"Namespace {namespace!r} may take {most} calls a second (the limit calls_per_second)."
            raise ResourceExhausted(reason, RESOURCE_EXHAUSTED_CAUSE_RPS_LIMIT)
        if method in _WAITING_CALLS:
            share.open_calls.enter(namespace, call)
        elif not is_here:
            quota.in_transit.enter(namespace, call)

    def hold_reply(self, call: Call, size: int) -> Callable[[], None] | Refused:
        """What to call once the reply has been written, or the refusal to send in its place."""
        namespace = namespace_of(call)
        quota = self._quotas.get(namespace) or self._open(namespace)
        # A task that is withheld must time out before it is given out again, so tasks go on for longer.
        may_hold_task = hasattr(call.request, "task_queue") or hasattr(call.request, "task_token")
        if quota.unread_bytes >= self._limits.unread_reply_bytes * (2 if may_hold_task else 1):
            return Unavailable(
                f"The reply was dropped, because clients of namespace {namespace!r} have yet to read "
                f"{quota.unread_bytes} bytes of earlier ones (the limit unread_reply_bytes)."
            )
        quota.unread_bytes += size
        return partial(_release, quota, size)

    def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()

    def _open(self, namespace: str) -> _Quota:
        quota = self._quotas[namespace] = _Quota(self._limits)
        self._sweep = self._sweep or asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep_all)
        return quota

    def _sweep_all(self) -> None:
        now = time.monotonic()
        self._quotas = {name: quota for name, quota in self._quotas.items() if quota.sweep(now)}
        self._sweep = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep_all) if self._quotas else None


def _release(quota: _Quota, size: int) -> None:
    quota.unread_bytes -= size
