"""How many pods the work calls for. The number rises at once, and falls only after a delay and while all are idle."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

from perdure.stream.extensions import QueueLoad
from perdure_operator.controllers.resources.workflow_deployment import Scaling


class Demand(NamedTuple):
    """What one plan hands to the next."""

    replicas: int  # Needed now.
    peaks: Mapping[int, float] = {}  # Greater needs within the delay, each with the time at which it ended.


class ScalePlan(NamedTuple):
    replicas: int
    demand: Demand
    recheck_seconds: float | None


def plan_scale(
    scaling: Scaling, loads: Sequence[QueueLoad], replicas: int, before: Demand | None, now_seconds: float
) -> ScalePlan:
    """With no `before`, as after a restart, the pods that exist count as needed until now."""
    tasks = sum(load.backlog - load.held + load.running for load in loads)
    needed = min(ceil(tasks / scaling.tasks_per_replica), scaling.max_replicas)

    before = before or Demand(replicas)
    delay = scaling.scale_down_delay.total_seconds()
    ended = {**before.peaks, before.replicas: now_seconds}
    peaks = {peak: end for peak, end in ended.items() if peak > needed and now_seconds < end + delay}
    highest = max(peaks, default=needed)

    wanted = max(scaling.min_replicas, min(highest, scaling.max_replicas))
    if tasks:  # Kubernetes picks the pod to remove, and any of them may be the busy one.
        wanted = max(wanted, replicas)
    return ScalePlan(wanted, Demand(needed, peaks), peaks[highest] + delay - now_seconds if peaks else None)
