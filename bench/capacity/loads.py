"""More orders than the server can serve, and as many as it can for a long time."""

import asyncio
import time
from statistics import median

from temporalio.api.workflowservice import v1 as api

from bench.capacity.crowds import count_runs, until_completed
from bench.measuring import MB, Metric, Samples, concurrently, for_seconds
from bench.orders import place_order, purchase_of, rate_of_orders
from bench.processes import memory_bytes
from bench.systems import System, started

OVERLOAD_SECONDS = 120
SOAK_SECONDS = 3600
RETENTION_SECONDS = 60
TICK_SECONDS = 0.02


async def overload(system: System, size: float) -> Samples:
    """Starts arrive at a fixed rate, however far behind the server falls. With no maxBacklog, it accepts them all."""
    seconds, name = OVERLOAD_SECONDS * size, "Starts at twice its rate"
    async with started(system) as site, site.queue() as queue:
        rate = await rate_of_orders(site, queue)
        earlier, starts, began = await count_runs(site, "Order", "Completed"), 0, time.perf_counter()
        async with asyncio.TaskGroup() as group:
            for _ in for_seconds(seconds):
                while starts < 2 * rate * (time.perf_counter() - began):
                    group.create_task(queue.start("Order", purchase_of(starts)))
                    starts += 1
                await asyncio.sleep(TICK_SECONDS)
            finished = await count_runs(site, "Order", "Completed") - earlier
            share = finished / (time.perf_counter() - began) / rate
        yield Metric(f"{name}: orders finished, against that rate", "%"), share * 100
        yield Metric(f"{name}: memory after {seconds:g} s", "MB"), memory_bytes(site.server.pids) / MB
        await until_completed(site, "Order", earlier + starts)


async def soak(system: System, size: float) -> Samples:
    """Compares the last tenth of the time with the second, by when caches are full."""
    tenth = SOAK_SECONDS * size / 10
    async with started(system) as site, site.queue() as queue:
        update = api.UpdateNamespaceRequest(namespace=site.client.namespace)
        update.config.workflow_execution_retention_ttl.seconds = RETENTION_SECONDS
        await site.client.workflow_service.update_namespace(update)
        durations: list[float] = []

        async def timed_order(number: int) -> None:
            began = time.perf_counter()
            await place_order(queue, number)
            durations.append(time.perf_counter() - began)

        for number in range(10):
            durations.clear()
            await concurrently(system.callers, timed_order, for_seconds(tenth))
            if number in (1, 9):
                name = f"After {(number + 1) * tenth:,.0f} s at full load"
                yield Metric(f"{name}: an order's median time", "ms"), median(durations) * 1000
                yield Metric(f"{name}: memory", "MB"), memory_bytes(site.server.pids) / MB
                yield Metric(f"{name}: closed runs kept", ""), await count_runs(site, "Order", "Completed")
