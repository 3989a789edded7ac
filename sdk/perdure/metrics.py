"""Counters and histograms for Prometheus, cheap enough for every task, whose labels cannot grow without bound.

`prometheus_client` reads and serves them. Its own take locks, at five times the cost, and keep every label that they
are ever given. These have one writer at a time, and any thread may collect them.
"""

import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

OTHER = "(other)"
MOST_SERIES = 200
LONGEST_NAME = 200
SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 15, 60, 300, 1800)

_IDLE_SECONDS = 3600

Labels = tuple[str, ...]


class Family(dict[Labels, list[float]]):
    """A metric's series, by their labels. Past `MOST_SERIES`, new ones are counted together, under `OTHER`."""

    def __init__(self, name: str, help: str, labels: Sequence[str], *, fixed: Sequence[str] = ()) -> None:
        """The values of `labels` are users' names. Those of `fixed`, which follow them, are few and are always kept."""
        self.name, self.help = name, help
        self.label_names = [*labels, *fixed]
        self._chosen = len(labels)
        self._swept_at = time.monotonic()
        self._at_last_sweep: dict[Labels, list[float]] = {}

    def record(self, labels: Labels, value: float) -> None:
        raise NotImplementedError

    def __missing__(self, labels: Labels) -> list[float]:
        if len(self) >= MOST_SERIES:
            self._forget_idle()
        if len(self) >= MOST_SERIES or any(len(value) > LONGEST_NAME for value in labels):
            labels = (OTHER,) * self._chosen + labels[self._chosen :]
        return self.setdefault(labels, self._blank())

    def _forget_idle(self) -> None:
        """Or names that were used once, such as those of a worker's own queues, would hold their places for good."""
        if (now := time.monotonic()) - self._swept_at >= _IDLE_SECONDS:
            for labels, before in self._at_last_sweep.items():
                if self[labels] == before:
                    del self[labels]
            self._swept_at, self._at_last_sweep = now, self.snapshot()

    def _blank(self) -> list[float]:
        return [0]

    def snapshot(self) -> dict[Labels, list[float]]:
        return {labels: series.copy() for labels, series in self.copy().items()}

    def metric(self, **shared: str) -> Metric:
        """`shared` are more labels, for every series."""
        metric = self._start([*shared, *self.label_names])
        for labels, series in self.snapshot().items():
            self._add(metric, [*shared.values(), *labels], series)
        return metric

    def _start(self, label_names: list[str]) -> Metric:
        raise NotImplementedError

    def _add(self, metric: Any, labels: list[str], series: list[float]) -> None:
        metric.add_metric(labels, series[0])


class Counter(Family):
    def record(self, labels: Labels, value: float = 1) -> None:
        self[labels][0] += value

    def _start(self, label_names: list[str]) -> Metric:
        return CounterMetricFamily(self.name, self.help, labels=label_names)


class Gauge(Family):
    def record(self, labels: Labels, value: float) -> None:
        self[labels][0] = value

    def add(self, labels: Labels, value: float) -> None:
        self[labels][0] += value

    def raise_to(self, labels: Labels, value: float) -> None:
        self.record(labels, max(self[labels][0], value))

    def _start(self, label_names: list[str]) -> Metric:
        return GaugeMetricFamily(self.name, self.help, labels=label_names)


class Histogram(Family):
    """A series is the count of each bucket, and then the sum."""

    def __init__(
        self,
        name: str,
        help: str,
        labels: Sequence[str],
        *,
        fixed: Sequence[str] = (),
        bounds: Sequence[float] = SECONDS,
    ) -> None:
        super().__init__(name, help, labels, fixed=fixed)
        self._bounds = [float(bound) for bound in bounds]

    def record(self, labels: Labels, value: float, times: int = 1) -> None:
        series = self[labels]
        series[bisect_left(self._bounds, value)] += times
        series[-1] += value * times

    def _blank(self) -> list[float]:
        return [0] * (len(self._bounds) + 2)

    def _start(self, label_names: list[str]) -> Metric:
        return HistogramMetricFamily(self.name, self.help, labels=label_names)

    def _add(self, metric: Any, labels: list[str], series: list[float]) -> None:
        names = [*map(floatToGoString, self._bounds), "+Inf"]
        metric.add_metric(labels, list(zip(names, accumulate(series[:-1]), strict=True)), series[-1])


def merged(metrics: Iterable[Metric]) -> Iterable[Metric]:
    """Prometheus wants all the series of one name together."""
    by_name: dict[str, Metric] = {}
    for metric in metrics:
        if (first := by_name.setdefault(metric.name, metric)) is not metric:
            first.samples += metric.samples
    return by_name.values()
