"""Keeps a log short while commits go on: merges its small pieces, replaces it by snapshots, and deletes the rest.

Each job writes a new piece, and then names it in the head. If it stops in between, the next sweep finds the piece.
"""

import asyncio
import logging
import sqlite3
import tempfile
from collections.abc import Awaitable, Callable
from typing import IO

from perdure_operator.stores.configmaps import log
from perdure_operator.stores.configmaps.budget import Ledger
from perdure_operator.stores.configmaps.log import Head, Piece
from perdure_operator.stores.configmaps.replica import Replica
from perdure_operator.stores.configmaps.tenure import Tenure
from perdure_operator.stores.contract import StoreError

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 5.0


class Compactor:
    def __init__(self, tenure: Tenure, replica: Replica, ledger: Ledger) -> None:
        self._tenure = tenure
        self._replica = replica
        self._ledger = ledger
        self._namespace = tenure.objects.namespace
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._recent: dict[Piece, bytes] = {}
        self._littered = True  # An earlier owner may have died in mid-job.
        self.nudge()

    def remember(self, piece: Piece, records: bytes) -> None:
        """Saves the next merge a read."""
        if piece.size < log.MERGED_BYTES:
            self._recent[piece] = records
            if len(self._recent) > 2 * log.MERGE_PIECES:
                del self._recent[next(iter(self._recent))]

    def nudge(self) -> None:
        """Starts whichever jobs are due. Merges go on during a snapshot, which can take minutes."""
        if self._tenure.ended:
            return
        head = self._tenure.head
        if "merge" not in self._jobs and head.to_merge():
            self._start("merge", self._merge)
        if "snapshot" not in self._jobs and head.wants_snapshot(short_of_room=self._ledger.short_of_room):
            self._start("snapshot", self._snapshot)
        if "sweep" not in self._jobs and self._littered:
            self._start("sweep", self._sweep)

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    async def idle(self) -> None:
        while self._jobs:
            await asyncio.wait(self._jobs.values())

    async def stop(self) -> None:
        assert self._tenure.ended
        jobs, self._jobs = self._jobs, {}
        for job in jobs.values():
            job.cancel()
        await asyncio.gather(*jobs.values(), return_exceptions=True)

    def _start(self, name: str, job: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await job()
            except (StoreError, OSError, sqlite3.Error) as error:
                self._littered = True
                if not self._tenure.ended:
                    logger.warning(
                        "A %s of namespace %r failed, and will be tried again: %s", name, self._namespace, error
                    )
                    await asyncio.sleep(_RETRY_SECONDS)
            finally:
                self._jobs.pop(name, None)
            self.nudge()

        self._jobs[name] = asyncio.create_task(run(), name=f"{name} {self._namespace}")

    async def _merge(self) -> None:
        if not (inputs := self._tenure.head.to_merge()):
            return
        records = [self._recent.pop(piece, b"") or await self._tenure.objects.read_piece(piece) for piece in inputs]
        with tempfile.TemporaryFile(dir=self._replica.folder) as file:
            await asyncio.to_thread(log.repack, b"".join(records), file)
            await self._install(file, inputs[-1].sequence, lambda head, piece: head.with_merge(inputs, piece))

    async def _snapshot(self) -> None:
        async with self._tenure.turn() as began_at:  # Between turns, the local copy has all that the head has.
            pass
        with tempfile.TemporaryFile(dir=self._replica.folder) as file:
            sequence = await self._replica.snapshot(file)
            await self._install(file, sequence, lambda head, piece: head.with_snapshot(piece, began_at))

    async def _install(self, content: IO[bytes], sequence: int, change: Callable[[Head, Piece], Head]) -> None:
        with self._tenure.new_piece(sequence) as piece:
            piece = await self._tenure.objects.write_piece(piece, content, self._ledger.compaction)
            self._ledger.compaction.charge(self._tenure.head_bytes)
            async with self._tenure.turn() as head:
                head = change(head, piece)
                await self._tenure.swap(head, self._replica.weight(head.size()))
        self._ledger.weigh(self._namespace, self._replica.weight(head.size()))
        self._littered = True

    async def _sweep(self) -> None:
        self._littered = False
        await self._tenure.sweep()
