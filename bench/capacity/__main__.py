"""Runs each scenario once, on an empty store of each kind."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import click
import uvloop

from bench import servers
from bench.capacity import crowds, loads
from bench.processes import ROOT
from bench.report import Table, write_into
from bench.systems import SYSTEMS

SCENARIOS = {
    "sleepers": crowds.sleepers,
    "backlog": crowds.backlog,
    "timers": crowds.timers,
    "idle": crowds.idle,
    "overload": loads.overload,
    "soak": loads.soak,
}
STORES = ("sqlite", "postgresql")


@contextmanager
def empty_store(kind: str) -> Iterator[str]:
    if kind == "postgresql":
        with servers.postgresql() as (url, _):
            yield url
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/perdure.db"


async def measure(name: str, kind: str, size: float, table: Table) -> None:
    with empty_store(kind) as url:
        system = replace(SYSTEMS[kind], start_server=partial(servers.perdure, url))  # Each start finds the same store.
        async for metric, value in SCENARIOS[name](system, size):
            click.echo(f"  {kind}: {metric.name}: {value:,.2f} {metric.unit}", err=True)
            table.add(replace(metric, better=None), kind, value)


@click.command()
@click.argument("chosen", nargs=-1, type=click.Choice(list(SCENARIOS)), metavar="[SCENARIO]...")
@click.option("--on", "kinds", multiple=True, type=click.Choice(STORES), default=STORES, show_default=True)
@click.option("--size", default=0.05, show_default=True, type=click.FloatRange(min=0.001), help="1 is the full size.")
@click.option("--docs", is_flag=True, help="Also write the table into docs/performance.md.")
def main(chosen: Sequence[str], kinds: Sequence[str], size: float, docs: bool) -> None:
    """Measures Perdure at scale: sleepers, backlog, timers, idle and overload, or those named.

    The full size is a million runs. `soak` runs only if it is named, and at the full size lasts an hour.
    """
    table = Table()
    for name in chosen or [name for name in SCENARIOS if name != "soak"]:
        for kind in kinds:
            uvloop.run(measure(name, kind, size, table))
    click.echo(table)
    if docs:
        write_into(ROOT / "docs/performance.md", "capacity", table)


if __name__ == "__main__":
    main(prog_name="python -m bench.capacity")
