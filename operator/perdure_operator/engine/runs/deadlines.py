"""When a run next needs attention, and what happens then."""

from collections.abc import Iterable

from perdure_operator.engine.runs import activities, closing, timers, workflow_tasks
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import HEADER, Activity, Run, Timer
from perdure_operator.engine.times import NEVER


def earliest(run: Run, part_ids: Iterable[int]) -> int:
    """Among the run's own deadlines and those of these parts."""
    soonest = min(run.expires_at, workflow_tasks.deadline(run)) if run.is_open else NEVER
    for part_id in part_ids:
        soonest = min(soonest, _of_part(run, part_id))
    return soonest


def wake(run: Run, context: Context) -> None:
    """Meets the deadlines that have passed in their own order, however late it is."""
    due = [(at, part_id) for part_id in run.parts if (at := _of_part(run, part_id)) <= context.now]
    due.append((workflow_tasks.deadline(run), HEADER))
    for at, part_id in sorted(due):
        if at > min(context.now, run.expires_at) or not run.is_open:
            break
        part = run.parts.get(part_id)
        if isinstance(part, Timer):
            timers.fire(run, context, part)
        elif isinstance(part, Activity):
            activities.wake(run, context, part)
        elif workflow_tasks.deadline(run) <= context.now:
            workflow_tasks.wake(run, context)
    if run.is_open and run.expires_at <= context.now:
        closing.time_out(run, context)


def _of_part(run: Run, part_id: int) -> int:
    part = run.parts.get(part_id)
    if isinstance(part, Activity):
        return activities.deadline(part)
    return part.fire_at if isinstance(part, Timer) else NEVER
