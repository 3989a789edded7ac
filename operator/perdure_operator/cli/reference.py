"""Writes the reference in docs/cli.md from the commands: `python -m perdure_operator.cli.reference`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from perdure_operator.cli import main
from perdure_operator.cli.target import TARGET_OPTIONS

PAGE = Path(__file__).parents[3] / "docs" / "cli.md"

_MARK = "<!-- The rest is written by `python -m perdure_operator.cli.reference`. -->\n"


def with_reference(page: str) -> str:
    root = click.Context(main, info_name="perdure")
    return "\n".join([page.partition(_MARK)[0] + _MARK, *_sections(main, root)])


def _sections(group: click.Group, parent: click.Context) -> Iterator[str]:
    for name in group.list_commands(parent):
        _, command, _ = group.resolve_command(parent, [name])
        assert command
        ctx = click.Context(command, parent, name)
        usage = [piece for piece in command.collect_usage_pieces(ctx) if piece != "[OPTIONS]"]
        yield f"### {' '.join([ctx.command_path, *usage])}\n"
        yield from map(_paragraph, inspect.cleandoc(command.help or "").split("\n\n"))
        options = [each for each in command.params if isinstance(each, click.Option) and each not in TARGET_OPTIONS]
        records = [option.get_help_record(ctx) for option in options]
        if rows := [f"| `{_cell(record[0])}` | {_cell(record[1])} |\n" for record in records if record]:
            yield "| Option | Meaning |\n| --- | --- |\n" + "".join(rows)
        if isinstance(command, click.Group):
            yield from _sections(command, ctx)


def _paragraph(text: str) -> str:
    return f"```{text[1:]}\n```\n" if text.startswith("\b") else f"{text}\n"


def _cell(text: str) -> str:
    return re.sub(r"\s+", " ", text).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(with_reference(PAGE.read_text()))
