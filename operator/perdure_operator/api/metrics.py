"""What /metrics shows: each partition's counts, its queues as they are now, and the default registry."""

import asyncio
from collections.abc import Iterable, Iterator

from aiohttp import hdrs, web
from prometheus_client import REGISTRY, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from perdure.metrics import Family, Gauge, merged
from perdure_operator.api.service import Service
from perdure_operator.engine.times import SECOND
from perdure_operator.history.partition import Partition
from perdure_operator.history.queues.queue import Queue


async def scrape(service: Service, request: web.Request) -> web.Response:
    """Only the queues are read on the loop. Wording thousands of series would stall it, so a thread does that."""
    families = {name: [*_state(each), *each.meters.families()] for name, each in service.partitions.items()}
    encode, content_type = choose_encoder(request.headers.get(hdrs.ACCEPT, ""))
    body = await asyncio.to_thread(encode, _Scrape(families))
    response = web.Response(body=body, headers={hdrs.CONTENT_TYPE: content_type})
    response.enable_compression()
    return response


class _Scrape(Collector):
    def __init__(self, by_namespace: dict[str, list[Family]]) -> None:
        self._by_namespace = by_namespace

    def collect(self) -> Iterator[Metric]:
        yield from merged(
            family.metric(namespace=name) for name, families in self._by_namespace.items() for family in families
        )
        yield from REGISTRY.collect()


def _state(partition: Partition) -> Iterator[Gauge]:
    serving = Gauge("perdure_namespace_serving", "On the namespace's owner: 1 while it answers calls.", [])
    serving.record((), partition.namespace is not None)
    yield serving
    if namespace := partition.namespace:
        full = Gauge("perdure_store_refuses_starts", "1 while the store has no room for the namespace's new runs.", [])
        full.record((), namespace.store.refuses_starts is not None)
        yield full
        yield from _queues(namespace.board.queues.values(), partition.clock.now())


def _queues(queues: Iterable[Queue], now: int) -> list[Gauge]:
    backlog = Gauge("perdure_queue_backlog", "Tasks that wait for a worker.", ["task_queue"])
    held = Gauge("perdure_queue_held", "Those of them that a pause or a limit holds back.", ["task_queue"])
    running = Gauge("perdure_queue_running", "Tasks that workers hold.", ["task_queue"])
    workers = Gauge("perdure_queue_workers", "Workers that have polled lately.", ["task_queue"])
    age = Gauge("perdure_queue_oldest_task_age_seconds", "How long the oldest task has waited.", ["task_queue"])
    for queue in sorted(queues, key=Queue.backlog, reverse=True):  # If not all can be named, those in trouble are.
        load, labels = queue.load(), (queue.name,)
        backlog.add(labels, load.backlog)
        held.add(labels, load.held)
        running.add(labels, load.running)
        workers.add(labels, len(load.workers))
        age.raise_to(labels, (now - (load.oldest_queued_ns or now)) / SECOND)
    return [backlog, held, running, workers, age]
