"""What a schedule is, in three parts that change at different rates and so are stored apart."""

from functools import cached_property
from typing import TypeAlias

from msgspec import Struct, field
from temporalio.api.common.v1 import Memo, SearchAttributes
from temporalio.api.enums.v1 import ScheduleOverlapPolicy, WorkflowExecutionStatus
from temporalio.api.schedule.v1 import Schedule as ScheduleMessage

from perdure_operator.engine.schedules.timetable import Slot, Timetable

Overlap: TypeAlias = ScheduleOverlapPolicy.ValueType
Status: TypeAlias = WorkflowExecutionStatus.ValueType


class Definition(Struct, array_like=True, dict=True):
    """What the owner asked for, in canonical form and without its state. An update replaces it whole."""

    schedule_id: str
    message: ScheduleMessage
    memo: Memo
    attributes: SearchAttributes

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable(self.message.spec, seed=self.schedule_id)


class Action(Struct, array_like=True):
    """One start of the workflow. It gains a number and a workflow id when its turn comes, and the rest as it runs."""

    slot: Slot
    overlap: Overlap
    manual: bool  # Triggered or backfilled, so neither a pause nor the count of remaining actions applies.
    number: int = 0
    workflow_id: str = ""
    run_id: str = ""
    started_at: int = 0
    status: Status = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING


class Backfill(Struct, array_like=True):
    after: int
    until: int
    overlap: Overlap


class Progress(Struct, array_like=True):
    incarnation: str  # Tells this schedule from an earlier one with its id.
    created_at: int
    cursor: int  # Every slot with a nominal time up to here has been taken or passed over.
    active_at: int
    updated_at: int = 0
    wake_at: int = 0  # Stored, so that opening a namespace searches no calendar.
    revision: int = 1
    requests: list[bytes] = field(default_factory=list)  # Digests of the latest requests' ids.

    notes: str = ""
    paused: bool = False
    limited: bool = False
    remaining: int = 0

    jittered: list[Slot] = field(default_factory=list)  # Behind the cursor, but not yet due.
    backfills: list[Backfill] = field(default_factory=list)
    waiting: list[Action] = field(default_factory=list)  # For `current` to close.
    current: Action | None = None  # Starting or running. An action that allows overlaps never takes this place.
    overlapping: list[Action] = field(default_factory=list)  # Those that do, until they have started.
    recent: list[Action] = field(default_factory=list)

    numbered: int = 0
    started: int = 0
    missed: int = 0
    skipped: int = 0
    dropped: int = 0

    def may_act(self) -> bool:
        return not self.paused and not (self.limited and self.remaining <= 0)


class Outcome(Struct, array_like=True, frozen=True):
    """What the next run is told of earlier ones, serialized."""

    result: bytes = b""  # The Payloads of the last that completed.
    failure: bytes = b""  # The Failure of the last that failed, if none has completed since.


class Schedule(Struct):
    definition: Definition
    progress: Progress
    outcome: Outcome = Outcome()
