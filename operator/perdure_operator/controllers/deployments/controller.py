"""The WorkflowDeployment controller. It puts back a Deployment that it owns, and never touches one that it does not."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from http import HTTPStatus

from perdure_operator.controllers.controller import Context, Controller
from perdure_operator.controllers.deployments.readiness import worker_status
from perdure_operator.controllers.deployments.scaling import Demand, plan_scale
from perdure_operator.controllers.deployments.workers import OWNER_LABEL, deployment_key, environment, owns, render
from perdure_operator.controllers.kube.client import DEPLOYMENT, POD, Body, Key, KubeError
from perdure_operator.controllers.loads import UNUSED
from perdure_operator.controllers.queues import queue_name
from perdure_operator.controllers.resources.base import Condition
from perdure_operator.controllers.resources.task_queue import TaskQueue
from perdure_operator.controllers.resources.workflow_deployment import WorkflowDeployment, WorkflowDeploymentStatus

_NAME_TAKEN_SECONDS = 10.0  # We watch only our own Deployments, so we do not hear when the other one goes.
_REFUSED_SECONDS = 10.0


@dataclass
class _Memory:
    """Losing this costs one write that changes nothing, and starts the scale-down delay afresh."""

    queues: Collection[str] = ()
    demand: Demand | None = None
    # The spec that we last sent, and the uid and generation that it led to. The live spec itself is full of defaults.
    applied: tuple[Body, str, int] | None = None
    refused: tuple[Body, KubeError, float] | None = None  # A spec, why it was refused, and when to send it again.


class DeploymentController(Controller[WorkflowDeployment]):
    model = WorkflowDeployment

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._memories: dict[Key, _Memory] = {}
        self._task_queues = context.cache(TaskQueue.kind())
        self._deployments = context.cache(DEPLOYMENT, OWNER_LABEL)
        self._pods = context.cache(POD, OWNER_LABEL)
        self._task_queues.listeners.append(self._task_queue_changed)
        self._deployments.listeners.append(self._owned_changed)
        self._pods.listeners.append(self._owned_changed)
        context.loads.listeners.append(self._loads_changed)

    async def reconcile(self, resource: WorkflowDeployment) -> float | None:
        owner, context = resource.metadata, self.context
        memory = self._memories.setdefault(owner.key, _Memory())
        key = deployment_key(owner.key)
        live = self._deployments.get(key) or await context.urgent_kube.find(DEPLOYMENT, key)
        if live and not owns(owner, live):
            message = f"Deployment {key.name} exists and is not ours. Delete it, or use another name."
            status = WorkflowDeploymentStatus(conditions=[Condition.trouble("Ready", "NameTaken", message)])
            self.statuses.publish(owner, status)
            return _NAME_TAKEN_SECONDS

        loads = await context.loads.of(owner.namespace)
        memory.queues = queues = self._queues(resource)
        plan = plan_scale(
            resource.spec.scaling,
            [loads.get(queue, UNUSED) for queue in queues],
            live["spec"]["replicas"] if live else 0,
            memory.demand,
            time.monotonic(),
        )
        memory.demand = plan.demand

        variables = environment(owner.namespace, queues, context.addresses)
        wanted = render(resource, variables, plan.replicas, live)
        try:
            live = await self._apply(memory, wanted, live)
        except KubeError as error:
            if live and error.status != HTTPStatus.CONFLICT and live["spec"]["replicas"] != plan.replicas:
                # A bad edit of the template must not stop the pods of the last good one from following the work.
                await self._write({**live, "spec": {**live["spec"], "replicas": plan.replicas}})
            raise
        pods = (
            pod for pod in self._pods.within(owner.namespace) if pod["metadata"]["labels"][OWNER_LABEL] == owner.name
        )
        self.statuses.publish(owner, worker_status(live, pods))
        return plan.recheck_seconds

    def forget(self, key: Key) -> None:
        self._memories.pop(key, None)  # Kubernetes deletes the Deployment along with its owner.

    async def _apply(self, memory: _Memory, wanted: Body, live: Body | None) -> Body:
        spec = wanted["spec"]
        if live and live["metadata"] == wanted["metadata"] and memory.applied == (spec, *_revision(live)):
            return live
        if memory.refused and memory.refused[0] == spec and time.monotonic() < memory.refused[2]:
            raise memory.refused[1].with_traceback(None)  # Or every change of the load would send it again.
        try:
            written = await self._write(wanted)
        except KubeError as error:
            if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY):
                memory.refused = (spec, error, time.monotonic() + _REFUSED_SECONDS)
            raise
        memory.applied = (spec, *_revision(written))
        return written

    async def _write(self, deployment: Body) -> Body:
        written = await self.context.urgent_kube.put(DEPLOYMENT, deployment)
        self._deployments.refresh(written)
        return written

    def _queues(self, resource: WorkflowDeployment) -> list[str]:
        namespace = resource.metadata.namespace
        declared = {name: self._task_queues.get(Key(namespace, name)) for name in resource.spec.task_queues}
        return list(dict.fromkeys(queue_name(body) if body else name for name, body in declared.items()))

    def _loads_changed(self, namespace: str, queues: Collection[str]) -> None:
        for key in map(Key.of, self.cache.within(namespace)):
            if (memory := self._memories.get(key)) and any(queue in queues for queue in memory.queues):
                self.wake(key)

    def _task_queue_changed(self, key: Key, old: Body | None, new: Body | None) -> None:
        if old is None or new is None or queue_name(old) != queue_name(new):
            for body in self.cache.within(key.namespace):
                if key.name in body["spec"]["taskQueues"]:
                    self.wake(Key.of(body))

    def _owned_changed(self, key: Key, old: Body | None, new: Body | None) -> None:
        for body in filter(None, (old, new)):
            if owner := body["metadata"].get("labels", {}).get(OWNER_LABEL):
                self.wake(Key(key.namespace, owner))


def _revision(deployment: Body) -> tuple[str, int]:
    return deployment["metadata"]["uid"], deployment["metadata"]["generation"]
