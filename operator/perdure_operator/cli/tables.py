"""Text for people: columns as kubectl prints them, one line for each row, so that grep and awk work on them too."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from rich.cells import cell_len

from perdure_operator.cli.terminal import one_line, say
from perdure_operator.narration.text import duration, moment

_GAP = 3


class Table:
    """Prints rows as they come. A column widens when a later batch needs it to."""

    def __init__(self, *headings: str, widths: Sequence[int] = ()) -> None:
        self._pending = [list(headings)]
        self._widths = list(widths) or [0] * len(headings)

    def print(self, rows: Iterable[Sequence[object]]) -> None:
        if not (batch := [[_cell(value) for value in row] for row in rows]):
            return
        batch, self._pending = self._pending + batch, []
        for column, cells in enumerate(zip(*batch, strict=True)):
            self._widths[column] = max(self._widths[column], *map(_width, cells))
        say("\n".join(map(self._line, batch)))

    def _line(self, cells: list[str]) -> str:
        padded = (cell + " " * (width + _GAP - _width(cell)) for cell, width in zip(cells, self._widths, strict=True))
        return "".join(padded).rstrip()


def print_facts(facts: Mapping[str, object]) -> None:
    """One on each line. A list takes a line for each item, and what is empty is left out."""
    width = max(map(len, facts)) + _GAP
    for name, value in facts.items():
        for number, item in enumerate(value if isinstance(value, list) else [value]):
            if item not in (None, ""):
                say(("" if number else f"{name}:").ljust(width) + _cell(item))


def relative(time: datetime) -> str:
    seconds = round((datetime.now(UTC) - time).total_seconds())
    return f"in {duration(-seconds)}" if seconds < 0 else f"{duration(seconds)} ago" if seconds else "just now"


def when(time: datetime | None) -> str | None:
    return f"{moment(time)} ({relative(time)})" if time else None


def _cell(value: object) -> str:
    return "-" if value is None else one_line(moment(value) if isinstance(value, datetime) else str(value))


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() else cell_len(cell)
