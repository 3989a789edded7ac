"""Opens the store that a URL names, and imports no driver but that one's."""

from pathlib import Path

from perdure_operator.stores.contract import Store, StoreRefused


async def open_store(url: str) -> Store:
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        from perdure_operator.stores.sqlite import SqliteStore

        return SqliteStore(Path(rest[1:]))
    # The URL is not repeated, because it may hold a password.
    raise StoreRefused(
        "A store's URL must be sqlite:///relative/file, sqlite:////absolute/file or postgresql://user@host/database."
    )
