"""The API server, as the kubeconfig's user."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec

from perdure_operator.api.origins import is_loopback
from perdure_operator.cli.cluster.credentials import Credentials, credentials_of
from perdure_operator.cli.cluster.kubeconfig import Context
from perdure_operator.cli.terminal import Stop

_TIMEOUT = aiohttp.ClientTimeout(total=40, connect=10)  # The Service proxy gives up after 30 s, and says why.
_REMEDIES: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: " Sign in again, as for kubectl.",
    HTTPStatus.FORBIDDEN: " Ask the cluster's administrator for that right.",
}

T = TypeVar("T")


class Refusal(Stop):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ApiServer:
    def __init__(self, context: Context, session: aiohttp.ClientSession, credentials: Credentials) -> None:
        self.context = context
        self._session = session
        self._credentials = credentials

    @classmethod
    @asynccontextmanager
    async def connect(cls, context: Context) -> AsyncIterator[Self]:
        credentials = credentials_of(context)
        async with aiohttp.ClientSession(timeout=_TIMEOUT) as session:
            yield cls(context, session, credentials)

    async def request(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        async def send(url: str, headers: list[tuple[str, str]], **options: Any) -> Any:
            headers = [*headers, ("Content-Type", f"application/{'merge-patch+' * (method == 'PATCH')}json")]
            data = body and msgspec.json.encode(body)
            async with self._session.request(method, url, data=data, headers=headers, **options) as response:
                if response.ok:
                    return await response.json()
                reason = (await response.json()).get("message") if "json" in response.content_type else response.reason
                raise self._refusal(response.status, str(reason))

        return await self._attempt(send, path)

    async def web_socket(self, path: str) -> aiohttp.ClientWebSocketResponse:
        async def send(url: str, **options: Any) -> aiohttp.ClientWebSocketResponse:
            try:
                socket: aiohttp.ClientWebSocketResponse = await self._session.ws_connect(url, **options)
            except aiohttp.WSServerHandshakeError as error:
                raise self._refusal(error.status, f"HTTP {error.status} for {path}") from None
            return socket

        return await self._attempt(send, path)

    async def _attempt(self, send: Callable[..., Awaitable[T]], path: str, *, may_renew: bool = True) -> T:
        cluster, (tls, headers) = self.context.cluster, self._credentials
        url = cluster.server.rstrip("/") + path
        try:
            proxy, name = cluster.proxy_url or _proxy_for(url), cluster.tls_server_name or None
            return await send(url, headers=headers, ssl=tls, proxy=proxy, server_hostname=name)
        except Refusal as refusal:
            if refusal.status != HTTPStatus.UNAUTHORIZED or not may_renew:
                raise
        except (aiohttp.ClientError, OSError, ValueError) as error:
            reason = "nothing is listening" if _is_closed(error) else str(error) or "it did not answer in time"
            raise Stop(
                f"Cannot reach the cluster of context {self.context.name} at {cluster.server}: {reason}. "
                "Check the network, or choose another with --context."
            ) from None
        self._credentials = await asyncio.to_thread(credentials_of, self.context)  # A long wait outlasts a token.
        return await self._attempt(send, path, may_renew=False)

    def _refusal(self, status: int, reason: str) -> Refusal:
        remedy = _REMEDIES.get(status, "")
        return Refusal(f"The cluster of context {self.context.name} refused: {reason.rstrip('.')}.{remedy}", status)


def _proxy_for(url: str) -> str | None:
    """From HTTPS_PROXY and NO_PROXY. aiohttp's own reading of them would also send passwords from ~/.netrc."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    return None if is_loopback(host) or proxy_bypass(host) else getproxies().get(parts.scheme)


def _is_closed(error: Exception) -> bool:
    return isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, ConnectionRefusedError)
