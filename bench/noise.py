"""A tenant who takes all that it can get, until it is stopped: `python -m bench.noise KIND URL ADDRESS`."""

import asyncio
import itertools
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import aiohttp
import grpc
import uvloop
from temporalio.api.workflowservice import v1 as api

from bench.measuring import concurrently
from perdure.client import Client
from perdure.stream import frames
from perdure.worker import Worker

NAMESPACE = "noisy"
AUTHORIZATION = ("authorization", f"Bearer {NAMESPACE}")
MIB = 1 << 20
START, LIST = "StartWorkflowExecution", "ListWorkflowExecutions"

Request = Callable[[], bytes]


def start(size: int = 0) -> Request:
    rest = api.StartWorkflowExecutionRequest(
        namespace=NAMESPACE,
        workflow_type={"name": "Unserved"},
        task_queue={"name": "nobody"},
        input={"payloads": [{"data": os.urandom(size)}]},
    ).SerializeToString()
    return lambda: rest + api.StartWorkflowExecutionRequest(workflow_id=os.urandom(8).hex()).SerializeToString()


def longest_filter() -> bytes:
    query = " or ".join(f"WorkflowType = '{os.urandom(4).hex()}'" for _ in range(500))
    return api.ListWorkflowExecutionsRequest(namespace=NAMESPACE, query=query).SerializeToString()


async def orders(url: str, address: str) -> None:
    from bench.workflows import ACTIVITIES, WORKFLOWS  # Only a process that is told its SDK can import them.

    client = await Client.connect(url, namespace=NAMESPACE, api_key=NAMESPACE)
    purchase = {"id": "order", "product_id": 30979484, "price": 28.99, "quantity": 2}

    def order(_: int) -> Awaitable[object]:
        return client.execute_workflow("Order", purchase, id=os.urandom(8).hex(), task_queue="orders")

    async with Worker(client, task_queue="orders", workflows=WORKFLOWS, activities=ACTIVITIES):
        await concurrently(1000, order, itertools.count())


async def on_streams(method: str, request: Request, streams: int, in_a_frame: int, url: str, address: str) -> None:
    async def converse(_: int) -> None:
        """Sends the next frame as soon as the last is answered, and connects again if it is thrown out."""
        with suppress(aiohttp.ClientError, ConnectionError):
            async with session.ws_connect(frames.PATH, protocols=[frames.SUBPROTOCOL], max_msg_size=0) as socket:
                while True:
                    for frame in frames.pack([frames.Call(number, method, request()) for number in range(in_a_frame)]):
                        await socket.send_bytes(frame)
                    unanswered = in_a_frame
                    while unanswered:
                        if (reply := await socket.receive()).type is not aiohttp.WSMsgType.BINARY:
                            return
                        unanswered -= len(frames.decode_inbound(reply.data))

    async with aiohttp.ClientSession(url, headers=dict([AUTHORIZATION])) as session:
        await concurrently(streams, converse, itertools.count())


async def on_grpc(method: str, request: Request, callers: int, url: str, address: str) -> None:
    async def call(_: int) -> None:
        with suppress(grpc.aio.AioRpcError):
            await stub(request(), metadata=[AUTHORIZATION])

    async with grpc.aio.insecure_channel(address) as channel:
        stub = channel.unary_unary(f"/temporal.api.workflowservice.v1.WorkflowService/{method}")
        await concurrently(callers, call, itertools.count())


KINDS: dict[str, Callable[[], Callable[[str, str], Awaitable[None]]]] = {
    "1,000 orders at once": lambda: orders,
    "16 streams, 3,000 starts in each frame": lambda: partial(on_streams, START, start(), 16, 3000),
    "500 starts at once on gRPC": lambda: partial(on_grpc, START, start(), 500),
    "Starts with 2 MB of input": lambda: partial(on_streams, START, start(2_000_000), 4, 4),
    "Lists with the longest filter": lambda: partial(on_streams, LIST, longest_filter, 4, 20),
    "Requests of 7 MiB on the stream": lambda: partial(on_streams, START, start(7 * MIB), 4, 1),
    "Frames of 64 MiB": lambda: partial(on_streams, START, start(64 * MIB), 2, 1),
    "Requests of 15 MiB on gRPC": lambda: partial(on_grpc, START, start(15 * MIB), 4),
    "Requests of 64 MiB on gRPC": lambda: partial(on_grpc, START, start(64 * MIB), 2),
}


async def main(kind: str, url: str, address: str) -> None:
    noise = KINDS[kind]()
    asyncio.get_running_loop().call_later(1, partial(print, "Noisy.", flush=True))
    await noise(url, address)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
