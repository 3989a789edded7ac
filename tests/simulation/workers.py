"""Workers of both kinds: those that make offers on the stream, and those that use long polls."""

import asyncio
import re

from temporalio.api.enums.v1 import QueryResultType, TaskQueueKind
from temporalio.api.workflowservice import v1 as api

from perdure_operator.engine.errors import InvalidArgument, NotFound, Refused
from tests.simulation.history import History
from tests.simulation.programs import Turn, seconds, text

_POLL_SECONDS = 30
_ANSWERED = QueryResultType.QUERY_RESULT_TYPE_ANSWERED


async def read_history(cluster, execution, token=b"", **options):
    """Returns None if the run has been deleted."""
    events = []
    while True:
        request = api.GetWorkflowExecutionHistoryRequest(execution=execution, next_page_token=token, **options)
        if isinstance(page := await cluster.call("GetWorkflowExecutionHistory", request), NotFound):
            return None
        assert not isinstance(page, Refused), page
        events += page.history.events
        if not (token := page.next_page_token):
            return events


class Worker:
    def __init__(self, world, cluster, queue, version=""):
        self._world = world
        self._cluster = cluster
        self._queue = queue
        self._name = world.name("worker")
        if version:
            self._name = f"shop/{version}/{re.sub('[^a-z0-9]', '-', self._name)}/worker"
        self._sticky = None
        if world.chance(0.7):
            self._sticky = {"name": self._name, "kind": TaskQueueKind.TASK_QUEUE_KIND_STICKY, "normal_name": queue}
        self._cache = {}  # The events of each run, up to its last task here.

    def start(self):
        """Returns the tasks that ask for work."""
        world, normal = self._world, {"name": self._queue}
        makes_offers = world.chance(0.6)
        queues = [self._sticky or normal] if makes_offers else filter(None, [self._sticky, normal])
        polls = [("PollWorkflowTaskQueue", queue, self._run_workflow_task) for queue in queues]
        polls.append(("PollActivityTaskQueue", normal, self._run_activity))
        ask = self._offer if makes_offers else self._poll
        return [
            world.spawn(ask(method, getattr(api, f"{method}Request")(task_queue=queue, identity=self._name), run))
            for method, queue, run in polls
        ]

    async def _offer(self, method, request, run):
        def take(task, free_slot):
            self._world.spawn(run(task)).add_done_callback(lambda _: free_slot())

        while True:
            await self._cluster.offer(method, request, self._world.pick(1, 2, 8), take)
            await asyncio.sleep(self._world.up_to(1))

    async def _poll(self, method, request, run):
        while True:
            task = await self._cluster.call(method, request, _POLL_SECONDS if self._world.is_calm else 6)
            assert not isinstance(task, Refused), task
            if task.task_token:
                self._world.spawn(run(task))

    async def _work(self):
        world = self._world
        await asyncio.sleep(world.up_to(4 if world.strikes("stalled worker") else world.pick(0, 0.05, 0.4)))

    async def _run_workflow_task(self, task):
        world, run_id = self._world, task.workflow_execution.run_id
        if (events := await self._events_of(task)) is None:
            return
        history = History(events)
        answer = text(" ".join([run_id, *history.signals]))
        await self._work()
        if task.HasField("query"):
            request = api.RespondQueryTaskCompletedRequest(
                task_token=task.task_token, completed_type=_ANSWERED, query_result=answer
            )
            await self._cluster.call("RespondQueryTaskCompleted", request)
            return
        if (is_broken := world.strikes("broken workflow")) and world.chance(0.6):
            request = api.RespondWorkflowTaskFailedRequest(task_token=task.task_token, failure={"message": "A bug."})
            await self._cluster.call("RespondWorkflowTaskFailed", request)
            return

        turn = Turn(world, history, [message.protocol_instance_id for message in task.messages])
        request = api.RespondWorkflowTaskCompletedRequest(
            task_token=task.task_token,
            identity=world.name("turn"),
            commands=[*turn.commands, {}] if is_broken else turn.commands,
            messages=turn.messages,
            query_results={query_id: {"result_type": _ANSWERED, "answer": answer} for query_id in sorted(task.queries)},
            sticky_attributes={"worker_task_queue": self._sticky, "schedule_to_start_timeout": seconds(world, 1, 5)},
            force_create_new_workflow_task=world.chance(0.05),
            return_new_workflow_task=world.chance(0.3),
            capabilities={"discard_speculative_workflow_task_with_events": world.chance(0.5)},
        )
        response = await self._cluster.call("RespondWorkflowTaskCompleted", request)
        if isinstance(response, Refused):
            is_outrun = isinstance(response, NotFound) or response.message == "UnhandledCommand"
            assert is_outrun or (is_broken and isinstance(response, InvalidArgument)), f"{request.identity}: {response}"
            return
        self._cache[run_id] = events[: response.reset_history_event_id or None]
        for activity in response.activity_tasks:
            world.spawn(self._run_activity(activity))
        if response.HasField("workflow_task"):
            await self._run_workflow_task(response.workflow_task)

    async def _events_of(self, task):
        execution, events = task.workflow_execution, list(task.history.events)
        if task.next_page_token:
            if (rest := await read_history(self._cluster, execution, task.next_page_token)) is None:
                return None
            events += rest
        earlier = self._cache.pop(execution.run_id, [])
        known = events[0].event_id - 1 if events else task.previous_started_event_id
        assert known in (0, task.previous_started_event_id), f"a task's history begins after event {known}"
        if len(earlier) < known and (earlier := await read_history(self._cluster, execution)) is None:
            return None
        assert task.HasField("query") or events[-1].event_id == task.started_event_id, "a task's history ends elsewhere"
        return earlier[:known] + events

    async def _run_activity(self, task):
        world, token = self._world, {"task_token": task.task_token}
        await self._work()
        method, fields = "RespondActivityTaskCompleted", token
        if world.chance(0.3):
            beat = api.RecordActivityTaskHeartbeatRequest(**token, details=text("halfway"))
            if isinstance(news := await self._cluster.call("RecordActivityTaskHeartbeat", beat), Refused):
                return
            await self._work()
            if news.cancel_requested:
                method = "RespondActivityTaskCanceled"
        elif world.chance(0.3):
            method, fields = "RespondActivityTaskFailed", {**token, "failure": {"message": "It failed."}}
        elif world.chance(0.1):
            method, execution = "RespondActivityTaskCompletedById", task.workflow_execution
            fields = {"workflow_id": execution.workflow_id, "run_id": execution.run_id, "activity_id": task.activity_id}
        request = getattr(api, f"{method}Request")(identity=world.name("attempt"), **fields)
        outcome = await self._cluster.call(method, request)
        assert isinstance(outcome, NotFound) or not isinstance(outcome, Refused), f"{request.identity}: {outcome}"
