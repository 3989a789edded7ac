"""A client's end of the stream. It batches calls, reconnects by itself, and sends again what went unanswered.

A call can therefore reach the server twice. Request ids and task tokens make that harmless.
"""

import asyncio
import itertools
import logging
import random
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import Context
from ssl import SSLContext
from typing import Any, Generic, Protocol, Self, TypeVar

import aiohttp
import msgspec
from google.rpc.status_pb2 import Status
from temporalio.service import RPCError, RPCStatusCode

from perdure.stream import frames

logger = logging.getLogger(__name__)

# How long a call outlasts a server that is away, or one that is overloaded. No other error is retried.
PATIENCE_SECONDS = {RPCStatusCode.UNAVAILABLE: 60.0, RPCStatusCode.RESOURCE_EXHAUSTED: 10.0}
_FIRST_RETRY_SECONDS = 0.05
_LONGEST_RETRY_SECONDS = 1.0
_CONNECT_SECONDS = 10.0
_PING_SECONDS = 20.0
_RENEWAL_SECONDS = 10.0
_WHICH_PORT = "This SDK needs the HTTP port (8233 by default), not the gRPC one"
_TURNED_AWAY = {401: RPCStatusCode.UNAUTHENTICATED, 403: RPCStatusCode.PERMISSION_DENIED}


class Message(Protocol):
    def SerializeToString(self) -> bytes: ...

    @classmethod
    def FromString(cls, data: bytes, /) -> Self: ...


ResponseT = TypeVar("ResponseT", bound=Message)
KeySource = Callable[[], Awaitable[str]]  # Asked before each connection, and every few seconds while there is one.


class _Call(asyncio.Future[ResponseT]):
    """Hears of its own cancellation without a callback, which would cost every call a turn of the loop."""

    __slots__ = ("connection", "message", "response_type")

    connection: "Connection"
    message: frames.Call
    response_type: type[ResponseT]
    failures = 0
    last_failure = ""
    first_failed_at: float | None = None

    def cancel(self, msg: object = None) -> bool:
        if cancelled := super().cancel(msg):
            self.connection._abandon(self.message.id)
        return cancelled


class Offer(Generic[ResponseT]):
    """Free slots that the server fills with replies. They are offered again after every reconnection."""

    def __init__(
        self,
        connection: "Connection",
        message: frames.Offer,
        response_type: type[ResponseT],
        on_reply: Callable[[ResponseT], object],
    ) -> None:
        self._connection = connection
        self._message = message
        self._response_type = response_type
        self._on_reply = on_reply
        self._free = message.slots
        self._standing = False  # Whether the server has been told of it.
        self._withdrawn = False
        self.ended: asyncio.Future[None] = connection.loop.create_future()
        """Done once no further reply can come. Holds an `RPCError` if the server refused the offer for good."""

    def grant(self, slots: int = 1) -> None:
        self._free += slots
        if self._standing and not self._withdrawn:
            self._connection._grant(self._message.id, slots)

    def withdraw(self) -> None:
        """Asks for no more. Replies that are already on their way still arrive before `ended` is done."""
        if self._standing and not self._withdrawn:
            self._connection._send(frames.Cancel(self._message.id))
        self._withdrawn = True
        if not self._standing:
            self._end()

    def _stand(self) -> None:
        if not self._standing and not self.ended.done() and self._connection.is_connected:
            self._standing = True
            self._connection._send(
                frames.Offer(self._message.id, self._message.method, self._message.request, self._free)
            )

    def _end(self, error: RPCError | None = None) -> None:
        self._standing = False
        self._connection._offers.pop(self._message.id, None)
        if self.ended.done():
            return
        if error is None or self._withdrawn:
            self.ended.set_result(None)
        else:
            self.ended.set_exception(error)


class Connection:
    """Belongs to the event loop that made it. It connects on first use, or at once with `open`."""

    def __init__(
        self,
        url: str,
        *,
        api_key: str | KeySource | None = None,
        headers: Mapping[str, str] | None = None,
        ssl: SSLContext | None = None,
        server_name: str | None = None,
    ) -> None:
        self.url = url.rstrip("/")
        self.api_key = api_key  # A new one is sent on the open stream.
        self.headers = dict(headers or {})  # Read again at each reconnection.
        self.loop = asyncio.get_running_loop()
        self._ssl = ssl
        self._server_name = server_name
        self._sent_key: str | None = None
        self._ids = itertools.count(1)
        self._calls: dict[int, _Call[Any]] = {}
        self._offers: dict[int, Offer[Any]] = {}
        self._outbox: list[frames.Outbound] = []
        self._grants: dict[int, frames.Grant] = {}  # Those in the outbox, so that each offer needs only one.
        self._outbox_filled = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None
        self._openers: list[asyncio.Future[None]] = []
        self._losses = 0
        self._is_released = False
        self.is_connected = False

    async def open(self) -> None:
        """Waits for one attempt to connect, and raises `RPCError` with the address if that fails."""
        if not self.is_connected:
            self._openers.append(opened := self.loop.create_future())
            self._start()
            await opened

    async def close(self) -> None:
        if keeper := self._keeper:
            keeper.cancel()
            await asyncio.wait([keeper])

    def release(self) -> None:
        """Hangs up unless a call or an offer is open. Any thread may do this."""

        def tell_writer() -> None:
            self._is_released = True
            self._outbox_filled.set()

        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(tell_writer)

    def call(
        self, method: str, request: Message, response_type: type[ResponseT], *, timeout: float | None = None
    ) -> asyncio.Future[ResponseT]:
        """Sends a call with the next frame. The future fails with `RPCError`; cancelling it cancels the call."""
        call: _Call[ResponseT] = _Call(loop=self.loop)
        body = request.SerializeToString()
        if len(body) > frames.MAX_REQUEST_BYTES:
            text = f"The {method} request has {len(body)} bytes, and may have {frames.MAX_REQUEST_BYTES}."
            call.set_exception(RPCError(text, RPCStatusCode.RESOURCE_EXHAUSTED, b""))
            return call
        message = frames.Call(next(self._ids), method, body)
        call.connection, call.message, call.response_type = self, message, response_type
        self._calls[message.id] = call
        if timeout is not None:
            message.timeout_ms = max(1, int(timeout * 1000))
            timer = self.loop.call_later(timeout, self._time_out, message.id)
            call.add_done_callback(lambda _: timer.cancel())
        if self.is_connected:
            self._send(message)
        else:
            self._start()
        return call

    def offer(
        self,
        method: str,
        request: Message,
        response_type: type[ResponseT],
        on_reply: Callable[[ResponseT], object],
        *,
        slots: int,
    ) -> Offer[ResponseT]:
        """Makes a standing call. `on_reply` runs on the loop for each reply, which has used up one slot."""
        message = frames.Offer(next(self._ids), method, request.SerializeToString(), slots)
        offer = self._offers[message.id] = Offer(self, message, response_type, on_reply)
        offer._stand()
        self._start()
        return offer

    def _start(self) -> None:
        if self._keeper is None:
            # It serves every caller, so it inherits the context variables of none.
            self._keeper = self.loop.create_task(
                self._keep_connected(), name=f"stream to {self.url}", context=Context()
            )
            self._keeper.add_done_callback(self._stopped)

    def _stopped(self, keeper: asyncio.Task[None]) -> None:
        if keeper is not self._keeper:  # It ran out of work.
            return
        self._keeper = None
        for offer in list(self._offers.values()):
            offer._end()
        self._lose_connection(RPCError(f"The connection to {self.url} was closed.", RPCStatusCode.CANCELLED, b""))

    def _send(self, message: frames.Outbound) -> None:
        if not self._outbox:
            self._outbox_filled.set()
        self._outbox.append(message)

    def _grant(self, offer_id: int, slots: int) -> None:
        if grant := self._grants.get(offer_id):
            grant.slots += slots
        else:
            self._send(self._grants.setdefault(offer_id, frames.Grant(offer_id, slots)))

    def _abandon(self, call_id: int) -> _Call[Any] | None:
        call = self._calls.pop(call_id, None)
        if call and self.is_connected:
            self._send(frames.Cancel(call_id))
        return call

    def _time_out(self, call_id: int) -> None:
        if call := self._abandon(call_id):
            text = f"{call.message.method} got no answer from {self.url} in time."
            if call.last_failure:
                text += f" It was being retried after: {call.last_failure}"
            call.set_exception(RPCError(text, RPCStatusCode.DEADLINE_EXCEEDED, b""))

    async def _keep_connected(self) -> None:
        failures = 0
        while self._openers or self._calls or self._offers:
            try:
                async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_CONNECT_SECONDS)) as session:
                    await self._converse(session)
                failures, error = 0, _unreachable(self.url, ConnectionError("the connection was closed"))
            except (aiohttp.ClientError, OSError, msgspec.DecodeError) as cause:
                failures, error = failures + 1, _unreachable(self.url, cause)
            self._lose_connection(error)
            if self._calls or self._offers:
                if failures == 1:
                    logger.warning("%s Trying again.", error.message)
                await asyncio.sleep(_retry_seconds(failures))
        self._keeper = None

    async def _converse(self, session: aiohttp.ClientSession) -> None:
        key = self._sent_key = await self._current_key()
        async with session.ws_connect(
            self.url + frames.PATH,
            protocols=[frames.SUBPROTOCOL],
            headers=({"authorization": f"Bearer {key.strip()}"} if key else {}) | self.headers,
            ssl=self._ssl or True,
            server_hostname=self._server_name,
            heartbeat=_PING_SECONDS,
            max_msg_size=0,
        ) as socket:
            self.is_connected = True
            self._settle_openers(None)
            for offer in self._offers.values():
                offer._stand()
            for call in self._calls.values():
                self._send(call.message)
            writer = self.loop.create_task(self._write(socket))
            renewer = self.loop.create_task(self._keep_renewing())
            try:
                while (frame := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
                    for message in frames.decode_inbound(frame.data):
                        self._receive(message)
            finally:
                self.is_connected = False
                writer.cancel()
                renewer.cancel()

    async def _current_key(self) -> str | None:
        if not callable(self.api_key):
            return self.api_key
        try:
            return await self.api_key()
        except Exception as error:  # It is the user's code, and counts as one more failure to connect.
            raise ConnectionError(f"its API key could not be had: {error}") from error

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            try:
                self._present(await self._current_key())
            except ConnectionError as error:
                logger.warning("The connection to %s goes on with its old key, because %s", self.url, error)

    def _present(self, key: str | None) -> None:
        if key != self._sent_key:
            self._sent_key = key
            self._outbox.insert(0, frames.Renew((key or "").strip()))
            self._outbox_filled.set()

    async def _write(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        while not socket.closed:
            await self._outbox_filled.wait()
            if not callable(self.api_key):
                self._present(self.api_key)
            self._outbox_filled.clear()
            if self._is_released and not (self._calls or self._offers):
                self._is_released = False
                await socket.close()
                return
            messages, self._outbox = self._outbox, []
            self._grants.clear()
            try:
                for frame in frames.pack(messages):
                    await socket.send_bytes(frame)
            except (aiohttp.ClientError, OSError):
                await socket.close()  # The reader notices, and reconnects.

    def _receive(self, message: frames.Inbound) -> None:
        if type(message) is frames.Refusal:
            self._refused(message)
            return
        assert isinstance(message, frames.Reply)
        if offer := self._offers.get(message.id):
            offer._free -= 1
            try:
                offer._on_reply(offer._response_type.FromString(message.response))
            except Exception:
                logger.exception("Could not take a reply to %s", offer._message.method)
        elif call := self._calls.pop(message.id, None):
            call.set_result(call.response_type.FromString(message.response))

    def _refused(self, refusal: frames.Refusal) -> None:
        status = Status.FromString(refusal.status)
        error = RPCError(status.message, RPCStatusCode(status.code), refusal.status)
        if offer := self._offers.get(refusal.id):
            if error.status in PATIENCE_SECONDS and not offer._withdrawn:
                offer._standing = False
                self.loop.call_later(_retry_seconds(2), offer._stand)
            else:
                offer._end(error)
        elif (call := self._calls.get(refusal.id)) and self._may_retry(call, error):
            self.loop.call_later(_retry_seconds(call.failures), self._resend, call, self._losses)

    def _resend(self, call: _Call[Any], losses: int) -> None:
        # A reconnection in the meantime has sent it already.
        if losses == self._losses and call.message.id in self._calls:
            self._send(call.message)

    def _may_retry(self, call: _Call[Any], error: RPCError) -> bool:
        """Fails the call unless the error is a passing one and our patience lasts."""
        now = self.loop.time()
        call.failures += 1
        call.last_failure = error.message
        call.first_failed_at = call.first_failed_at or now
        if now < call.first_failed_at + PATIENCE_SECONDS.get(error.status, 0):
            return True
        del self._calls[call.message.id]
        call.set_exception(error)
        return False

    def _lose_connection(self, error: RPCError) -> None:
        self._losses += 1
        self._outbox, self._grants = [], {}
        self._settle_openers(error)
        for call in list(self._calls.values()):
            self._may_retry(call, error)
        for offer in list(self._offers.values()):
            offer._standing = False
            if offer._withdrawn or error.status not in PATIENCE_SECONDS:
                offer._end(error)

    def _settle_openers(self, error: RPCError | None) -> None:
        openers, self._openers = self._openers, []
        for opened in openers:
            if opened.cancelled():
                continue
            if error:
                opened.set_exception(error)
            else:
                opened.set_result(None)


def _unreachable(url: str, error: Exception) -> RPCError:
    match error:
        case aiohttp.WSServerHandshakeError(status=status) if status in _TURNED_AWAY:
            text = f"Perdure at {url} refused this client (HTTP {status}). Check its api_key."
            return RPCError(text, _TURNED_AWAY[status], b"")
        case aiohttp.WSServerHandshakeError(status=429):
            reason = "this caller's team has as many open streams as it may have (the limit open_streams)"
        case aiohttp.WSServerHandshakeError(status=503):
            reason = "it cannot check new callers at the moment"
        case aiohttp.WSServerHandshakeError(status=status):
            reason = f"its stream answered HTTP {status}. {_WHICH_PORT}"
        case aiohttp.ClientResponseError() | aiohttp.ServerDisconnectedError():
            reason = f"it did not answer in HTTP/1.1. {_WHICH_PORT}, and an https address for a cluster"
        case aiohttp.ClientConnectorCertificateError():
            reason = f"its certificate is not trusted ({error.certificate_error}). Check PERDURE_CA_FILE or `tls`"
        case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
            reason = "nothing is listening there"
        case _:
            reason = str(error) or type(error).__name__
    return RPCError(f"Cannot reach Perdure at {url}: {reason}.", RPCStatusCode.UNAVAILABLE, b"")


def _retry_seconds(failures: int) -> float:
    longest = min(_FIRST_RETRY_SECONDS * 2.0 ** min(failures, 10), _LONGEST_RETRY_SECONDS)
    return random.uniform(longest / 2, longest)
