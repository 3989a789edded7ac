"""Clients that do all they can to the same few workflows, at the same time."""

import asyncio

from temporalio.api.enums.v1 import EventType
from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.workflowservice import v1 as api

from perdure.stream.extensions import QueueLimits, SetQueueLimitsRequest, WatchQueuesRequest
from perdure_operator.engine.errors import Refused
from tests.simulation.programs import QUEUES, WORKFLOW_IDS, run_options, seconds
from tests.simulation.workers import read_history

_ACCEPTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED
_COMPLETED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED
_TASK_ENDS = (
    EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT,
)


class Clients:
    def __init__(self, world, cluster, ledger):
        self._world = world
        self._cluster = cluster
        self._ledger = ledger  # Only to choose runs that exist.
        self._workflow_ids = WORKFLOW_IDS[: world.pick(1, 2, 5)]
        self._habits = [self._start, *(act for act, weight in self._acts() if world.chance(0.7) for _ in range(weight))]

    def _acts(self):
        return [
            (self._start, 3),
            (self._signal, 5),
            (self._signal_with_start, 2),
            (self._update, 4),
            (self._update_with_start, 1),
            (self._query, 3),
            (self._follow, 1),
            (self._describe, 1),
            (self._cancel, 1),
            (self._terminate, 1),
            (self._reset, 3),
            (self._delete, 1),
            (self._limit_queue, 1),
            (self._pause_activities, 1),
            (self._unstick, 1),
            (self._change_priority, 1),
            (self._move_activities, 1),
        ]

    async def act(self, times):
        """Returns the tasks of what it has begun."""
        world, pace = self._world, self._world.pick(0.2, 1)
        begun = [world.spawn(self._start())]
        for _ in range(times):
            await asyncio.sleep(world.up_to(pace * world.pick(0, 0, 0.3, 2)))
            begun.append(world.spawn(world.pick(*self._habits)()))
        return begun

    async def watch_queues(self):
        while True:
            await self._cluster.offer("WatchQueues", WatchQueuesRequest("default"), 1, self._take_a_moment)
            await asyncio.sleep(1)

    async def lift_queue_limits(self):
        for queue in QUEUES:
            await self._cluster.call("SetQueueLimits", SetQueueLimitsRequest("default", queue, QueueLimits()))

    async def unpause_activities(self):
        for workflow_id in list(self._ledger.open):
            await self._call("UnpauseActivity", execution={"workflow_id": workflow_id}, unpause_all=True)

    def _take_a_moment(self, response, free_slot):
        self._world.loop.call_later(self._world.up_to(1), free_slot)

    async def _call(self, method, **fields):
        return await self._cluster.call(method, getattr(api, f"{method}Request")(**fields))

    def _own_id(self, kind):
        name = self._world.name(kind)
        return {"identity": name, "request_id": name}

    def _some_run(self):
        runs = list((self._ledger.open if self._world.chance(0.7) else self._ledger.runs).values())
        return self._world.pick(*runs) if runs else None

    def _target(self, *, exact=False):
        if (entry := self._some_run()) is None:
            return {"workflow_id": self._world.pick(*self._workflow_ids)}
        run_id = entry.row.run_id if exact or self._world.chance(0.3) else ""
        return {"workflow_id": entry.row.workflow_id, "run_id": run_id}

    def _new_run(self, *conflict_policies):
        world = self._world
        return {
            "workflow_id": world.pick(*self._workflow_ids),
            "workflow_id_conflict_policy": world.pick(*conflict_policies),
            "workflow_id_reuse_policy": world.pick(1, 1, 1, 2),
            "workflow_execution_timeout": seconds(world, 0, 0, 0, 10),
            **run_options(world, generations=world.pick(0, 1, 1, 2)),
            **self._own_id("start"),
        }

    def _new_update(self, execution):
        return {
            "workflow_execution": execution,
            "wait_policy": {"lifecycle_stage": self._world.pick(_ACCEPTED, _COMPLETED)},
            "request": {"meta": {"update_id": self._world.name("update")}, "input": {"name": "Change"}},
        }

    async def _start(self):
        delay, is_eager = seconds(self._world, 0, 0, 0, 1), self._world.chance(0.05)
        fields = self._new_run("WORKFLOW_ID_CONFLICT_POLICY_FAIL", *_JOIN_OR_REPLACE)
        await self._call(
            "StartWorkflowExecution", workflow_start_delay=delay, request_eager_execution=is_eager, **fields
        )

    async def _signal(self):
        ids = self._own_id("signal")
        await self._call(
            "SignalWorkflowExecution", workflow_execution=self._target(), signal_name=ids["identity"], **ids
        )

    async def _signal_with_start(self):
        fields = self._new_run(*_JOIN_OR_REPLACE)
        await self._call("SignalWithStartWorkflowExecution", signal_name=fields["identity"], **fields)

    async def _update(self):
        response = await self._call("UpdateWorkflowExecution", **self._new_update(self._target()))
        if not isinstance(response, Refused) and response.stage == _ACCEPTED:
            policy = {"lifecycle_stage": _COMPLETED}
            await self._call("PollWorkflowExecutionUpdate", update_ref=response.update_ref, wait_policy=policy)

    async def _update_with_start(self):
        start = self._new_run(*_JOIN_OR_REPLACE)
        update = self._new_update({"workflow_id": start["workflow_id"]})
        await self._call("ExecuteMultiOperation", operations=[{"start_workflow": start}, {"update_workflow": update}])

    async def _query(self):
        request = api.QueryWorkflowRequest(execution=self._target(), query={"query_type": "Signals"})
        await self._cluster.call_once("QueryWorkflow", request)

    async def _follow(self):
        if entry := self._some_run():
            execution = {"workflow_id": entry.row.workflow_id, "run_id": entry.row.run_id}
            events = await read_history(self._cluster, execution, wait_new_event=True, maximum_page_size=20)
            assert events in (None, entry.history.events), f"a client that followed {entry} saw another history"

    async def _describe(self):
        await self._call("DescribeWorkflowExecution", execution=self._target())

    async def _cancel(self):
        await self._call("RequestCancelWorkflowExecution", workflow_execution=self._target(), **self._own_id("cancel"))

    async def _terminate(self):
        target, identity = self._target(exact=True), self._world.name("terminate")
        if "run_id" in target:  # It has no request id, so a repeat would end whichever run came next.
            await self._call("TerminateWorkflowExecution", workflow_execution=target, identity=identity)

    async def _reset(self):
        entry = self._some_run()
        if (
            points := [event.event_id for event in entry.history.events if event.event_type in _TASK_ENDS]
            if entry
            else []
        ):
            await self._call(
                "ResetWorkflowExecution",
                workflow_execution={"workflow_id": entry.row.workflow_id, "run_id": entry.row.run_id},
                workflow_task_finish_event_id=self._world.pick(*points),
                **self._own_id("reset"),
            )

    async def _delete(self):
        await self._call("DeleteWorkflowExecution", workflow_execution=self._target())

    async def _limit_queue(self):
        world = self._world
        limits = QueueLimits(world.pick(None, 2.0), world.pick(None, 1), world.pick(None, 3), world.chance(0.3))
        await self._cluster.call_once("SetQueueLimits", SetQueueLimitsRequest("default", world.pick(*QUEUES), limits))

    async def _pause_activities(self):
        method = self._world.pick("PauseActivity", "PauseActivity", "UnpauseActivity", "ResetActivity")
        await self._cluster.call_once(method, getattr(api, f"{method}Request")(execution=self._target(), type="Work"))

    async def _change_priority(self):
        await self._call(
            "UpdateWorkflowExecutionOptions",
            workflow_execution=self._target(),
            workflow_execution_options={"priority": {"priority_key": self._world.pick(1, 5)}},
            update_mask={"paths": ["priority"]},
        )

    async def _move_activities(self):
        await self._call(
            "UpdateActivityOptions",
            execution=self._target(),
            type="Work",
            activity_options={"task_queue": {"name": self._world.pick(*QUEUES)}},
            update_mask={"paths": ["task_queue.name"]},
        )

    async def _unstick(self):
        await self._call("ResetStickyTaskQueue", execution=self._target())


_JOIN_OR_REPLACE = (*["WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING"] * 2, "WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING")
