"""TaskQueue."""

from pydantic import Field

from perdure_operator.controllers.resources.base import (
    READY_COLUMNS,
    Column,
    Model,
    Name,
    PositiveCount,
    Resource,
    Status,
)


class TaskQueueSpec(Model):
    queue_name: Name | None = None
    """The name that code uses for the queue. The default is this object's name."""
    max_activities_per_second: float | None = Field(default=None, gt=0)
    """How many activities may start each second, across all workers. The default is no limit."""
    max_concurrent_activities: PositiveCount | None = None
    """How many activities may run at once, across all workers. The default is no limit."""
    max_backlog: PositiveCount | None = None
    """With this many tasks waiting, clients' starts are refused. Running workflows go on. The default is no limit."""
    paused: bool = False
    """While true, workers get no tasks from the queue, and the tasks that wait start no pods."""
    mirror_runs: int | None = Field(default=None, ge=1, le=500)
    """How many of the queue's runs, started by an SDK or a schedule, to show as WorkflowExecutions, without payloads.

    Open runs come first, then those that closed last. The default is none.
    """


class TaskQueueStatus(Status):
    queue_name: str | None = None
    """The name that code uses for the queue."""
    backlog: int | None = None
    """How many tasks wait for a worker."""
    running: int | None = None
    """How many tasks workers have in hand."""
    oldest_task_age: str | None = None
    """Roughly how long the oldest task of the backlog has waited."""
    workers: int | None = None
    """How many workers are polling."""


class TaskQueue(Resource):
    """Sets limits on a queue of workflow and activity tasks, and shows its load. A queue also works undeclared."""

    short_name = "tq"
    columns = (
        Column("Queue", "string", ".status.queueName"),
        Column("Backlog", "integer", ".status.backlog"),
        Column("Running", "integer", ".status.running"),
        Column("Oldest", "string", ".status.oldestTaskAge"),
        Column("Workers", "integer", ".status.workers"),
        *READY_COLUMNS,
    )

    spec: TaskQueueSpec = Field(default_factory=TaskQueueSpec, json_schema_extra={"default": {}})
    """The queue's name and limits."""
    status: TaskQueueStatus = Field(default_factory=TaskQueueStatus)
    """The queue's load, at most a few seconds old."""
