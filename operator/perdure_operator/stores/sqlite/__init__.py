"""The embedded store: any number of namespaces in one SQLite file, which one server has to itself."""

from perdure_operator.stores.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
