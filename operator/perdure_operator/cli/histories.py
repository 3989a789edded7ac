"""`perdure histories`: what an administrator can do with history whose namespace is gone."""

import asyncio
from collections.abc import Awaitable, Callable
from operator import methodcaller
from pathlib import Path

import click

from perdure_operator.cli.groups import Group
from perdure_operator.cli.output import Form, Listing, Record, output_option
from perdure_operator.cli.terminal import Stop, say
from perdure_operator.controllers.kube.client import Kube, KubeError
from perdure_operator.controllers.tenancy.aside import SetAside
from perdure_operator.stores.contract import StoreError, StoreRefused
from perdure_operator.stores.histories import History, names_of
from perdure_operator.stores.urls import opened_store

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

Run = Callable[[Callable[[SetAside], Awaitable[None]]], None]


@click.group(cls=Group)
@click.option(
    "--store", envvar="PERDURE_STORE", metavar="URL", help="The operator's store. By default, its ConfigMaps."
)
@click.option(
    "--operator-namespace",
    "home",
    default=lambda: _POD_NAMESPACE.read_text() if _POD_NAMESPACE.exists() else "perdure-system",
    help="Where Perdure is installed.",
)
@click.pass_context
def histories(context: click.Context, store: str | None, home: str) -> None:
    """Look after history that was set aside when its namespace was deleted.

    It needs no option in the operator's pod: kubectl -n perdure-system exec deploy/perdure -- perdure histories list
    """

    async def connected(work: Callable[[SetAside], Awaitable[None]]) -> None:
        try:
            async with Kube.connect() as kube, opened_store(store or f"configmaps://{home}") as opened:
                await work(SetAside(kube, home, opened))
        except (KubeError, StoreError) as error:
            raise Stop(str(error)) from error

    context.obj = lambda work: asyncio.run(connected(work))


@histories.command("list")
@output_option
@click.pass_obj
def list_histories(run: Run, form: Form) -> None:
    """List what is set aside."""

    async def work(set_aside: SetAside) -> None:
        columns = {"HISTORY": "history", "SINCE": "since", "OPEN": "openRuns", "CLOSED": "closedRuns", "NOTE": "note"}
        listing = Listing(form, {heading: methodcaller("get", key) for heading, key in columns.items()})
        listing.add([await _record(set_aside, history) for history in await set_aside.histories()])
        listing.end("No history is set aside.")

    run(work)


@histories.command()
@click.argument("history")
@click.pass_obj
def attach(run: Run, history: str) -> None:
    """Serve HISTORY in its namespace again, to whoever has rights there now.

    The namespace's name is enough, if only one of its histories is set aside.
    """

    async def work(set_aside: SetAside) -> None:
        chosen = await _choose(set_aside, history)
        displaced = await set_aside.attach(chosen)
        say(f"Attached {chosen.name}. Namespace {chosen.namespace} serves it within seconds.")
        if displaced:
            say(f"{displaced.name}, which it had until now, is set aside.")

    run(work)


@histories.command()
@click.argument("history")
@click.option("--with-open-runs", is_flag=True, help="Even if it has open runs, or cannot be read.")
@click.pass_obj
def delete(run: Run, history: str, with_open_runs: bool) -> None:
    """Delete HISTORY for good, with its runs and schedules."""

    async def work(set_aside: SetAside) -> None:
        chosen = await _choose(set_aside, history)
        if not with_open_runs and (count := (await set_aside.contents(chosen)).open_runs):
            raise Stop(f"{chosen.name} has open runs: {count}. To lose them, add --with-open-runs.")
        await set_aside.delete(chosen)
        say(f"Deleted {chosen.name}.")

    run(work)


async def _choose(set_aside: SetAside, wanted: str) -> History:
    names = [history.name for history in await set_aside.histories()]
    matches = [wanted] if wanted in names else names_of(wanted, names)
    if len(matches) > 1:
        raise Stop(f"Namespace {wanted} has several histories set aside. Name one of {', '.join(matches)}.")
    if matches[0] not in names:
        raise Stop(f"No history of the name {wanted!r} is set aside. See `perdure histories list`.")
    return History.named(matches[0])


async def _record(set_aside: SetAside, history: History) -> Record:
    record: Record = {"history": history.name, "namespace": history.namespace, "since": await set_aside.since(history)}
    try:
        contents = await set_aside.contents(history)
    except StoreRefused as error:
        return record | {"note": str(error)}
    return record | {"openRuns": contents.open_runs, "closedRuns": contents.closed_runs}
