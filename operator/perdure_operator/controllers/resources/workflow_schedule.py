"""WorkflowSchedule."""

from typing import Literal

from pydantic import ConfigDict, Field

from perdure_operator.controllers.resources.base import (
    READY_COLUMNS,
    Column,
    Duration,
    Model,
    Name,
    Resource,
    Status,
    Time,
    rules,
)
from perdure_operator.controllers.resources.workflow_execution import Phase, Workflow

Overlap = Literal["Skip", "BufferOne", "BufferAll", "CancelOther", "TerminateOther", "AllowAll"]

_CRON = "^ *(@(yearly|annually|monthly|weekly|daily|midnight|hourly|every [^ ]+)|([0-9A-Za-z*?,/-]+( +|$)){5})$"


class WorkflowScheduleSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.cron) != has(self.every)", "set either cron or every"),
            ("has(self.cron) || !has(self.timeZone)", "timeZone applies to cron only"),
        )
    )

    cron: Name | None = Field(
        default=None,
        json_schema_extra=rules(
            (f"self.matches('{_CRON}')", "must be five fields (minute hour day month weekday), or a word like @daily")
        ),
    )
    """When to start, written as in a CronJob: minute, hour, day of the month, month and weekday."""
    every: Duration | None = None
    """In place of `cron`: start at each multiple of this interval since the Unix epoch."""
    time_zone: Name | None = None
    """The IANA time zone in which `cron` is read. The default is UTC."""
    overlap: Overlap = "Skip"
    """What happens when a start is due while the last workflow still runs."""
    paused: bool = False
    """While true, nothing is started. What falls due meanwhile is not made up for."""
    workflow: Workflow
    """The workflow to start. Its id is this object's name followed by the time."""


class ScheduledRun(Model):
    workflow_id: str
    """The id by which clients address the workflow."""
    started_at: Time
    """When it started."""
    phase: Phase
    """Where it stands."""


class WorkflowScheduleStatus(Status):
    last_run: ScheduledRun | None = None
    """The workflow that was started most recently."""
    next_runs: list[Time] | None = None
    """The next few times at which one is due."""
    runs_started: int | None = None
    """How many workflows the schedule has started."""
    runs_skipped: int | None = None
    """How many starts were left out, because of `overlap` or because they were too late."""


class WorkflowSchedule(Resource):
    """Starts a workflow at set times. Deleting the object leaves the workflows that it has started running."""

    short_name = "wfs"
    columns = (
        Column("Cron", "string", ".spec.cron"),
        Column("Every", "string", ".spec.every"),
        Column("Last", "date", ".status.lastRun.startedAt"),
        Column("Outcome", "string", ".status.lastRun.phase"),
        Column("Next", "string", ".status.nextRuns[0]"),
        *READY_COLUMNS,
        Column("Type", "string", ".spec.workflow.workflowType", wide=True),
    )

    spec: WorkflowScheduleSpec
    """What to start, and when."""
    status: WorkflowScheduleStatus = Field(default_factory=WorkflowScheduleStatus)
    """The last and the next runs."""
