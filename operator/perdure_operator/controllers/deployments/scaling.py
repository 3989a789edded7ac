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
    spare = max(scaling.max_replicas - sum(needs.values()), 0)  # Only this may go to pods that are kept just in case.
    delay = scaling.scale_down_delay.total_seconds()
    replicas, demands, rechecks = {}, {}, []
    for name, needed in reversed(needs.items()):
        earlier = before.get(name, Demand(claims[name].replicas))
        ended = {**earlier.peaks, earlier.replicas: now_seconds}
        peaks = {peak: end for peak, end in ended.items() if peak > needed and now_seconds < end + delay}
        kept = min(max(peaks, default=needed) - needed, spare)
        spare -= kept
        replicas[name], demands[name] = needed + kept, Demand(needed, peaks)
        if peaks:
            rechecks.append(peaks[max(peaks)] + delay - now_seconds)
    return ScalePlan(replicas, demands, min(rechecks, default=None))


def _needs(scaling: Scaling, claims: Mapping[str, Claim]) -> dict[str, int]:
    """Beyond the maximum, the versions share it in proportion, and none that has work goes without."""
    most, per_pod = scaling.max_replicas, scaling.tasks_per_replica
    needs = {name: min(max(ceil(claim.tasks / per_pod), claim.floor), most) for name, claim in claims.items()}
    total = sum(needs.values())
    return needs if total <= most else {name: max(need * most // total, min(need, 1)) for name, need in needs.items()}
