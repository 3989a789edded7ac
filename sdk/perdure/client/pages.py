"""Lists that the server gives a page at a time. Iterating fetches each page when it is needed."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import Any, Generic, Self, TypeVar

import temporalio.api.workflowservice.v1 as api
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import ScheduleListDescription, WorkflowHistory

from perdure.client import inputs
from perdure.client.calls import Calls
from perdure.client.executions import WorkflowExecution
from perdure.client.schedule_messages import read_list_entry

ItemT = TypeVar("ItemT")
InputT = TypeVar("InputT", bound=inputs.PageInput)


class _Pages(ABC, Generic[InputT, ItemT]):
    def __init__(self, calls: Calls, input: InputT, *, limit: int | None = None) -> None:
        self._calls = calls
        self._input = input
        self._remaining = limit
        self.current_page: Sequence[ItemT] | None = None
        self.current_page_index = 0
        self.next_page_token = input.next_page_token

    @abstractmethod
    async def _fetch(self, page_size: int, token: bytes) -> tuple[Sequence[ItemT], bytes]: ...

    async def fetch_next_page(self, *, page_size: int | None = None) -> None:
        size = page_size or self._input.page_size or 0
        if self._remaining:
            size = min(size or self._remaining, self._remaining)
        self.current_page, token = await self._fetch(size, self.next_page_token or b"")
        self.current_page_index = 0
        self.next_page_token = token or None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ItemT:
        if self._remaining == 0:
            raise StopAsyncIteration
        while self.current_page is None or self.current_page_index == len(self.current_page):
            if self.current_page is not None and not self.next_page_token:
                raise StopAsyncIteration
            await self.fetch_next_page()
        if self._remaining:
            self._remaining -= 1
        self.current_page_index += 1
        return self.current_page[self.current_page_index - 1]


class WorkflowHistoryEventAsyncIterator(_Pages[inputs.FetchWorkflowHistoryEventsInput, HistoryEvent]):
    async def _fetch(self, page_size: int, token: bytes) -> tuple[Sequence[HistoryEvent], bytes]:
        input, request = self._input, api.GetWorkflowExecutionHistoryRequest()
        request.execution.workflow_id = input.id
        request.execution.run_id = input.run_id or ""
        request.maximum_page_size = page_size
        request.next_page_token = token
        request.wait_new_event = input.wait_new_event
        request.history_event_filter_type = input.event_filter_type  # type: ignore[assignment]
        response = await self._calls.send(self._calls.service.get_workflow_execution_history, request, input)
        return response.history.events, response.next_page_token


class WorkflowExecutionAsyncIterator(_Pages[inputs.ListWorkflowsInput, WorkflowExecution]):
    async def _fetch(self, page_size: int, token: bytes) -> tuple[Sequence[WorkflowExecution], bytes]:
        query, client = self._input.query or "", self._calls.client
        request = api.ListWorkflowExecutionsRequest(query=query, page_size=page_size, next_page_token=token)
        response = await self._calls.send(self._calls.service.list_workflow_executions, request, self._input)
        runs = [WorkflowExecution(info, client.namespace, client.conversion) for info in response.executions]
        return runs, response.next_page_token

    async def map_histories(self, **options: Any) -> AsyncIterator[WorkflowHistory]:
        """The history of each run. It takes the options of `WorkflowHandle.fetch_history`."""
        async for run in self:
            yield await self._calls.client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history(**options)


class ScheduleAsyncIterator(_Pages[inputs.ListSchedulesInput, ScheduleListDescription]):
    async def _fetch(self, page_size: int, token: bytes) -> tuple[Sequence[ScheduleListDescription], bytes]:
        query, converter = self._input.query or "", self._calls.client.data_converter
        request = api.ListSchedulesRequest(query=query, maximum_page_size=page_size, next_page_token=token)
        response = await self._calls.send(self._calls.service.list_schedules, request, self._input)
        return [read_list_entry(entry, converter) for entry in response.schedules], response.next_page_token
