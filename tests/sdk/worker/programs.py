"""Random programs, and a workflow that interprets them. The saved histories replay against it, so only add to it.

Every sleep of a program is a different power of two, and every branch begins with one. So no two branches are ever
awake together, and a program has just one right history. Only `rush` races, and it keeps its order apart.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from random import Random

from perdure import activity, workflow
from perdure.common import RetryPolicy
from perdure.exceptions import ActivityError, ApplicationError

TIMEOUT = timedelta(seconds=10)
_UNIT_SECONDS = 600
_LEAVES = ["activity", "local", "failing", "failing local", "rush", "random", "patch", "memo", "child"]
_BLOCKS = ["sleep", "gather", "group", "first", "timeout", "lock", "condition"]


def generate(seed):
    random = Random(seed)
    delays = [_UNIT_SECONDS * 2**power for power in random.sample(range(14), 14)]

    def block(depth):
        return [step(depth) for _ in range(random.randint(1, 3) if depth else 5)]

    def branch(depth, delay):
        return [["sleep", delay], *block(depth + 1)]

    def step(depth):
        kind = random.choice(_LEAVES + _BLOCKS * 2 if depth < 2 and len(delays) >= 2 else _LEAVES)
        if kind in _LEAVES:
            return [kind]
        if kind == "sleep":
            return [kind, delays.pop()]
        first, second = delays.pop(), delays.pop()
        if kind == "timeout":
            return [kind, first, branch(depth, second)]
        return [kind, branch(depth, first), branch(depth, second)]

    return block(0)


@activity.defn
async def note(text: str) -> str:
    return text.upper()


@activity.defn
async def refuse(text: str) -> None:
    raise ApplicationError(text)


@activity.defn
async def race(lane: int) -> int:
    return lane


@activity.defn
async def report(order: list[int]) -> None:
    pass


@workflow.defn
class Child:
    @workflow.run
    async def run(self, text: str) -> str:
        return text[::-1]


@workflow.defn
class Interpreter:
    def __init__(self):
        self.trace = []
        self.order = []
        self.draws = []

    @workflow.run
    async def run(self, program: list) -> list[str]:
        await self.block(program, "0")
        await workflow.execute_activity(report, self.order + self.draws, start_to_close_timeout=TIMEOUT)
        return self.trace

    @workflow.query
    def state(self) -> list[list]:
        return [self.trace, self.order, self.draws]

    @workflow.signal
    def remark(self, text: str) -> None:
        self.trace.append(text)

    @workflow.update
    async def ask(self, text: str) -> str:
        await self.step("activity", [], text)
        return self.trace[-1]

    async def block(self, steps, path):
        try:
            for number, (kind, *parts) in enumerate(steps):
                await self.step(kind, parts, f"{path}.{number}")
        except asyncio.CancelledError:
            self.trace.append(f"{path} cancelled")
            raise

    async def step(self, kind, parts, path):
        label = f"{kind} {path} after {len(self.trace)}"
        execute = workflow.execute_local_activity if "local" in kind else workflow.execute_activity
        match kind:
            case "activity" | "local":
                label = await execute(note, label, start_to_close_timeout=TIMEOUT)
            case "failing" | "failing local":
                policy = RetryPolicy(initial_interval=timedelta(milliseconds=1), maximum_attempts=2)
                with suppress(ActivityError):
                    await execute(refuse, label, start_to_close_timeout=TIMEOUT, retry_policy=policy)
            case "rush":
                starts = [workflow.start_activity, workflow.start_local_activity] * 2
                lanes = [start(race, lane, start_to_close_timeout=TIMEOUT) for lane, start in enumerate(starts)]
                self.order += [await each for each in workflow.as_completed(lanes)]
            case "random":
                self.draws += [workflow.random().randrange(10**6), workflow.time_ns()]
            case "patch":
                label += f" {workflow.patched(path)}"
            case "memo":
                workflow.upsert_memo({"at": path})
            case "child":
                label = await workflow.execute_child_workflow(Child.run, label)
            case "sleep":
                await asyncio.sleep(parts[0])
            case "timeout":
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.block(parts[1], path), parts[0])
            case _:
                await self.branch(kind, self.block(parts[0], f"{path}a"), self.block(parts[1], f"{path}b"))
        self.trace.append(label)

    async def branch(self, kind, first, second):
        match kind:
            case "gather":
                await asyncio.gather(first, second)
            case "group":
                async with asyncio.TaskGroup() as group:
                    group.create_task(first)
                    group.create_task(second)
            case "first":
                tasks = [asyncio.create_task(first), asyncio.create_task(second)]
                try:
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    for task in tasks:
                        task.cancel()
            case "lock" | "condition":
                lock, ended = asyncio.Lock(), []

                async def in_turn(work, position):
                    try:
                        if kind == "condition":
                            await workflow.wait_condition(lambda: len(ended) == position)
                        async with lock:
                            ended.append(await work)
                    finally:
                        work.close()

                await asyncio.gather(in_turn(second, 1), in_turn(first, 0))


WORKFLOWS = [Interpreter, Child]
ACTIVITIES = [note, refuse, race, report]
