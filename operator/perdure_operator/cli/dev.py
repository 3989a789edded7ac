"""`perdure dev`."""

import asyncio
import os

import click

from perdure_operator.cli.serving import limits_option, run
from perdure_operator.engine.limits import Limits

_PORT = click.IntRange(0, 65535)
_SHORTEST_TOKEN = 16


@click.command()
@click.option("--store", default="sqlite:///perdure.db", show_default=True, help="sqlite:///PATH or postgresql://...")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs $PERDURE_API_KEY.")
@click.option("--grpc-port", default=7233, type=_PORT, show_default=True, help="For Temporal's SDKs and tools.")
@click.option("--http-port", default=8233, type=_PORT, show_default=True, help="For Perdure's SDK.")
@limits_option
def dev(store: str, host: str, grpc_port: int, http_port: int, limits: Limits) -> None:
    """Run a server on this machine, with the namespace `default`.

    If PERDURE_API_KEY is set, every caller must present it.
    """
    from perdure_operator.api.origins import is_loopback
    from perdure_operator.api.permits import OneToken
    from perdure_operator.api.security import Security
    from perdure_operator.api.server import CannotListen, check_ports, serve
    from perdure_operator.console.app import mount
    from perdure_operator.stores.contract import StoreError
    from perdure_operator.stores.urls import opened_store

    token = os.environ.get("PERDURE_API_KEY", "").strip()
    if not is_loopback(host) and len(token) < _SHORTEST_TOKEN:
        raise click.ClickException(
            f"On {host or 'every address'}, other machines could call this server, so it needs a token of "
            f"{_SHORTEST_TOKEN} characters or more: export PERDURE_API_KEY=$(openssl rand -hex 16)"
        )
    security = Security(OneToken(token) if token else None)

    async def main(stop: asyncio.Event) -> None:
        async with (
            opened_store(store) as opened,
            serve(
                opened,
                host=host,
                grpc_port=grpc_port,
                http_port=http_port,
                limits=limits,
                security=security,
                mount=mount,
            ) as server,
        ):
            if trouble := server.service.partitions["default"].trouble:
                raise click.ClickException(trouble)
            click.echo(f"Perdure is ready.\n  Perdure SDK:    {server.url}\n  Temporal SDKs:  {server.address}")
            click.echo(f"  Console:        {server.url}/")
            if token:
                click.echo("Callers need the token in PERDURE_API_KEY.")
            await stop.wait()

    try:
        check_ports(host, grpc_port, http_port)  # Before a new store's file is made.
        run(main)
    except (StoreError, CannotListen) as error:
        raise click.ClickException(str(error)) from error
