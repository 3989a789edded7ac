"""A batch operation: what it may ask for, how far it has come, and how fast it goes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from temporalio.api.batch.v1 import BatchOperationInfo, BatchOperationReset
from temporalio.api.common.v1 import Execution
from temporalio.api.enums.v1 import BatchOperationState, BatchOperationType, ExecutionType, ResetType
from temporalio.api.enums.v1.event_type_pb2 import (
    EVENT_TYPE_WORKFLOW_TASK_COMPLETED,
    EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
)
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import DescribeBatchOperationResponse, StartBatchOperationRequest

from perdure_operator.engine.errors import InvalidArgument, Unimplemented
from perdure_operator.engine.limits import MIB
from perdure_operator.engine.messages import carry
from perdure_operator.engine.runs import options
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.times import LONGEST, SECOND, as_timestamp

RUNNING = BatchOperationState.BATCH_OPERATION_STATE_RUNNING
COMPLETED = BatchOperationState.BATCH_OPERATION_STATE_COMPLETED
FAILED = BatchOperationState.BATCH_OPERATION_STATE_FAILED

TERMINATE = BatchOperationType.BATCH_OPERATION_TYPE_TERMINATE
CANCEL = BatchOperationType.BATCH_OPERATION_TYPE_CANCEL
SIGNAL = BatchOperationType.BATCH_OPERATION_TYPE_SIGNAL
DELETE = BatchOperationType.BATCH_OPERATION_TYPE_DELETE
RESET = BatchOperationType.BATCH_OPERATION_TYPE_RESET
UPDATE_OPTIONS = BatchOperationType.BATCH_OPERATION_TYPE_UPDATE_EXECUTION_OPTIONS

_TYPES = {
    "termination_operation": TERMINATE,
    "cancellation_operation": CANCEL,
    "signal_operation": SIGNAL,
    "deletion_operation": DELETE,
    "reset_operation": RESET,
    "update_workflow_options_operation": UPDATE_OPTIONS,
}
_DEFAULT_RUNS_PER_SECOND = 1000
_STEPS_PER_SECOND = 10
_RUNS_PER_STEP = 200
_RESETS_PER_STEP = 10  # Each holds a whole history in memory.
_BYTES_PER_STEP = 4 * MIB


class Target(NamedTuple):
    workflow_id: str
    run_id: str = ""
    first_run_id: str = ""  # Stands for whichever run of that chain is the latest when its turn comes.


class Order(Struct, array_like=True, frozen=True):
    """What was asked for."""

    request: StartBatchOperationRequest
    token: str  # The request id of all that it does.

    @property
    def type(self) -> BatchOperationType.ValueType:
        return _TYPES[self.request.WhichOneof("operation") or ""]

    @property
    def operation(self) -> Any:
        """Each kind has an identity, and names most of its other fields as the request for one run does."""
        return getattr(self.request, self.request.WhichOneof("operation") or "")

    @property
    def needs_open_runs(self) -> bool:
        return self.type not in (DELETE, RESET)

    def runs_per_step(self) -> int:
        most = _RESETS_PER_STEP if self.type == RESET else _RUNS_PER_STEP
        size = self.operation.ByteSize() + len(self.request.reason)
        return max(1, int(min(most, _BYTES_PER_STEP // size, self._rate() / _STEPS_PER_SECOND)))

    def time_per_run(self) -> int:
        return math.ceil(min(SECOND / self._rate(), LONGEST))

    def _rate(self) -> float:
        return self.request.max_operations_per_second or _DEFAULT_RUNS_PER_SECOND


class Progress(Struct, array_like=True):
    started_at: int
    state: BatchOperationState.ValueType = RUNNING
    closed_at: int = 0

    is_gathered: bool = False  # Nothing is acted on until every target is known.
    total: int = 0
    pages: int = 0  # Of targets.

    page: int = 0
    offset: int = 0
    next_at: int = 0
    completed: int = 0
    failed: int = 0


def check(context: Context, request: StartBatchOperationRequest) -> None:
    limits, kind = context.limits, request.WhichOneof("operation")
    limits.check_name("JobId", request.job_id)
    if not request.reason:
        raise InvalidArgument("Reason is not set on the request.")
    if kind is None:
        raise InvalidArgument("The batch has no operation: set what it does to each run.")
    if kind not in _TYPES:
        raise Unimplemented(f"Perdure does not serve a batch's {kind}. Its compatibility guide lists what it does.")
    if bool(request.visibility_query.strip()) == bool(request.executions or request.target_executions):
        raise InvalidArgument("A batch needs either a query or a list of executions, and not both.")
    if not request.max_operations_per_second >= 0:
        raise InvalidArgument("A batch's operations per second must be a number that is not negative.")
    operation = getattr(request, kind)
    limits.check_name("Identity", operation.identity, required=False)
    limits.check_payload("the batch's operation and reason", operation.ByteSize() + len(request.reason))
    if kind == "signal_operation":
        limits.check_name("SignalName", operation.signal)
    elif kind == "update_workflow_options_operation":
        options.check(operation.workflow_execution_options, operation.update_mask)
    elif kind == "reset_operation" and not _reset_target(operation):
        raise InvalidArgument("A batch reset needs a target: the first or last workflow task, its id, or a build id.")
    if any(each.type > ExecutionType.EXECUTION_TYPE_WORKFLOW for each in request.target_executions):
        raise InvalidArgument("A batch's executions must all be workflows.")
    for target in listed_targets(request):
        limits.check_name("WorkflowId", target.workflow_id)
        limits.check_name("RunId", target.run_id, required=False)


def listed_targets(request: StartBatchOperationRequest) -> list[Target]:
    targets = [Target(each.workflow_id, each.run_id) for each in request.executions]
    targets += [Target(each.business_id, each.run_id) for each in request.target_executions]
    return list(dict.fromkeys(targets))


def reset_point(reset: BatchOperationReset, history: Sequence[HistoryEvent]) -> int:
    """The id of the event that ends the workflow task to go back to."""
    target = _reset_target(reset)
    if target == "workflow_task_id":
        return reset.options.workflow_task_id
    completed = [event for event in history if event.event_type == EVENT_TYPE_WORKFLOW_TASK_COMPLETED]
    if target == "build_id":
        points = [event.event_id for event in completed if reset.options.build_id in _build_ids(event)]
    else:
        scheduled = (event.event_id + 1 for event in history if event.event_type == EVENT_TYPE_WORKFLOW_TASK_SCHEDULED)
        points = [event.event_id for event in completed] or list(scheduled)[:1]
    if not points:
        raise InvalidArgument("The run has no such workflow task to be reset to.")
    return points[-1] if target == "last_workflow_task" else points[0]


def summary(order: Order, progress: Progress) -> BatchOperationInfo:
    return BatchOperationInfo(
        job_id=order.request.job_id,
        operation_type=order.type,
        state=progress.state,
        start_time=as_timestamp(progress.started_at),
        close_time=as_timestamp(progress.closed_at) if progress.closed_at else None,
    )


def description(order: Order, progress: Progress) -> DescribeBatchOperationResponse:
    response = DescribeBatchOperationResponse(
        total_operation_count=progress.total,
        complete_operation_count=progress.completed,
        failure_operation_count=progress.failed,
        identity=order.operation.identity,
        reason=order.request.reason,
        query=order.request.visibility_query,
        executions=[
            Execution(type=ExecutionType.EXECUTION_TYPE_WORKFLOW, business_id=target.workflow_id, run_id=target.run_id)
            for target in listed_targets(order.request)
        ],
    )
    carry(summary(order, progress), response)
    return response


def _reset_target(reset: BatchOperationReset) -> str | None:
    older = {
        ResetType.RESET_TYPE_FIRST_WORKFLOW_TASK: "first_workflow_task",
        ResetType.RESET_TYPE_LAST_WORKFLOW_TASK: "last_workflow_task",
    }
    return reset.options.WhichOneof("target") or older.get(reset.reset_type)


def _build_ids(event: HistoryEvent) -> set[str]:
    completed = event.workflow_task_completed_event_attributes
    return {completed.deployment_version.build_id, completed.worker_version.build_id, completed.binary_checksum} - {""}
