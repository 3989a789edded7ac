"""The work that each version of a WorkflowDeployment has, counted when a watcher is ready for it."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from perdure.stream.extensions import FleetLoad, Holder, HolderLoad, VersionLoad
from perdure_operator.engine.routing import ACTIVITY, WORKFLOW, Kind, is_template, template_name
from perdure_operator.history.fleets.records import Fleet, Record
from perdure_operator.history.queues.lanes import Lane, oldest_queued_at
from perdure_operator.history.queues.queue import Queue

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace


def load_of(namespace: "Namespace", name: str) -> FleetLoad:
    fleet = namespace.fleets.get(name)
    loads = {version: _version_load(namespace, name, fleet, version) for version in fleet.rollout.versions}
    return FleetLoad(fleet.revision, fleet.rollout, loads)


def _version_load(namespace: "Namespace", name: str, fleet: Fleet, version: str) -> VersionLoad:
    board, record, template = namespace.board, fleet.records[version], template_name(name, version)
    queues = [board.queues[queue] for queue in sorted(fleet.queues(version)) if queue in board.queues]
    polls = _polls(fleet, version) if record.polls else _expected_polls(fleet, version, template)
    declared = next((each for each in polls.values() if not is_template(each)), "")
    deployment = namespace.deployments.by_name.get(declared.partition(".")[0])
    pins = namespace.fleets.pins
    sighted = (seen.holder for queue in queues for seen in queue.sightings.values())
    return VersionLoad(
        backlog=sum(_backlog(namespace, queue, polls) for queue in queues),
        holders=tuple(_holders(namespace, queues, name, version)),
        pods=tuple(sorted({it.pod for it in sighted if it and (it.deployment, it.version) == (name, version)})),
        has_polled=bool(record.polls),
        unpolled=tuple(
            queue for queue in fleet.rollout.versions[version] if _would_lose(namespace, fleet, record, queue)
        ),
        pinned_runs=pins.get(declared, 0) + (pins.get(template, 0) if fleet.rollout.pins_runs else 0),
        failed_tasks=record.failed_tasks,
        declares=declared,
        is_routed=deployment is not None and deployment.is_active(declared),
        is_declared_current=deployment is not None and deployment.route.current == declared,
    )


def _would_lose(namespace: "Namespace", fleet: Fleet, record: Record, name: str) -> bool:
    """New code may need no activities in a queue, but its workflows there must be served by someone."""
    served = fleet.records.get(fleet.rollout.current, record).polls
    workflows, activities = (name, WORKFLOW), (name, ACTIVITY)
    if workflows in record.polls or workflows not in served:
        return activities in served and not record.polls.keys() & {workflows, activities}
    queue = namespace.board.queues.get(name)
    has_other_workers = queue and any(kind == WORKFLOW and not it.holder for (kind, _), it in queue.sightings.items())
    others = (other for other in namespace.fleets.by_name.values() if other is not fleet)
    return not (has_other_workers or any(workflows in it.polls for other in others for it in other.records.values()))


def _backlog(namespace: "Namespace", queue: Queue, polls: dict[tuple[str, Kind], str]) -> int:
    """A pause holds back no query."""
    routing, counts = namespace.context.routing, {WORKFLOW: 0, ACTIVITY: 0}
    waiting = [(lane.key, lane.backlog) for lane in queue.lanes.values() if not queue.limits.paused]
    for key, count in waiting + [(query.key, 1) for query in queue.queries if query.key]:
        if polls.get((queue.name, key.kind)) in routing.takers(queue.name, key.kind, key.pinned, key.ramped):
            counts[key.kind] += count
    return counts[WORKFLOW] + queue.room_for(counts[ACTIVITY])


def _holders(namespace: "Namespace", queues: Iterable[Queue], name: str, version: str) -> Iterator[HolderLoad]:
    held: dict[Holder, list[Lane]] = {}
    for lane in (lane for queue in queues for lane in queue.holds.values()):
        if (holder := lane.key.holder) and (holder.deployment, holder.version) == (name, version):
            held.setdefault(holder, []).append(lane)
    for holder, lanes in held.items():
        is_polling = any(poller.holder == holder for poller in namespace.board.pods.get(holder.pod, ()))
        yield HolderLoad(holder, sum(lane.backlog for lane in lanes), oldest_queued_at(lanes) or 0, is_polling)


def _expected_polls(fleet: Fleet, version: str, template: str) -> dict[tuple[str, Kind], str]:
    return {(queue, kind): template for queue in fleet.rollout.versions[version] for kind in (WORKFLOW, ACTIVITY)}


def _polls(fleet: Fleet, version: str) -> dict[tuple[str, Kind], str]:
    """Of two templates whose workers declare the same version, the current one stands for it."""
    current = fleet.records.get(fleet.rollout.current)
    taken = current.polls if current and version != fleet.rollout.current else {}
    return {key: each for key, each in fleet.records[version].polls.items() if taken.get(key) != each}
