"""One run that leans on one feature, small and large, timed from its start to its result."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import pairwise
from statistics import median

from bench.measuring import Metric, Samples, check, median_ms
from bench.systems import Queue, Site

SIZES = (10, 1000)
EVENTS_PER_STEP = 6  # An activity and a workflow task, each scheduled, started and completed.


def squares(count: int) -> list[int]:
    return [number * number for number in range(count)]


async def at_each_size(what: str, run: Callable[[Queue, int], Awaitable[None]], queue: Queue) -> Samples:
    for size in SIZES:
        yield Metric(f"{size:,} {what}", "ms"), await median_ms(partial(run, queue, size), seconds=0.7)


def signals(site: Site, queue: Queue) -> Samples:
    async def run(queue: Queue, count: int) -> None:
        handle = await queue.start("Collector")
        for number in range(count):
            await handle.signal("tell", number)
        await handle.signal("finish")
        check(await handle.result(), list(range(count)))

    return at_each_size("signals in a row", run, queue)


def updates(site: Site, queue: Queue) -> Samples:
    async def run(queue: Queue, count: int) -> None:
        handle = await queue.start("Collector")
        for number in range(count):
            check(await handle.execute_update("add", number), number + 1)
        await handle.signal("finish")
        check(await handle.result(), list(range(count)))

    return at_each_size("updates in a row", run, queue)


def children(site: Site, queue: Queue) -> Samples:
    async def run(queue: Queue, count: int) -> None:
        check(await queue.execute("Parent", count), squares(count))

    return at_each_size("children at once", run, queue)


def fan_out(site: Site, queue: Queue) -> Samples:
    async def run(queue: Queue, count: int) -> None:
        check(await queue.execute("FanOut", count), squares(count))

    return at_each_size("activities at once", run, queue)


async def write_history(queue: Queue, events: int) -> tuple[str, list[float]]:
    """Runs activities in a row until the history has that many events. Returns its id, and each step's seconds."""
    steps = events // EVENTS_PER_STEP
    handle = await queue.start("Chain", steps)
    results, times = zip(*await handle.result(), strict=True)
    check(list(results), squares(steps))
    check((await handle.describe()).history_length >= events, True)
    return handle.id, [later - earlier for earlier, later in pairwise(times)]


async def history(site: Site, queue: Queue) -> Samples:
    step_seconds: list[float] = []

    async def run(events: int) -> None:
        _, step_seconds[:] = await write_history(queue, events)

    for events in (100, 10_000):
        yield Metric(f"A history of {events:,} events", "ms"), await median_ms(partial(run, events), seconds=0.7)
    tenth = len(step_seconds) // 10
    yield Metric("A step in its first tenth", "ms"), median(step_seconds[:tenth]) * 1000
    yield Metric("A step in its last tenth", "ms"), median(step_seconds[-tenth:]) * 1000
