"""Task queues, their workers, and the WorkflowDeployments that supply those."""

from functools import partial

from aiohttp import web
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueue
from temporalio.api.workflowservice import v1 as api

from perdure.stream.extensions import DescribeBacklogsRequest, DescribeBacklogsResponse, QueueLoad
from perdure_operator.console.charts import trend
from perdure_operator.console.visits import PAGE_SIZE, Visit
from perdure_operator.console.words import serving
from perdure_operator.narration.waiting import is_unserved

_KINDS = {"Workflows": TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW, "Activities": TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY}


async def show_all(visit: Visit) -> web.Response:
    loads, skipped = await visit.loads(), visit.number("skip")
    ranked = sorted(loads.queues.items(), key=lambda item: (not (item[1].backlog and is_unserved(item[1])), item[0]))
    queues = dict(ranked[skipped : skipped + PAGE_SIZE])
    return await visit.page(
        "queues",
        queues=queues,
        next_skip=skipped + PAGE_SIZE if skipped + PAGE_SIZE < len(ranked) else 0,
        fleets=loads.fleets,
        trend=partial(trend, backlogs=await _backlogs(visit, *queues), now=visit.now),
    )


async def show(visit: Visit) -> web.Response:
    name, loads = visit.text("name"), await visit.loads()
    workers: dict[str, dict[str, PollerInfo]] = {}
    for label, kind in _KINDS.items():
        request = api.DescribeTaskQueueRequest(task_queue=TaskQueue(name=name), task_queue_type=kind)
        for poller in (await visit.call(request, api.DescribeTaskQueueResponse)).pollers:
            workers.setdefault(poller.identity, {})[label] = poller
    load = loads.queues.get(name, QueueLoad())
    return await visit.page(
        "queue",
        name=name,
        load=load,
        workers=workers,
        fleets=serving(loads.fleets, name),
        trend=trend(name, load, await _backlogs(visit, name), visit.now),
    )


async def _backlogs(visit: Visit, *queues: str) -> DescribeBacklogsResponse:
    return await visit.call(DescribeBacklogsRequest(visit.namespace, queues), DescribeBacklogsResponse)
