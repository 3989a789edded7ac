"""A local SQLite copy of one namespace, which answers every read. It is disposable, and only saves replaying anew."""

import asyncio
import fcntl
import os
import shutil
import sqlite3
import tempfile
from collections.abc import AsyncIterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO, Self

import zstandard

from perdure_operator.stores.configmaps import log
from perdure_operator.stores.configmaps.log import Head, Mark, Piece
from perdure_operator.stores.configmaps.objects import Objects
from perdure_operator.stores.contract import Batch, StoreError, StoreRefused
from perdure_operator.stores.portable import Page
from perdure_operator.stores.sqlite.database import Database
from perdure_operator.stores.sqlite.rows import replace_rows
from perdure_operator.stores.sqlite.writes import Writes

NAMESPACE_ID = 1
_FOLDER_PREFIX = "perdure-replicas-"
_FOLLOW_ATTEMPTS = 20
_CREATE_MARK = "CREATE TABLE IF NOT EXISTS mark AS SELECT 0 AS sequence, 0 AS checksum"
_writes = Writes(NAMESPACE_ID)


def make_folder(held: ExitStack) -> Path:
    """A private folder that goes when `held` closes. Those of killed processes go now, or they would fill the disk."""

    def lock(folder: Path, stack: ExitStack, flags: int) -> None:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)

    for other in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError), ExitStack() as stack:
            lock(other, stack, fcntl.LOCK_NB)
            if any(other.iterdir()):  # An empty one may be about to be locked.
                shutil.rmtree(other)
    folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, ignore_cleanup_errors=True)))
    lock(folder, held, 0)
    return folder


class Replica:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.database = Database(folder / "replica.db", durable=False)
        self._size = 0

    @classmethod
    async def load(cls, folder: Path, objects: Objects, head: Head) -> Self:
        """Brings the copy in `folder` up to `head`; or makes a new one, if that is too old or of another history."""
        if folder.exists() and (replica := await cls(folder)._catch_up(objects, head)):
            return replica
        await _start_afresh(folder, objects, head.snapshot)
        if replica := await cls(folder)._catch_up(objects, head):
            return replica
        raise StoreRefused(f"The history of namespace {objects.namespace!r} does not add up to its checksum.")

    @classmethod
    async def follow(cls, folder: Path, objects: Objects) -> Self:
        """Loads a namespace without fencing its owner, whose compaction may delete a piece before it is read."""
        for _ in range(_FOLLOW_ATTEMPTS):
            head = (await objects.read_head()).head
            try:
                return await cls.load(folder, objects, head)
            except StoreRefused:
                if set(head.pieces()) <= set((await objects.read_head()).head.pieces()):
                    raise
        raise StoreError(f"Namespace {objects.namespace!r} changes faster than it can be read.")

    async def fill(self, pages: AsyncIterable[Page], mark: Mark) -> None:
        async with self.database as connection:
            await replace_rows(connection, NAMESPACE_ID, pages)
            connection.execute(_CREATE_MARK)
            self.apply(connection, Batch(), mark)
            self.measure(connection)
            await self.database.commit()

    async def aclose(self) -> None:
        await self.database.close()

    def weight(self, stored_bytes: int) -> int:
        """What the namespace takes of the budget."""
        return max(stored_bytes, self._size // log.MAX_COMPRESSION)

    def apply(self, connection: sqlite3.Connection, batch: Batch, mark: Mark) -> None:
        _writes.apply(connection, batch)
        connection.execute("UPDATE mark SET sequence = ?, checksum = ?", mark)

    def measure(self, connection: sqlite3.Connection) -> None:
        [(pages,)] = connection.execute("PRAGMA page_count")
        [(free_pages,)] = connection.execute("PRAGMA freelist_count")
        [(page_bytes,)] = connection.execute("PRAGMA page_size")
        self._size = (pages - free_pages) * page_bytes

    async def snapshot(self, target: IO[bytes]) -> int:
        """Writes the compressed database as of some commit, and returns that commit's sequence number."""
        copy = self.folder / "snapshot.db"
        try:
            await self.database.scan(lambda connection: connection.execute("VACUUM INTO ?", (str(copy),)).fetchall())
            with closing(sqlite3.connect(copy)) as connection, copy.open("rb") as source:
                mark = _read_mark(connection)
                await asyncio.to_thread(log.pack, source, target)
        finally:
            copy.unlink(missing_ok=True)
        return mark.sequence

    async def _catch_up(self, objects: Objects, head: Head) -> Self | None:
        reached = False
        try:
            async with self.database as connection:
                connection.execute(_CREATE_MARK)
                mark = _read_mark(connection)
            if head.snapshot is None or head.snapshot.sequence <= mark.sequence:
                for piece in head.log:
                    if piece.sequence > mark.sequence:
                        mark = await self._replay(await objects.read_piece(piece), mark)
                reached = await self._replay(head.tail, mark) == head.mark
        finally:
            if not reached:
                await self.database.close()
        return self if reached else None

    async def _replay(self, records: bytes, mark: Mark) -> Mark:
        async with self.database as connection:
            connection.execute("BEGIN")
            for encoded, batch in log.batches(records, mark.sequence):
                mark = mark.after(encoded)
                self.apply(connection, batch, mark)
                await asyncio.sleep(0)  # Other namespaces are being served meanwhile.
            self.measure(connection)
            await self.database.commit()
        return mark


async def _start_afresh(folder: Path, objects: Objects, snapshot: Piece | None) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir()
        if snapshot is not None:
            with (folder / "download").open("wb") as file:
                expander = zstandard.ZstdDecompressor().stream_writer(file)
                async for segment in objects.read_segments(snapshot):
                    await asyncio.to_thread(expander.write, segment)
            (folder / "download").rename(folder / "replica.db")
    except OSError as error:
        raise StoreError(f"History cannot be copied to {folder}: {error}.") from error


def _read_mark(connection: sqlite3.Connection) -> Mark:
    [row] = connection.execute("SELECT sequence, checksum FROM mark")
    return Mark(*row)
