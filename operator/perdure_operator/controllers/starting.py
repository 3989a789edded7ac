"""Turns a resource's description of a workflow into the service's messages."""

from typing import Any

import msgspec
from temporalio.api.common.v1 import Payload, Payloads, RetryPolicy, WorkflowType
from temporalio.api.enums.v1 import TaskQueueKind
from temporalio.api.taskqueue.v1 import TaskQueue as TaskQueueName

from perdure_operator.controllers.resources.workflow_execution import Workflow


def json_payload(value: object) -> Payload:
    return Payload(metadata={"encoding": b"json/plain"}, data=msgspec.json.encode(value, order="sorted"))


def start_fields(workflow: Workflow, queue: str) -> dict[str, Any]:
    """The fields that a start request and a schedule's action have in common."""
    retry, timeouts = workflow.retry_policy, workflow.timeouts
    return {
        "workflow_type": WorkflowType(name=workflow.workflow_type),
        "task_queue": TaskQueueName(name=queue, kind=TaskQueueKind.TASK_QUEUE_KIND_NORMAL),
        "input": Payloads(payloads=map(json_payload, workflow.args)),
        "workflow_execution_timeout": timeouts.execution,
        "workflow_run_timeout": timeouts.run,
        "workflow_task_timeout": timeouts.task,
        "retry_policy": retry and RetryPolicy(**dict(retry)),
    }
