"""An order is four activities in a row, each durable before the next."""

import time
from collections.abc import Iterable

from bench.measuring import MB, Metric, Samples, check, concurrently, for_seconds, median_ms
from bench.processes import cpu_seconds, memory_bytes
from bench.systems import Queue, Site

LOAD_SECONDS = 6


async def place_order(queue: Queue, number: int = 0) -> None:
    purchase = {"id": f"order-{number}", "product_id": 30979484, "price": 28.99, "quantity": 2}
    expected = [f"{stage} order-{number}" for stage in ("debit", "reserve", "ship", "complete")]
    check(await queue.execute("Order", purchase), expected)


async def place_orders(site: Site, queue: Queue, numbers: Iterable[int]) -> int:
    return await concurrently(site.system.callers, lambda number: place_order(queue, number), numbers)


async def order(site: Site, queue: Queue) -> Samples:
    server = site.server

    def spent() -> list[float]:
        worker = cpu_seconds([queue.worker.process.pid])
        return [time.perf_counter(), cpu_seconds(server.pids), worker + time.process_time()]

    alone_ms = await median_ms(lambda: place_order(queue), seconds=2)
    await place_orders(site, queue, range(site.system.callers))  # Lets pools and caches grow to their size under load.

    stored_before, before = server.stored_bytes(), spent()
    runs = await place_orders(site, queue, for_seconds(LOAD_SECONDS))
    seconds, server_cpu, sdk_cpu = (after - earlier for earlier, after in zip(before, spent(), strict=True))

    yield Metric("Runs a second", "", better="more"), runs / seconds
    yield Metric("One run alone", "ms"), alone_ms
    yield Metric("Server CPU per run", "ms"), server_cpu / runs * 1000
    yield Metric("Worker and client CPU per run", "ms"), sdk_cpu / runs * 1000
    yield Metric("Stored per run", "kB"), (server.stored_bytes() - stored_before) / runs / 1000
    yield Metric("Server memory after the load", "MB"), memory_bytes(server.pids) / MB
    yield Metric("Server memory, idle", "MB"), server.idle_bytes / MB
    yield Metric("Server start", "s"), server.ready_seconds
