"""A server for several tenants, whose token is their namespace: `python -m bench.replica STORE GRPC_PORT HTTP_PORT`."""

import asyncio
import sys

from perdure_operator.api.permits import Finding
from perdure_operator.api.security import Security
from perdure_operator.api.server import serve
from perdure_operator.cli.serving import run
from perdure_operator.history.callers import GRANTABLE, Caller
from perdure_operator.stores.urls import opened_store


class Tenants:
    async def review(self, token: str, scope: str) -> Finding:
        return Finding(Caller(f"system:serviceaccount:{token}:bench", GRANTABLE if scope == token else frozenset()))


async def exists(namespace: str) -> bool:
    return True


async def main(stop: asyncio.Event) -> None:
    url, grpc_port, http_port = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    async with (
        opened_store(url) as store,
        serve(store, grpc_port=grpc_port, http_port=http_port, provisioned=exists, security=Security(Tenants())),
    ):
        await stop.wait()


if __name__ == "__main__":
    run(main)
