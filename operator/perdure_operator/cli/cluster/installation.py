"""Finds the operator, its CA and a token, and opens a way to it. docs/cli.md lists the rights that each step takes."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

from perdure_operator.api import tunnel
from perdure_operator.cli.cluster.api import ApiServer, Refusal
from perdure_operator.cli.terminal import Stop

# It belongs to the whole cluster, so no tenant can make one that leads to an operator of their own.
_BINDING = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/perdure"
_ACCOUNTS = ("perdure-admin", "perdure-edit", "perdure-view")
_TOKEN_SECONDS = 600  # The least that Kubernetes allows.
_NOT_OURS = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class Installation(NamedTuple):
    namespace: str
    ca: str

    @property
    def server_name(self) -> str:
        return f"perdure.{self.namespace}.svc"


async def find_installation(api: ApiServer) -> Installation:
    try:
        namespace = (await api.request("GET", _BINDING))["subjects"][0]["namespace"]
    except Refusal as refusal:
        if refusal.status not in _NOT_OURS:  # The right to look comes with the chart.
            raise
        raise Stop(
            f"Perdure is not installed on the cluster of context {api.context.name}. "
            "Install its chart, or choose another cluster with --context."
        ) from None
    published = await api.request("GET", f"/api/v1/namespaces/{namespace}/configmaps/perdure-ca")
    return Installation(namespace, published["data"]["ca.crt"])


class Tokens:
    """Called, it gives a token of the strongest ServiceAccount that the user may act as."""

    def __init__(self, api: ApiServer, installation: Installation, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        # The chart's own comes first: whoever may use it has every right, whichever accounts a tenant has made.
        self._accounts = [(installation.namespace, _ACCOUNTS[0]), *((namespace, name) for name in _ACCOUNTS)]
        self._token, self._renew_at = "", 0.0

    async def __call__(self) -> str:
        if time.time() >= self._renew_at:  # The wall clock, which goes on while a laptop sleeps.
            self._token, self._renew_at = await self._request(), time.time() + _TOKEN_SECONDS / 2
        return self._token

    async def _request(self) -> str:
        request = {"spec": {"audiences": ["perdure"], "expirationSeconds": _TOKEN_SECONDS}}
        for namespace, name in self._accounts:
            path = f"/api/v1/namespaces/{quote(namespace, safe='')}/serviceaccounts/{name}/token"
            try:
                return str((await self._api.request("POST", path, request))["status"]["token"])
            except Refusal as refusal:
                if refusal.status not in _NOT_OURS:
                    raise
        namespace = self._namespace
        raise Stop(
            f"You can get a token for none of {', '.join(_ACCOUNTS)} in namespace {namespace}. Check -n, or have its "
            f"administrator run: kubectl -n {namespace} create serviceaccount perdure-edit; kubectl -n {namespace} "
            f"create rolebinding perdure-edit --clusterrole=perdure-edit --serviceaccount={namespace}:perdure-edit"
        )


class Tunnel:
    """A port on loopback that leads to the operator's. Each connection goes to a replica that is ready just then."""

    def __init__(self, api: ApiServer, installation: Installation) -> None:
        self._api, self._namespace = api, installation.namespace
        self._carriers: set[asyncio.Task[None]] = set()
        self.url = ""
        self.trouble: Stop | None = None  # Why the last connection could not be made. Its caller sees only a hang-up.

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            with closing(server):
                yield
        finally:
            for carrier in self._carriers:
                carrier.cancel()
            await asyncio.gather(*self._carriers, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._carriers.add(carrier := asyncio.create_task(self._carry(reader, writer)))
        carrier.add_done_callback(self._carriers.discard)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        path = f"/api/v1/namespaces/{self._namespace}/services/https:perdure:http/proxy{tunnel.PATH}"
        with closing(writer):
            try:
                socket = await self._api.web_socket(path)
            except Stop as trouble:
                is_down = isinstance(trouble, Refusal) and trouble.status >= HTTPStatus.INTERNAL_SERVER_ERROR
                down = f"The API server cannot reach the operator. See `kubectl get pods -n {self._namespace}`."
                self.trouble = Stop(down) if is_down else trouble
            else:
                self.trouble = None
                await tunnel.splice(socket, reader, writer)
