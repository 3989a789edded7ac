"""A worker's process: `python -m bench.worker ADDRESS TASK_QUEUE OPTIONS`, the last being `Worker`'s, in JSON."""

import json
import os
import sys

import uvloop

from bench.sdk import WORKER_OPTIONS, Client, Worker
from bench.workflows import ACTIVITIES, WORKFLOWS


async def serve(address: str, task_queue: str, options: str) -> None:
    client = await Client.connect(address, api_key=os.environ.get("PERDURE_API_KEY") or None, tls=False)
    await Worker(
        client,
        task_queue=task_queue,
        workflows=WORKFLOWS,
        activities=ACTIVITIES,
        **WORKER_OPTIONS | json.loads(options),
    ).run()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
