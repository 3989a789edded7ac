"""How many pods each version's work calls for. The number rises at once, and falls only after a delay. No I/O."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from perdure_operator.controllers.resources.workflow_deployment import Scaling


class Claim(NamedTuple):
    tasks: int  # That run, or that nothing holds back.
    floor: int  # How many pods it needs with no tasks.
    replicas: int  # How many it has.


class Demand(NamedTuple):
    """What one plan hands to the next."""

    replicas: int  # Needed now.
    peaks: Mapping[int, float] = {}  # Greater needs within the delay, each with the time at which it ended.


class ScalePlan(NamedTuple):
    replicas: dict[str, int]
    demands: dict[str, Demand]
    recheck_seconds: float | None


def plan_scale(
    scaling: Scaling, claims: Mapping[str, Claim], before: Mapping[str, Demand], now_seconds: float
) -> ScalePlan:
    """Versions come oldest first. For one with no `before`, as after a restart, its pods count as needed until now."""
    needs = _needs(scaling, claims)
    spare = max(scaling.max_replicas - 1 - _beyond_the_first(needs), 0)  # For pods that are kept just in case.
    delay = scaling.scale_down_delay.total_seconds()
    replicas, demands, rechecks = {}, {}, []
    for name, needed in reversed(needs.items()):
        earlier = before.get(name, Demand(claims[name].replicas))
        ended = {**earlier.peaks, earlier.replicas: now_seconds}
        peaks = {peak: end for peak, end in ended.items() if peak > needed and now_seconds < end + delay}
        granted = max(needed, 1)
        replicas[name], demands[name] = min(max(peaks, default=needed), granted + spare), Demand(needed, peaks)
        spare -= max(replicas[name] - granted, 0)
        if peaks:
            rechecks.append(peaks[max(peaks)] + delay - now_seconds)
    return ScalePlan(replicas, demands, min(rechecks, default=None))


def _needs(scaling: Scaling, claims: Mapping[str, Claim]) -> dict[str, int]:
    """Versions share the maximum in proportion. A first pod is no one's loss, or a trial would cost the current one."""
    most, per_pod = scaling.max_replicas, scaling.tasks_per_replica
    needs = {name: min(ceil(claim.tasks / per_pod), most) for name, claim in claims.items()}
    if (total := _beyond_the_first(needs)) > most - 1:
        needs = {name: need and 1 + (need - 1) * (most - 1) // total for name, need in needs.items()}
    return {name: max(need, claims[name].floor) for name, need in needs.items()}


def _beyond_the_first(needs: Mapping[str, int]) -> int:
    return sum(need - 1 for need in needs.values() if need)
