"""Reads one run for a page, in stretches short enough that the engine does not notice."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext

from aiohttp import web
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from perdure_operator.console.steps import Steps
from perdure_operator.console.visits import Visit
from perdure_operator.history.pacing import paced
from perdure_operator.narration.story import Story

LONG_READS = web.AppKey("long reads", asyncio.Semaphore)  # Each holds a whole history in memory.
MOST_LONG_READS = 2

_LONG_BYTES = 512 * 1024
_PAGE_EVENTS = 2048


async def describe(visit: Visit) -> api.DescribeWorkflowExecutionResponse:
    """The run that the address names."""
    execution = WorkflowExecution(workflow_id=visit.text("id"), run_id=visit.text("run"))
    request = api.DescribeWorkflowExecutionRequest(execution=execution)
    return await visit.call(request, api.DescribeWorkflowExecutionResponse)


async def pages(visit: Visit, run: api.DescribeWorkflowExecutionResponse) -> AsyncIterator[Sequence[HistoryEvent]]:
    """The history as it was when the run was described, so that the two agree."""
    info = run.workflow_execution_info
    request = api.GetWorkflowExecutionHistoryRequest(execution=info.execution)
    left = info.history_length
    while left > 0:
        request.maximum_page_size = min(left, _PAGE_EVENTS)
        page = await visit.call(request, api.GetWorkflowExecutionHistoryResponse)
        yield page.history.events[:left]
        left -= len(page.history.events)
        request.next_page_token = page.next_page_token


async def read(visit: Visit, run: api.DescribeWorkflowExecutionResponse) -> tuple[Story, Steps]:
    story, steps = Story(), Steps()
    is_long = run.workflow_execution_info.history_size_bytes > _LONG_BYTES
    async with visit.request.app[LONG_READS] if is_long else nullcontext():
        async for page in pages(visit, run):
            async for event in paced(page):
                story.add(event)
                steps.add(event)
    return story, steps
