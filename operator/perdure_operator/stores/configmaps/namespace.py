"""An owner's commits. A batch is visible in the local copy only once the head that names it has been written."""

import asyncio
import io
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from perdure_operator.stores.configmaps import log
from perdure_operator.stores.configmaps.budget import Ledger
from perdure_operator.stores.configmaps.compaction import Compactor
from perdure_operator.stores.configmaps.objects import REVISION_BYTES
from perdure_operator.stores.configmaps.replica import NAMESPACE_ID, Replica
from perdure_operator.stores.configmaps.tenure import Tenure
from perdure_operator.stores.contract import Batch, Fenced
from perdure_operator.stores.sqlite.reads import Reads

_COMPRESS_ON_LOOP_BYTES = 1 << 20


class Writer:
    """Outlasts its owners while the tenure does.

    An owner reopens after each commit that a full store refuses. Were that to end the snapshot in progress, the room
    that deletions have freed would never come back.
    """

    def __init__(self, tenure: Tenure, replica: Replica, ledger: Ledger) -> None:
        self.owner: ConfigMapNamespace | None = None
        self.committing = asyncio.Lock()
        self.database = replica.database
        self.tenure = tenure
        self.compactor = Compactor(tenure, replica, ledger)
        self._name = tenure.objects.namespace
        self._replica = replica
        self._ledger = ledger
        ledger.weigh(self._name, replica.weight(tenure.head.size()))

    @property
    def refuses_starts(self) -> str | None:
        return self._ledger.refuses_starts(self._name)

    async def commit(self, batch: Batch) -> None:
        if batch.is_empty() or self.tenure.ended:
            await self.tenure.confirm()
            return
        self._ledger.admit(self._name, batch)
        encoded = msgspec.msgpack.encode(batch)
        mark = self.tenure.head.mark.after(encoded)
        if len(encoded) <= _COMPRESS_ON_LOOP_BYTES:
            record = log.record(mark.sequence, encoded)
        else:
            record = await asyncio.to_thread(log.record, mark.sequence, encoded)
        tail = self.tenure.head.tail + record  # Compaction changes neither the mark nor the tail.
        spills = len(tail) > log.TAIL_BYTES
        written = self.tenure.head_bytes + len(record) + spills * 2 * REVISION_BYTES
        if seconds := self._ledger.charge_commit(self._name, written):
            await asyncio.sleep(seconds)

        async with self.tenure.turn() as head, self.database as connection:
            # The batch is tried locally first, because one that cannot be applied must never enter the log.
            connection.execute("BEGIN")
            self._replica.apply(connection, batch, mark)
            self._replica.measure(connection)
            pieces = head.log
            if spills:
                with self.tenure.new_piece(mark.sequence) as piece:
                    piece = await self.tenure.objects.write_piece(piece, io.BytesIO(tail))
                self.compactor.remember(piece, tail)
                pieces, tail = (*pieces, piece), b""
            head = replace(
                head,
                mark=mark,
                log=pieces,
                tail=tail,
                logged_bytes=head.logged_bytes + len(encoded),
                dropped_runs=head.dropped_runs + len(batch.dropped_runs),
            )
            await self.tenure.swap(head, self._replica.weight(head.size()))
            with self.tenure.doubtful():
                await self.database.commit()
        self._ledger.weigh(self._name, self._replica.weight(head.size()))
        self.compactor.nudge()

    async def can_go_on(self) -> bool:
        """Fences the present owner, and says whether the head is still as this writer left it."""
        async with self.committing:
            self.owner = None
        with suppress(Fenced):
            if not self.tenure.ended:
                await self.tenure.confirm()
        return not self.tenure.ended

    async def close(self) -> None:
        self.tenure.deposed = True
        await self.compactor.stop()
        await self.database.close()


class ConfigMapNamespace(Reads):
    def __init__(self, writer: Writer) -> None:
        super().__init__(writer.database, NAMESPACE_ID)
        self._writer = writer
        writer.owner = self

    @property
    def refuses_starts(self) -> str | None:
        return self._writer.refuses_starts

    async def commit(self, batch: Batch) -> None:
        async with self._writer.committing:
            if self._writer.owner is not self:
                raise Fenced(self._writer.tenure.objects.namespace)
            await self._writer.commit(batch)

    async def close(self) -> None:
        if self._writer.owner is self:
            self._writer.owner = None
