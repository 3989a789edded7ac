"""`perdure dev`, but on the ConfigMaps of a Kubernetes namespace."""

import asyncio

import click
import uvloop

from perdure_operator.api.server import serve
from perdure_operator.stores.configmaps import open_configmap_store


@click.command()
@click.argument("namespace")
@click.option("--grpc-port", type=int, required=True)
@click.option("--http-port", type=int, required=True)
def main(namespace: str, grpc_port: int, http_port: int) -> None:
    async def serve_forever() -> None:
        store = await open_configmap_store(namespace)
        async with serve(store, host="127.0.0.1", grpc_port=grpc_port, http_port=http_port):
            await asyncio.Future()

    uvloop.run(serve_forever())


if __name__ == "__main__":
    main()
