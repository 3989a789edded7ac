"""The page of one run."""

from collections.abc import Sequence
from typing import NamedTuple

from aiohttp import web
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse

from perdure_operator.console import reading, values
from perdure_operator.console.scale import Scale
from perdure_operator.console.steps import Steps
from perdure_operator.console.timeline import Row
from perdure_operator.console.verdicts import verdict
from perdure_operator.console.visits import Visit
from perdure_operator.engine.times import instant
from perdure_operator.history.pacing import paced
from perdure_operator.narration.story import attributes

STEPS_SHOWN = 100


class Window(NamedTuple):
    """The steps that a page shows."""

    rows: Sequence[Row]
    scale: Scale
    first: int  # Counted from one.
    total: int

    @property
    def last(self) -> int:
        return self.first + len(self.rows) - 1


async def show(visit: Visit) -> web.Response:
    run = await reading.describe(visit)
    story, steps = await reading.read(visit, run) if visit.sees_payloads else (None, None)
    loads = await visit.loads()
    return await visit.page(
        "run",
        run=run,
        story=story,
        verdict=verdict(run, story, loads.queues, visit.now),
        fleets=loads.fleets,
        started=steps and attributes(steps[1][0]),
        window=steps and await _window(visit, run, steps),
        values=values,
        steps_shown=STEPS_SHOWN,
    )


async def _window(visit: Visit, run: DescribeWorkflowExecutionResponse, steps: Steps) -> Window:
    ids = list(steps)
    if visit.number("step") in steps:
        first = ids.index(visit.number("step")) // STEPS_SHOWN * STEPS_SHOWN + 1
    else:
        first = min(visit.number("from_step") or max(len(ids) - STEPS_SHOWN + 1, 1), len(ids))
    info = run.workflow_execution_info
    is_open = not info.HasField("close_time")
    until = visit.now if is_open else instant(info.close_time)
    pending = {each.activity_id: each for each in run.pending_activities}
    shown = ids[first - 1 : first - 1 + STEPS_SHOWN]
    rows = [Row(steps[step_id], pending, until, run_is_open=is_open) async for step_id in paced(shown)]
    instants = [at for row in rows for at in (row.begins, row.work_begins, row.ends)]
    return Window(rows, Scale([*instants, until] if shown[-1] == ids[-1] else instants), first, len(ids))
