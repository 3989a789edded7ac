"""An order is four activities in a row, each durable before the next."""

import time
from collections.abc import Iterable
from functools import partial

from bench.measuring import MB, Metric, Samples, check, concurrently, for_seconds, median_ms
from bench.processes import cpu_seconds, memory_bytes
from bench.systems import Queue, Site

ALONE_SECONDS = 1
WARMING_SECONDS = 0.5  # Lets pools and caches grow to their size under load.
LOAD_SECONDS = 4
SLOW_SYNC_MS = 2

RATE = Metric("Runs a second", "", better="more")
ALONE = Metric("One run alone", "ms")
SERVER_CPU = Metric("Server CPU per run", "ms")
STORED = Metric("Stored per run", "kB")
LOCAL_RATE = RATE.variant("local activities")
DURABLE_LOCAL_RATE = RATE.variant("durable local activities")
SLOW_DISK_RATE = RATE.variant("slow disk")


def purchase_of(number: int) -> dict[str, object]:
    return {"id": f"order-{number}", "product_id": 30979484, "price": 28.99, "quantity": 2}


async def place_order(queue: Queue, number: int = 0, local: dict[str, object] | None = None) -> None:
    """With `local`, its steps are local activities that have those options."""
    purchase = purchase_of(number)
    expected = [f"{stage} order-{number}" for stage in ("debit", "reserve", "ship", "complete")]
    result = queue.execute("Order", purchase) if local is None else queue.execute("LocalOrder", purchase, local)
    check(await result, expected)


async def place_orders(site: Site, queue: Queue, numbers: Iterable[int], local: dict[str, object] | None = None) -> int:
    return await concurrently(site.system.callers, partial(place_order, queue, local=local), numbers)


async def rate_of_orders(site: Site, queue: Queue) -> float:
    await place_orders(site, queue, for_seconds(WARMING_SECONDS))
    began = time.perf_counter()
    return await place_orders(site, queue, for_seconds(LOAD_SECONDS)) / (time.perf_counter() - began)


async def order(site: Site, queue: Queue) -> Samples:
    async for sample in _costs(site, queue):
        yield sample
    server = site.server
    yield Metric("Server memory after the load", "MB"), memory_bytes(server.pids) / MB
    yield Metric("Server memory, idle", "MB"), server.idle_bytes / MB
    yield Metric("Server start", "s"), server.program.ready_seconds


async def local(site: Site, queue: Queue) -> Samples:
    for variant, options in (("local activities", {}), ("durable local activities", {"durable": True})):
        async for sample in _speed(site, queue, variant, options):
            yield sample


def on_slow_disk(site: Site, queue: Queue) -> Samples:
    return _speed(site, queue, "slow disk")


async def _speed(site: Site, queue: Queue, variant: str, local: dict[str, object] | None = None) -> Samples:
    async for metric, value in _costs(site, queue, local):
        if metric in (RATE, ALONE):
            yield metric.variant(variant), value


async def _costs(site: Site, queue: Queue, local: dict[str, object] | None = None) -> Samples:
    server = site.server

    def spent() -> list[float]:
        worker = cpu_seconds([queue.worker.process.pid])
        return [time.perf_counter(), cpu_seconds(server.pids), worker + time.process_time()]

    await place_orders(site, queue, for_seconds(WARMING_SECONDS), local)
    alone_ms = await median_ms(lambda: place_order(queue, local=local), ALONE_SECONDS)

    stored_before, before = server.stored_bytes(), spent()
    runs = await place_orders(site, queue, for_seconds(LOAD_SECONDS), local)
    seconds, server_cpu, sdk_cpu = (after - earlier for earlier, after in zip(before, spent(), strict=True))

    yield RATE, runs / seconds
    yield ALONE, alone_ms
    yield SERVER_CPU, server_cpu / runs * 1000
    yield Metric("Worker and client CPU per run", "ms"), sdk_cpu / runs * 1000
    yield STORED, (server.stored_bytes() - stored_before) / runs / 1000
