"""Which version gets new runs. A new one must poll first, and then climb its steps without failing. No I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perdure.stream.extensions import VersionLoad
from perdure_operator.controllers.deployments.versions import Lineage, Ramp, Version
from perdure_operator.controllers.resources.base import Condition
from perdure_operator.controllers.resources.workflow_deployment import RolloutPolicy

ROLLED_OUT = "RolledOut"
NO_LOAD = VersionLoad()

_MOST_TRUSTED = 10


class RolloutPlan(NamedTuple):
    lineage: Lineage
    condition: Condition
    is_on_trial: bool = False  # The newest version needs a pod, work or no work.
    recheck_seconds: float | None = None


def plan_rollout(
    policy: RolloutPolicy,
    newest: Version,
    before: Lineage,
    loads: Mapping[str, VersionLoad],
    trouble: Condition | None,
    now_seconds: float,
) -> RolloutPlan:
    """`trouble` is what is wrong with the newest version's pods, if anything."""
    name, load = newest.name, loads.get(newest.name, NO_LOAD)
    serving = loads.get(before.current, NO_LOAD)
    ramp = before.ramp if before.ramp and before.ramp.version == name else None
    lineage = replace(
        before,
        versions=before.versions | {name: newest},
        current=before.current if serving.has_polled else name,  # Or it is not worth protecting.
        ramp=None,
        pins_runs=policy.existing_runs == "Pin",
    )
    if not load.has_polled or (name != lineage.current and not ramp and not _is_fit(lineage, name, load, trouble)):
        return RolloutPlan(lineage, _trial(lineage, name, load.unpolled, trouble), is_on_trial=True)
    if load.declares and not (name == lineage.current or serving.declares or load.is_declared_current):
        message = (
            f"The workers of version {name} declare {load.declares}. Version {lineage.current} goes on serving until "
            "that is current: see `temporal worker deployment set-current-version`."
        )
        return RolloutPlan(lineage, Condition.of(ROLLED_OUT, False, "NotCurrent", message), is_on_trial=True)
    if not policy.steps or name in (lineage.current, *before.trusted) or load.declares:
        return _complete(lineage, name)

    ramp = _with_steps(ramp, policy, name, load, now_seconds)
    if not ramp.halted_because:
        ramp = replace(ramp, halted_because=_fault(ramp, load, trouble))
    if ramp.halted_because:
        message = (
            f"Version {name} gets no new runs, because {ramp.halted_because} Apply a fix or the old template, "
            "or edit the steps to go on. `perdure move` takes its runs to another version."
        )
        return RolloutPlan(replace(lineage, ramp=ramp), Condition.trouble(ROLLED_OUT, "Halted", message))

    if trouble:  # The step lasts until that is over.
        message = f"Version {name} stays at {ramp.percent}% of new runs. {trouble.message}"
        return RolloutPlan(replace(lineage, ramp=ramp), Condition.trouble(ROLLED_OUT, trouble.reason, message))
    if (seconds := _seconds_left(ramp, now_seconds)) is not None and seconds <= 0:
        if ramp.step + 1 == len(ramp.steps):
            return _complete(lineage, name)
        ramp = replace(ramp, step=ramp.step + 1, since_seconds=now_seconds)
        seconds = _seconds_left(ramp, now_seconds)
    message = f"Version {name} gets {ramp.percent}% of new runs: step {ramp.step + 1} of {len(ramp.steps)}."
    message += " Edit the steps to go on." if seconds is None else ""
    condition = Condition.of(ROLLED_OUT, False, "Ramping", message)
    return RolloutPlan(replace(lineage, ramp=ramp), condition, recheck_seconds=seconds)


def is_needed(lineage: Lineage, newest: str, name: str, load: VersionLoad) -> bool:
    """Whether a version has, or may yet get, any work but the tasks that it is running."""
    return name in (newest, lineage.current) or bool(load.pinned_runs or load.backlog or load.is_routed)


def _is_fit(lineage: Lineage, name: str, load: VersionLoad, trouble: Condition | None) -> bool:
    """A rollback needs a pod that polls now too, but another pod's trouble must not hold it up."""
    return bool(load.pods) and not load.unpolled and (trouble is None or name in lineage.trusted)


def _trial(lineage: Lineage, name: str, unpolled: Sequence[str], trouble: Condition | None) -> Condition:
    serving = "" if lineage.current == name else f" Version {lineage.current} goes on serving."
    if trouble:
        return Condition.trouble(ROLLED_OUT, trouble.reason, f"Version {name}: {trouble.message}{serving}")
    queues = f" {', '.join(unpolled)}" if unpolled else ""
    message = f"Version {name} gets work once one of its pods has polled{queues}.{serving}"
    return Condition.of(ROLLED_OUT, False, "Trial", message)


def _complete(lineage: Lineage, name: str) -> RolloutPlan:
    trusted = (*(other for other in lineage.trusted if other != name), name)[-_MOST_TRUSTED:]
    condition = Condition.of(ROLLED_OUT, True, "Complete", f"Version {name} is current.")
    return RolloutPlan(replace(lineage, current=name, trusted=trusted), condition)


def _with_steps(ramp: Ramp | None, policy: RolloutPolicy, name: str, load: VersionLoad, now_seconds: float) -> Ramp:
    """Edited steps forgive the failures so far, and go on from the share that had been reached."""
    steps = tuple((step.percent, None if step.pause is None else step.pause.total_seconds()) for step in policy.steps)
    if ramp and ramp.steps == steps:
        return ramp
    reached = ramp.percent if ramp else 0
    step = next((index for index, (percent, _) in enumerate(steps) if percent >= reached), len(steps) - 1)
    return Ramp(name, steps, step, now_seconds, load.failed_tasks)


def _fault(ramp: Ramp, load: VersionLoad, trouble: Condition | None) -> str:
    if load.failed_tasks > ramp.failed_tasks:
        return "it has failed a workflow task."
    return "one of its containers has crashed." if trouble and trouble.reason == "Crashing" else ""


def _seconds_left(ramp: Ramp, now_seconds: float) -> float | None:
    _, seconds = ramp.steps[ramp.step]
    return None if seconds is None else ramp.since_seconds + seconds - now_seconds
