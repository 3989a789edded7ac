"""WorkflowDeployments as the service knows them: where their controller sends work, and what work each version has."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from perdure.stream.extensions import FleetLoad, Holder, HolderLoad, Rollout, VersionLoad
from perdure_operator.engine.errors import FailedPrecondition
from perdure_operator.engine.routing import ACTIVITY, WORKFLOW, Kind, Route, is_template, template_name, template_parts
from perdure_operator.engine.runs import versions
from perdure_operator.engine.runs.state import Run
from perdure_operator.history.queues.lanes import Lane, oldest_queued_at
from perdure_operator.history.queues.pollers import Poller
from perdure_operator.history.queues.queue import Queue

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace

_FLEET = "fleet"
_PINS = "pins"


class Record(Struct, array_like=True):
    """What a version's workers have done."""

    polls: dict[tuple[str, Kind], str] = {}  # For each queue and kind, the version that they poll it as.
    failed_tasks: int = 0


class Fleet(Struct, array_like=True):
    revision: int = 0
    rollout: Rollout = Rollout()
    notes: bytes = b""
    records: dict[str, Record] = {}


class Fleets:
    def __init__(self, namespace: "Namespace") -> None:
        self._namespace = namespace
        self.by_name = namespace.documents.take(_FLEET, Fleet)
        self._pins = namespace.documents.take(_PINS, int)  # How many open runs are pinned to each version.
        self._serving: dict[str, set[str]] = {}  # The fleets of each queue.
        self._changed: set[str] = set()
        self._refresh()

    def set_rollout(self, name: str, rollout: Rollout, notes: bytes) -> int:
        fleet = self.by_name.get(name) or Fleet()
        for version in fleet.rollout.versions.keys() - rollout.versions.keys():
            if rollout.pins_runs and self._pins.get(template_name(name, version)):
                raise FailedPrecondition(f"Version {version} of WorkflowDeployment {name} still has runs.")
        records = {version: fleet.records.get(version) or Record() for version in rollout.versions}
        self.by_name[name] = fleet = Fleet(fleet.revision + 1, rollout, notes, records)
        if not rollout.versions:
            del self.by_name[name]
        self._save(name)
        return fleet.revision if rollout.versions else 0

    def note_poll(self, poller: Poller, holder: Holder) -> None:
        record, key = self._record(holder), (poller.task_queue, poller.kind)
        if record and record.polls.get(key) != poller.version:
            limits = self._namespace.context.limits
            if len(record.polls) >= 2 * limits.queues_per_version:
                raise FailedPrecondition(f"One version's pods may poll {limits.queues_per_version} queues at most.")
            record.polls[key] = poller.version
            self._save(holder.deployment)

    def note_failed_task(self, holder: Holder) -> None:
        if (record := self._record(holder)) and self.by_name[holder.deployment].rollout.ramping == holder.version:
            record.failed_tasks += 1
            self._save(holder.deployment)

    def count(self, run: Run) -> None:
        """Brings the count of pinned runs in line with a run whose header has changed."""
        pinned = versions.pin(run) if run.is_open else ""
        if pinned != run.counted_pin:
            self._add_pins(run.counted_pin, -1)
            self._add_pins(pinned, 1)
            run.counted_pin = pinned
            self._changed.update(self._serving.get(run.task_queue, ()))

    def check_move(self, run: Run, template: str) -> None:
        name, version = template_parts(template)
        fleet = self.by_name.get(name)
        if fleet is None or version not in fleet.records:
            known = f" It has {', '.join(fleet.records)}." if fleet else ""
            raise FailedPrecondition(f"WorkflowDeployment {name[:100]!r} has no version {version[:100]!r}.{known}")
        if not fleet.rollout.pins_runs:
            raise FailedPrecondition(f"The runs of WorkflowDeployment {name} follow its current version: see Upgrade.")
        if (template, run.task_queue, WORKFLOW) not in self._namespace.context.routing.keepers:
            raise FailedPrecondition(f"No pod of version {version} has polled for workflows in {run.task_queue!r}.")

    def reconsider(self) -> None:
        """The routing among declared versions has changed."""
        self._changed.update(self.by_name)

    def take_changed(self, queues: Iterable[Queue]) -> set[str]:
        """The fleets whose load may differ from what it was at the last commit."""
        changed, self._changed = self._changed, set()
        if self._serving:
            changed.update(*(self._serving.get(queue.name, ()) for queue in queues))
        return changed

    def load(self, name: str) -> FleetLoad:
        fleet = self.by_name.get(name) or Fleet()
        loads = {version: self._version_load(name, fleet, version) for version in fleet.rollout.versions}
        return FleetLoad(fleet.revision, fleet.rollout, loads)

    def _version_load(self, name: str, fleet: Fleet, version: str) -> VersionLoad:
        board, record, template = self._namespace.board, fleet.records[version], template_name(name, version)
        queues = [board.queues[queue] for queue in sorted(_queues(fleet, version)) if queue in board.queues]
        polls = _polls(fleet, version) if record.polls else _expected_polls(fleet, version, template)
        declared = next((each for each in polls.values() if not is_template(each)), "")
        deployment = self._namespace.deployments.by_name.get(declared.partition(".")[0])
        sighted = (seen.holder for queue in queues for seen in queue.sightings.values())
        return VersionLoad(
            backlog=sum(self._backlog(queue, polls) for queue in queues),
            holders=tuple(self._holders(queues, name, version)),
            pods=tuple(sorted({it.pod for it in sighted if it and (it.deployment, it.version) == (name, version)})),
            polled_queues=tuple(dict.fromkeys(queue for queue, _ in record.polls)),
            pinned_runs=self._pins.get(template, 0) * fleet.rollout.pins_runs + self._pins.get(declared, 0),
            failed_tasks=record.failed_tasks,
            declares=declared,
            is_routed=deployment is not None and deployment.is_active(declared),
        )

    def _backlog(self, queue: Queue, polls: dict[tuple[str, Kind], str]) -> int:
        routing, counts = self._namespace.context.routing, {WORKFLOW: 0, ACTIVITY: 0}
        waiting = [(lane.key, lane.backlog) for lane in queue.lanes.values()]
        for key, count in waiting + [(query.key, 1) for query in queue.queries if query.key]:
            if polls.get((queue.name, key.kind)) in routing.takers(queue.name, key.kind, key.pinned, key.ramped):
                counts[key.kind] += count
        return 0 if queue.limits.paused else counts[WORKFLOW] + queue.room_for(counts[ACTIVITY])

    def _holders(self, queues: Iterable[Queue], name: str, version: str) -> Iterator[HolderLoad]:
        held: dict[Holder, list[Lane]] = {}
        for lane in (lane for queue in queues for lane in queue.holds.values()):
            if (holder := lane.key.holder) and (holder.deployment, holder.version) == (name, version):
                held.setdefault(holder, []).append(lane)
        for holder, lanes in held.items():
            is_polling = any(poller.holder == holder for poller in self._namespace.board.pods.get(holder.pod, ()))
            yield HolderLoad(holder, sum(lane.backlog for lane in lanes), oldest_queued_at(lanes) or 0, is_polling)

    def _record(self, holder: Holder) -> Record | None:
        fleet = self.by_name.get(holder.deployment)
        return fleet.records.get(holder.version) if fleet else None

    def _add_pins(self, version: str, count: int) -> None:
        if version:
            total = self._pins[version] = self._pins.get(version, 0) + count
            self._namespace.documents.put(_PINS, version, total or None)
            if not total:
                del self._pins[version]

    def _save(self, name: str) -> None:
        self._namespace.documents.put(_FLEET, name, self.by_name.get(name))
        self._changed.add(name)
        self._refresh()

    def _refresh(self) -> None:
        board, routing = self._namespace.board, self._namespace.context.routing
        before = routing.template_routes, routing.keepers
        routing.template_routes, routing.keepers, self._serving = {}, set(), {}
        for name, fleet in self.by_name.items():
            for queue, route in _routes(name, fleet):
                routing.template_routes.setdefault(queue, []).append(route)
            for version, record in fleet.records.items():
                for queue in _queues(fleet, version):
                    self._serving.setdefault(queue, set()).add(name)
                if fleet.rollout.pins_runs:
                    routing.keepers.update((each, *key) for key, each in record.polls.items() if is_template(each))
        board.drain({pod for fleet in self.by_name.values() for pod in fleet.rollout.draining})
        if before != (routing.template_routes, routing.keepers):
            board.reroute()


def _queues(fleet: Fleet, version: str) -> set[str]:
    """Those that its spec lists, and any others that its workers poll."""
    return {*fleet.rollout.versions[version], *(queue for queue, _ in fleet.records[version].polls)}


def _expected_polls(fleet: Fleet, version: str, template: str) -> dict[tuple[str, Kind], str]:
    return {(queue, kind): template for queue in fleet.rollout.versions[version] for kind in (WORKFLOW, ACTIVITY)}


def _polls(fleet: Fleet, version: str) -> dict[tuple[str, Kind], str]:
    """Of two templates whose workers declare the same version, the current one stands for it."""
    current = fleet.records.get(fleet.rollout.current)
    taken = current.polls if current and version != fleet.rollout.current else {}
    return {key: each for key, each in fleet.records[version].polls.items() if taken.get(key) != each}


def _routes(name: str, fleet: Fleet) -> Iterator[tuple[str, Route]]:
    """A queue that only one of the two versions serves has no ramp."""
    rollout = fleet.rollout
    current, ramping = (_queues(fleet, each) if each else set() for each in (rollout.current, rollout.ramping))
    for queue in current | ramping:
        if queue in current and queue in ramping:
            old, new = template_name(name, rollout.current), template_name(name, rollout.ramping)
            yield queue, Route(old, new, rollout.percent)
        else:
            yield queue, Route(template_name(name, rollout.current if queue in current else rollout.ramping))
