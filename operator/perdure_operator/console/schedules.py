"""Schedules: when each acts next, what it last started, and pausing or triggering one."""

import uuid

from aiohttp import web
from temporalio.api.schedule.v1 import SchedulePatch, TriggerImmediatelyRequest
from temporalio.api.workflowservice import v1 as api

from perdure_operator.console.visits import PAGE_SIZE, Visit
from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.narration.schedules import OWNER_MEMO


async def show_all(visit: Visit) -> web.Response:
    request = api.ListSchedulesRequest(maximum_page_size=PAGE_SIZE, next_page_token=visit.page_token)
    page = await visit.call(request, api.ListSchedulesResponse)
    return await visit.page("schedules", page=page, owner_memo=OWNER_MEMO, nonce=uuid.uuid4())


async def patch(visit: Visit) -> web.Response:
    form = await visit.form()
    patches = {
        "pause": SchedulePatch(pause=f"Paused by {visit.identity}"),
        "resume": SchedulePatch(unpause=f"Resumed by {visit.identity}"),
        "trigger": SchedulePatch(trigger_immediately=TriggerImmediatelyRequest()),
    }
    if (verb := form.get("do", "")) not in patches:
        raise InvalidArgument(f"A schedule takes one of {', '.join(patches)}.")
    request = api.PatchScheduleRequest(
        schedule_id=visit.text("id"),
        patch=patches[verb],
        identity=visit.identity,
        request_id=f"{verb}-{form.get('nonce') or uuid.uuid4()}",
    )
    await visit.call(request, api.PatchScheduleResponse)
    raise web.HTTPSeeOther(visit.url("schedules", after=visit.text("after"), done=verb))
