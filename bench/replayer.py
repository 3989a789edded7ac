"""`python -m bench.replayer ADDRESS WORKFLOW_ID TIMES` fetches a history, and prints the seconds of each replay."""

import sys
import time

import uvloop

from bench.sdk import REPLAYER_OPTIONS, Client, Replayer
from bench.workflows import WORKFLOWS


async def replay(address: str, workflow_id: str, times: str) -> None:
    client = await Client.connect(address)
    history = await client.get_workflow_handle(workflow_id).fetch_history()
    replayer = Replayer(workflows=WORKFLOWS, **REPLAYER_OPTIONS)
    for _ in range(int(times)):
        started_at = time.perf_counter()
        await replayer.replay_workflow(history)  # Raises if the code and the history disagree.
        print(time.perf_counter() - started_at)


if __name__ == "__main__":
    uvloop.run(replay(*sys.argv[1:]))
