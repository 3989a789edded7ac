"""Owners of a file's namespaces. They all live in the process that holds its lock, so the fence is in memory."""

import sqlite3
import tempfile
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import ExitStack, aclosing
from pathlib import Path

from perdure_operator.stores.contract import Batch, Fenced
from perdure_operator.stores.portable import TABLES, Hold, Page, decode_hold, encode_hold, refuse_if_held
from perdure_operator.stores.sqlite.database import Database
from perdure_operator.stores.sqlite.reads import Reads
from perdure_operator.stores.sqlite.rows import export_rows, replace_rows
from perdure_operator.stores.sqlite.writes import Writes


class SqliteNamespace(Reads):
    refuses_starts: str | None = None

    def __init__(self, database: Database, namespace_id: int, name: str) -> None:
        super().__init__(database, namespace_id)
        self._name = name
        self._writes = Writes(namespace_id)
        self.fenced = False

    async def commit(self, batch: Batch) -> None:
        async with self._database as connection:
            if self.fenced:
                raise Fenced(self._name)
            if not batch.is_empty():
                connection.execute("BEGIN IMMEDIATE")
                self._writes.apply(connection, batch)
                await self._database.commit()

    async def close(self) -> None:
        """The connections belong to the store."""


class SqliteStore:
    def __init__(self, path: Path | None) -> None:
        """With no path it keeps nothing: its file is never synced, and goes when it closes."""
        self._held = ExitStack()
        file = path or Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="perdure-")), "store.db")
        self._database = Database(file, durable=path is not None)
        self._owners: dict[str, SqliteNamespace] = {}

    async def namespaces(self) -> list[str]:
        async with self._database as connection:
            return [name for (name,) in connection.execute("SELECT name FROM namespaces ORDER BY name")]

    async def open(self, namespace: str) -> SqliteNamespace:
        async with self._database as connection:
            namespace_id, hold = self._fence(connection, namespace)
            refuse_if_held(namespace, hold)
            await self._database.commit()
            owner = self._owners[namespace] = SqliteNamespace(self._database, namespace_id, namespace)
            return owner

    async def hold_of(self, namespace: str) -> Hold | None:
        async with self._database as connection:
            return _look_up(connection, namespace)[1]

    async def set_hold(self, namespace: str, hold: Hold | None) -> None:
        async with self._database as connection:
            namespace_id, _ = self._fence(connection, namespace)
            connection.execute("UPDATE namespaces SET hold = ? WHERE id = ?", (encode_hold(hold), namespace_id))
            await self._database.commit()

    async def export(self, namespace: str) -> AsyncGenerator[Page]:
        async with (
            self._database as connection,
            aclosing(export_rows(connection, _look_up(connection, namespace)[0])) as pages,
        ):
            async for page in pages:
                yield page

    async def replace(self, namespace: str, pages: AsyncIterable[Page]) -> None:
        async with self._database as connection:
            await replace_rows(connection, _look_up(connection, namespace)[0], pages)
            await self._database.commit()

    async def delete(self, namespace: str) -> None:
        async with self._database as connection:
            namespace_id, _ = self._fence(connection, namespace)
            for table in TABLES:
                connection.execute(f"DELETE FROM {table.name} WHERE namespace = ?", (namespace_id,))
            connection.execute("DELETE FROM namespaces WHERE id = ?", (namespace_id,))
            await self._database.commit()

    async def close(self) -> None:
        with self._held:
            await self._database.close()

    def _fence(self, connection: sqlite3.Connection, namespace: str) -> tuple[int, Hold | None]:
        if deposed := self._owners.pop(namespace, None):
            deposed.fenced = True
        connection.execute("BEGIN IMMEDIATE")
        # This always writes: a commit whose fsync failed may still be in the log, and must not surface later.
        connection.execute(
            "INSERT INTO namespaces (name) VALUES (?) ON CONFLICT (name) DO UPDATE SET epoch = epoch + 1", (namespace,)
        )
        return _look_up(connection, namespace)


def _look_up(connection: sqlite3.Connection, namespace: str) -> tuple[int, Hold | None]:
    [(namespace_id, hold)] = connection.execute("SELECT id, hold FROM namespaces WHERE name = ?", (namespace,))
    return namespace_id, decode_hold(hold)
