"""Owners of a file's namespaces. They all live in the process that holds its lock, so the fence is in memory."""

from pathlib import Path

from perdure_operator.stores.contract import Batch, Fenced
from perdure_operator.stores.sqlite.database import Database
from perdure_operator.stores.sqlite.reads import Reads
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
    def __init__(self, path: Path) -> None:
        self._database = Database(path)
        self._owners: dict[str, SqliteNamespace] = {}

    async def namespaces(self) -> list[str]:
        async with self._database as connection:
            return [name for (name,) in connection.execute("SELECT name FROM namespaces ORDER BY name")]

    async def open(self, namespace: str) -> SqliteNamespace:
        async with self._database as connection:
            connection.execute("BEGIN IMMEDIATE")
            # This always writes: a commit whose fsync failed may still be in the log, and must not surface later.
            connection.execute(
                "INSERT INTO namespaces VALUES (NULL, ?, 1) ON CONFLICT (name) DO UPDATE SET epoch = epoch + 1",
                (namespace,),
            )
            (namespace_id,) = connection.execute("SELECT id FROM namespaces WHERE name = ?", (namespace,)).fetchone()
            await self._database.commit()
            if deposed := self._owners.get(namespace):
                deposed.fenced = True
            owner = self._owners[namespace] = SqliteNamespace(self._database, namespace_id, namespace)
            return owner

    async def close(self) -> None:
        await self._database.close()
