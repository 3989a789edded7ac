"""The calls that send an update, and wait for how far it has come."""

from collections.abc import Callable

from google.protobuf.message import Message
from google.rpc import code_pb2
from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.errordetails.v1 import MultiOperationExecutionFailure
from temporalio.api.failure.v1 import MultiOperationExecutionAborted
from temporalio.api.history.v1 import History
from temporalio.api.update import v1 as messages
from temporalio.api.workflowservice import v1 as api

from perdure_operator.engine.errors import InvalidArgument, NotFound, Refused
from perdure_operator.engine.messages import carry
from perdure_operator.engine.runs import signals, starts, updates
from perdure_operator.engine.runs.state import Run
from perdure_operator.history import pages
from perdure_operator.history.calls import Call, Outcome
from perdure_operator.history.handlers import starts as start_calls
from perdure_operator.history.handlers.runs import run_in_chain, wait_until_not_closing
from perdure_operator.history.namespace import Namespace

_ADMITTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ADMITTED
_ACCEPTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED
_COMPLETED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED
_LONGEST_WAIT_SECONDS = 20

Wrap = Callable[[api.UpdateWorkflowExecutionResponse], Message]


class _PartRefused(Refused):
    """One part of an update-with-start was refused, and the other is blameless."""

    def __init__(self, refusal: Refused, part: int) -> None:
        detail = MultiOperationExecutionFailure()
        for index in range(2):
            status = detail.statuses.add()
            if index == part:
                carry(refusal.status(), status)
            else:
                status.code, status.message = code_pb2.ABORTED, "Operation was aborted."
                status.details.add().Pack(MultiOperationExecutionAborted())
        super().__init__("Update-with-Start could not be executed.", detail)
        self.code = refusal.code


def update(namespace: Namespace, request: api.UpdateWorkflowExecutionRequest, call: Call) -> Outcome | None:
    update_id = _check(namespace, request)
    run = run_in_chain(
        namespace, request.workflow_execution, request.first_execution_run_id, updates.receipt(update_id)
    )
    if not (holder := _holder(namespace, run, update_id)):
        if signals.is_closing(run):
            wait_until_not_closing(namespace, call, run)
            return None
        updates.admit(run, namespace.context, request.request)
    return _follow(namespace, call, holder or run, update_id, _stage(request), lambda response: response)


def poll(namespace: Namespace, request: api.PollWorkflowExecutionUpdateRequest, call: Call) -> Outcome | None:
    update_id = request.update_ref.update_id
    namespace.context.limits.check_name("UpdateId", update_id)
    run = namespace.runs.get(request.update_ref.workflow_execution, updates.receipt(update_id))
    if not (holder := _holder(namespace, run, update_id)):
        raise NotFound(f"update {update_id!r} not found")

    def wrap(response: api.UpdateWorkflowExecutionResponse) -> Message:
        polled = api.PollWorkflowExecutionUpdateResponse()
        carry(response, polled)
        return polled

    return _follow(namespace, call, holder, update_id, request.wait_policy.lifecycle_stage, wrap)


def update_with_start(namespace: Namespace, request: api.ExecuteMultiOperationRequest, call: Call) -> Outcome | None:
    if [operation.WhichOneof("operation") for operation in request.operations] != ["start_workflow", "update_workflow"]:
        raise InvalidArgument("Operations have to be exactly [Start, Update].")
    start_request, update_request = request.operations[0].start_workflow, request.operations[1].update_workflow
    part = 1
    try:
        update_id = _check(namespace, update_request)
        _check_same_workflow(start_request, update_request)
        part = 0
        if start_request.cron_schedule or start_request.request_eager_execution:
            raise InvalidArgument("Update-with-start cannot have a cron schedule or an eager start.")
        if start_request.workflow_start_delay.ByteSize():
            raise InvalidArgument("Update-with-start cannot have a start delay.")
        start = start_calls.prepare(namespace, start_request)
        holder = _holder(namespace, start.current, update_id) if start.current else None
        if start.current and holder and not start.earlier and not _is_worth_joining(start.current, holder, update_id):
            holder = None
        run = holder or start.earlier or start.joins
        if run is None:
            run = start_calls.create(namespace, start)
            starts.launch(run, namespace.context)
        part = 1
        if not holder:
            if signals.is_closing(run):
                wait_until_not_closing(namespace, call, run)
                return None
            updates.admit(run, namespace.context, update_request.request)
    except Refused as refusal:
        return _PartRefused(refusal, part)
    started = start_calls.start_response(start.earlier or run, start.request_id)

    def wrap(response: api.UpdateWorkflowExecutionResponse) -> Message:
        both = api.ExecuteMultiOperationResponse()
        both.responses.add(start_workflow=started)
        both.responses.add(update_workflow=response)
        return both

    return _follow(namespace, call, run, update_id, _stage(update_request), wrap, lambda error: _PartRefused(error, 1))


def _check(namespace: Namespace, request: api.UpdateWorkflowExecutionRequest) -> str:
    if request.wait_policy.lifecycle_stage == _ADMITTED:
        raise InvalidArgument("An update cannot wait for the stage ADMITTED. Wait for ACCEPTED or COMPLETED.")
    meta = request.request.meta
    meta.update_id = meta.update_id or namespace.context.new_id()
    updates.check_request(namespace.context, request.request)
    return meta.update_id


def _check_same_workflow(start: api.StartWorkflowExecutionRequest, update: api.UpdateWorkflowExecutionRequest) -> None:
    if update.workflow_execution.workflow_id != start.workflow_id:
        raise InvalidArgument("The start and the update must have the same WorkflowId.")
    if update.workflow_execution.run_id or update.first_execution_run_id:
        raise InvalidArgument("The update of an update-with-start cannot name a run.")


def _stage(request: api.UpdateWorkflowExecutionRequest) -> Stage.ValueType:
    return request.wait_policy.lifecycle_stage or _COMPLETED


def _holder(namespace: Namespace, run: Run, update_id: str) -> Run | None:
    """The run that knows of this update: this one, or another of its chain."""
    if update_id in run.updates or update_id in run.outcomes:
        return run
    other = namespace.runs.receipt(run.workflow_id, updates.receipt(update_id))
    return other if other and other.first_run_id == run.first_run_id and not other.reset_run_id else None


def _is_worth_joining(latest: Run, holder: Run, update_id: str) -> bool:
    """An update that its run's close cut short gets a new chain, but never a second turn in the same one."""
    known = holder.updates.get(update_id)
    return latest.is_open or known is None or known.completed_id > 0


def _follow(
    namespace: Namespace,
    call: Call,
    run: Run,
    update_id: str,
    wanted: Stage.ValueType,
    wrap: Wrap,
    wrap_refusal: Callable[[Refused], Refused] = lambda refusal: refusal,
) -> Outcome | None:
    """Answers once the update has reached the wanted stage, or else in time with the stage that it has reached."""
    ref = messages.UpdateRef(workflow_execution=signals.execution_of(run), update_id=update_id)

    def response(stage: Stage.ValueType, outcome: messages.Outcome | None = None) -> Message:
        return wrap(api.UpdateWorkflowExecutionResponse(update_ref=ref, stage=stage, outcome=outcome))

    record = History()

    def from_record() -> Message:
        return response(_COMPLETED, record.events[0].workflow_execution_update_completed_event_attributes.outcome)

    first_look = call.handler

    def look_again(memory: Namespace, request: object, call: Call) -> Outcome | None:
        if memory is not namespace:  # It was dropped after a fault, perhaps with the update's admission.
            return first_look(memory, request, call)
        holder = namespace.runs.require(ref.workflow_execution.workflow_id, ref.workflow_execution.run_id)
        while update_id not in holder.updates and update_id not in holder.outcomes and holder.next_run_id:
            holder = namespace.runs.require(holder.workflow_id, holder.next_run_id)
        return _follow(namespace, call, holder, update_id, wanted, wrap, wrap_refusal)

    if (outcome := run.outcomes.get(update_id)) is not None:
        return response(_COMPLETED, outcome)
    if (known := run.updates.get(update_id)) is None:
        return wrap_refusal(NotFound("workflow update was aborted by closing workflow"))
    if known.completed_id:
        return pages.read(namespace, run, known.completed_id, known.completed_id, record, from_record)
    if not run.is_open:
        return response(_COMPLETED, updates.outcome_when_closed())
    stage = _ACCEPTED if known.accepted_id else _ADMITTED
    if stage >= wanted:
        return response(stage)

    def has_moved_on(run: Run) -> bool:
        now = run.open_updates.get(update_id)
        return now is None or not run.is_open or bool(now.accepted_id) != (stage == _ACCEPTED)

    call.handler = look_again
    namespace.watch(call, run, has_moved_on, call.patience(_LONGEST_WAIT_SECONDS), lambda: response(stage))
    return None
