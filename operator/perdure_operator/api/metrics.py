"""What /metrics shows. It is read from the partitions at each scrape, so it costs a call nothing."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from perdure_operator.api.service import Service


class _Partitions(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        by_namespace, by_queue = ["namespace"], ["namespace", "task_queue"]
        serving = GaugeMetricFamily("perdure_namespace_serving", "1 while it answers calls.", labels=by_namespace)
        full = GaugeMetricFamily("perdure_store_refuses_starts", "1 while its store is too full.", labels=by_namespace)
        backlog = GaugeMetricFamily("perdure_queue_backlog", "Tasks that wait for a worker.", labels=by_queue)
        running = GaugeMetricFamily("perdure_queue_running", "Tasks that workers hold.", labels=by_queue)
        for name, partition in self._service.partitions.items():
            serving.add_metric([name], partition.namespace is not None)
            if namespace := partition.namespace:
                full.add_metric([name], namespace.store.refuses_starts is not None)
                for queue in namespace.board.queues.values():
                    load = queue.load()
                    backlog.add_metric([name, queue.name], load.backlog)
                    running.add_metric([name, queue.name], load.running)
        yield from (serving, full, backlog, running)


def registry_for(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Partitions(service))
    ProcessCollector(registry=registry)
    return registry
