"""A namespace's small records, such as settings and schedules. All are read when it opens."""

from collections.abc import Iterable
from typing import TypeVar

from perdure_operator.history import codec
from perdure_operator.stores.contract import Batch

T = TypeVar("T")


class Documents:
    def __init__(self, stored: Iterable[tuple[str, str, bytes]]) -> None:
        self._stored: dict[str, dict[str, bytes]] = {}
        for kind, name, body in stored:
            self._stored.setdefault(kind, {})[name] = body
        self._changes: dict[tuple[str, str], object | None] = {}

    def take(self, kind: str, of: type[T]) -> dict[str, T]:
        """Once for each kind, by the part of the service that keeps it."""
        return {name: codec.decode(body, of) for name, body in self._stored.pop(kind, {}).items()}

    def put(self, kind: str, name: str, value: object) -> None:
        """It is encoded at the commit, as it is by then."""
        self._changes[kind, name] = value

    def drop(self, kind: str, name: str) -> None:
        self._changes[kind, name] = None

    def save(self, batch: Batch) -> None:
        for (kind, name), value in self._changes.items():
            if value is None:
                batch.dropped_documents.append((kind, name))
            else:
                batch.documents.append((kind, name, codec.encode(value)))
        self._changes = {}
