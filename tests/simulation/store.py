"""The SQLite store's own SQL on a database in memory, behind a connection that is slow and fails."""

import asyncio
import math
import sqlite3
from importlib import resources

from perdure_operator.stores.contract import Fenced, StoreError
from perdure_operator.stores.sqlite.reads import Reads
from perdure_operator.stores.sqlite.writes import Writes

_NAMESPACE_ID = 1
_SCHEMA = resources.files("perdure_operator.stores.sqlite").joinpath("schema.sql").read_text()


class Disk:
    """Outlives every replica. To `Reads` it is a `Database`, but one with no thread."""

    def __init__(self, ledger):
        self.ledger = ledger
        self.epoch = 0
        self.connection = sqlite3.connect(":memory:")
        self.connection.executescript(_SCHEMA)
        self.reads = Reads(self, _NAMESPACE_ID)
        self._writes = Writes(_NAMESPACE_ID)

    async def __aenter__(self):
        return self.connection

    async def __aexit__(self, *_):
        pass

    async def scan(self, read):
        return read(self.connection)

    def write(self, batch):
        self._writes.apply(self.connection, batch)
        self.ledger.committed(batch)

    def tables_in_use(self):
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        tables = [name for (name,) in self.connection.execute(query)]
        return {name for name in tables if self.connection.execute(f"SELECT 1 FROM {name}").fetchone()}


class FaultyStore:
    """One replica's way to the disk. Once that replica has crashed, nothing that it asks is ever answered."""

    def __init__(self, world, disk, on_fenced):
        self.world = world
        self.disk = disk
        self.on_fenced = on_fenced
        self.is_cut = False
        self.loads = {}  # Of the queues, as this replica's last commit left them.
        self._latency = world.pick(0, 0, 0.002, 0.03)

    async def open(self, namespace):
        await self.travel()
        self.disk.epoch += 1
        owner = _Owner(self, namespace, self.disk.epoch)
        await self.travel()
        return owner

    async def travel(self):
        if self.world.strikes("slow store"):
            await asyncio.sleep(self.world.up_to(self.world.pick(0.05, 0.3, 1.5)))
        elif self._latency:
            await asyncio.sleep(self.world.up_to(self._latency))
        if self.is_cut:
            await asyncio.sleep(math.inf)


class _Owner:
    refuses_starts = None

    def __init__(self, store, namespace, epoch):
        self._store = store
        self._namespace = namespace
        self._epoch = epoch

    async def commit(self, batch):
        store, world, disk = self._store, self._store.world, self._store.disk
        await store.travel()
        if world.strikes("failed commit"):
            raise StoreError("The batch was lost on its way.")
        if self._epoch != disk.epoch:
            store.on_fenced()
            raise Fenced(self._namespace)
        if not batch.is_empty():
            disk.write(batch)
        store.loads = disk.ledger.loads
        await store.travel()
        if world.strikes("doubtful commit"):
            raise StoreError("The answer to a commit was lost on its way.")

    async def close(self):
        await self._store.travel()

    def __getattr__(self, name):
        """Any of the contract's reads. As in PostgreSQL, a deposed owner's see what its successor has written."""
        store, read = self._store, getattr(self._store.disk.reads, name)

        async def read_with_faults(*arguments, **named):
            await store.travel()
            if store.world.strikes("failed read"):
                raise StoreError("A read failed.")
            return await read(*arguments, **named)

        return read_with_faults
