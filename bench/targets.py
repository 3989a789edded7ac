"""What Perdure aims for, as ratios between figures of one run."""

from statistics import median
from typing import NamedTuple

from bench.measuring import Metric
from bench.orders import ALONE, DURABLE_LOCAL_RATE, LOCAL_RATE, RATE, SERVER_CPU, SLOW_DISK_RATE, STORED
from bench.report import Table, grid, times_better
from bench.systems import SYSTEMS


class Target(NamedTuple):
    system: str
    metric: Metric
    peer: str
    times: float
    peers_metric: Metric | None = None  # If it is another.


TARGETS = [
    Target("sqlite", RATE, "temporal", 30),
    Target("sqlite", RATE, "restate", 1),
    Target("sqlite", LOCAL_RATE, "restate", 1.5, RATE),
    Target("sqlite", DURABLE_LOCAL_RATE, "restate", 1.5, RATE),
    Target("sqlite", ALONE, "restate", 1),
    Target("sqlite", STORED, "temporal", 3),
    Target("sqlite", SLOW_DISK_RATE, "sqlite", 0.8, RATE),
    Target("postgresql", RATE, "dbos", 3),
    Target("postgresql", SLOW_DISK_RATE, "postgresql", 0.8, RATE),
    Target("configmaps", RATE, "temporal", 10),
    Target("official", RATE, "temporal", 3),
    Target("official", SERVER_CPU, "temporal", 4),
    Target("official", ALONE, "temporal", 2),
]


def compare(orders: Table) -> str:
    """Each ratio is taken within a round, so that a change in the machine's speed meets both its sides."""
    lines = []
    for system, metric, peer, times, peers_metric in TARGETS:
        pairs = zip(orders.samples(metric, system), orders.samples(peers_metric or metric, peer), strict=False)
        if ratios := [times_better(metric, ours, theirs) for ours, theirs in pairs]:
            reached = f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
            against = "Its own, on this disk" if peer == system else SYSTEMS[peer].title
            verdict = "met" if median(ratios) >= times else "missed"
            lines.append([SYSTEMS[system].title, metric.name, against, reached, f"{times:g}, {verdict}"])
    return grid([["System", "Figure", "Against", "Times better", "Target"], *lines]) if lines else ""
