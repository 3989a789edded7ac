"""The calls that read one run."""

from collections.abc import Sequence

from temporalio.api.enums.v1 import HistoryEventFilterType
from temporalio.api.history.v1 import History, HistoryEvent
from temporalio.api.workflowservice import v1 as api

from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.runs import views
from perdure_operator.engine.runs.state import Run
from perdure_operator.history import codec, pages
from perdure_operator.history.calls import Call, Later, Outcome
from perdure_operator.history.namespace import Namespace
from perdure_operator.history.pages import PAGE_EVENTS, Bookmark

HistoryRequest = api.GetWorkflowExecutionHistoryRequest | api.GetWorkflowExecutionHistoryReverseRequest

_CLOSE_EVENT = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT
_LONGEST_WAIT_SECONDS = 20
_REVERSE_PAGE_EVENTS = 256
# These show history to people. Workers need the events of a task that is not recorded, to replay up to it.
_VIEWERS = ("temporal-cli", "temporal-ui")


def describe(namespace: Namespace, request: api.DescribeWorkflowExecutionRequest, call: Call) -> Outcome:
    return views.describe(namespace.runs.get(request.execution))


def history(namespace: Namespace, request: api.GetWorkflowExecutionHistoryRequest, call: Call) -> Outcome | None:
    run, mark = _open_bookmark(namespace, request)
    response = api.GetWorkflowExecutionHistoryResponse()
    wants_close, waits = request.history_event_filter_type == _CLOSE_EVENT, request.wait_new_event
    mark = mark or Bookmark(run.run_id, 1)
    if waits and run.is_open and (wants_close or mark.next_id >= run.next_event_id):
        request.execution.run_id, next_id = run.run_id, mark.next_id

        def is_ready(run: Run) -> bool:
            return not run.is_open or (not wants_close and run.next_event_id > next_id)

        def too_late() -> Outcome:
            return api.GetWorkflowExecutionHistoryResponse(history=History(), next_page_token=codec.encode(mark))

        namespace.watch(call, run, is_ready, call.patience(_LONGEST_WAIT_SECONDS), too_late)
        return None
    if wants_close:
        mark = Bookmark(run.run_id, run.next_event_id - (not run.is_open))
    elif not (waits or request.next_page_token or call.headers.get("client-name") in _VIEWERS):
        mark = pages.as_it_stands(run, 1)
    return pages.fill(namespace, run, response, mark, _page_size(request, PAGE_EVENTS), follow=waits)


def history_in_reverse(
    namespace: Namespace, request: api.GetWorkflowExecutionHistoryReverseRequest, call: Call
) -> Outcome:
    run, mark = _open_bookmark(namespace, request)
    last_id = min(mark.next_id if mark else run.next_event_id, run.next_event_id - 1)
    first_id = max(1, last_id - _page_size(request, _REVERSE_PAGE_EVENTS) + 1)

    async def read() -> api.GetWorkflowExecutionHistoryReverseResponse:
        events: Sequence[HistoryEvent] = []
        start = first_id
        # A read is bounded from its start, so large events make the page begin later.
        while start <= last_id and not (events and events[-1].event_id == last_id):
            await pages.read_stored(namespace, run, start, last_id, page := History())
            events = page.events
            start += len(events)
        response = api.GetWorkflowExecutionHistoryReverseResponse(history=History(events=reversed(events)))
        if events and events[0].event_id > 1:
            response.next_page_token = codec.encode(Bookmark(run.run_id, events[0].event_id - 1))
        return response

    return Later(read)


def _open_bookmark(namespace: Namespace, request: HistoryRequest) -> tuple[Run, Bookmark | None]:
    if not request.next_page_token:
        return namespace.runs.get(request.execution), None
    mark = pages.read_token(request.next_page_token, Bookmark)
    run = namespace.runs.require(request.execution.workflow_id, mark.run_id)
    if not (1 <= mark.next_id <= run.next_event_id and 0 <= mark.last_id < run.next_event_id):
        raise InvalidArgument("The page token names events that this run does not have.")
    return run, mark


def _page_size(request: HistoryRequest, largest: int) -> int:
    return min(request.maximum_page_size, largest) if request.maximum_page_size > 0 else largest
