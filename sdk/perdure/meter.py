"""What `activity.metric_meter()` and `workflow.metric_meter()` give: the user's own metrics, beside the worker's."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, Self

from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector
from temporalio.common import MetricAttributes, MetricMeter

from perdure import metrics

_AMOUNTS = (1, 5, 10, 50, 100, 500, 1000, 5000, 10_000, 100_000, 1_000_000)
_KINDS: dict[str, Callable[..., Any]] = {
    "counter": metrics.Counter,
    "gauge": metrics.Gauge,
    "histogram": partial(metrics.Histogram, bounds=_AMOUNTS),
    "histogram of durations": metrics.Histogram,
}


class _Measurements(Collector):
    def __init__(self) -> None:
        self._lock = threading.Lock()  # Activities have threads of their own.
        self._kinds: dict[str, str] = {}
        self._families: dict[tuple[str, ...], metrics.Family] = {}  # By name, and the names of the labels.

    def claim(self, name: str, kind: str) -> None:
        if not name:
            raise ValueError("A metric needs a name.")
        if (known := self._kinds.setdefault(name, kind)) != kind:
            raise ValueError(f"The metric {name} is a {known}, and cannot also be a {kind}.")

    def record(self, name: str, description: str, labels: dict[str, str], value: float) -> None:
        with self._lock:
            if (key := (name, *labels)) not in self._families:
                self._families[key] = _KINDS[self._kinds[name]](name, description, list(labels))
            self._families[key].record(tuple(labels.values()), value)

    def collect(self) -> Iterable[Metric]:
        return metrics.merged(family.metric() for family in self._families.copy().values())


_measurements = _Measurements()
REGISTRY.register(_measurements)


@dataclass(frozen=True)
class Meter(MetricMeter):
    attributes: MetricAttributes
    apply: Callable[[Callable[[], None]], None] = lambda measure: measure()  # A workflow's decides when, and whether.

    def with_additional_attributes(self, additional_attributes: MetricAttributes) -> Self:
        return replace(self, attributes={**self.attributes, **additional_attributes})

    def _create(self, kind: str, name: str, description: str | None, unit: str | None) -> Any:
        _measurements.claim(name, kind)
        return _Instrument(self, name, description, unit)

    def create_counter(self, name: str, description: str | None = None, unit: str | None = None) -> Any:
        return self._create("counter", name, description, unit)

    def create_gauge(self, name: str, description: str | None = None, unit: str | None = None) -> Any:
        return self._create("gauge", name, description, unit)

    def create_histogram(self, name: str, description: str | None = None, unit: str | None = None) -> Any:
        return self._create("histogram", name, description, unit)

    def create_histogram_timedelta(self, name: str, description: str | None = None, unit: str | None = None) -> Any:
        return self._create("histogram of durations", name, description, unit)

    create_gauge_float = create_gauge
    create_histogram_float = create_histogram


@dataclass(frozen=True)
class _Instrument:
    meter: Meter
    name: str
    description: str | None
    unit: str | None

    def with_additional_attributes(self, additional_attributes: MetricAttributes) -> Self:
        return replace(self, meter=self.meter.with_additional_attributes(additional_attributes))

    def record(self, value: float | timedelta, additional_attributes: MetricAttributes | None = None) -> None:
        number = value.total_seconds() if isinstance(value, timedelta) else value
        if number < 0:
            raise ValueError(f"Metric value cannot be negative, and {self.name} was given {number}.")
        attributes = {**self.meter.attributes, **(additional_attributes or {})}
        labels = {name: str(attributes[name]) for name in sorted(attributes)}
        self.meter.apply(partial(_measurements.record, self.name, self.description or "", labels, number))

    add = set = record
