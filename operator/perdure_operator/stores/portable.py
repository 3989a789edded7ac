"""What a store offers besides the contract, so that a namespace can move: its rows as they are, and a hold."""

from collections.abc import AsyncGenerator, AsyncIterable
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from perdure_operator.stores.contract import RunRow, Store, StoreRefused, TaskRow


class Table(NamedTuple):
    """Every store has these columns, in this order, after the one that holds the namespace's id."""

    name: str
    columns: tuple[str, ...]
    page_rows: int  # Few, where a row can hold megabytes.


TABLES = (
    Table("runs", RunRow._fields, 2000),
    Table("attributes", ("run", "term"), 2000),
    Table("parts", ("run", "part", "state"), 100),
    Table("chunks", ("run", "last_event_id", "events"), 100),
    Table("receipts", ("request", "run"), 2000),
    Table("tasks", TaskRow._fields, 2000),
    Table("documents", ("kind", "name", "body"), 100),
)


class Page(NamedTuple):
    table: Table
    rows: list[tuple[Any, ...]]


class Hold(NamedTuple):
    """A namespace's part in its latest move. Servers open it only once it has arrived, so never at both ends."""

    stage: Literal["leaving", "left", "arriving", "arrived"]
    move_id: str


class PortableStore(Store, Protocol):
    async def hold_of(self, namespace: str) -> Hold | None:
        """The namespace must exist."""

    async def set_hold(self, namespace: str, hold: Hold | None) -> None:
        """Fences the owner, and creates the namespace if it is new."""

    def export(self, namespace: str) -> AsyncGenerator[Page]:
        """All rows as of one moment, in no order and no empty page. It fences nobody, and heeds no hold."""

    async def replace(self, namespace: str, pages: AsyncIterable[Page]) -> None:
        """Swaps all the rows of a held namespace for these, or changes nothing."""

    async def delete(self, namespace: str) -> None:
        """Fences the owner, and removes every trace of the namespace. If it is interrupted, do it again."""


def encode_hold(hold: Hold | None) -> str:
    return msgspec.json.encode(hold).decode()


def decode_hold(text: str) -> Hold | None:
    return msgspec.json.decode(text, type=Hold | None)


def refuse_if_held(namespace: str, hold: Hold | None) -> None:
    if hold is None or hold.stage == "arrived":
        return
    if hold.stage == "left":
        raise StoreRefused(f"Namespace {namespace!r} has been moved to another store. Serve it from that one.")
    raise StoreRefused(
        f"Namespace {namespace!r} is being moved {'out of' if hold.stage == 'leaving' else 'into'} this store. "
        "If `perdure migrate` was interrupted, run it again."
    )
