"""A client and a worker outlast their server, and what they send again takes effect once."""

import asyncio
from contextlib import asynccontextmanager
from decimal import Decimal

import pytest

from perdure.client import Client, RPCError
from perdure.stream import connection
from perdure.worker import Worker
from perdure_operator.api.server import serve
from perdure_operator.stores.urls import open_store
from tests.sdk.client.tally import SERVED, TALLY, Double, Tally


@pytest.fixture(autouse=True)
def hasty_retries(monkeypatch):
    monkeypatch.setattr(connection, "_LONGEST_RETRY_SECONDS", 0.01)


@asynccontextmanager
async def server_on(folder, port):
    store = await open_store(f"sqlite:///{folder}/perdure.db")
    try:
        async with serve(store, host="127.0.0.1", grpc_port=None, http_port=port) as server:
            yield server
    finally:
        await store.close()


async def test_calls_and_work_carry_on_across_a_restart(tmp_path):
    async with server_on(tmp_path, 0) as server:
        client = await Client.connect(server.url)
        worker = Worker(client, **SERVED)
        working = asyncio.create_task(worker.run())
        tally = await client.start_workflow(Tally.run, Decimal(1), **TALLY)
        result = asyncio.create_task(tally.result())
        assert await tally.query(Tally.total) == 1

    sent_while_away = asyncio.create_task(tally.signal(Tally.add, Decimal(2)))
    async with server_on(tmp_path, server.http_port):
        await sent_while_away
        await tally.signal(Tally.end)
        assert await result == 3
        await worker.shutdown()
        await working
        await client.close()


@pytest.mark.parametrize("workflow_env_options", [{"port": 0}])
async def test_the_grpc_port_is_recognised_as_the_wrong_one(workflow_env):
    with pytest.raises(RPCError, match="needs the HTTP port"):
        await Client.connect(f"http://{workflow_env.grpc_address}")


class Relay:
    """Passes bytes on, and on request hangs up in place of delivering the next reply."""

    def __init__(self, port):
        self.port = port
        self.replies_to_lose = 0

    async def accept(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(self.carry(from_client, to_server, False), self.carry(from_server, to_client, True))

    async def carry(self, source, target, is_reply):
        while data := await source.read(65536):
            if is_reply and self.replies_to_lose:
                self.replies_to_lose -= 1
                break
            target.write(data)
        target.close()


async def test_a_call_whose_reply_was_lost_takes_effect_once(client):
    relay = Relay(int(client.service_client.config.url.rpartition(":")[2]))

    async def losing_the_reply(call):
        relay.replies_to_lose = 1
        answer = await call
        assert relay.replies_to_lose == 0
        return answer

    async with await asyncio.start_server(relay.accept, "127.0.0.1", 0) as listener:
        unlucky = await Client.connect(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}")
        tally = await losing_the_reply(unlucky.start_workflow(Tally.run, Decimal(10), **TALLY))
        await losing_the_reply(tally.signal(Tally.add, Decimal(5)))
        assert await losing_the_reply(tally.execute_update(Tally.withdraw, Decimal(3))) == 12
        assert await tally.query(Tally.total) == 12

        # This run has closed by the time that its start arrives again.
        await losing_the_reply(unlucky.execute_workflow(Double.run, Decimal(1), id="double", task_queue="tallies"))
        assert (await unlucky.count_workflows()).count == 2
        await unlucky.close()
