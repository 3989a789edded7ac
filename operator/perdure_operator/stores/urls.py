"""Opens the store that a URL names, and imports no driver but that one's."""

from pathlib import Path

from perdure_operator.stores.contract import StoreRefused
from perdure_operator.stores.portable import PortableStore


def sqlite_path(url: str) -> Path | None:
    path = url.removeprefix("sqlite:///")
    return None if path in (url, "", ":memory:") else Path(path)


async def open_store(url: str) -> PortableStore:
    if (path := sqlite_path(url)) or url == "sqlite:///:memory:":
        from perdure_operator.stores.sqlite import SqliteStore

        return SqliteStore(path)
    if url.startswith("configmaps://"):
        try:
            from perdure_operator.stores.configmaps import open_configmap_url
        except ModuleNotFoundError as error:
            raise StoreRefused(f"The ConfigMap store needs `pip install 'perdure[operator]'`: {error}.") from error

        return await open_configmap_url(url)
    # The URL is not repeated, because it may hold a password.
    raise StoreRefused(
        "A store's URL must be sqlite:///relative/file, sqlite:////absolute/file, "
        "postgresql://user@host/database or configmaps://namespace."
    )
