"""A schedule as callers see it, and the requests that it makes of workflows."""

from msgspec.structs import replace
from temporalio.api.common.v1 import SearchAttributes, WorkflowExecution
from temporalio.api.enums.v1 import ScheduleOverlapPolicy
from temporalio.api.schedule.v1 import (
    ScheduleActionResult,
    ScheduleInfo,
    ScheduleListEntry,
    ScheduleListInfo,
    ScheduleState,
)
from temporalio.api.workflowservice.v1 import DescribeScheduleResponse, StartWorkflowExecutionRequest

from perdure_operator.engine.schedules import actions
from perdure_operator.engine.schedules.requests import conflict_token
from perdure_operator.engine.schedules.state import Action, Schedule
from perdure_operator.engine.search_attributes import DATETIME, KEYWORD, as_payload
from perdure_operator.engine.times import as_timestamp

DESCRIBED_TIMES = 10
LISTED_TIMES = 5


def description(schedule: Schedule, now: int) -> DescribeScheduleResponse:
    definition, progress = schedule.definition, schedule.progress
    response = DescribeScheduleResponse(
        schedule=definition.message,
        memo=definition.memo if definition.memo.fields else None,
        search_attributes=definition.attributes if definition.attributes.indexed_fields else None,
        conflict_token=conflict_token(progress),
        info=ScheduleInfo(
            action_count=progress.started,
            missed_catchup_window=progress.missed,
            overlap_skipped=progress.skipped,
            buffer_dropped=progress.dropped,
            buffer_size=len(progress.waiting) + len(actions.to_start(progress)),
            running_workflows=map(_execution, actions.to_watch(progress).values()),
            recent_actions=map(_result, progress.recent),
            future_action_times=map(as_timestamp, future_times(schedule, now, DESCRIBED_TIMES)),
            create_time=as_timestamp(progress.created_at),
            update_time=as_timestamp(progress.updated_at) if progress.updated_at else None,
        ),
    )
    response.schedule.state.CopyFrom(
        ScheduleState(
            notes=progress.notes,
            paused=progress.paused,
            limited_actions=progress.limited,
            remaining_actions=progress.remaining,
        )
    )
    return response


def snapshot(schedule: Schedule) -> Schedule:
    """Enough of a copy for `list_entry`: what that reads of a schedule is replaced, and never changed in place."""
    return Schedule(schedule.definition, replace(schedule.progress))


def list_entry(schedule: Schedule, now: int) -> ScheduleListEntry:
    definition, progress = schedule.definition, schedule.progress
    return ScheduleListEntry(
        schedule_id=definition.schedule_id,
        memo=definition.memo if definition.memo.fields else None,
        search_attributes=definition.attributes if definition.attributes.indexed_fields else None,
        info=ScheduleListInfo(
            spec=definition.message.spec,
            workflow_type=definition.message.action.start_workflow.workflow_type,
            notes=progress.notes,
            paused=progress.paused,
            recent_actions=map(_result, progress.recent[-LISTED_TIMES:]),
            future_action_times=map(as_timestamp, future_times(schedule, now, LISTED_TIMES)),
        ),
    )


def future_times(schedule: Schedule, now: int, count: int) -> list[int]:
    """A paused schedule has them too: they are when it would act."""
    progress = schedule.progress
    if progress.limited:
        count = min(count, progress.remaining)
    if count <= 0:
        return []
    timetable = schedule.definition.timetable
    slots = progress.jittered + timetable.slots(max(progress.cursor, now), limit=count).slots
    if progress.may_act():  # The schedule sleeps through a nominal time, and wakes when its slot is due.
        slots += timetable.slots(progress.cursor, now, limit=1).slots
    return sorted(slot.due for slot in slots if slot.due > now)[:count]


def identity(schedule: Schedule) -> str:
    return f"perdure-schedule-{schedule.progress.incarnation}"


def request_id(schedule: Schedule, action: Action, verb: str) -> str:
    return f"{verb}-{schedule.progress.incarnation}-{action.number}"


def start_request(schedule: Schedule, action: Action, namespace: str) -> StartWorkflowExecutionRequest:
    request = StartWorkflowExecutionRequest(
        namespace=namespace, identity=identity(schedule), request_id=request_id(schedule, action, "start")
    )
    for field, value in schedule.definition.message.action.start_workflow.ListFields():
        if field.message_type:
            getattr(request, field.name).CopyFrom(value)
    request.workflow_id = action.workflow_id
    mark(request.search_attributes, schedule.definition.schedule_id, action.slot.nominal)
    if action.overlap != ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_ALLOW_ALL:
        if schedule.outcome.result:
            request.last_completion_result.ParseFromString(schedule.outcome.result)
        if schedule.outcome.failure:
            request.continued_failure.ParseFromString(schedule.outcome.failure)
    return request


def mark(attributes: SearchAttributes, schedule_id: str, nominal: int) -> None:
    attributes.indexed_fields["TemporalScheduledById"].CopyFrom(as_payload(schedule_id, KEYWORD))
    attributes.indexed_fields["TemporalScheduledStartTime"].CopyFrom(as_payload(actions.rfc3339(nominal), DATETIME))


def _execution(action: Action) -> WorkflowExecution:
    return WorkflowExecution(workflow_id=action.workflow_id, run_id=action.run_id)


def _result(action: Action) -> ScheduleActionResult:
    return ScheduleActionResult(
        schedule_time=as_timestamp(action.slot.due),
        actual_time=as_timestamp(action.started_at),
        start_workflow_result=_execution(action),
        start_workflow_status=action.status,
    )
