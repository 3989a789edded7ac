"""Serves the queues that are named on the command line, or else all four, until SIGTERM or Ctrl-C."""

import asyncio
import signal
import sys
from contextlib import AsyncExitStack

from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

from .activities import BY_QUEUE
from .workflows import OrderFulfillment


async def main(queues: list[str]) -> None:
    config = ClientConfig.load_client_connect_config()  # In a pod, the operator has set the variables that it reads.
    config.setdefault("target_host", "127.0.0.1:7233")
    client = await Client.connect(**config, data_converter=pydantic_data_converter)

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as workers:
        for queue in queues:
            workflows = [OrderFulfillment] if queue == "orders" else []
            worker = Worker(client, task_queue=queue, workflows=workflows, activities=BY_QUEUE[queue])
            await workers.enter_async_context(worker)
        await stop.wait()


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BY_QUEUE):
        sys.exit(f"The order has no queue {', '.join(unknown)}. Choose from {', '.join(BY_QUEUE)}.")
    asyncio.run(main(sys.argv[1:] or list(BY_QUEUE)))
