"""Keeps history from hurting its cluster, by bounding both the bytes kept and the bytes written.

etcd holds 2 GiB by default and keeps every old revision for up to ten minutes. At the defaults, those minutes add
about 660 MiB to what is kept, which is itself up to twice the budget while a snapshot replaces its predecessor.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from perdure_operator.stores.contract import Batch, StoreFull, StoreRefused

MIB = 1 << 20
_BURST_SECONDS = 30
_COMMITS_SHARE = 2 / 3  # Of the write rate. Compaction has the rest, so that neither starves the other.
_STARTS_SHARE = 0.8  # Of the budget. The rest is the reserve for runs in flight.
_OWN_WEIGHT = 0.25  # A namespace's own bytes count this much extra, so that the largest leaves room for the others.
_CEILING_SHARE = 1.25
_WAY_OUT = "Delete closed runs or shorten their retention; for this much history, move to the PostgreSQL store."


class Budget(Struct, frozen=True):
    """For all namespaces and all replicas together."""

    bytes: Annotated[int, Meta(gt=0)] = 128 * MIB
    write_bytes_per_second: Annotated[int, Meta(gt=0)] = MIB


class Report(NamedTuple):
    """What a namespace's head says of itself to every replica."""

    namespace: str
    weight: int
    writer: str
    version: str


class Allowance:
    """A token bucket. A write of any size may overdraw it, and the next then waits."""

    def __init__(self, bytes_per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._bytes_per_second = bytes_per_second
        self._clock = clock
        self._paid_at = float("-inf")
        self.sharers = 1

    def charge(self, size: int) -> float:
        """How many seconds to wait before writing this much."""
        now = self._clock()
        start = max(self._paid_at, now - _BURST_SECONDS)
        self._paid_at = start + size * self.sharers / self._bytes_per_second
        return max(0.0, start - now)

    async def spend(self, size: int) -> None:
        if seconds := self.charge(size):
            await asyncio.sleep(seconds)


class Ledger:
    """One replica's view of the budget: exact for its own namespaces, and as of the last census for the others."""

    def __init__(self, budget: Budget, writer: str) -> None:
        self.budget = budget
        self.writer = writer
        self.commits = Allowance(budget.write_bytes_per_second * _COMMITS_SHARE)
        self.compaction = Allowance(budget.write_bytes_per_second * (1 - _COMMITS_SHARE))
        self.used_bytes = 0
        self.weights: dict[str, int] = {}
        self._census: set[Report] | None = None

    @property
    def short_of_room(self) -> bool:
        """Whether any namespace may be refusing starts."""
        return self.used_bytes * (1 + _OWN_WEIGHT) >= self.budget.bytes * _STARTS_SHARE

    def weigh(self, namespace: str, weight: int) -> None:
        self.used_bytes += weight - self.weights.get(namespace, 0)
        self.weights[namespace] = weight

    def take_census(self, reports: Iterable[Report], owned: Iterable[str]) -> None:
        census = set(reports)
        own_weights = {namespace: self.weights[namespace] for namespace in owned}
        self.weights = {report.namespace: report.weight for report in census} | own_weights
        self.used_bytes = sum(self.weights.values())
        if self._census is not None:  # The rate is shared among the replicas that have written since the last one.
            writers = {report.writer for report in census - self._census} | {self.writer}
            self.commits.sharers = self.compaction.sharers = len(writers)
        self._census = census

    def refuses_starts(self, namespace: str) -> str | None:
        own_bytes = self.weights.get(namespace, 0)
        if self.used_bytes + own_bytes * _OWN_WEIGHT < self.budget.bytes * _STARTS_SHARE:
            return None
        return f"The ConfigMap store keeps its remaining room for runs in flight: {self._use(namespace)}. {_WAY_OUT}"

    def admit(self, namespace: str, batch: Batch) -> None:
        """A full store takes no more events. It takes other changes for a while longer, and deletions always."""
        if self.used_bytes < self.budget.bytes or batch.dropped_runs:
            return
        if batch.chunks or (self.used_bytes >= self.budget.bytes * _CEILING_SHARE and not batch.dropped_documents):
            raise StoreFull(f"The ConfigMap store is full: {self._use(namespace)}. {_WAY_OUT}")

    def admit_whole(self, namespace: str, weight: int) -> None:
        """Makes sure that there is room for a namespace that arrives from another store."""
        if (room := self.budget.bytes - self.used_bytes + self.weights.get(namespace, 0)) < weight:
            raise StoreRefused(
                f"Namespace {namespace!r} needs {weight / MIB:.1f} MiB, "
                f"and the ConfigMap store's budget has {max(room, 0) / MIB:.1f} MiB left."
            )

    def _use(self, namespace: str) -> str:
        return (
            f"history takes {self.used_bytes / MIB:.1f} MiB of a budget of {self.budget.bytes / MIB:.1f} MiB, "
            f"{self.weights.get(namespace, 0) / MIB:.1f} MiB of it in namespace {namespace!r}"
        )
