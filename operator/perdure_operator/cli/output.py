"""The option -o, and the forms that it chooses between."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import click

from perdure_operator.cli.documents import as_json, as_yaml
from perdure_operator.cli.tables import Table
from perdure_operator.cli.terminal import one_line, remark, say

Form = Literal["json", "yaml"] | None
Record = dict[str, Any]

output_option = click.option(
    "--output", "-o", "form", type=click.Choice(["json", "yaml"]), help="For scripts, in place of text for people."
)


def print_value(form: Form, value: object) -> None:
    say(as_yaml(value) if form == "yaml" else as_json(value))


def confirm(form: Form, sentence: str, **record: object) -> None:
    """Says what a command has done."""
    if form:
        print_value(form, record)
    else:
        say(one_line(sentence))


class Listing:
    """Prints a list a page at a time, so that it may be longer than memory."""

    def __init__(self, form: Form, columns: dict[str, Callable[[Record], object]]) -> None:
        self._form, self._columns = form, columns.values()
        self._table = Table(*columns)
        self.count = 0

    def add(self, records: Sequence[Record]) -> None:
        if not records:
            return
        if self._form == "json":
            say(("," if self.count else "[") + as_json(records)[1:-2], end="")  # Without its own brackets.
        elif self._form == "yaml":
            print_value(self._form, records)
        else:
            self._table.print([column(record) for column in self._columns] for record in records)
        self.count += len(records)

    def end(self, if_empty: str) -> None:
        if not self._form and not self.count:
            remark(if_empty)
        elif self._form and not self.count:
            say("[]")
        elif self._form == "json":
            say("\n]")
