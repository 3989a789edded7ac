"""The runs of a batch operation: finding those that a filter matches, and doing to one what was asked."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1.workflow_pb2 import WORKFLOW_EXECUTION_STATUS_RUNNING
from temporalio.api.workflowservice import v1 as api

from perdure_operator.engine import batches
from perdure_operator.engine.batches import Order, Target
from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.messages import carry
from perdure_operator.engine.runs import signals
from perdure_operator.engine.runs.state import HEADER, Run
from perdure_operator.history import codec
from perdure_operator.history.calls import Call, Handler
from perdure_operator.history.filters import parse_filter
from perdure_operator.history.handlers import runs
from perdure_operator.stores.conditions import AllOf, Column, Condition

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace

PAGE = 1000

_PASSES = 4
_CALLS: dict[int, tuple[Handler, Any]] = {
    batches.TERMINATE: (runs.terminate, api.TerminateWorkflowExecutionRequest),
    batches.CANCEL: (runs.cancel, api.RequestCancelWorkflowExecutionRequest),
    batches.SIGNAL: (runs.signal, api.SignalWorkflowExecutionRequest),
    batches.DELETE: (runs.delete, api.DeleteWorkflowExecutionRequest),
    batches.RESET: (runs.reset_run, api.ResetWorkflowExecutionRequest),
    batches.UPDATE_OPTIONS: (runs.change_options, api.UpdateWorkflowExecutionOptionsRequest),
}


def condition_of(namespace: "Namespace", order: Order) -> Condition:
    found = parse_filter(order.request.visibility_query, namespace.settings.search_attributes)
    if found.group_by_status or found.condition is None:
        raise InvalidArgument("GROUP BY is for counting runs, not for a batch operation.")
    is_open = Column("status", "=", (WORKFLOW_EXECUTION_STATUS_RUNNING,))
    return AllOf((is_open, found.condition)) if order.needs_open_runs else found.condition


async def matching(namespace: "Namespace", order: Order) -> AsyncIterator[list[Target]]:
    """A page at a time, and each once, though a run that closes meanwhile moves down the list."""
    wanted = condition = condition_of(namespace, order)
    seen: set[str] = set()
    for _ in range(_PASSES):
        since, after = namespace.context.now, None
        while True:
            found = await namespace.store.list_runs(condition, after, PAGE, [HEADER])
            page = []
            for name, target in (_target(order, codec.decode_run(stored)) for _, stored in found):
                if name not in seen:
                    seen.add(name)
                    page.append(target)
            yield page
            if len(found) < PAGE:
                break
            after = found[-1][0]
        if after is None or not order.needs_open_runs:
            return
        # One that continued as new between two pages went to the top of the list, which had been read.
        condition = AllOf((wanted, Column("start_time", ">=", (since,))))


def find(namespace: "Namespace", target: Target) -> Run:
    execution = WorkflowExecution(workflow_id=target.workflow_id, run_id=target.run_id)
    return runs.run_in_chain(namespace, execution, target.first_run_id)


def act(namespace: "Namespace", order: Order, run: Run, call: Call) -> None:
    handler, request_type = _CALLS[order.type]
    request, operation = request_type(workflow_execution=signals.execution_of(run)), order.operation
    for name, value in (("reason", order.request.reason), ("request_id", order.token)):
        if hasattr(request, name):
            setattr(request, name, value)
    carry(operation, request)
    if order.type == batches.SIGNAL:
        request.signal_name = operation.signal
    elif order.type == batches.RESET:
        carry(operation.options, request)
        request.workflow_task_finish_event_id = batches.reset_point(operation, namespace.runs.history(run))
    handler(namespace, request, call)


def _target(order: Order, run: Run) -> tuple[str, Target]:
    """With what makes it the same as another. Only a workflow's latest match is reset: a second would undo that."""
    if order.needs_open_runs:
        return run.first_run_id, Target(run.workflow_id, first_run_id=run.first_run_id)
    return run.workflow_id if order.type == batches.RESET else run.run_id, Target(run.workflow_id, run.run_id)
