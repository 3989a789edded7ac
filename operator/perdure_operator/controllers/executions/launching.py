"""Starts a WorkflowExecution's workflow exactly once, and finds it again.

Until the start is on record, its request id, the object's uid, makes a repeat harmless. The record is an annotation,
which outlasts both the history and a backup that drops the status and the uid.
"""

from datetime import UTC, datetime
from hashlib import blake2b

from temporalio.api.common.v1 import Memo, Payload, SearchAttributes
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest, StartWorkflowExecutionResponse
from temporalio.service import RPCError, RPCStatusCode

from perdure.stream.connection import Connection
from perdure_operator.controllers.calls import IDENTITY
from perdure_operator.controllers.executions.following import describe
from perdure_operator.controllers.executions.mirrors import OBJECT_ATTRIBUTE
from perdure_operator.controllers.executions.progress import Progress, awaiting_predecessor, never_started
from perdure_operator.controllers.resources.base import GROUP
from perdure_operator.controllers.resources.workflow_execution import WorkflowExecution
from perdure_operator.controllers.starting import json_payload, start_fields

STARTED_ANNOTATION = f"{GROUP}/started"  # NAME/RUN, so that a copy under another name does not count as started.

_UID_MEMO = f"{GROUP}/execution-uid"
_MANIFEST_MEMO = f"{GROUP}/execution-manifest"


def recorded_run(resource: WorkflowExecution) -> str | None:
    name, _, run_id = resource.metadata.annotations.get(STARTED_ANNOTATION, "").partition("/")
    return run_id if name == resource.metadata.name else None


def record(resource: WorkflowExecution, first_run_id: str) -> dict[str, str]:
    return {STARTED_ANNOTATION: f"{resource.metadata.name}/{first_run_id}"}


async def started_run(service: Connection, resource: WorkflowExecution) -> str | None:
    """The first run, if the workflow was started, even if we were stopped before we could record that."""
    if recorded := recorded_run(resource):
        return recorded
    known_run = resource.status.run_id  # The annotation was removed, as `kubectl replace` does.
    run = await describe(service, resource.metadata.namespace, resource.workflow_id, known_run or "")
    if run is None:
        return known_run
    info = run.workflow_execution_info
    # The same manifest, applied again after its object went missing, takes up the orphan.
    is_orphan = not (info.HasField("close_time") or run.workflow_extended_info.cancel_requested)
    is_adopted = is_orphan and info.memo.fields.get(_MANIFEST_MEMO) == _manifest_digest(resource)
    is_own = known_run or info.memo.fields.get(_UID_MEMO) == json_payload(resource.metadata.uid)
    return info.first_run_id if is_own or is_adopted else None


async def start(service: Connection, resource: WorkflowExecution, queue: str) -> str | Progress:
    """The run's id, or why there is none."""
    metadata, workflow_id = resource.metadata, resource.workflow_id
    if resource.spec.cancel:
        message = "The workflow was cancelled before its start."
        return never_started("Cancelled", "Cancelled", message, datetime.now(UTC))
    request = StartWorkflowExecutionRequest(
        namespace=metadata.namespace,
        workflow_id=workflow_id,
        request_id=metadata.uid,
        identity=IDENTITY,
        memo=Memo(fields={_UID_MEMO: json_payload(metadata.uid), _MANIFEST_MEMO: _manifest_digest(resource)}),
        search_attributes=SearchAttributes(indexed_fields={OBJECT_ATTRIBUTE: json_payload(metadata.name)}),
        **start_fields(resource.spec, queue),
    )
    try:
        return (await service.call("StartWorkflowExecution", request, StartWorkflowExecutionResponse)).run_id
    except RPCError as error:
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            return never_started("Failed", "StartRefused", error.message, datetime.now(UTC))
        if error.status != RPCStatusCode.ALREADY_EXISTS:
            raise
    other = await describe(service, metadata.namespace, workflow_id)
    if (
        not other
        or other.workflow_extended_info.cancel_requested
        or other.workflow_execution_info.HasField("close_time")
    ):
        return awaiting_predecessor(workflow_id)
    message = f"Another workflow with the id {workflow_id} is running. Give this one another name or workflowId."
    return never_started("Failed", "WorkflowIdInUse", message, datetime.now(UTC))


def _manifest_digest(resource: WorkflowExecution) -> Payload:
    spec = resource.spec
    manifest = json_payload([resource.metadata.name, spec.workflow_type, spec.task_queue, spec.args])
    return json_payload(blake2b(manifest.data, digest_size=8).hexdigest())
