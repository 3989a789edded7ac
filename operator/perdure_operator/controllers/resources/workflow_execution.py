"""WorkflowExecution."""

from typing import Literal

from pydantic import ConfigDict, Field

from perdure_operator.controllers.resources.base import (
    AnyJson,
    Column,
    Count,
    Duration,
    Model,
    Name,
    Resource,
    Status,
    Time,
    rules,
)

Phase = Literal["Pending", "Running", "Completed", "Failed", "Cancelled", "Terminated", "TimedOut", "Unknown"]


class Timeouts(Model):
    execution: Duration | None = None
    """For the whole workflow, with its retries and continuations. The default is no limit."""
    run: Duration | None = None
    """For one run. The default is no limit."""
    task: Duration | None = None
    """For a worker to answer one workflow task. The default is 10s."""


class RetryPolicy(Model):
    initial_interval: Duration | None = None
    """The wait before the second attempt. The default is 1s."""
    backoff_coefficient: float | None = Field(default=None, ge=1)
    """What each wait is multiplied by to give the next. The default is 2."""
    maximum_interval: Duration | None = None
    """The longest wait. The default is 100 times the first."""
    maximum_attempts: Count | None = None
    """How many attempts to make, the first included. The default, like 0, is no limit."""
    non_retryable_error_types: list[Name] = Field(default_factory=list, max_length=100)
    """The types of error after which no attempt follows."""


class Workflow(Model):
    """What it takes to start a workflow, apart from its id."""

    workflow_type: Name
    """The name under which workers register the workflow."""
    task_queue: Name
    """The queue for its workflow tasks, by the name of a TaskQueue that exists at the start, or else by its own."""
    args: list[AnyJson] = Field(default_factory=list, max_length=100, json_schema_extra={"default": []})
    """The workflow's arguments, each passed as JSON."""
    timeouts: Timeouts = Field(default_factory=Timeouts)
    """How long the workflow may take."""
    retry_policy: RetryPolicy | None = None
    """How to run the whole workflow again when it fails. The default is not to."""


def _fixed(name: str) -> tuple[str, str]:
    new, old = f"dyn(self).{name}", f"dyn(oldSelf).{name}"  # CEL sees the untyped `args` only through `dyn`.
    rule = f"has({new}) ? has({old}) && {new} == {old} : !has({old})"
    return rule, f"{name} cannot change: create another WorkflowExecution for another run"


class WorkflowExecutionSpec(Workflow):
    model_config = ConfigDict(
        json_schema_extra=rules(
            *map(_fixed, ("workflowType", "taskQueue", "workflowId", "args", "timeouts", "retryPolicy")),
            ("self.cancel || !oldSelf.cancel", "a cancellation cannot be taken back"),
        )
    )

    workflow_id: Name | None = None
    """The id by which clients address the workflow. The default is this object's name."""
    cancel: bool = False
    """Set to true to ask the workflow to stop. Its code gets the chance to clean up."""
    ttl_after_finished: Duration | None = None
    """How long after the workflow's end this object is deleted. The default is to keep it."""


class WorkflowExecutionStatus(Status):
    phase: Phase = "Pending"
    """Where the workflow stands. Unknown means that it was started, and that its history is gone."""
    run_id: str | None = None
    """The latest run. It changes when the workflow is retried, is reset or continues as new."""
    started_at: Time | None = None
    """When the latest run started."""
    finished_at: Time | None = None
    """When the workflow ended."""
    result: str | None = None
    """What the workflow returned, as JSON text, cut at 4 KiB."""
    failure: str | None = None
    """Why the workflow did not complete, with each cause in turn, cut at 4 KiB."""
    waiting_on: str | None = None
    """What a running workflow waits for, and why."""
    recent_history: list[str] | None = None
    """The latest run's last steps, oldest first."""


class WorkflowExecution(Resource):
    """Starts a workflow exactly once, and follows it to its end. Deleting the object cancels the workflow."""

    short_name = "wfe"
    columns = (
        Column("Type", "string", ".spec.workflowType"),
        Column("Phase", "string", ".status.phase"),
        Column("Waiting On", "string", ".status.waitingOn"),
        Column("Queue", "string", ".spec.taskQueue", wide=True),
        Column("Run", "string", ".status.runId", wide=True),
    )

    spec: WorkflowExecutionSpec
    """The workflow to start. Only `cancel` and `ttlAfterFinished` can change afterwards."""
    status: WorkflowExecutionStatus = Field(default_factory=WorkflowExecutionStatus, json_schema_extra={"default": {}})
    """How the workflow is doing, at most a few seconds ago."""

    @property
    def workflow_id(self) -> str:
        return self.spec.workflow_id or self.metadata.name
