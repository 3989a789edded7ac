"""The events that a task's run has yet to see, fetched if the task does not carry them all."""

from collections.abc import Sequence

import temporalio.api.workflowservice.v1 as api
from temporalio.api.enums.v1.event_type_pb2 import EVENT_TYPE_WORKFLOW_TASK_COMPLETED
from temporalio.api.history.v1 import HistoryEvent

from perdure.client import Client
from perdure.workflow.runtime.events import STEP_PHRASES


def carried_events(task: api.PollWorkflowTaskQueueResponse, after: int) -> list[HistoryEvent] | None:
    events = task.history.events
    if not events or task.next_page_token or (skipped := after + 1 - events[0].event_id) < 0:
        return None
    return events[skipped:]


async def fetch_events(client: Client, task: api.PollWorkflowTaskQueueResponse, after: int) -> list[HistoryEvent]:
    """The task's own copy of an event wins: a retried or speculative task's events are stored nowhere."""
    carried = task.history.events[:]
    if task.next_page_token:
        carried += await _pages(client, task, task.next_page_token, task.started_event_id)
    first = carried[0].event_id if carried else 0
    earlier = [] if 0 < first <= after + 1 else await _pages(client, task, b"", max(first - 1, 0))
    return [event for event in (*earlier, *carried) if event.event_id > after]


async def _pages(
    client: Client, task: api.PollWorkflowTaskQueueResponse, token: bytes, last: int
) -> list[HistoryEvent]:
    """Up to the event `last`, or all of them if that is zero."""
    request = api.GetWorkflowExecutionHistoryRequest(namespace=client.namespace, execution=task.workflow_execution)
    events: list[HistoryEvent] = []
    while True:
        request.next_page_token = token
        page = await client.workflow_service.get_workflow_execution_history(request)
        events += page.history.events
        if not (token := page.next_page_token) or (last and events and events[-1].event_id >= last):
            return [event for event in events if not last or event.event_id <= last]


def check_whole(events: Sequence[HistoryEvent]) -> None:
    """A replay would blame a gap on the code."""
    if not (events and events[0].HasField("workflow_execution_started_event_attributes")):
        raise ValueError("The history does not begin with the start of a workflow.")
    for expected, event in enumerate(events, 1):
        if event.event_id != expected:
            raise ValueError(f"The history has event {event.event_id} where event {expected} should be.")


def until_last_completion(events: Sequence[HistoryEvent]) -> Sequence[HistoryEvent]:
    """What the run's code has seen, and the record of the steps that it took then."""
    for index in reversed(range(len(events))):
        if events[index].event_type == EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
            end = index + 1
            while end < len(events) and events[end].event_type in STEP_PHRASES:
                end += 1
            return events[:end]
    raise LookupError("The run has not completed a workflow task, so there is nothing to ask yet.")
