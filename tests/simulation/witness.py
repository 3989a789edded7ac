"""Sees every call and its answer. No answer may show what is not durable, and none may turn out to be untrue."""

from collections import defaultdict

from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage

from perdure_operator.engine.errors import Internal, NotFound, Refused, Unavailable
from tests.simulation.history import unpack

# Each of these requests has an identity of its own, which its event repeats.
_EVENT_OF = {
    "StartWorkflowExecution": "workflow_execution_started",
    "SignalWorkflowExecution": "workflow_execution_signaled",
    "SignalWithStartWorkflowExecution": "workflow_execution_signaled",
    "TerminateWorkflowExecution": "workflow_execution_terminated",
    "RespondWorkflowTaskCompleted": "workflow_task_completed",
    "RespondActivityTaskCompleted": "activity_task_completed",
    "RespondActivityTaskCompletedById": "activity_task_completed",
    "RespondActivityTaskCanceled": "activity_task_canceled",
}
_TARGET_OF = {
    "SignalWorkflowExecution": "workflow_execution",
    "UpdateWorkflowExecution": "workflow_execution",
    "RequestCancelWorkflowExecution": "workflow_execution",
    "TerminateWorkflowExecution": "workflow_execution",
    "QueryWorkflow": "execution",
    "DescribeWorkflowExecution": "execution",
}
_KINDS = set(_EVENT_OF.values())
_ACCEPTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED


class Witness:
    def __init__(self, ledger):
        self._ledger = ledger
        self._in_doubt = defaultdict(int)  # For each write, how many of its calls were not plainly refused.
        self._acknowledged = {}
        self._queries = {}  # The signals that had been acknowledged when each was asked.
        self._answers = []
        self._targets = {}  # The run that was open when each call on it arrived.
        self._tokens = set()
        self._watched = defaultdict(dict)

    def asked(self, wire):
        if field := _TARGET_OF.get(wire.method):
            execution = getattr(wire.request, field)
            if (entry := self._ledger.open.get(execution.workflow_id)) and execution.run_id in ("", entry.row.run_id):
                self._targets[wire] = entry
        if kind := _EVENT_OF.get(wire.method):
            self._in_doubt[kind, wire.request.identity] += 1
        elif wire.method == "QueryWorkflow":
            self._queries[wire] = {name for kind, name in self._acknowledged if kind == "workflow_execution_signaled"}

    def answered(self, wire, outcome):
        assert wire.is_doomed or not isinstance(outcome, Internal), f"{wire.name} met a fault"
        write = wire.method in _EVENT_OF and (_EVENT_OF[wire.method], wire.request.identity)
        if isinstance(outcome, NotFound) and (entry := self._targets.get(wire)):
            assert entry.closed, f"{wire.name} did not find {entry}, which is open"
        if isinstance(outcome, Refused):
            if write and not isinstance(outcome, Unavailable):
                self._in_doubt[write] -= 1
            return
        joined = wire.method == "StartWorkflowExecution" and not outcome.started
        discarded = wire.method == "RespondWorkflowTaskCompleted" and outcome.reset_history_event_id
        if write and not (joined or discarded):
            self._acknowledged[write] = wire.name
        if check := _CHECKS.get(wire.method):
            check(self, wire, outcome)

    def close_the_books(self):
        """Once every run has closed, and so no event is in a buffer any more."""
        runs = self._ledger.runs.values()
        recorded = defaultdict(list)
        for entry in runs:
            for kind, attributes in map(unpack, entry.history.events):
                if kind in _KINDS:
                    recorded[kind, attributes.identity].append(entry)
        for write, call in self._acknowledged.items():
            assert write in recorded, f"{call} was acknowledged, and is lost"
        # A reset copies events, and a deletion takes with it the memory of its run's requests.
        forgetful = {entry.row.workflow_id for entry in runs if entry.is_deleted}
        for write, calls in self._in_doubt.items():
            holders = recorded.get(write, [])
            assert calls or not holders, f"{write} was refused, and yet {holders} recorded it"
            originals = [entry for entry in holders if not (entry.history.reset_id or _is_repeat(entry, write[0]))]
            assert len(originals) < 2 or holders[0].row.workflow_id in forgetful, f"{write} was recorded twice"
        forgotten = {name for entry in runs if entry.is_deleted for name in entry.history.signals}
        for call, entry, missed in self._answers:
            # A signal that came too late for any workflow task is one that the code never hears of.
            if entry.history.ending not in ("terminated", "timed_out"):
                assert (missed - forgotten).isdisjoint(entry.history.signals), (
                    f"{call} missed a signal that came before it"
                )

    def _durable(self, run_id):
        assert run_id in self._ledger.runs, f"run {run_id} was shown before it was durable"
        return self._ledger.runs[run_id]

    def _check_start(self, wire, response):
        self._durable(response.run_id)
        if wire.method == "StartWorkflowExecution":
            self._check_workflow_task(wire, response.eager_workflow_task)

    def _check_completion(self, wire, response):
        self._check_workflow_task(wire, response.workflow_task)
        for task in response.activity_tasks:
            self._check_activity(wire, task)

    def _check_workflow_task(self, wire, task):
        if task.task_token:
            self._check_events(task.workflow_execution.run_id, task.history.events)
            if not task.HasField("query"):
                self._check_token(task.task_token)

    def _check_activity(self, wire, task):
        if task.task_token:
            self._durable(task.workflow_execution.run_id)
            self._check_token(task.task_token)

    def _check_token(self, token):
        assert token not in self._tokens, "one attempt at a task was given out twice"
        self._tokens.add(token)

    def _check_history(self, wire, response):
        self._check_events(wire.request.execution.run_id, response.history.events)

    def _check_events(self, run_id, events):
        durable = self._durable(run_id).history.events
        for index, event in enumerate(events, start=-len(events)):
            if event.event_id > len(durable) or event != durable[event.event_id - 1]:
                # A retried or speculative workflow task comes last, and is recorded only if it succeeds.
                is_tentative = index >= -2 and unpack(event)[0] in ("workflow_task_scheduled", "workflow_task_started")
                assert is_tentative, f"event {event.event_id} of run {run_id} was shown before it was durable"

    def _check_description(self, wire, response):
        info = response.workflow_execution_info
        durable = self._durable(info.execution.run_id).history.events
        assert info.history_length <= len(durable), f"{wire.name} counted events before they were durable"

    def _check_update(self, wire, response):
        history, update_id = (
            self._durable(response.update_ref.workflow_execution.run_id).history,
            response.update_ref.update_id,
        )
        if response.outcome.HasField("success"):
            assert response.outcome == history.outcomes.get(update_id), (
                f"{wire.name} got an outcome that is not durable"
            )
        elif response.stage == _ACCEPTED:
            assert update_id in history.accepted, f"{wire.name} was accepted before that was durable"

    def _check_update_with_start(self, wire, response):
        self._durable(response.responses[0].start_workflow.run_id)
        self._check_update(wire, response.responses[1].update_workflow)

    def _check_query(self, wire, response):
        run_id, *seen = response.query_result.payloads[0].data.decode().split()
        self._answers.append((wire.name, self._durable(run_id), self._queries[wire].difference(seen)))

    def _check_loads(self, wire, response):
        watched, loads = self._watched[wire], wire.replica.store.loads
        if response.is_whole:
            watched.clear()
        watched.update(response.queues)
        # The backlog also counts the queries that wait, which are in no store.
        queries = sum(asked.replica is wire.replica and not asked.is_over for asked in self._queries)
        for queue in {*watched, *(queue for queue, _ in loads)}:
            backlog, running = (watched[queue].backlog, watched[queue].running) if queue in watched else (0, 0)
            assert running == loads[queue, True] and 0 <= backlog - loads[queue, False] <= queries, (
                f"the counts of {queue} are {backlog} waiting and {running} running, "
                f"and its runs have {loads[queue, False]} and {loads[queue, True]}"
            )


def _is_repeat(entry, kind):
    """A retry's first event is a copy of that of the run before it."""
    return kind == "workflow_execution_started" and entry.history.started.continued_execution_run_id


_CHECKS = {
    "StartWorkflowExecution": Witness._check_start,
    "SignalWithStartWorkflowExecution": Witness._check_start,
    "ResetWorkflowExecution": Witness._check_start,
    "PollWorkflowTaskQueue": Witness._check_workflow_task,
    "PollActivityTaskQueue": Witness._check_activity,
    "RespondWorkflowTaskCompleted": Witness._check_completion,
    "GetWorkflowExecutionHistory": Witness._check_history,
    "UpdateWorkflowExecution": Witness._check_update,
    "PollWorkflowExecutionUpdate": Witness._check_update,
    "ExecuteMultiOperation": Witness._check_update_with_start,
    "DescribeWorkflowExecution": Witness._check_description,
    "QueryWorkflow": Witness._check_query,
    "WatchQueues": Witness._check_loads,
}
