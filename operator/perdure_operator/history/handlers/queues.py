"""The calls that describe a task queue, watch its load and set its limits."""

from temporalio.api.enums.v1 import DescribeTaskQueueMode, RateLimitSource
from temporalio.api.taskqueue.v1 import ConfigMetadata, PollerInfo, RateLimitConfig, TaskQueueConfig, TaskQueueStats
from temporalio.api.taskqueue.v1.message_pb2 import ConcurrencyLimitConfig
from temporalio.api.workflowservice import v1 as api

from perdure.stream.extensions import SetQueueLimitsRequest, SetQueueLimitsResponse, WatchQueuesRequest
from perdure_operator.engine.deployments import LEGACY_UNVERSIONED
from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.routing import ACTIVITY, WORKFLOW, Kind, version_message
from perdure_operator.engine.times import as_duration, as_timestamp
from perdure_operator.history.calls import Call, Outcome
from perdure_operator.history.namespace import Namespace
from perdure_operator.history.queues.lanes import oldest_queued_at
from perdure_operator.history.queues.queue import NO_LIMITS, Queue


def describe(namespace: Namespace, request: api.DescribeTaskQueueRequest, call: Call) -> Outcome:
    name, kind = request.task_queue.name, request.task_queue_type or WORKFLOW
    namespace.context.limits.check_name("TaskQueue", name)
    namespace.place_changes()
    queue = namespace.board.queues.get(name) or Queue(name)
    response = api.DescribeTaskQueueResponse()
    if request.api_mode == DescribeTaskQueueMode.DESCRIBE_TASK_QUEUE_MODE_ENHANCED:
        for each in request.task_queue_types or (WORKFLOW, ACTIVITY):
            info = response.versions_info[""].types_info[each]
            info.pollers.extend(_pollers(namespace, queue, each) if request.report_pollers else [])
            if request.report_stats:
                info.stats.CopyFrom(queue_stats(namespace, name, each))
        return response

    response.pollers.extend(_pollers(namespace, queue, kind))
    if request.report_stats:
        response.stats.CopyFrom(queue_stats(namespace, name, kind))
        for priority in {key.priority for key in queue.lanes if key.kind == kind}:
            response.stats_by_priority_key[priority].CopyFrom(queue_stats(namespace, name, kind, priority=priority))
    if request.include_task_queue_status:
        response.task_queue_status.backlog_count_hint = queue.backlog(kind)
    if kind == ACTIVITY and request.report_config and queue.config is not None:
        response.config.CopyFrom(queue.config)
    if kind == ACTIVITY and (rate := queue.rate) is not None:
        by_workers = rate == queue.workers_rate
        source = RateLimitSource.RATE_LIMIT_SOURCE_WORKER if by_workers else RateLimitSource.RATE_LIMIT_SOURCE_API
        response.effective_rate_limit.requests_per_second, response.effective_rate_limit.rate_limit_source = (
            rate,
            source,
        )
    versioning, route = response.versioning_info, namespace.context.routing.routes.get(name)
    versioning.current_version = (route and route.current) or LEGACY_UNVERSIONED
    if route and route.current:
        versioning.current_deployment_version.CopyFrom(version_message(route.current))
    if route and route.ramping is not None:
        versioning.ramping_version = route.ramping or LEGACY_UNVERSIONED
        versioning.ramping_version_percentage = route.percent
        if route.ramping:
            versioning.ramping_deployment_version.CopyFrom(version_message(route.ramping))
    return response


def queue_stats(
    namespace: Namespace, name: str, kind: Kind, *, version: str | None = None, priority: int | None = None
) -> TaskQueueStats:
    """The fields are called approximate, but the count is exact."""
    queue, context = namespace.board.queues.get(name), namespace.context
    lanes = [
        lane
        for key, lane in (queue.lanes.items() if queue else ())
        if key.kind == kind
        and priority in (None, key.priority)
        and version in (None, *context.routing.takers(name, kind, key.pinned, key.ramped))
    ]
    oldest = oldest_queued_at(lanes) or context.now
    return TaskQueueStats(
        approximate_backlog_count=sum(lane.backlog for lane in lanes),
        approximate_backlog_age=as_duration(context.now - oldest),
    )


def update_config(namespace: Namespace, request: api.UpdateTaskQueueConfigRequest, call: Call) -> Outcome:
    limits = namespace.context.limits
    limits.check_name("TaskQueue", request.task_queue)
    limits.check_name("Identity", request.identity, required=False)
    if request.task_queue_type != ACTIVITY:
        raise InvalidArgument("Only the activities of a task queue can be limited.")
    rate, concurrency = request.update_queue_rate_limit, request.update_queue_concurrency_limit
    limits.check_name("Reason", rate.reason + concurrency.reason, required=False)
    _check_limits(rate.rate_limit.requests_per_second, concurrency.concurrency_limit.concurrent_tasks)

    queue = namespace.board.queue(request.task_queue)
    config = TaskQueueConfig() if queue.config is None else TaskQueueConfig.FromString(queue.config.SerializeToString())
    who = ConfigMetadata(update_identity=request.identity, update_time=namespace.context.timestamp)
    if request.HasField("update_queue_rate_limit"):
        config.ClearField("queue_rate_limit")
    if request.HasField("update_queue_concurrency_limit"):
        config.ClearField("queue_concurrency_limit")
    if rate.HasField("rate_limit"):
        who.reason = rate.reason
        config.queue_rate_limit.CopyFrom(RateLimitConfig(rate_limit=rate.rate_limit, metadata=who))
    if concurrency.HasField("concurrency_limit"):
        who.reason = concurrency.reason
        limit = ConcurrencyLimitConfig(concurrency_limit=concurrency.concurrency_limit, metadata=who)
        config.queue_concurrency_limit.CopyFrom(limit)
    queue.config = config if config.ByteSize() else None
    _note_change(namespace, queue)
    return api.UpdateTaskQueueConfigResponse(config=config)


def set_limits(namespace: Namespace, request: SetQueueLimitsRequest, call: Call) -> Outcome:
    namespace.context.limits.check_name("TaskQueue", request.task_queue)
    limits = request.limits
    _check_limits(limits.max_activities_per_second, limits.max_concurrent_activities, limits.max_backlog)
    queue = namespace.board.queue(request.task_queue)
    queue.limits = NO_LIMITS if limits == NO_LIMITS else limits
    _note_change(namespace, queue)
    return SetQueueLimitsResponse()


def watch(namespace: Namespace, request: WatchQueuesRequest, call: Call) -> None:
    namespace.watches.add(call)


def _check_limits(*limits: float | None) -> None:
    if not all(0 <= limit < 2**63 for limit in limits if limit is not None):
        raise InvalidArgument("A task queue's limits must be finite, and cannot be negative.")


def _note_change(namespace: Namespace, queue: Queue) -> None:
    namespace.board.changed.add(queue)
    namespace.board.stirred.add(queue)


def _pollers(namespace: Namespace, queue: Queue, kind: Kind) -> list[PollerInfo]:
    return [
        PollerInfo(
            identity=identity,
            last_access_time=as_timestamp(namespace.context.now if seen.offers else seen.at),
            rate_per_second=queue.workers_rate or 0,
            deployment_options=seen.options if seen.options.ByteSize() else None,
        )
        for (polled, identity), seen in queue.sightings.items()
        if polled == kind
    ]
