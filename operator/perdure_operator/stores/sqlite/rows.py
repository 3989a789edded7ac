"""All the rows of a namespace, out of a SQLite file and into one."""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import closing

from perdure_operator.stores.portable import TABLES, Page


async def export_rows(connection: sqlite3.Connection, namespace_id: int) -> AsyncGenerator[Page]:
    for table in TABLES:
        query = f"SELECT {', '.join(table.columns)} FROM {table.name} WHERE namespace = ?"
        with closing(connection.execute(query, (namespace_id,))) as cursor:
            while rows := cursor.fetchmany(table.page_rows):
                yield Page(table, rows)
                await asyncio.sleep(0)  # Between two files nothing else would wait, and so nothing could cancel.


async def replace_rows(connection: sqlite3.Connection, namespace_id: int, pages: AsyncIterable[Page]) -> None:
    """Leaves its transaction for the caller to commit."""
    connection.execute("BEGIN IMMEDIATE")
    for table in TABLES:
        connection.execute(f"DELETE FROM {table.name} WHERE namespace = ?", (namespace_id,))
    async for table, rows in pages:
        connection.executemany(f"INSERT INTO {table.name} VALUES ({namespace_id:d}{', ?' * len(table.columns)})", rows)
