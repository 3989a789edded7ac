"""Very many of one thing. Memory is the server's own, without PostgreSQL's."""

import asyncio
import time
import uuid
from contextlib import AsyncExitStack
from itertools import pairwise
from statistics import quantiles

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.workflowservice import v1 as api

from bench.measuring import MB, Metric, Samples, check, concurrently
from bench.orders import place_order, rate_of_orders
from bench.processes import cpu_seconds, memory_bytes
from bench.systems import Site, System, started, stream_client

RUNS = 1_000_000
TIMERS = 100_000
WORKERS = 1000
NAMESPACES = 500
CALLERS = 500
A_MONTH = 30 * 86_400
SLOWEST_STARTS_A_SECOND = 600
IDLE_SECONDS = 5


async def sleepers(system: System, size: float) -> Samples:
    count = round(RUNS * size)
    name = f"{count:,} sleeping runs"
    async with started(system) as site, site.queue() as queue:
        rate_when_empty = await rate_of_orders(site, queue)
        await _start(site, queue.name, "Alarm", [time.time() + A_MONTH] * count)
        await _until_backlog_is(site, queue.name, 0)
        yield Metric(f"{name}: memory", "MB"), memory_bytes(site.server.pids) / MB
    async with started(system) as site, site.queue() as queue:
        await place_order(queue)
        seconds = time.perf_counter() - site.server.program.started_at
        yield Metric(f"{name}: from a restart to a new worker's first order", "s"), seconds
        rate = await rate_of_orders(site, queue)
        yield Metric(f"{name}: orders a second, against an empty store", "%"), rate / rate_when_empty * 100
        check(await count_runs(site, "Alarm", "Running"), count)


async def backlog(system: System, size: float) -> Samples:
    count, task_queue = round(RUNS * size), "backlog"
    name = f"A backlog of {count:,} tasks"
    async with started(system) as site:
        await _start(site, task_queue, "Child", list(range(count)))
        check(await _backlog(site, task_queue), count)
        times, memories = [], []
        async with site.queue(task_queue):
            for tenths_left in reversed(range(10)):
                await _until_backlog_is(site, task_queue, count * tenths_left // 10)
                times.append(time.perf_counter())
                memories.append(memory_bytes(site.server.pids))
            await until_completed(site, "Child", count)
        rates = [count / 10 / (later - earlier) for earlier, later in pairwise(times)]
        yield Metric(f"{name}: most memory", "MB"), max(memories) / MB
        yield Metric(f"{name}: tasks a second in the slowest tenth", ""), min(rates)
        yield Metric(f"{name}: tasks a second in the fastest tenth", ""), max(rates)


async def timers(system: System, size: float) -> Samples:
    """Another caller starts runs one at a time while the timers fire and their runs finish."""
    count = round(TIMERS * size)
    name = f"{count:,} timers in one second"
    async with started(system) as site, site.queue() as queue:
        await place_order(queue)
        due_at = time.time() + count / SLOWEST_STARTS_A_SECOND + 1
        await _start(site, queue.name, "Alarm", [due_at] * count)
        await _until_backlog_is(site, queue.name, 0)
        check(time.time() < due_at, True)
        await asyncio.sleep(due_at - time.time())
        finishing, waits = asyncio.create_task(until_completed(site, "Alarm", count)), []
        while not finishing.done():
            began = time.perf_counter()
            await site.client.start_workflow("Child", 1, id=uuid.uuid4().hex, task_queue="other")
            waits.append(time.perf_counter() - began)
            await asyncio.sleep(0.005)
        await finishing
        yield Metric(f"{name}: until all their runs have finished", "s"), time.time() - due_at
        yield Metric(f"{name}: p99 of other calls", "ms"), quantiles(waits, n=100, method="inclusive")[-1] * 1000


async def idle(system: System, size: float) -> Samples:
    """These are cheap, so they are always at the full size. A worker is a connection with an offer of each kind."""
    async with started(system) as site, AsyncExitStack() as stack:
        names = [f"team-{number}" for number in range(NAMESPACES)]
        for name in names:
            await site.client.workflow_service.register_namespace(api.RegisterNamespaceRequest(namespace=name))
        offers = []
        for number in range(WORKERS):
            connection = (await stack.enter_async_context(stream_client(site.server))).connection
            for method in ("PollWorkflowTaskQueue", "PollActivityTaskQueue"):
                poll = getattr(api, f"{method}Request")(namespace=names[number % NAMESPACES], identity=str(number))
                poll.task_queue.name = "idle"
                offers.append(connection.offer(method, poll, getattr(api, f"{method}Response"), print, slots=100))
        await asyncio.sleep(1)
        seconds, before = max(IDLE_SECONDS, 120 * size), cpu_seconds(site.server.pids)
        await asyncio.sleep(seconds)
        check([offer for offer in offers if offer.ended.done()], [])
        name = f"{WORKERS:,} idle workers in {NAMESPACES} namespaces"
        yield Metric(f"{name}: share of a core", "%"), (cpu_seconds(site.server.pids) - before) / seconds * 100
        yield Metric(f"{name}: memory", "MB"), memory_bytes(site.server.pids) / MB


async def count_runs(site: Site, workflow: str, status: str) -> int:
    found = await site.client.count_workflows(f"WorkflowType = '{workflow}' AND ExecutionStatus = '{status}'")
    return int(found.count)


async def until_completed(site: Site, workflow: str, count: int) -> None:
    while await count_runs(site, workflow, "Running"):
        await asyncio.sleep(0.25)
    check(await count_runs(site, workflow, "Completed"), count)


async def _start(site: Site, task_queue: str, workflow: str, arguments: list[float] | list[int]) -> None:
    async def start(argument: float) -> None:
        await site.client.start_workflow(workflow, argument, id=uuid.uuid4().hex, task_queue=task_queue)

    await concurrently(CALLERS, start, arguments)


async def _backlog(site: Site, task_queue: str) -> int:
    request = api.DescribeTaskQueueRequest(namespace=site.client.namespace, report_stats=True)
    request.task_queue.name, request.task_queue_type = task_queue, TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
    return int((await site.client.workflow_service.describe_task_queue(request)).stats.approximate_backlog_count)


async def _until_backlog_is(site: Site, task_queue: str, at_most: int) -> None:
    while await _backlog(site, task_queue) > at_most:
        await asyncio.sleep(0.05)
