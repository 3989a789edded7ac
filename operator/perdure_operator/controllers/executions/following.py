"""Follows one workflow through its chain of runs. It reads each event once, and hears of new ones by a long poll."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionRequest,
    DescribeWorkflowExecutionResponse,
    GetWorkflowExecutionHistoryRequest,
    GetWorkflowExecutionHistoryResponse,
)

from perdure.stream.connection import Connection
from perdure_operator.controllers.calls import unless_missing
from perdure_operator.narration.story import Story


class Sighting(NamedTuple):
    run: DescribeWorkflowExecutionResponse
    story: Story


async def describe(
    service: Connection, namespace: str, workflow_id: str, run_id: str = ""
) -> DescribeWorkflowExecutionResponse | None:
    execution = WorkflowExecution(workflow_id=workflow_id, run_id=run_id)
    request = DescribeWorkflowExecutionRequest(namespace=namespace, execution=execution)
    return await unless_missing(service.call("DescribeWorkflowExecution", request, DescribeWorkflowExecutionResponse))


class Follower:
    def __init__(
        self, service: Connection, namespace: str, workflow_id: str, first_run_id: str, on_news: Callable[[], None]
    ) -> None:
        self.first_run_id = first_run_id
        self._service = service
        self._namespace = namespace
        self._workflow_id = workflow_id
        self._on_news = on_news
        self._poll: asyncio.Future[GetWorkflowExecutionHistoryResponse] | None = None
        self.turn_to(first_run_id)

    def turn_to(self, run_id: str) -> None:
        self._story = Story()
        self._request = GetWorkflowExecutionHistoryRequest(
            namespace=self._namespace,
            execution=WorkflowExecution(workflow_id=self._workflow_id, run_id=run_id),
            wait_new_event=True,
        )

    async def look(self) -> Sighting | None:
        """The chain's latest run, or `None` if its history is gone. While it is open, its next event is news."""
        self.stop()
        passed = set()  # One of these is the latest only if its successor has been deleted.
        while (run := await self._latest_run()) and run.workflow_execution_info.execution.run_id not in passed:
            info = run.workflow_execution_info
            if info.execution.run_id != self._request.execution.run_id:
                self.turn_to(info.execution.run_id)
            while self._story.last_event_id < info.history_length and not self._story.ending:
                if not self._take(await self._next_page()):
                    break
            if self._story.successor:
                passed.add(info.execution.run_id)
                self.turn_to(self._story.successor)
            elif not self._story.ending:
                self._listen()
                return Sighting(run, self._story)
            elif info.HasField("close_time"):  # Otherwise it closed just now, and a reset may be the cause.
                return Sighting(run, self._story)
        return None

    def stop(self) -> None:
        poll, self._poll = self._poll, None
        if poll:
            poll.cancel()

    async def _latest_run(self) -> DescribeWorkflowExecutionResponse | None:
        latest = await describe(self._service, self._namespace, self._workflow_id)
        if latest and latest.workflow_execution_info.first_run_id == self.first_run_id:
            return latest
        # Another workflow has taken the id since ours ended.
        return await describe(self._service, self._namespace, self._workflow_id, self._request.execution.run_id)

    def _next_page(self) -> asyncio.Future[GetWorkflowExecutionHistoryResponse]:
        return self._service.call("GetWorkflowExecutionHistory", self._request, GetWorkflowExecutionHistoryResponse)

    def _take(self, page: GetWorkflowExecutionHistoryResponse) -> bool:
        for event in page.history.events:
            self._story.add(event)
        self._request.next_page_token = page.next_page_token
        return bool(page.history.events)

    def _listen(self) -> None:
        self._poll = self._next_page()
        self._poll.add_done_callback(self._heard)

    def _heard(self, poll: asyncio.Future[GetWorkflowExecutionHistoryResponse]) -> None:
        if poll.cancelled():
            return
        has_failed = poll.exception() is not None
        if poll is not self._poll:
            return
        if has_failed or self._take(poll.result()):
            self._on_news()
        else:
            self._listen()
