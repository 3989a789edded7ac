"""Keeps a namespace's Worker Deployments, and the routing that follows from them."""

from functools import partial
from typing import TYPE_CHECKING

from temporalio.api.enums.v1 import ResourceExhaustedCause, WorkflowExecutionStatus

from perdure_operator.engine.deployments import Deployment, Version
from perdure_operator.engine.errors import NotFound, ResourceExhausted
from perdure_operator.engine.routing import Kind, Route
from perdure_operator.engine.times import SECOND
from perdure_operator.history.calls import Errand
from perdure_operator.stores.conditions import AllOf, Attribute, Column

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace

_DOCUMENT = "deployment"
# Longer than a workflow task takes by default: a run is pinned only when its first task completes.
_DRAINAGE_INTERVAL = 15 * SECOND


class Deployments:
    def __init__(self, namespace: "Namespace") -> None:
        self._namespace = namespace
        self.by_name = namespace.documents.take(_DOCUMENT, Deployment)
        self._refresh()

    def get(self, name: str) -> Deployment:
        if deployment := self.by_name.get(name):
            return deployment
        raise NotFound(
            f"no Worker Deployment found with name {name[:100]!r}; does your Worker Deployment have pollers?"
        )

    def register(self, version: str, queue: tuple[str, Kind] | None = None) -> Deployment:
        limits, now, name = self._namespace.context.limits, self._namespace.context.now, version.partition(".")[0]
        deployment = self.by_name.get(name) or Deployment(name, now)
        known = deployment.versions.get(version)
        if known and (queue is None or queue in known.queues):
            return deployment
        if name not in self.by_name:
            _check_room("deployments in a namespace", len(self.by_name), limits.deployments)
        if known and queue and queue[0] not in (queues := deployment.task_queues(version)):
            _check_room("task queues in a version", len(queues), limits.queues_per_version)
        if not known:
            self._make_room(deployment)
        self.by_name[name] = deployment
        deployment.versions.setdefault(version, Version(now)).queues += [queue] if queue else []
        self.save(deployment)
        return deployment

    def is_polled(self, deployment: Deployment, version: str) -> bool:
        queues = self._namespace.board.queues
        pools = (
            queues[name].pools.get((kind, version))
            for name, kind in deployment.versions[version].queues
            if name in queues
        )
        return any(pool and pool.is_polled(self._namespace.context.now) for pool in pools)

    def save(self, deployment: Deployment) -> None:
        self._namespace.documents.put(_DOCUMENT, deployment.name, deployment)
        self._namespace.fleets.reconsider()
        self._refresh()

    def delete(self, deployment: Deployment) -> None:
        del self.by_name[deployment.name]
        self._namespace.documents.drop(_DOCUMENT, deployment.name)
        self._refresh()

    def _make_room(self, deployment: Deployment) -> None:
        """At the limit, the oldest version that nothing needs gives way."""
        limit = self._namespace.context.limits.versions_per_deployment
        for name, version in list(deployment.versions.items()):
            is_needed = deployment.is_active(name) or (version.retired_at and not version.drained_at)
            if len(deployment.versions) >= limit and not is_needed and not self.is_polled(deployment, name):
                del deployment.versions[name]
        _check_room("versions in a deployment", len(deployment.versions), limit)

    def _refresh(self) -> None:
        namespace, routing = self._namespace, self._namespace.context.routing
        routing.routes, routing.queues = {}, {}
        # A queue that two deployments serve follows the one that was routed last.
        for deployment in sorted(
            self.by_name.values(), key=lambda it: max(it.current_changed_at, it.ramping_changed_at)
        ):
            routing.queues |= {version: deployment.task_queues(version) for version in deployment.versions}
            route = deployment.route
            current, ramping = deployment.task_queues(route.current), deployment.task_queues(route.ramping)
            for queue in current | ramping:
                ramps = queue in ramping or route.ramping == ""
                routing.routes[queue] = Route(
                    route.current if queue in current else "", route.ramping if ramps else None, route.percent * ramps
                )
        namespace.board.reroute()
        if self._retired():
            self._plan_drainage_check()

    def _retired(self) -> list[tuple[Deployment, str, Version]]:
        return [
            (deployment, name, version)
            for deployment in self.by_name.values()
            for name, version in deployment.versions.items()
            if version.retired_at
        ]

    def _plan_drainage_check(self) -> None:
        namespace = self._namespace
        at = namespace.context.now + _DRAINAGE_INTERVAL
        namespace.agenda.set("drainage", at, lambda: namespace.in_background(self._check_drainage()), is_chore=True)

    async def _check_drainage(self) -> None:
        if self._retired():
            self._plan_drainage_check()
        for deployment, name, version in self._retired():
            pinned_runs = AllOf(
                (
                    Attribute("TemporalWorkerDeploymentVersion", "=", (name.replace(".", ":", 1),)),
                    Attribute("TemporalWorkflowVersioningBehavior", "=", ("Pinned",)),
                    Column("status", "=", (WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING,)),
                )
            )
            is_drained = not await self._namespace.store.list_runs(pinned_runs, None, 1, parts=[])
            if is_drained != bool(version.drained_at):
                self._namespace.host.submit(Errand(partial(self._note_drainage, deployment.name, name, is_drained)))

    def _note_drainage(self, deployment_name: str, name: str, is_drained: bool) -> None:
        deployment = self.by_name.get(deployment_name)
        if deployment and (version := deployment.versions.get(name)) and version.retired_at:
            version.drained_at = self._namespace.context.now if is_drained else 0
            self.save(deployment)


def _check_room(what: str, count: int, limit: int) -> None:
    if count >= limit:
        cause = ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_WORKER_DEPLOYMENT_LIMITS
        raise ResourceExhausted(f"reached maximum {what} ({limit})", cause)
