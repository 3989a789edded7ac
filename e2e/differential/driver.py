"""Plays programs on one server, as their client, and brings back everything that the server said."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, ResetWorkflowExecutionRequest
from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowUpdateFailedError,
    WorkflowUpdateStage,
)
from temporalio.common import Priority, SearchAttributePair, TypedSearchAttributes, WorkflowIDConflictPolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from e2e.differential import activities
from e2e.differential.interpreter import COLOUR, NEVER, TASK_TIMEOUT, Interpreter, run_retries
from e2e.differential.programs import generate
from e2e.differential.stage import Stage

PROGRAM_SECONDS = 100
EVERY_OPTION = {
    "memo": {"owner": "ada"},
    "search_attributes": TypedSearchAttributes([SearchAttributePair(COLOUR, "blue")]),
    "execution_timeout": 48 * NEVER,
    "run_timeout": 24 * NEVER,
    "priority": Priority(priority_key=2),
    "static_summary": "A random program",
}


@dataclass
class Transcript:
    histories: dict = field(default_factory=dict)  # By workflow id and run id, in the order in which they are reached.
    answers: dict = field(default_factory=lambda: defaultdict(list))  # To queries and updates, by workflow id.
    error: str = ""  # Why the program did not reach its end.


async def prepare(address):
    client = await Client.connect(address)
    attributes = {COLOUR.name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD}
    await client.operator_service.add_search_attributes(
        AddSearchAttributesRequest(namespace=client.namespace, search_attributes=attributes)
    )


async def play(address, name, seed):
    """Each program has a queue and a worker of its own, so that it is never kept waiting by another."""
    client = await Client.connect(address, identity="client")
    driver = Driver(client, name)
    worker = Worker(
        client,
        task_queue=driver.task_queue,
        workflows=[Interpreter],
        activities=activities.ALL,
        identity="worker",
        build_id="build",
        sticky_queue_schedule_to_start_timeout=TASK_TIMEOUT,
        max_heartbeat_throttle_interval=timedelta(milliseconds=100),
        debug_mode=True,  # A loaded machine would look like a deadlock.
    )
    async with worker:
        try:
            async with asyncio.timeout(PROGRAM_SECONDS):
                await driver.run(*generate(seed))
        except Exception as error:
            driver.transcript.error = repr(error)
    await driver.read_histories()
    return driver.transcript


class Driver:
    def __init__(self, client, name):
        self.client = client
        self.name = name
        self.task_queue = f"{name}@{client.service_client.config.target_host}"
        self.stage = Stage(self.task_queue, self.perform)
        self.tasks = asyncio.TaskGroup()
        self.transcript = Transcript()
        self.first_runs = []  # Those that no history leads to.
        self.orphans = {}
        self.hanging_updates = []

    async def run(self, how, program):
        async with self.tasks:
            await self.wait_for_worker()
            handle = await self.start(how, program)
            self.first_runs.insert(0, handle.first_execution_run_id)
            await self.wait_for_end(self.name)
            for orphan, policy in self.orphans.items():
                await self.finish_orphan(orphan, policy)
            for update in self.hanging_updates:
                await self.record(update.workflow_id, update.result())

    async def wait_for_worker(self):
        """An eager run could otherwise outrun the first polls, and Temporal gives up a sticky queue that has none."""
        request = DescribeTaskQueueRequest(namespace=self.client.namespace, task_queue=TaskQueue(name=self.task_queue))
        while not (await self.client.workflow_service.describe_task_queue(request)).pollers:
            await asyncio.sleep(0.05)

    async def start(self, how, program):
        options = {"id": self.name, "task_queue": self.task_queue, "task_timeout": TASK_TIMEOUT}
        options |= {"args": [program, False], "retry_policy": run_retries(program.attempts)}
        if how == "with_update":
            start = WithStartWorkflowOperation(
                Interpreter.run, id_conflict_policy=WorkflowIDConflictPolicy.FAIL, **options
            )
            await self.client.execute_update_with_start_workflow(
                Interpreter.change, "completes", id="first", start_workflow_operation=start
            )
            return await start.workflow_handle()
        options |= {
            "plain": {},
            "eager": {"request_eager_start": True},
            "delayed": {"start_delay": timedelta(milliseconds=100)},
            "with_signal": {"start_signal": "note", "start_signal_args": ["with the start"]},
            "with_every_option": EVERY_OPTION,
        }[how]
        return await self.client.start_workflow(Interpreter.run, **options)

    async def wait_for_end(self, workflow_id):
        handle = self.client.get_workflow_handle(workflow_id)
        while (await handle.describe()).status == WorkflowExecutionStatus.RUNNING:  # Again after a reset.
            with suppress(WorkflowFailureError):
                await handle.result()

    async def finish_orphan(self, orphan, policy):
        handle = self.client.get_workflow_handle(orphan)
        if policy == "REQUEST_CANCEL":
            async for event in handle.fetch_history_events(wait_new_event=True):
                if event.event_type == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
                    break
        if policy != "TERMINATE":
            await self.release(handle)
        await self.wait_for_end(orphan)

    async def read_histories(self):
        waiting = [(self.name, run_id) for run_id in self.first_runs]
        for run in waiting:  # Grows as it goes.
            if run in self.transcript.histories:
                continue
            history = await self.client.get_workflow_handle(run[0], run_id=run[1]).fetch_history()
            self.transcript.histories[run] = history.events
            for event in history.events:
                attributes = getattr(event, event.WhichOneof("attributes"))
                if successor := getattr(attributes, "new_execution_run_id", ""):
                    waiting.append((run[0], successor))
                if event.event_type == EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
                    waiting.append((attributes.workflow_execution.workflow_id, attributes.workflow_execution.run_id))

    async def record(self, workflow_id, call):
        try:
            answer = await call
        except WorkflowUpdateFailedError as error:
            answer = f"failed: {error.cause}"
        self.transcript.answers[workflow_id].append(answer)

    async def rest(self, handle):
        """A query is answered only after the tasks that are due, so its answer shows that the run is at rest."""
        await self.record(handle.id, handle.query(Interpreter.noted))

    def perform(self, action, workflow_id, *arguments):
        self.tasks.create_task(getattr(self, action)(self.client.get_workflow_handle(workflow_id), *arguments))

    # What a run may ask for. Each takes the handle of the run that asked.

    async def release(self, handle):
        await self.rest(handle)
        await handle.signal(Interpreter.release)

    async def release_once_announced(self, handle, name):
        await self.stage.announced(name)
        await self.release(handle)

    async def signal(self, handle, count):
        for number in range(count):
            await self.rest(handle)
            await handle.signal(Interpreter.note, f"signal {number}")
        await self.release(handle)

    async def signal_at_once(self, handle, count, name):
        for number in range(count):
            await handle.signal(Interpreter.note, f"buffered {number}")
        self.stage.announce(name)

    async def update(self, handle, update_id, outcome):
        await self.rest(handle)
        await self.record(handle.id, handle.execute_update(Interpreter.change, outcome, id=update_id))
        await self.release(handle)

    async def leave_update(self, handle, update_id):
        await self.rest(handle)
        accepted = WorkflowUpdateStage.ACCEPTED
        self.hanging_updates.append(
            await handle.start_update(Interpreter.change, "hangs", id=update_id, wait_for_stage=accepted)
        )
        await self.release(handle)

    async def finish_activities(self, handle, names, by_id):
        tokens = [await self.stage.announced(name) for name in names]
        for position, (name, token) in enumerate(zip(names, tokens, strict=True)):
            await self.rest(handle)
            address = (
                {"workflow_id": handle.id, "run_id": None, "activity_id": name} if by_id else {"task_token": token}
            )
            activity = self.client.get_async_activity_handle(**address)
            await (
                activity.fail(ApplicationError("Failed from outside.")) if position == 1 else activity.complete(name)
            )

    async def cancel(self, handle):
        await self.rest(handle)
        await handle.cancel()

    async def terminate(self, handle):
        await self.rest(handle)
        await handle.terminate("some details", reason="The program says so.")

    async def reset(self, handle):
        """Goes back to the task in which the run asked, past a signal that the server then has to apply again."""
        await self.rest(handle)
        last_event_id = max(
            event.event_id
            for event in (await handle.fetch_history()).events
            if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
        )
        await handle.signal(Interpreter.note, "before the reset")
        await self.rest(handle)
        request = ResetWorkflowExecutionRequest(
            namespace=self.client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=handle.id),
            workflow_task_finish_event_id=last_event_id,
            reason="The program says so.",
            request_id=f"reset-{len(self.first_runs)}",
        )
        self.first_runs.append((await self.client.workflow_service.reset_workflow_execution(request)).run_id)
        await self.release(handle)

    async def release_once_child_rests(self, handle, child):
        await self.stage.announced(child)
        await self.rest(self.client.get_workflow_handle(child))
        await self.release(handle)

    async def release_child(self, handle, child):
        await self.rest(handle)
        await self.release(self.client.get_workflow_handle(child))

    async def terminate_child(self, handle, child):
        await self.rest(handle)
        await self.terminate(self.client.get_workflow_handle(child))

    async def adopt(self, handle, child, policy):
        self.orphans[child] = policy
        await self.release_once_child_rests(handle, child)
