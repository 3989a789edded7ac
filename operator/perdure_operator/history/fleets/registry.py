"""Keeps a namespace's WorkflowDeployments, and brings routing and draining in line with each change."""

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

from perdure.stream.extensions import Holder, Rollout
from perdure_operator.engine.errors import FailedPrecondition
from perdure_operator.engine.routing import NEXUS, WORKFLOW, is_template, template_name, template_parts
from perdure_operator.engine.runs import versions
from perdure_operator.engine.runs.state import Run
from perdure_operator.history.fleets.records import Fleet, Record, routes_of
from perdure_operator.history.queues.pollers import Poller
from perdure_operator.history.queues.queue import Queue

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace

_FLEET = "fleet"
_PINS = "pins"
_MOST_POLLS = 400  # Beyond it, a version forgets the queues that are no longer in use.


class Fleets:
    def __init__(self, namespace: "Namespace") -> None:
        self._namespace = namespace
        self.by_name = namespace.documents.take(_FLEET, Fleet)
        self.pins = namespace.documents.take(_PINS, int)  # How many open runs are pinned to each version.
        self._serving: dict[str, set[str]] = {}  # The fleets of each queue.
        self._changed: set[str] = set()
        self._refresh()

    def get(self, name: str) -> Fleet:
        """One that does not exist has no versions, and the revision 0."""
        return self.by_name.get(name) or Fleet()

    def set_rollout(self, name: str, rollout: Rollout, notes: bytes) -> None:
        fleet = self.get(name)
        for version in fleet.rollout.versions.keys() - rollout.versions.keys():
            if rollout.pins_runs and self.pins.get(template_name(name, version)):
                raise FailedPrecondition(f"Version {version} of WorkflowDeployment {name} still has runs.")
        is_new = not rollout.versions.keys() <= fleet.records.keys()
        records = {version: fleet.records.get(version) or Record() for version in rollout.versions}
        self.by_name[name] = Fleet(fleet.revision + 1, rollout, notes, records)
        if not rollout.versions:
            del self.by_name[name]
        self._save(name)
        if is_new:  # Its pods may have outlived an earlier object of this name.
            for poller in chain.from_iterable(self._namespace.board.pods.values()):
                self.note_poll(poller)

    def note_poll(self, poller: Poller) -> None:
        holder, key = poller.holder, (poller.task_queue, poller.kind)
        record = self._record(holder) if holder and poller.task_queue and poller.kind != NEXUS else None
        if holder and record and record.polls.get(key) != poller.version:
            if len(record.polls) >= _MOST_POLLS:  # Each pod may have had a queue of its own.
                kept = {*self.get(holder.deployment).rollout.versions[holder.version], *self._namespace.board.queues}
                record.polls = {old: version for old, version in record.polls.items() if old[0] in kept}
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

    def _record(self, holder: Holder) -> Record | None:
        fleet = self.by_name.get(holder.deployment)
        return fleet.records.get(holder.version) if fleet else None

    def _add_pins(self, version: str, count: int) -> None:
        if version:
            total = self.pins[version] = self.pins.get(version, 0) + count
            self._namespace.documents.put(_PINS, version, total or None)
            if not total:
                del self.pins[version]

    def _save(self, name: str) -> None:
        self._namespace.documents.put(_FLEET, name, self.by_name.get(name))
        self._changed.add(name)
        self._refresh()

    def _refresh(self) -> None:
        board, routing = self._namespace.board, self._namespace.context.routing
        before = routing.template_routes, routing.keepers
        routing.template_routes, routing.keepers, self._serving = routes_of(self.by_name), set(), {}
        for name, fleet in self.by_name.items():
            for version, record in fleet.records.items():
                for queue in fleet.queues(version):
                    self._serving.setdefault(queue, set()).add(name)
                if fleet.rollout.pins_runs:
                    routing.keepers.update((each, *key) for key, each in record.polls.items() if is_template(each))
        board.drain({pod for fleet in self.by_name.values() for pod in fleet.rollout.draining})
        if before != (routing.template_routes, routing.keepers):
            board.reroute()
