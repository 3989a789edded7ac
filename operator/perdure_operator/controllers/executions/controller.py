"""The WorkflowExecution controller. It cancels a run only when it sees the object's own deletion, or `cancel`."""

from datetime import UTC, datetime
from functools import partial

from temporalio.api.common.v1 import WorkflowExecution as RunAddress
from temporalio.api.workflowservice.v1 import (
    RequestCancelWorkflowExecutionRequest,
    RequestCancelWorkflowExecutionResponse,
)

from perdure_operator.controllers.calls import IDENTITY, unless_missing
from perdure_operator.controllers.controller import Context, Controller
from perdure_operator.controllers.executions.following import Follower, describe
from perdure_operator.controllers.executions.launching import record, recorded_run, start, started_run
from perdure_operator.controllers.executions.mirrors import ORPHAN, Mirrors, is_mirror, mirror_cause, mirror_name
from perdure_operator.controllers.executions.progress import Progress, history_gone, progress
from perdure_operator.controllers.kube.client import CRD, NAMESPACE, Body, Key
from perdure_operator.controllers.queues import resolve_queue
from perdure_operator.controllers.resources.base import GROUP
from perdure_operator.controllers.resources.task_queue import TaskQueue
from perdure_operator.controllers.resources.workflow_execution import WorkflowExecution


class ExecutionController(Controller[WorkflowExecution]):
    model = WorkflowExecution
    announced = ("Progressing",)
    pace_seconds = 0.25

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._mirrors = Mirrors(context)
        self._followers: dict[Key, tuple[str, Follower]] = {}  # With the uid of the object that each is for.
        self._deleted: dict[Key, list[Body]] = {}
        self.cache.deletion_listeners.append(self._note_deletion)
        context.cache(TaskQueue.kind()).listeners.append(self._task_queue_changed)

    async def visit(self, key: Key) -> float | None:
        # First, so that a new object of the same name finds the old one's workflow on its way out.
        while deleted := self._deleted.get(key):
            await self._cancel_deleted(deleted[0])
            del deleted[0]
        self._deleted.pop(key, None)
        return await super().visit(key)

    async def reconcile(self, resource: WorkflowExecution) -> float | None:
        status = resource.status
        # A refused start may have been tried again, with success, before the refusal reached the status.
        if status.finished_at and (status.run_id or not recorded_run(resource)):
            return await self._retire(resource, status.finished_at)
        outcome = await self._advance(resource)
        self.statuses.publish(resource.metadata, outcome.status)
        return outcome.recheck_seconds

    def forget(self, key: Key) -> None:
        if self._stop_following(key):
            self.wake_namespace(key.namespace)  # Its run may be an orphan now.

    async def tidy(self, namespace: str) -> float | None:
        return await self._mirrors.reconcile(namespace)

    async def _advance(self, resource: WorkflowExecution) -> Progress:
        metadata = resource.metadata
        cause = mirror_cause(metadata.name, metadata.labels, resource.spec.workflow_id)
        first_run_id = await (self._mirrored_run(resource) if cause else self._own_run(resource))
        if isinstance(first_run_id, Progress):
            return first_run_id
        sighting = await self._follower(resource, first_run_id).look()
        if sighting is None:
            return history_gone(resource.status.run_id or first_run_id)
        if resource.spec.cancel and not (sighting.story.ending or sighting.run.workflow_extended_info.cancel_requested):
            await self._cancel(resource, first_run_id, "spec.cancel was set")
        queues = await self.context.loads.of(metadata.namespace)
        return progress(sighting, queues, datetime.now(UTC), shows_payloads=not cause, is_orphan=cause == ORPHAN)

    async def _own_run(self, resource: WorkflowExecution) -> str | Progress:
        service, namespace = self.context.service, resource.metadata.namespace
        if not (first_run_id := await started_run(service, resource)):
            queue = await resolve_queue(self.context, Key(namespace, resource.spec.task_queue))
            started = await start(service, resource, queue)
            if isinstance(started, Progress):
                return started
            first_run_id = started
        await self._record(resource, first_run_id)
        if self.cache.get(Key(namespace, mirror_name(resource.workflow_id))):
            self.wake_namespace(namespace)  # The run was an orphan until now.
        return first_run_id

    async def _mirrored_run(self, resource: WorkflowExecution) -> str | Progress:
        run_id = resource.status.run_id
        run = await describe(self.context.service, resource.metadata.namespace, resource.workflow_id, run_id or "")
        return run.workflow_execution_info.first_run_id if run else history_gone(run_id)

    async def _record(self, resource: WorkflowExecution, first_run_id: str) -> None:
        metadata, kube = resource.metadata, self.context.kube
        if recorded_run(resource) != first_run_id:
            self.cache.refresh(
                await kube.annotate(self.kind, metadata.key, metadata.uid, record(resource, first_run_id))
            )

    def _follower(self, resource: WorkflowExecution, first_run_id: str) -> Follower:
        metadata, key = resource.metadata, resource.metadata.key
        if key not in self._followers or self._followers[key][0] != metadata.uid:
            self._stop_following(key)
            on_news = partial(self.wake, key)
            follower = Follower(self.context.service, key.namespace, resource.workflow_id, first_run_id, on_news)
            follower.turn_to(resource.status.run_id or first_run_id)  # The earlier runs may be gone by now.
            self._followers[key] = (metadata.uid, follower)
        return self._followers[key][1]

    def _stop_following(self, key: Key) -> bool:
        if followed := self._followers.pop(key, None):
            followed[1].stop()
        return followed is not None

    async def _retire(self, resource: WorkflowExecution, finished_at: datetime) -> float | None:
        metadata, run_id, ttl = resource.metadata, resource.status.run_id, resource.spec.ttl_after_finished
        self._stop_following(metadata.key)
        self.statuses.publish(metadata, resource.status)  # For its generation, after an edit.
        if run_id and not mirror_cause(metadata.name, metadata.labels, resource.spec.workflow_id):
            await self._record(resource, await started_run(self.context.service, resource) or run_id)
        if ttl is None:
            return None
        if (remaining := (finished_at + ttl - datetime.now(UTC)).total_seconds()) > 0:
            return remaining
        await self.context.kube.delete(self.kind, metadata.key, metadata.resource_version)
        return None

    def _task_queue_changed(self, key: Key, old: Body | None, new: Body | None) -> None:
        before, after = (body["spec"].get("mirrorRuns") if body else None for body in (old, new))
        if before != after:
            self.wake_namespace(key.namespace)

    def _note_deletion(self, body: Body) -> None:
        if "finishedAt" not in body.get("status", {}) and not is_mirror(body):
            self._deleted.setdefault(Key.of(body), []).append(body)
            self.wake(Key.of(body))

    async def _cancel_deleted(self, body: Body) -> None:
        resource, created = WorkflowExecution.model_validate(body), body["metadata"]["creationTimestamp"]
        for kind, name in ((NAMESPACE, resource.metadata.namespace), (CRD, f"{self.kind.plural}.{GROUP}")):
            container = await self.context.kube.find_lasting(kind, Key("", name))
            if container is None or container["metadata"]["creationTimestamp"] > created:
                return  # The deletion was not meant for this object alone.
        if first_run_id := await started_run(self.context.service, resource):
            await self._cancel(resource, first_run_id, "its WorkflowExecution was deleted")

    async def _cancel(self, resource: WorkflowExecution, first_run_id: str, reason: str) -> None:
        request = RequestCancelWorkflowExecutionRequest(
            namespace=resource.metadata.namespace,
            workflow_execution=RunAddress(workflow_id=resource.workflow_id),
            first_execution_run_id=first_run_id,
            identity=IDENTITY,
            reason=reason,
        )
        await unless_missing(
            self.context.service.call("RequestCancelWorkflowExecution", request, RequestCancelWorkflowExecutionResponse)
        )
