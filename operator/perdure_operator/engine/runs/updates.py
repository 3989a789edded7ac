"""Updates: admitted, then accepted or rejected by the workflow's code, then completed. A rejection leaves no trace."""

from collections.abc import Iterable

from google.protobuf.message import DecodeError
from temporalio.api.enums.v1 import ResourceExhaustedCause
from temporalio.api.enums.v1 import event_type_pb2 as events
from temporalio.api.failure.v1 import ApplicationFailureInfo, Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.protocol.v1 import Message
from temporalio.api.update.v1 import Acceptance, Outcome, Rejection, Request, Response

from perdure_operator.engine.errors import FailedPrecondition, InvalidArgument, ResourceExhausted, WorkflowNotReady
from perdure_operator.engine.limits import check_depth
from perdure_operator.engine.runs import signals, workflow_tasks
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.draft import Draft
from perdure_operator.engine.runs.state import Run, Update, WorkflowTask

Answer = Acceptance | Rejection | Response

_ANSWERS: dict[str, type[Answer]] = {kind.DESCRIPTOR.full_name: kind for kind in (Acceptance, Rejection, Response)}


def receipt(update_id: str) -> str:
    return f"update/{update_id}"


def check_request(context: Context, request: Request) -> None:
    limits = context.limits
    limits.check_name("UpdateId", request.meta.update_id)
    limits.check_name("UpdateName", request.input.name)
    limits.check_payload("the update's input", request.ByteSize())


def admit(run: Run, context: Context, request: Request) -> None:
    signals.check_open(run)
    limits = context.limits
    if run.task and run.task.attempt >= workflow_tasks.FAILING_ATTEMPT:
        raise WorkflowNotReady("Unable to perform workflow execution update due to Workflow Task in failed state.")
    if len(run.open_updates) >= limits.updates_in_flight:
        raise ResourceExhausted(
            f"limit on number of concurrent in-flight updates has been reached ({limits.updates_in_flight})",
            ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_CONCURRENT_LIMIT,
        )
    if len(run.updates) >= limits.updates_per_run:
        raise FailedPrecondition(
            "The limit on the total number of distinct updates in this workflow has been reached "
            f"({limits.updates_per_run}). A workflow that needs more must continue as new."
        )
    run.add(Update(run.serial(), request.meta.update_id, request))
    if run.task is None and not run.first_task_at:
        workflow_tasks.schedule(run, context, speculative=True)


def are_waiting(run: Run) -> bool:
    return any(update.request is not None for update in run.open_updates.values())


def send(run: Run, task: WorkflowTask) -> list[Message]:
    """The admitted updates, for a task that has just started."""
    messages = []
    for update in run.open_updates.values():
        if update.request is not None:
            message = Message(
                id=f"{update.update_id}/request",
                protocol_instance_id=update.update_id,
                event_id=update.admitted_id or task.started_id - 1,
            )
            message.body.Pack(update.request)
            if not update.admitted_id:  # Otherwise the worker finds it in the history.
                messages.append(message)
            update.sent = True
            run.touched.add(update.id)
    return messages


def is_rejection(message: Message) -> bool:
    return message.body.Is(Rejection.DESCRIPTOR)


def check_answer(draft: Draft, message: Message) -> Answer:
    update_id = message.protocol_instance_id
    try:
        answer = _ANSWERS[message.body.TypeName()].FromString(message.body.value)
    except (KeyError, DecodeError):
        raise InvalidArgument(f"Message {message.id[:100]!r} is not an answer to an update.") from None
    update = draft.run.open_updates.get(update_id)
    step = draft.update_steps.get(update_id) or ("over" if not update else "accepted" if update.accepted_id else "new")
    if step != ("accepted" if isinstance(answer, Response) else "new"):
        raise InvalidArgument(f"Update {update_id[:100]!r} is {step}, so it cannot have a {type(answer).__name__}.")
    if isinstance(answer, Response):
        draft.context.limits.check_payload(f"the result of update {update_id}", answer.outcome.ByteSize())
        check_depth(answer.outcome.failure)
    elif isinstance(answer, Rejection):
        check_depth(answer.failure)
    draft.update_steps[update_id] = "accepted" if isinstance(answer, Acceptance) else "over"
    return answer


def apply_answer(run: Run, context: Context, update_id: str, answer: Answer) -> None:
    update = run.open_updates[update_id]
    if isinstance(answer, Rejection):
        _reject(run, update, answer.failure)
    elif isinstance(answer, Acceptance):
        event = context.event(events.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED)
        accepted = event.workflow_execution_update_accepted_event_attributes
        accepted.protocol_instance_id = update_id
        accepted.accepted_request_message_id = answer.accepted_request_message_id
        accepted.accepted_request_sequencing_event_id = answer.accepted_request_sequencing_event_id
        if update.request is not None and not update.admitted_id:
            accepted.accepted_request.CopyFrom(update.request)
        run.record(event)
        on_accepted(run, context, event)
    else:
        event = context.event(events.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_COMPLETED)
        completed = event.workflow_execution_update_completed_event_attributes
        completed.meta.CopyFrom(answer.meta)
        completed.meta.update_id, completed.accepted_event_id = update_id, update.accepted_id
        completed.outcome.CopyFrom(answer.outcome)
        run.record(event)
        on_completed(run, context, event)
        run.outcomes[update_id] = answer.outcome


def on_admitted(run: Run, context: Context, event: HistoryEvent) -> None:
    request = event.workflow_execution_update_admitted_event_attributes.request
    run.add(Update(run.serial(), request.meta.update_id, request, admitted_id=event.event_id))


def on_accepted(run: Run, context: Context, event: HistoryEvent) -> None:
    update_id = event.workflow_execution_update_accepted_event_attributes.protocol_instance_id
    update = run.updates.get(update_id) or Update(run.serial(), update_id)
    update.request, update.accepted_id = None, event.event_id
    run.add(update)
    context.receipts.append((run, receipt(update_id)))


def on_completed(run: Run, context: Context, event: HistoryEvent) -> None:
    update = run.open_updates.pop(event.workflow_execution_update_completed_event_attributes.meta.update_id)
    update.completed_id = event.event_id
    run.touched.add(update.id)


def reject_ignored(run: Run) -> None:
    for update in [update for update in run.open_updates.values() if update.sent and update.request is not None]:
        message = "Workflow Update is rejected because it wasn't processed by the worker, whose SDK may be too old."
        _reject(run, update, _failure(message, "UnprocessedUpdate"))


def withdraw(run: Run) -> list[Request]:
    """Takes away the updates that a closing run has not accepted."""
    requests = []
    for update in list(run.open_updates.values()):
        if update.request is not None:
            requests.append(update.request)
            run.drop(update)
    return requests


def hand_over(successor: Run, requests: Iterable[Request]) -> None:
    for request in requests:
        if request.meta.update_id not in successor.updates:
            successor.add(Update(successor.serial(), request.meta.update_id, request))


def outcome_when_closed() -> Outcome:
    """For an update that was accepted, and whose run closed first."""
    message = "Workflow Update failed because the Workflow completed before the Update completed."
    return Outcome(failure=_failure(message, "AcceptedUpdateCompletedWorkflow"))


def _reject(run: Run, update: Update, failure: Failure) -> None:
    run.drop(update)
    run.outcomes[update.update_id] = Outcome(failure=failure)


def _failure(message: str, kind: str) -> Failure:
    info = ApplicationFailureInfo(type=kind, non_retryable=True)
    return Failure(message=message, source="Server", application_failure_info=info)
