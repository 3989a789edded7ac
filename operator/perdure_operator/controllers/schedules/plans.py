"""The schedule that a WorkflowSchedule stands for, and the status that its description gives. No I/O."""

from datetime import UTC, datetime

from pydantic.alias_generators import to_snake
from temporalio.api.enums.v1 import ScheduleOverlapPolicy, WorkflowExecutionStatus
from temporalio.api.schedule.v1 import (
    IntervalSpec,
    Schedule,
    ScheduleAction,
    ScheduleActionResult,
    SchedulePolicies,
    ScheduleSpec,
    ScheduleState,
)
from temporalio.api.workflow.v1 import NewWorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import DescribeScheduleResponse

from perdure_operator.controllers.resources.base import Condition
from perdure_operator.controllers.resources.workflow_execution import Phase
from perdure_operator.controllers.resources.workflow_schedule import (
    ScheduledRun,
    WorkflowSchedule,
    WorkflowScheduleStatus,
)
from perdure_operator.controllers.starting import start_fields
from perdure_operator.engine.schedules.cron_jobs import cron_strings
from perdure_operator.engine.schedules.spec import canonical

NEXT_RUNS = 3

_SOONEST_RECHECK_SECONDS = 2.0
_LATEST_RECHECK_SECONDS = 30.0  # This is also how long an edit through an SDK lasts.
_PHASES: dict[int, Phase] = {
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_COMPLETED: "Completed",
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_FAILED: "Failed",
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_CANCELED: "Cancelled",
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_TERMINATED: "Terminated",
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_TIMED_OUT: "TimedOut",
}


def wanted_schedule(resource: WorkflowSchedule, queue: str) -> Schedule:
    """In the form that the service gives it back in. Raises `InvalidArgument` for times that it would refuse."""
    spec = resource.spec
    if spec.cron:
        times = ScheduleSpec(cron_string=cron_strings(spec.cron), timezone_name=spec.time_zone or "")
    else:
        times = ScheduleSpec(interval=[IntervalSpec(interval=spec.every)])  # type: ignore[arg-type]
    workflow = NewWorkflowExecutionInfo(workflow_id=resource.metadata.name, **start_fields(spec.workflow, queue))
    overlap = ScheduleOverlapPolicy.Value(f"SCHEDULE_OVERLAP_POLICY_{to_snake(spec.overlap).upper()}")
    return Schedule(
        spec=canonical(times),
        action=ScheduleAction(start_workflow=workflow),
        policies=SchedulePolicies(overlap_policy=overlap),
        state=ScheduleState(paused=spec.paused),
    )


def matches(live: Schedule, wanted: Schedule) -> bool:
    def essence(schedule: Schedule) -> tuple[object, ...]:
        policies, state = schedule.policies, schedule.state
        switches = (policies.overlap_policy, policies.pause_on_failure, state.paused, state.limited_actions)
        return schedule.spec, schedule.action, switches

    return essence(live) == essence(wanted)


def schedule_status(live: DescribeScheduleResponse) -> WorkflowScheduleStatus:
    info, is_paused = live.info, live.schedule.state.paused
    next_runs = [] if is_paused else [time.ToDatetime(UTC) for time in info.future_action_times[:NEXT_RUNS]]
    if is_paused:
        ready = Condition.of("Ready", True, "Paused", "No workflow is started.")
    elif next_runs:
        ready = Condition.of("Ready", True, "Active", "A workflow is started whenever one is due.")
    else:
        ready = Condition.trouble("Ready", "NeverDue", "No time in the future matches the schedule.")
    return WorkflowScheduleStatus(
        last_run=_run(info.recent_actions[-1]) if info.recent_actions else None,
        next_runs=next_runs or None,
        runs_started=info.action_count,
        runs_skipped=info.overlap_skipped + info.missed_catchup_window + info.buffer_dropped,
        conditions=[ready],
    )


def recheck_seconds(status: WorkflowScheduleStatus, now: datetime) -> float:
    """Soon after the next start, and while the last run is open, the less often the older it is."""
    waits = [(time - now).total_seconds() + _SOONEST_RECHECK_SECONDS / 2 for time in status.next_runs or ()]
    if status.last_run and status.last_run.phase == "Running":
        waits.append((now - status.last_run.started_at).total_seconds() / 4)
    return max(_SOONEST_RECHECK_SECONDS, min([*waits, _LATEST_RECHECK_SECONDS]))


def _run(action: ScheduleActionResult) -> ScheduledRun:
    return ScheduledRun(
        workflow_id=action.start_workflow_result.workflow_id,
        started_at=action.actual_time.ToDatetime(UTC),
        phase=_PHASES.get(action.start_workflow_status, "Running"),
    )
