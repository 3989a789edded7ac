"""The calls with which the WorkflowDeployment controller steers a rollout and reports a worker's end."""

from temporalio.api.failure.v1 import Failure, ServerFailureInfo

from perdure.stream import extensions as api
from perdure_operator.engine.errors import FailedPrecondition, InvalidArgument
from perdure_operator.engine.runs import activities, workflow_tasks
from perdure_operator.engine.runs.state import Activity
from perdure_operator.history.calls import Call, Outcome
from perdure_operator.history.namespace import Namespace


def get_rollout(namespace: Namespace, request: api.GetRolloutRequest, call: Call) -> Outcome:
    fleet = namespace.fleets.get(request.name)
    return api.GetRolloutResponse(fleet.revision, fleet.rollout, fleet.notes)


def set_rollout(namespace: Namespace, request: api.SetRolloutRequest, call: Call) -> Outcome:
    rollout = request.rollout
    namespace.context.limits.check_name("The WorkflowDeployment's name", request.name)
    if not {rollout.current, rollout.ramping} <= {"", *rollout.versions} or not 0 <= rollout.percent <= 100:
        raise InvalidArgument("A rollout must route to versions that it has, by a percentage from 0 to 100.")
    if request.revision != namespace.fleets.get(request.name).revision:
        raise FailedPrecondition(f"The rollout of {request.name} has changed since it was read.")
    namespace.place_changes()  # A run of this very batch may have been pinned.
    namespace.fleets.set_rollout(request.name, rollout, request.notes)
    return api.SetRolloutResponse(namespace.fleets.get(request.name).revision)


def release_worker(namespace: Namespace, request: api.ReleaseWorkerRequest, call: Call) -> Outcome:
    """Takes the front of what the worker held. If there was more, its load goes on showing it."""
    namespace.place_changes()
    context, holder, runs = namespace.context, request.holder, namespace.runs
    tasks = [task for task in namespace.board.held_by(holder) if task.queued_at < request.ended_by_ns]
    for task in tasks:  # So that one load fetches them all.
        runs.has(task.workflow_id, task.run_id)
    held = [(runs.require(task.workflow_id, task.run_id), task.part) for task in tasks]

    message = f"Container {holder.container} of pod {holder.pod} ended while it ran this activity."
    failure = Failure(message=message, source="Server", server_failure_info=ServerFailureInfo())
    for run, part_id in sorted(held, key=lambda task: task[1]):  # A workflow task first: news would fill its buffer.
        activity = run.parts.get(part_id)
        if not isinstance(activity, Activity):
            workflow_tasks.time_out(run, context)
        elif holder.reports_hand_offs:
            activities.fail(run, context, activity, failure, activity.worker)
        else:  # Something else may yet complete it.
            namespace.board.assign(run, part_id, None)
    return api.ReleaseWorkerResponse()
