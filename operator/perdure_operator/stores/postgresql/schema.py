"""Creates the schema, or brings it up to date. One that is not ours, or is newer than we are, is left as it was."""

from importlib import resources

from perdure_operator.stores.contract import StoreRefused
from perdure_operator.stores.postgresql.database import Session

FORMAT_VERSION = 1  # The file format_N.sql leads from the version before to N.

_LOCK = int.from_bytes(b"Perdure")


async def prepare(session: Session) -> None:
    encoding, database = await session.fetchval("SELECT (getdatabaseencoding()::text, current_database()::text)")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreRefused(f"Database {database!r} has the encoding {encoding}. Create one with ENCODING 'UTF8'.")
    async with session.transaction():
        await session.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)
        version = await _version(session, database)
        if version > FORMAT_VERSION:
            raise StoreRefused(
                f"Database {database!r} has format {version}, "
                f"which is newer than our {FORMAT_VERSION}. Upgrade Perdure."
            )
        for step in range(version + 1, FORMAT_VERSION + 1):
            await session.execute(resources.files(__package__).joinpath(f"format_{step}.sql").read_text())


async def _version(session: Session, database: str) -> int:
    # These read the catalog itself: a session's cache of it may predate the wait for the lock.
    schema = await session.fetchval("SELECT oid FROM pg_namespace WHERE nspname = 'perdure'")
    if schema is None:  # IF NOT EXISTS would need the right to create one even where an administrator has.
        await session.execute("CREATE SCHEMA perdure")
        return 0
    tables = {name for (name,) in await session.fetch("SELECT relname FROM pg_class WHERE relnamespace = $1", schema)}
    if not tables:
        return 0
    if not {"format", "namespaces"} <= tables:
        raise StoreRefused(f"The schema `perdure` of database {database!r} holds something else. Use another database.")
    return int(await session.fetchval("SELECT version FROM perdure.format"))
