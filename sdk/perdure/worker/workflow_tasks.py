"""One workflow task, or one query, from its arrival to the server's answer.

A run goes back into the cache only once the server has accepted what it did. After any doubt it is evicted, and its
next task replays it.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import temporalio.api.workflowservice.v1 as api
from temporalio.api.enums.v1 import QueryResultType
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.query.v1 import WorkflowQuery, WorkflowQueryResult
from temporalio.api.update.v1 import Acceptance, Rejection, Request

from perdure.common import VersioningBehavior
from perdure.service import RPCError, RPCStatusCode
from perdure.stream.connection import Connection
from perdure.stream.frames import MAX_REQUEST_BYTES
from perdure.worker import histories, metrics, sealing
from perdure.worker.attempts import Workshop
from perdure.worker.cache import RunCache
from perdure.worker.failures import describe_failure, sealed
from perdure.worker.local_activities import LocalActivities
from perdure.worker.queues import logger
from perdure.workflow.errors import NondeterminismError
from perdure.workflow.runtime import player
from perdure.workflow.runtime.host import Host
from perdure.workflow.runtime.mailbox import message_id
from perdure.workflow.runtime.run import Run

Completion = api.RespondWorkflowTaskCompletedRequest

_RENEWAL_SHARE = 0.8  # Of a task's timeout, after which local activities go on under a new task.


@dataclass(frozen=True, kw_only=True)
class Desk:
    """What all the tasks of one queue share."""

    host: Host
    task_queue: str
    cache: RunCache
    shop: Workshop
    connection: Connection
    local_slots: asyncio.Semaphore
    blank_completion: bytes
    default_behavior: VersioningBehavior | None  # None unless the worker is versioned.
    free_slot: Callable[[], None]


class WorkflowTask:
    _local: LocalActivities | None = None
    _has_slot = True

    def __init__(self, desk: Desk, run_id: str, task: api.PollWorkflowTaskQueueResponse) -> None:
        self._desk, self._task = desk, task
        self._run = desk.cache.take(run_id)

    async def serve(self) -> None:
        is_sound = False
        try:
            is_sound = await (self._answer_query() if self._task.HasField("query") else self._work())
        finally:
            self._free_slot()
            if self._local:
                self._local.abandon()
            if self._run and is_sound and not self._run.is_closed:
                self._desk.cache.keep(self._run)
            else:
                self._evict()

    def log_fields(self) -> dict[str, Any]:
        execution = self._task.workflow_execution
        return {
            "namespace": self._desk.host.namespace,
            "workflow_id": execution.workflow_id,
            "run_id": execution.run_id,
            "workflow_type": self._task.workflow_type.name,
            "task_queue": self._desk.task_queue,
        }

    def _measure(self, began: float, outcome: str) -> None:
        workflow_type = self._run.workflow_type if self._run else self._task.workflow_type.name
        metrics.workflow_task_seconds.record((self._desk.task_queue, workflow_type, outcome), metrics.now() - began)

    def _free_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._desk.free_slot()

    def _evict(self) -> None:
        if self._run:
            self._run.evict()
            self._run = None

    async def _work(self) -> bool:
        while True:
            began = metrics.now()
            try:
                completion = await self._decide()
            except (KeyboardInterrupt, GeneratorExit, asyncio.CancelledError):
                raise
            except BaseException as error:
                self._measure(began, "nondeterministic" if isinstance(error, NondeterminismError) else "failed")
                await self._fail(error)
                return False
            self._measure(began, "completed")
            reply = self._desk.connection.call(
                "RespondWorkflowTaskCompleted", completion, api.RespondWorkflowTaskCompletedResponse
            )
            if not (is_renewed := completion.return_new_workflow_task):
                self._free_slot()  # Now, so that the slot travels in the same frame.
            try:
                response = await reply
            except RPCError as error:
                await self._refused(completion, error)
                return False
            if self._run and (actions := self._run.when_recorded):
                self._run.when_recorded = None
                for action in actions:
                    action()
            if response.reset_history_event_id and self._run:
                # The task only rejected updates, and the server has dropped its two events.
                self._run.task_event_id = response.reset_history_event_id
                self._run.last_event_id -= 2
            if not (is_renewed and response.workflow_task.task_token):
                return not completion.force_create_new_workflow_task
            self._task = response.workflow_task

    async def _decide(self) -> Completion:
        desk, task = self._desk, self._task
        arrived_at = desk.connection.loop.time()
        run = self._run
        if run and run.task_event_id != task.previous_started_event_id:
            self._forget_run()
            run = None
        seen = run.last_event_id if run else 0
        events = histories.carried_events(task, seen) or await histories.fetch_events(desk.shop.client, task, seen)
        run = run or await self._begin(events[0])
        if has_codec := run.conversion.has_codec:
            await sealing.unseal_events(run, events)
        player.Player(run, events).play(task.started_event_id, await self._updates(run) if task.messages else ())
        run.last_event_id = task.started_event_id

        completion = Completion.FromString(desk.blank_completion)
        completion.task_token = task.task_token
        if run.local_activities or self._local:
            await self._work_locally(run, arrived_at, completion)
        completion.commands.extend(run.take_commands())
        if has_codec:
            for command in completion.commands:
                await sealing.seal_command(run, command)
        if run.has_mail:
            await self._add_replies(run, completion)
        if task.queries:
            for id, query in task.queries.items():
                await self._answer(run, id, query, completion.query_results[id])
        if desk.default_behavior is not None:
            completion.versioning_behavior = run.versioning_behavior or desk.default_behavior  # type: ignore[assignment]
        return completion

    def _forget_run(self) -> None:
        if self._local:
            self._local.abandon()
            self._local = None
        self._evict()

    async def _begin(self, first_event: HistoryEvent) -> Run:
        execution = self._task.workflow_execution
        self._run = run = Run(self._desk.host, execution.workflow_id, execution.run_id, first_event)
        if self._task.previous_started_event_id:
            metrics.replays.record((self._desk.task_queue, run.workflow_type))
        if run.conversion.has_codec:
            await run.conversion.unseal(run.started)
        return run

    async def _updates(self, run: Run) -> Sequence[player.Update]:
        updates = []
        for message in self._task.messages:
            if message.body.Unpack(request := Request()):
                acceptance = Acceptance(
                    accepted_request_message_id=message.id,
                    accepted_request_sequencing_event_id=message.event_id,
                    accepted_request=request,  # A copy, which stays as it was encoded.
                )
                await run.conversion.unseal(request.input)
                updates.append((request, acceptance))
        return updates

    async def _work_locally(self, run: Run, arrived_at: float, completion: Completion) -> None:
        self._local = self._local or LocalActivities(run, self._desk.shop, self._desk.local_slots)
        timeout = run.started.workflow_task_timeout.ToTimedelta().total_seconds()
        can_go_on = await self._local.work(arrived_at + timeout * _RENEWAL_SHARE)
        if run.local_activities and not run.closing:
            completion.force_create_new_workflow_task = True
            completion.return_new_workflow_task = can_go_on
            if not can_go_on:  # Another worker takes over at once.
                completion.ClearField("sticky_attributes")

    async def _add_replies(self, run: Run, completion: Completion) -> None:
        replies, run.mailbox.replies = run.mailbox.replies, []
        for update_id, reply in replies:
            if not isinstance(reply, Acceptance):
                await run.conversion.seal(reply.failure if isinstance(reply, Rejection) else reply)
            completion.messages.add(id=message_id(update_id, reply), protocol_instance_id=update_id).body.Pack(reply)

    async def _answer(self, run: Run, id: str, query: WorkflowQuery, into: WorkflowQueryResult) -> None:
        await run.conversion.unseal(query)
        player.answer(run, id, query, into)
        await run.conversion.seal(into)

    async def _answer_query(self) -> bool:
        desk, task = self._desk, self._task
        result, is_sound = WorkflowQueryResult(), True
        try:
            if self._run and self._run.task_event_id != task.previous_started_event_id:
                self._evict()
            await self._answer(self._run or await self._replay(), uuid4().hex, task.query, result)
            if (size := result.ByteSize()) > MAX_REQUEST_BYTES - len(task.task_token) - 4096:
                raise ValueError(f"The query's answer has {size} bytes, which exceeds the size limit.")
        except Exception as error:
            is_sound = False
            result = WorkflowQueryResult(result_type=QueryResultType.QUERY_RESULT_TYPE_FAILED, error_message=str(error))
        request = api.RespondQueryTaskCompletedRequest(
            namespace=desk.host.namespace,
            task_token=task.task_token,
            completed_type=result.result_type,
            query_result=result.answer,
            error_message=result.error_message,
            failure=result.failure if result.HasField("failure") else None,
        )
        await self._send("RespondQueryTaskCompleted", request, api.RespondQueryTaskCompletedResponse)
        return is_sound

    async def _replay(self) -> Run:
        client, task = self._desk.shop.client, self._task
        whole = histories.carried_events(task, 0) or await histories.fetch_events(client, task, 0)
        events = histories.until_last_completion(whole)
        run = await self._begin(events[0])
        if run.conversion.has_codec:
            await sealing.unseal_events(run, events)
        player.Player(run, events).play()
        run.last_event_id = events[-1].event_id
        return run

    async def _refused(self, completion: Completion, error: RPCError) -> None:
        if (size := completion.ByteSize()) > MAX_REQUEST_BYTES:
            await self._fail(
                ValueError(
                    f"The steps of this workflow task have {size} bytes, which exceeds the size limit of "
                    f"{MAX_REQUEST_BYTES}. Pass references to large values, or start fewer steps at a time."
                )
            )
        elif error.status != RPCStatusCode.NOT_FOUND and error.message != "UnhandledCommand":
            logger.warning("The server refused the steps of %s: %s", self._run, error.message, extra=self.log_fields())

    async def _fail(self, error: BaseException) -> None:
        desk, task, run = self._desk, self._task, self._run
        workflow_id = task.workflow_execution.workflow_id
        is_mismatch = isinstance(error, NondeterminismError)
        if run and is_mismatch and run.as_failure(error):
            completion = Completion.FromString(desk.blank_completion)
            completion.task_token = task.task_token
            completion.commands.append(run.failing(error))
            await run.conversion.seal(completion)
            await self._send("RespondWorkflowTaskCompleted", completion, api.RespondWorkflowTaskCompletedResponse)
            return
        logger.warning(
            "Failed a task of workflow %s %r. The run keeps its history, and carries on once the cause is fixed.",
            task.workflow_type.name,
            workflow_id,
            exc_info=error,
            extra={
                **self.log_fields(),
                "__temporal_error_identifier": "WorkflowTaskFailure",
                "temporal_workflow": run.log_details() if run else {},
            },
        )
        conversion = desk.host.conversion.for_workflow(desk.host.namespace, workflow_id)
        request = api.RespondWorkflowTaskFailedRequest(
            namespace=desk.host.namespace,
            identity=desk.shop.identity,
            task_token=task.task_token,
            cause=Cause.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR
            if is_mismatch
            else Cause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
            failure=await sealed(
                conversion, describe_failure(conversion, error, "Failed converting activation exception")
            ),
        )
        await self._send("RespondWorkflowTaskFailed", request, api.RespondWorkflowTaskFailedResponse)

    async def _send(self, method: str, request: Any, response_type: Any) -> None:
        try:
            await self._desk.connection.call(method, request, response_type)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # The task has timed out, or its caller has gone.
                raise
