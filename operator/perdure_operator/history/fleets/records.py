"""What is stored of a WorkflowDeployment, and the routes that follow from it."""

from collections.abc import Mapping

from msgspec import Struct

from perdure.stream.extensions import Rollout
from perdure_operator.engine.routing import Kind, Route, template_name


class Record(Struct, array_like=True):
    """What a version's workers have done."""

    polls: dict[tuple[str, Kind], str] = {}  # For each queue and kind, the version that they poll it as.
    failed_tasks: int = 0


class Fleet(Struct, array_like=True):
    revision: int = 0
    rollout: Rollout = Rollout()
    notes: bytes = b""
    records: dict[str, Record] = {}

    def queues(self, version: str) -> set[str]:
        """Those that its spec lists, and any others that its workers poll."""
        return {*self.rollout.versions[version], *(queue for queue, _ in self.records[version].polls)}


def routes_of(fleets: Mapping[str, Fleet]) -> dict[str, list[Route]]:
    """A queue that no current or ramping version serves any more stays with the newest that has polled it."""
    routes: dict[str, list[Route]] = {}
    leftovers: dict[str, list[Route]] = {}
    for name, fleet in fleets.items():
        rollout = fleet.rollout
        old, new = template_name(name, rollout.current), template_name(name, rollout.ramping)
        current, ramping = (fleet.queues(each) if each else set() for each in (rollout.current, rollout.ramping))
        for queue in current | ramping:
            both = queue in current and queue in ramping
            route = Route(old, new, rollout.percent) if both else Route(old if queue in current else new)
            routes.setdefault(queue, []).append(route)
        for version, record in fleet.records.items():
            leftovers |= {queue: [Route(template_name(name, version))] for queue, _ in record.polls}
    return leftovers | routes
