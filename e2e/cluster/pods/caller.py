"""Starts one workflow after another, and prints each acknowledged id with the seconds that it took."""

import asyncio
import itertools
import socket
import sys
import time

from perdure.client import Client


async def main(address: str) -> None:
    client = await Client.connect(address)
    for number in itertools.count():
        workflow_id, started_at = f"{socket.gethostname()}-{number}", time.monotonic()
        await client.start_workflow("Gate", id=workflow_id, task_queue="nobody")
        print(workflow_id, time.monotonic() - started_at, flush=True)
        await asyncio.sleep(0.05)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
