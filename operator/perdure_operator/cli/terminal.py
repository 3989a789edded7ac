"""The one way to the terminal. A character that could steer it is shown as an escape."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

from perdure.escapes import harmless


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    MISTAKE = 2
    CANCELLED = 3
    TERMINATED = 4
    TIMED_OUT = 5
    STILL_WAITING = 6
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class Stop(click.ClickException):
    """Ends the command with one line, which should give the cause and the remedy."""

    def __init__(self, message: str, code: Exit = Exit.MISTAKE) -> None:
        super().__init__(one_line(message))
        self.exit_code = code  # type: ignore[misc]


def one_line(text: str) -> str:
    return harmless(text).replace("\n", "\\n")


def say(text: str, end: str = "\n") -> None:
    print(harmless(text), end=end, flush=True)  # Unlike click.echo, it goes above a progress bar.


def remark(text: str) -> None:
    """For the person, and out of a script's way."""
    click.echo(one_line(text), err=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def is_watched() -> bool:
    return sys.stdout.isatty()


@contextmanager
def progress(label: str, total: int | None, *, wanted: bool = True) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes the amount done so far. The bar is drawn on a terminal only, and leaves no trace."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda done: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.completed:,}" if total is None else "{task.completed:,}/{task.total:,}"),
        bars.TimeElapsedColumn() if total is None else bars.TimeRemainingColumn(),
    )
    terminal = Console(stderr=True, soft_wrap=True)
    with bars.Progress(*columns, console=terminal, transient=True, redirect_stdout=is_watched()) as bar:
        task = bar.add_task(one_line(label), total=total)
        yield lambda done: bar.update(task, completed=done)
