"""`perdure dev`."""

import asyncio

import click

from perdure_operator.cli.serving import limits_option, run
from perdure_operator.engine.limits import Limits

_PORT = click.IntRange(0, 65535)


@click.command()
@click.option("--store", default="sqlite:///perdure.db", show_default=True, help="sqlite:///PATH or postgresql://...")
@click.option("--grpc-port", default=7233, type=_PORT, show_default=True, help="For Temporal's SDKs and tools.")
@click.option("--http-port", default=8233, type=_PORT, show_default=True, help="For Perdure's SDK.")
@limits_option
def dev(store: str, grpc_port: int, http_port: int, limits: Limits) -> None:
    """Run a server on this machine, with the namespace `default`."""
    from perdure_operator.api.server import CannotListen, check_ports, serve
    from perdure_operator.stores.contract import StoreError
    from perdure_operator.stores.urls import opened_store

    async def main(stop: asyncio.Event) -> None:
        async with (
            opened_store(store) as opened,
            serve(opened, grpc_port=grpc_port, http_port=http_port, limits=limits) as server,
        ):
            if trouble := server.service.partitions["default"].trouble:
                raise click.ClickException(trouble)
            click.echo(f"Perdure is ready.\n  Perdure SDK:    {server.url}\n  Temporal SDKs:  {server.address}")
            await stop.wait()

    try:
        check_ports("127.0.0.1", grpc_port, http_port)  # Before a new store's file is made.
        run(main)
    except (StoreError, CannotListen) as error:
        raise click.ClickException(str(error)) from error
