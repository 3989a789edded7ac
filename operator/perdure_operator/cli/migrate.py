"""`perdure migrate` moves namespaces between stores, and makes and restores backups."""

import asyncio
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from perdure_operator.cli.terminal import counted, progress, remark, say

if TYPE_CHECKING:
    from perdure_operator.stores.migration import Step, Tally

_REPORT_SECONDS = 2.0


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("--namespace", "-n", "namespaces", multiple=True, help="Only this namespace. May be repeated.")
@click.option("--copy", is_flag=True, help="Leave the source as it is, and serving. This makes or restores a backup.")
@click.option("--replace", is_flag=True, help="Discard what the target already holds in these namespaces.")
def migrate(source: str, target: str, namespaces: tuple[str, ...], copy: bool, replace: bool) -> None:
    """Move namespaces, with their runs in flight, from one store to another.

    SOURCE and TARGET are sqlite:///FILE, postgresql://USER@HOST/DATABASE or configmaps://KUBERNETES_NAMESPACE.
    The copy is verified, and the source then refuses to serve what has moved. After an interruption, run it again.
    """
    from perdure_operator.stores.contract import StoreError
    from perdure_operator.stores.urls import keeps_nothing, sqlite_path

    if source == target:
        raise click.UsageError("The source and the target are the same store.")
    if keeps_nothing(target):
        raise click.UsageError("The target keeps nothing. Name a file.")
    if (path := sqlite_path(source)) and not path.exists():
        raise click.UsageError(f"The source {path} does not exist.")
    try:
        asyncio.run(_migrate(source, target, namespaces, copy=copy, replace=replace))
    except StoreError as error:
        raise click.ClickException(str(error)) from error


async def _migrate(source_url: str, target_url: str, wanted: tuple[str, ...], *, copy: bool, replace: bool) -> None:
    from perdure_operator.stores.histories import names_of
    from perdure_operator.stores.migration import Migration
    from perdure_operator.stores.urls import opened_store

    async with opened_store(source_url) as source:
        stored = await source.namespaces()
        if not (namespaces := [name for each in wanted for name in names_of(each, stored)] or stored):
            raise click.ClickException("The source holds no namespace. Check its URL.")
        async with opened_store(target_url) as target:
            migrations = [Migration(source, target, name, copy, replace) for name in namespaces]
            for migration in migrations:  # A refusal should not leave the namespaces split between the stores.
                await migration.check()
            for migration in migrations:
                with progress(f"{migration.namespace}: runs copied, then verified", None) as advance:
                    migration.report = _Progress(migration.namespace, advance)
                    tally = await migration.run()
                done = "copied" if copy else "moved"
                outcome = f"{done} and verified {_amount(tally)}" if tally else f"already {done}"
                say(f"{migration.namespace}: {outcome}")


class _Progress:
    """Moves the bar on a terminal, and writes a line now and then to anything else, such as a Job's log."""

    def __init__(self, namespace: str, advance: Callable[[int], None]) -> None:
        self._namespace = namespace
        self._advance = advance
        self._reported_at = time.monotonic()

    def __call__(self, step: "Step", tally: "Tally") -> None:
        if sys.stderr.isatty():
            self._advance(tally.runs)
        elif (now := time.monotonic()) >= self._reported_at + _REPORT_SECONDS:
            self._reported_at = now
            remark(f"{self._namespace}: {step}, {_amount(tally)} so far")


def _amount(tally: "Tally") -> str:
    return f"{counted(tally.runs, 'run')} ({tally.bytes / (1 << 20):,.1f} MiB)"
