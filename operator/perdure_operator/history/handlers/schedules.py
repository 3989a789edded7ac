"""The calls on schedules. Those that may search at length take a snapshot, and work on it outside the cycle."""

from temporalio.api.enums.v1 import ResourceExhaustedCause
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.api.workflowservice import v1 as api

from perdure_operator.engine.errors import AlreadyExists, InvalidArgument, ResourceExhausted
from perdure_operator.engine.limits import MIB
from perdure_operator.engine.schedules import checks, requests, views
from perdure_operator.engine.schedules.actions import SLOTS_PER_STEP, rfc3339
from perdure_operator.engine.schedules.state import Schedule
from perdure_operator.engine.schedules.timetable import instant
from perdure_operator.engine.times import as_timestamp
from perdure_operator.history import codec, pages
from perdure_operator.history.calls import Call, Later, Outcome
from perdure_operator.history.namespace import Namespace
from perdure_operator.history.pacing import paced
from perdure_operator.history.schedules.matching import matcher

_PAGE_BYTES = 2 * MIB
_MOST_TIMES = 1000
_MOST_SEARCHES = 100


def create(namespace: Namespace, request: api.CreateScheduleRequest, call: Call) -> Outcome:
    context, runner = namespace.context, namespace.schedules.by_id.get(request.schedule_id)
    if runner is None:
        checks.check(context, request)
        if reason := namespace.store.refuses_starts:
            raise ResourceExhausted(reason, ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_PERSISTENCE_STORAGE_LIMIT)
        runner = namespace.schedules.add(requests.create(request, context.new_id(), context.now))
        runner.changed(redefined=True)
    elif not requests.has_seen(runner.schedule.progress, request.request_id):
        raise AlreadyExists(
            f"A schedule with the id {request.schedule_id!r} is already registered.",
            WorkflowExecutionAlreadyStartedFailure(),
        )
    return api.CreateScheduleResponse(conflict_token=requests.conflict_token(runner.schedule.progress))


def describe(namespace: Namespace, request: api.DescribeScheduleRequest, call: Call) -> Outcome:
    return views.description(namespace.schedules.get(request.schedule_id).schedule, namespace.context.now)


def update(namespace: Namespace, request: api.UpdateScheduleRequest, call: Call) -> Outcome:
    runner = namespace.schedules.get(request.schedule_id)
    checks.check(namespace.context, request)
    requests.update(runner.schedule, request, namespace.context.now)
    runner.changed(redefined=True)
    return api.UpdateScheduleResponse()


def patch(namespace: Namespace, request: api.PatchScheduleRequest, call: Call) -> Outcome:
    runner = namespace.schedules.get(request.schedule_id)
    namespace.context.limits.check_name("RequestId", request.request_id, required=False)
    requests.patch(runner.schedule, request.patch, request.request_id, namespace.context.now)
    runner.changed()
    return api.PatchScheduleResponse()


def delete(namespace: Namespace, request: api.DeleteScheduleRequest, call: Call) -> Outcome:
    namespace.schedules.remove(namespace.schedules.get(request.schedule_id))
    return api.DeleteScheduleResponse()


def list_all(namespace: Namespace, request: api.ListSchedulesRequest, call: Call) -> Outcome:
    matches = matcher(request.query, namespace.settings.search_attributes)
    after = pages.read_token(request.next_page_token, str) if request.next_page_token else ""
    size, now = namespace.context.limits.page(request.maximum_page_size), namespace.context.now
    schedules = _snapshots(namespace, after)

    async def read() -> api.ListSchedulesResponse:
        response, room = api.ListSchedulesResponse(), _PAGE_BYTES
        async for schedule in paced(schedules):
            if not matches(schedule):
                continue
            if len(response.schedules) == size or room < 0:
                response.next_page_token = codec.encode(response.schedules[-1].schedule_id)
                break
            response.schedules.append(views.list_entry(schedule, now))
            room -= response.schedules[-1].ByteSize()
        return response

    return Later(read)


def count(namespace: Namespace, request: api.CountSchedulesRequest, call: Call) -> Outcome:
    matches, schedules = matcher(request.query, namespace.settings.search_attributes), _snapshots(namespace)

    async def read() -> api.CountSchedulesResponse:
        return api.CountSchedulesResponse(count=sum([matches(schedule) async for schedule in paced(schedules)]))

    return Later(read)


def matching_times(namespace: Namespace, request: api.ListScheduleMatchingTimesRequest, call: Call) -> Outcome:
    timetable = namespace.schedules.get(request.schedule_id).schedule.definition.timetable
    start, end = instant(request.start_time), instant(request.end_time)
    if not (request.HasField("start_time") and request.HasField("end_time")) or start > end:
        raise InvalidArgument("Matching times need a start time, and an end time that is no earlier.")

    async def read() -> api.ListScheduleMatchingTimesResponse:
        times: list[int] = []
        searched_to = start
        async for _ in paced(range(_MOST_SEARCHES)):
            slots, searched_to = timetable.slots(searched_to, end, limit=SLOTS_PER_STEP)
            times += [slot.due for slot in slots if slot.due <= end]
            if searched_to >= end or len(times) >= _MOST_TIMES:
                return api.ListScheduleMatchingTimesResponse(start_time=map(as_timestamp, times[:_MOST_TIMES]))
        raise InvalidArgument(f"This spec takes too long to search so far. End the range by {rfc3339(searched_to)}.")

    return Later(read)


def _snapshots(namespace: Namespace, after: str = "") -> list[Schedule]:
    runners = namespace.schedules.by_id
    return [views.snapshot(runners[name].schedule) for name in sorted(runners) if name > after]
