"""A TCP relay, which can be pointed elsewhere, stalled and cut."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress


class Relay:
    def __init__(self, host, port):
        self.target = host, port
        self.port = None
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._callers = set()

    @asynccontextmanager
    async def listening(self):
        async with await asyncio.start_server(self._serve, "127.0.0.1", 0) as server:
            self.port = server.sockets[0].getsockname()[1]
            try:
                yield self
            finally:
                self.cut()

    def cut(self):
        """What callers have sent still arrives, but they get no reply."""
        for caller in self._callers:
            caller.transport.abort()

    async def _serve(self, from_caller, to_caller):
        self._callers.add(to_caller)
        with suppress(OSError), closing(to_caller):
            from_target, to_target = await asyncio.open_connection(*self.target)
            await asyncio.gather(self._pass_on(from_caller, to_target), self._pass_on(from_target, to_caller))
        self._callers.remove(to_caller)

    async def _pass_on(self, source, sink):
        with suppress(OSError), closing(sink):
            while data := await source.read(1 << 16):
                await self.flowing.wait()
                sink.write(data)
                await sink.drain()
