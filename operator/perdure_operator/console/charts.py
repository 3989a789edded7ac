"""A queue's samples as the outline of an area chart."""

from collections.abc import Sequence
from typing import NamedTuple

from perdure.stream.extensions import DescribeBacklogsResponse, QueueLoad
from perdure_operator.engine.times import MINUTE

_SHORTEST_SPAN = 5 * MINUTE


class Chart(NamedTuple):
    line: str  # The points of an SVG polyline, in a box of 100 by 100.
    peak: int
    span: int


class Trend(NamedTuple):
    backlog: Chart
    age: Chart


def trend(name: str, load: QueueLoad, backlogs: DescribeBacklogsResponse, now: int) -> Trend:
    interval = backlogs.interval_ns
    present = (now, load.backlog, now - (load.oldest_queued_ns or now))
    points = [(backlogs.since_ns, 0, 0)]
    for point in (*((each.at_ns, each.backlog, each.age_ns) for each in backlogs.samples.get(name, ())), present):
        if point[0] - points[-1][0] > 2 * interval:  # The samples that are missing found no backlog.
            points += [(points[-1][0] + interval, 0, 0), (point[0] - interval, 0, 0)]
        points.append(point)
    instants, counts, ages = zip(*points, strict=True)
    return Trend(_chart(instants, counts), _chart(instants, ages))


def _chart(instants: Sequence[int], values: Sequence[int]) -> Chart:
    now, peak = instants[-1], max(values)
    span = max(now - instants[0], _SHORTEST_SPAN)
    points = (
        f"{100 - 100 * (now - at) / span:.1f},{100 - 100 * value / (peak or 1):.1f}"
        for at, value in zip(instants, values, strict=True)
    )
    return Chart(" ".join(points), peak, span)
