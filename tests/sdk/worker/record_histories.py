"""Saves this release's histories, which every later one must replay: `python -m tests.sdk.worker.record_histories`."""

import asyncio
import json
from pathlib import Path

import perdure
from perdure.client import WorkflowHistory
from perdure.testing import WorkflowEnvironment
from tests.sdk.worker.programs import ACTIVITIES, WORKFLOWS, Interpreter, generate
from tests.sdk.worker.stage import Stage

HISTORIES = Path(__file__).with_name("histories")
_EVERY_LEAF = [
    [kind] for kind in ("activity", "local", "failing", "failing local", "rush", "random", "patch", "memo", "child")
]


def save(name, history: WorkflowHistory):
    def without_stack_traces(fields):
        return {key: value for key, value in fields.items() if key != "stackTrace"}

    events = json.loads(history.to_json(), object_hook=without_stack_traces)["events"]
    lines = ",\n".join(json.dumps(event, separators=(",", ":")) for event in events)
    folder = HISTORIES / perdure.__version__
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(f'{{"events":[\n{lines}\n]}}\n')


async def main():
    async with await WorkflowEnvironment.start_time_skipping(identity="recorder") as env:
        stage = Stage(env)
        async with stage.worker(*WORKFLOWS, activities=ACTIVITIES):
            for name, program in {
                "steps": _EVERY_LEAF,
                **{f"seed-{seed}": generate(seed) for seed in (1, 2, 3)},
            }.items():
                handle = await stage.start(Interpreter, program)
                await handle.result()
                save(name, await handle.fetch_history())

            handle = await stage.start(Interpreter, [["group", [["sleep", 600]], [["sleep", 1200]]]])
            await handle.signal(Interpreter.remark, "signal")
            with env.auto_time_skipping_disabled():
                await handle.execute_update(Interpreter.ask, "update")
            await handle.cancel()
            await stage.event(handle, "workflow_execution_canceled")
            save("messages", await handle.fetch_history())


if __name__ == "__main__":
    asyncio.run(main())
