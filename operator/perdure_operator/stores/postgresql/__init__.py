"""The store for volume: any number of namespaces and replicas in one PostgreSQL database, in the schema `perdure`."""

from perdure_operator.stores.postgresql.store import PostgresqlStore

__all__ = ["PostgresqlStore"]
