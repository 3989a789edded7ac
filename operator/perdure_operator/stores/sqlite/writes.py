"""A batch as SQLite statements."""

import sqlite3

from perdure_operator.stores import keys
from perdure_operator.stores.contract import Batch, RunRow
from perdure_operator.stores.sql import FIXED_RUN_COLUMNS

_CHANGING_COLUMNS = RunRow._fields[FIXED_RUN_COLUMNS:]


class Writes:
    """One namespace's statements. Its id is part of their text, so that a batch's rows are bound as they are."""

    def __init__(self, namespace_id: int) -> None:
        def insert(table: str, columns: int) -> str:
            return f"INTO {table} VALUES ({namespace_id:d}{', ?' * columns})"

        def delete(table: str, where: str) -> str:
            return f"DELETE FROM {table} WHERE namespace = {namespace_id:d} AND {where}"

        changes = ", ".join(f"{name} = excluded.{name}" for name in _CHANGING_COLUMNS)
        self._run = f"INSERT {insert('runs', len(RunRow._fields))} ON CONFLICT (namespace, key) DO UPDATE SET {changes}"
        self._wake = f"UPDATE runs SET wake_at = ? WHERE namespace = {namespace_id:d} AND key = ?"
        self._term = f"INSERT {insert('attributes', 2)}"
        self._part = (
            f"INSERT {insert('parts', 3)} ON CONFLICT (namespace, run, part) DO UPDATE SET state = excluded.state"
        )
        self._chunk = f"REPLACE {insert('chunks', 3)}"
        self._receipt = f"REPLACE {insert('receipts', 2)}"
        self._task = f"REPLACE {insert('tasks', 6)}"
        self._document = (
            f"INSERT {insert('documents', 3)} ON CONFLICT (namespace, kind, name) DO UPDATE SET body = excluded.body"
        )
        self._drop_terms = delete("attributes", "run = ?")
        self._drop_part = delete("parts", "run = ? AND part = ?")
        self._drop_task = delete("tasks", "lane = ? AND ticket = ?")
        self._drop_document = delete("documents", "kind = ? AND name = ?")
        self._drop_run = [delete(table, "run = ?") for table in ("attributes", "parts", "chunks", "receipts")]
        self._drop_run.append(delete("runs", "key = ?"))

    def apply(self, connection: sqlite3.Connection, batch: Batch) -> None:
        write = connection.executemany
        if batch.runs:
            write(self._run, batch.runs)
        if batch.wakes:
            write(self._wake, [(wake_at, run) for run, wake_at in batch.wakes])
        if batch.attributes:
            write(self._drop_terms, [(run,) for run, _ in batch.attributes])
            write(self._term, keys.terms(batch.attributes))
        if batch.parts:
            write(self._part, batch.parts)
        if batch.dropped_parts:
            write(self._drop_part, batch.dropped_parts)
        if batch.chunks:
            write(self._chunk, batch.chunks)
        if batch.receipts:
            write(self._receipt, keys.receipts(batch.receipts))
        if batch.tasks:
            write(self._task, batch.tasks)
        if batch.dropped_tasks:
            write(self._drop_task, batch.dropped_tasks)
        if batch.documents:
            write(self._document, batch.documents)
        if batch.dropped_documents:
            write(self._drop_document, batch.dropped_documents)
        if batch.dropped_runs:
            for statement in self._drop_run:
                write(statement, zip(batch.dropped_runs))
