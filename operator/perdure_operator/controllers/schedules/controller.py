"""The WorkflowSchedule controller. It changes and deletes only schedules that it made, which a memo marks."""

from datetime import UTC, datetime
from uuid import uuid4

from temporalio.api.common.v1 import Memo
from temporalio.api.schedule.v1 import Schedule
from temporalio.api.workflowservice.v1 import (
    CreateScheduleRequest,
    CreateScheduleResponse,
    DeleteScheduleRequest,
    DeleteScheduleResponse,
    DescribeScheduleRequest,
    DescribeScheduleResponse,
    ListSchedulesRequest,
    ListSchedulesResponse,
    UpdateScheduleRequest,
    UpdateScheduleResponse,
)

from perdure_operator.controllers.calls import IDENTITY, pages, unless_missing
from perdure_operator.controllers.controller import Controller
from perdure_operator.controllers.kube.client import Key
from perdure_operator.controllers.queues import resolve_queue
from perdure_operator.controllers.resources.base import Condition
from perdure_operator.controllers.resources.workflow_schedule import WorkflowSchedule, WorkflowScheduleStatus
from perdure_operator.controllers.schedules.plans import matches, recheck_seconds, schedule_status, wanted_schedule
from perdure_operator.controllers.starting import json_payload
from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.narration.schedules import OWNER_MEMO

_NAME_TAKEN_SECONDS = 10.0


class ScheduleController(Controller[WorkflowSchedule]):
    model = WorkflowSchedule

    async def reconcile(self, resource: WorkflowSchedule) -> float | None:
        metadata, key = resource.metadata, resource.metadata.key
        live = await unless_missing(self._describe(key))
        if live and OWNER_MEMO not in live.memo.fields:
            message = f"A schedule with the id {key.name} exists and is not ours. Delete it, or use another name."
            taken = Condition.trouble("Ready", "NameTaken", message)
            self.statuses.publish(metadata, WorkflowScheduleStatus(conditions=[taken]))
            return _NAME_TAKEN_SECONDS

        queue = await resolve_queue(self.context, Key(key.namespace, resource.spec.workflow.task_queue))
        try:
            wanted = wanted_schedule(resource, queue)
        except InvalidArgument as error:
            message = f"{error.message} The last valid spec stays in force." if live else error.message
            status = schedule_status(live) if live else WorkflowScheduleStatus()
            status = status.model_copy(update={"conditions": [Condition.trouble("Ready", "InvalidSpec", message)]})
        else:
            if live is None or not matches(live.schedule, wanted):
                await self._write(key, wanted, exists=live is not None)
                live = await self._describe(key)
            status = schedule_status(live)
        self.statuses.publish(metadata, status)
        return recheck_seconds(status, datetime.now(UTC))

    def forget(self, key: Key) -> None:
        self.wake_namespace(key.namespace)

    async def tidy(self, namespace: str) -> None:
        """Here absence is enough: a schedule holds no work, and a restored object makes it anew."""
        service, request = self.context.service, ListSchedulesRequest(namespace=namespace)
        async for page in pages(service, "ListSchedules", request, ListSchedulesResponse):
            for entry in page.schedules:
                key = Key(namespace, entry.schedule_id)
                if OWNER_MEMO in entry.memo.fields and not self.cache.get(key):
                    deletion = DeleteScheduleRequest(namespace=namespace, schedule_id=key.name, identity=IDENTITY)
                    await unless_missing(service.call("DeleteSchedule", deletion, DeleteScheduleResponse))

    async def _describe(self, key: Key) -> DescribeScheduleResponse:
        request = DescribeScheduleRequest(namespace=key.namespace, schedule_id=key.name)
        return await self.context.service.call("DescribeSchedule", request, DescribeScheduleResponse)

    async def _write(self, key: Key, schedule: Schedule, *, exists: bool) -> None:
        request = (UpdateScheduleRequest if exists else CreateScheduleRequest)(
            namespace=key.namespace,
            schedule_id=key.name,
            schedule=schedule,
            memo=Memo(fields={OWNER_MEMO: json_payload(key.name)}),
            identity=IDENTITY,
            request_id=str(uuid4()),
        )
        if exists:
            await self.context.service.call("UpdateSchedule", request, UpdateScheduleResponse)
        else:
            await self.context.service.call("CreateSchedule", request, CreateScheduleResponse)
