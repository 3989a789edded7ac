"""The calls with which workers ask for tasks, and say that they are leaving."""

from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_KIND_STICKY
from temporalio.api.workflowservice import v1 as api

from perdure_operator.engine import deployments
from perdure_operator.engine.errors import FailedPrecondition, InvalidArgument
from perdure_operator.engine.routing import ACTIVITY, NEXUS, WORKFLOW, Kind, declared_version, is_template
from perdure_operator.engine.times import MINUTE
from perdure_operator.history.calls import Call, Outcome
from perdure_operator.history.namespace import Namespace
from perdure_operator.history.queues.pollers import Poller, Sighting, Taker, holder_of

PollRequest = api.PollWorkflowTaskQueueRequest | api.PollActivityTaskQueueRequest | api.PollNexusTaskQueueRequest

_LONGEST_POLL_SECONDS = 60
_SHORTEST_DEADLINE_SECONDS = 2
_NO_TASK = {
    WORKFLOW: api.PollWorkflowTaskQueueResponse(),
    ACTIVITY: api.PollActivityTaskQueueResponse(),
    NEXUS: api.PollNexusTaskQueueResponse(),
}


def poll_workflow_tasks(namespace: Namespace, request: api.PollWorkflowTaskQueueRequest, call: Call) -> Outcome | None:
    return _poll(namespace, request, call, WORKFLOW)


def poll_activities(namespace: Namespace, request: api.PollActivityTaskQueueRequest, call: Call) -> Outcome | None:
    rate = request.task_queue_metadata.max_tasks_per_second
    if not rate.value >= 0:
        raise InvalidArgument("A task queue's rate cannot be negative.")
    outcome = _poll(namespace, request, call, ACTIVITY)
    has_rate = request.task_queue_metadata.HasField("max_tasks_per_second")
    namespace.board.queue(request.task_queue.name).workers_rate = rate.value if has_rate else None
    return outcome


def poll_nexus_tasks(namespace: Namespace, request: api.PollNexusTaskQueueRequest, call: Call) -> Outcome | None:
    """There are never any. A refusal would stop a worker that has a Nexus handler, and its workflows with it."""
    return _poll(namespace, request, call, NEXUS)


def shut_down(namespace: Namespace, request: api.ShutdownWorkerRequest, call: Call) -> Outcome:
    board, key = namespace.board, request.worker_instance_key
    namespace.context.limits.check_name("WorkerInstanceKey", key, required=False)
    for poller in list(board.instances.get(key, ())):
        if not poller.call.is_offer:
            namespace.respond(poller.call, _NO_TASK[poller.kind])
    if key:  # A poll that it sent before this call may yet arrive.
        board.leaving.add(key)
        namespace.agenda.set(
            f"leaving/{key}", namespace.context.now + MINUTE, lambda: board.leaving.discard(key), is_chore=True
        )
    board.give_up(request.sticky_task_queue)
    if queue := board.queues.get(request.task_queue):
        for kind in request.task_queue_types or _NO_TASK:
            queue.sightings.pop((kind, request.identity), None)
        board.changed.add(queue)
    return api.ShutdownWorkerResponse()


def _poll(namespace: Namespace, request: PollRequest, call: Call, kind: Kind) -> Outcome | None:
    board, poller = namespace.board, _poller(namespace, request, call, kind)
    if poller.instance_key in board.leaving:
        return _NO_TASK[kind]
    if poller.version and poller.task_queue and not is_template(poller.version):
        namespace.deployments.register(poller.version, (poller.task_queue, kind))
    if poller.holder:
        namespace.fleets.note_poll(poller)
    sighting = _note_sighting(namespace, poller, request)
    board.join(poller)
    if not call.is_offer:
        namespace.hold(call, lambda: board.leave(poller), call.patience(_LONGEST_POLL_SECONDS), lambda: _NO_TASK[kind])
        return None

    queue = board.queue(poller.task_queue)
    sighting.offers += 1

    def withdraw() -> None:
        board.leave(poller)
        if (pool := board.sticky_pools.get(poller.sticky_queue)) and not pool.pollers:
            board.give_up(poller.sticky_queue)
        sighting.offers -= 1
        if not sighting.offers:
            queue.sightings.pop((kind, poller.identity), None)
            board.changed.add(queue)

    call.on_grant = lambda: board.stirred.add(queue)
    namespace.hold(call, withdraw)
    return None


def _poller(namespace: Namespace, request: PollRequest, call: Call, kind: Kind) -> Poller:
    limits, queue = namespace.context.limits, request.task_queue
    if not call.is_offer and call.timeout < _SHORTEST_DEADLINE_SECONDS:
        if not call.timeout:
            raise InvalidArgument("Context timeout is not set: a long poll needs a deadline.")
        raise FailedPrecondition("Context timeout is too short for long poll API: it needs 2 seconds or more.")
    limits.check_name("TaskQueue", queue.name)
    limits.check_name("Identity", request.identity, required=False)
    is_sticky = kind == WORKFLOW and queue.kind == TASK_QUEUE_KIND_STICKY
    if is_sticky:
        limits.check_name("The sticky queue's NormalName", queue.normal_name, required=call.is_offer)
    if version := declared_version(request.deployment_options):
        limits.check_name("Version", version)
        deployments.check_names(request.deployment_options.deployment_name, request.deployment_options.build_id)
    names = (queue.normal_name, queue.name) if is_sticky else (queue.name, "")
    limits.check_name("WorkerInstanceKey", instance_key := request.worker_instance_key, required=False)
    taker = Taker.of(request.identity, request.deployment_options, holder_of(call, instance_key))
    return Poller(taker.identity, taker.version, taker.holder, call, kind, *names, instance_key)


def _note_sighting(namespace: Namespace, poller: Poller, request: PollRequest) -> Sighting:
    now, who = namespace.context.now, (poller.kind, poller.identity)
    if not poller.task_queue:
        return Sighting(now, request.deployment_options, poller.holder)
    queue = namespace.board.queue(poller.task_queue)
    if (sighting := queue.sightings.get(who)) is None:
        sighting = queue.sightings[who] = Sighting(now, request.deployment_options, poller.holder)
        namespace.board.changed.add(queue)
    elif sighting.holder != poller.holder:  # Workers may share an identity.
        namespace.board.changed.add(queue)
    sighting.at, sighting.options, sighting.holder = now, request.deployment_options, poller.holder
    return sighting
