"""One attempt of an activity, queued or local: finding its function, decoding its arguments and running it."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from datetime import UTC
from functools import cached_property, partial
from typing import Any, TypeVar

from temporalio.api.common.v1 import Payloads
from temporalio.api.failure.v1 import Failure
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueResponse

from perdure import exceptions, logs
from perdure.activity.context import ActivityCancellationDetails, CompleteAsyncError, Context, Info, Latch
from perdure.activity.definitions import ActivityDefinition, activity_definition, activity_methods, find_activity
from perdure.activity.functions import log_details
from perdure.client import Client
from perdure.common import RawValue, RetryPolicy
from perdure.converter import ActivitySerializationContext, ConversionError
from perdure.converter.options import read_priority
from perdure.signatures import Signature, name_of
from perdure.worker import metrics
from perdure.worker.failures import describe_failure
from perdure.worker.interceptors import (
    ActivityInboundInterceptor,
    ActivityOutboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
)
from perdure.workflow.runtime.handles import cancellation
from perdure.workflow.runtime.steps import read_duration

logger = logging.getLogger("perdure.activity")

T = TypeVar("T")

SHUTDOWN = ActivityCancellationDetails(worker_shutdown=True)
TIMED_OUT = ActivityCancellationDetails(timed_out=True)


@dataclass(frozen=True)
class Registered:
    fn: Callable[..., Any]
    definition: ActivityDefinition
    signature: Signature  # Its own, where the definition may be an interface's.


class Registry:
    def __init__(self, activities: Sequence[object]) -> None:
        self.by_name: dict[str | None, Registered] = {}
        for fn in _functions(activities):
            definition = activity_definition(fn)
            if other := self.by_name.get(definition.name):
                label = f"activity named {definition.name}" if definition.name else "dynamic activity"
                raise ValueError(f"More than one {label}: {name_of(other.fn)} and {name_of(fn)}.")
            self.by_name[definition.name] = Registered(fn, definition, Signature(fn).checked())

    def require(self, name: str, task_queue: str = "") -> Registered:
        if found := self.by_name.get(name) or self.by_name.get(None):
            return found
        known = ", ".join(sorted(filter(None, self.by_name)))
        raise exceptions.ApplicationError(
            f"Activity function {name} is not registered on this worker, "
            + (f"available activities: {known}." if known else "no available activities.")
            + (f" It was sent to the task queue {task_queue}." if task_queue else ""),
            type="NotFoundError",
        )


def _functions(activities: Sequence[Any]) -> Iterator[Callable[..., Any]]:
    """An object that is no activity itself stands for its methods that are."""
    for each in activities:
        if inspect.isclass(each):
            raise TypeError(f"Activity {name_of(each)} is a class instead of an instance. Pass {each.__name__}().")
        if inspect.isfunction(each) and next(iter(inspect.signature(each).parameters), None) == "self":
            raise TypeError(f"Activity {name_of(each)} is a method without its object. Pass the object.")
        methods = [] if find_activity(each) else activity_methods(type(each))
        yield from [getattr(each, name) for name in methods] or [each]


@dataclass
class Workshop:
    """What all of a worker's attempts share."""

    client: Client
    identity: str
    registry: Registry
    interceptors: Sequence[Interceptor]
    executor: Executor
    is_closing: Latch = field(default_factory=Latch)
    is_out_of_time: bool = False
    running: set[Context] = field(default_factory=set)
    local_jobs: set[asyncio.Task[Any]] = field(default_factory=set)

    def keep(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a job that a shutdown waits for, even if its run has lost interest."""
        self.local_jobs.add(task := asyncio.create_task(job))
        task.add_done_callback(self.local_jobs.discard)
        return task

    def cancel_all(self) -> None:
        self.is_out_of_time = True
        for context in self.running:
            context.cancel(SHUTDOWN)


class Attempt(ActivityInboundInterceptor, ActivityOutboundInterceptor):
    """It is the last link of both interceptor chains."""

    next: Any = None
    is_local = False
    _is_interruptible = True

    def __init__(self, shop: Workshop, task: PollActivityTaskQueueResponse, task_queue: str) -> None:
        self.shop, self.task, self.task_queue = shop, task, task_queue
        self.conversion = shop.client.conversion
        if self.conversion.uses_context:
            self.conversion = self.conversion.with_context(
                ActivitySerializationContext(
                    namespace=shop.client.namespace,
                    workflow_id=task.workflow_execution.workflow_id,
                    workflow_type=task.workflow_type.name,
                    activity_type=task.activity_type.name,
                    activity_id=task.activity_id,
                    activity_task_queue=task_queue,
                    is_local=self.is_local,
                )
            )
        self.context = Context(
            info=self.info,
            heartbeat=self.heartbeat,
            payload_converter=self.conversion.payload_converter,
            worker_shutdown=shop.is_closing,
            client=shop.client,
        )

    def __str__(self) -> str:
        task = self.task
        return f"activity {task.activity_type.name} of {task.workflow_execution.workflow_id!r}, attempt {task.attempt}"

    def log_fields(self) -> dict[str, Any]:
        task = self.task
        return {
            "namespace": self.shop.client.namespace,
            "workflow_id": task.workflow_execution.workflow_id,
            "run_id": task.workflow_execution.run_id,
            "workflow_type": task.workflow_type.name,
            "task_queue": self.task_queue,
            "activity_id": task.activity_id,
            "activity_type": task.activity_type.name,
            "attempt": task.attempt,
        }

    async def run(self, result: Payloads, limit_seconds: float) -> None:
        """Writes the activity's result, or raises its error. Once the limit has passed, nobody wants either."""
        shop, context, task = self.shop, self.context, self.task
        activity = shop.registry.require(activity_type := task.activity_type.name, self.task_queue)
        args = self._arguments(activity)
        if shop.is_out_of_time:
            context.cancel(SHUTDOWN)
        shop.running.add(context)
        timer = asyncio.get_running_loop().call_later(limit_seconds, self.time_out) if limit_seconds else None
        subject, began, outcome = logs.subject.set(self.log_fields), metrics.now(), "completed"
        try:
            if activity.signature.is_async and not shop.interceptors:
                value = await context.run_async(activity.fn, *args)
            else:
                value = await self._run_intercepted(activity, args)
        except BaseException as error:
            outcome = "handed_off" if isinstance(error, CompleteAsyncError) else "failed"
            raise
        finally:
            if context.cancellation is TIMED_OUT or (context.cancellation and outcome == "failed"):
                outcome = "interrupted"
            metrics.activity_seconds.record((self.task_queue, activity_type, outcome), metrics.now() - began)
            logs.subject.reset(subject)
            shop.running.discard(context)
            if timer:
                timer.cancel()
        self.conversion.write([value], result)

    def time_out(self) -> None:
        self.context.cancel(TIMED_OUT)

    def _arguments(self, activity: Registered) -> list[Any]:
        payloads = self.task.input
        try:
            if activity.definition.name is None:
                return [self.conversion.read(payloads, [RawValue] * len(payloads.payloads))]
            return self.conversion.read(payloads, activity.signature.arg_types)
        except Exception as error:
            reason = f" of {self.task.activity_type.name}. {error}" if isinstance(error, ConversionError) else ""
            raise exceptions.ApplicationError(f"Failed decoding arguments{reason}") from error

    async def _run_intercepted(self, activity: Registered, args: list[Any]) -> Any:
        is_async = activity.signature.is_async
        self._is_interruptible = not activity.definition.no_thread_cancel_exception
        inbound: ActivityInboundInterceptor = self
        for interceptor in reversed(self.shop.interceptors):
            inbound = interceptor.intercept_activity(inbound)
        inbound.init(self)
        input = ExecuteActivityInput(
            activity.fn, args, None if is_async else self.shop.executor, self.task.header.fields
        )
        if is_async:
            return await self.context.run_async(inbound.execute_activity, input)
        with self.context.entered():  # Cancellation goes to the thread, and this task waits for it.
            return await inbound.execute_activity(input)

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        self.context.info, self.context.heartbeat = outbound.info, outbound.heartbeat

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if input.executor is None:
            return await input.fn(*input.args)
        work = partial(self.context.run_sync, _without_stop_iteration, input, interruptible=self._is_interruptible)
        return await asyncio.get_running_loop().run_in_executor(input.executor, copy_context().run, work)

    def heartbeat(self, *details: Any) -> None:
        """Nobody listens to a local activity."""

    def info(self) -> Info:
        return self._info

    @cached_property
    def _info(self) -> Info:
        task, namespace = self.task, self.shop.client.namespace
        return Info(
            activity_id=task.activity_id,
            activity_type=task.activity_type.name,
            attempt=task.attempt,
            current_attempt_scheduled_time=task.current_attempt_scheduled_time.ToDatetime(UTC),
            heartbeat_details=self.conversion.read(task.heartbeat_details),
            heartbeat_timeout=read_duration(task.heartbeat_timeout),
            is_local=self.is_local,
            namespace=namespace,
            schedule_to_close_timeout=read_duration(task.schedule_to_close_timeout),
            scheduled_time=task.scheduled_time.ToDatetime(UTC),
            start_to_close_timeout=read_duration(task.start_to_close_timeout),
            started_time=task.started_time.ToDatetime(UTC),
            task_queue=self.task_queue,
            task_token=task.task_token,
            workflow_id=task.workflow_execution.workflow_id,
            workflow_namespace=namespace,
            workflow_run_id=task.workflow_execution.run_id,
            workflow_type=task.workflow_type.name,
            priority=read_priority(task.priority),
            retry_policy=RetryPolicy.from_proto(task.retry_policy) if task.HasField("retry_policy") else None,
        )

    def explain(self, error: BaseException) -> Failure:
        """Logs the error, and gives the failure to record. It is a cancellation only if the workflow asked for one."""
        why = self.context.cancellation
        if isinstance(error, asyncio.CancelledError | exceptions.CancelledError):
            if why and why.cancel_requested:
                return cancellation()
            error = _interruption(why)
        is_benign = getattr(error, "category", None) == exceptions.ApplicationErrorCategory.BENIGN
        extra: dict[str, object] = {**self.log_fields(), "__temporal_error_identifier": "ActivityFailure"}
        with suppress(Exception):  # The error may be that the last heartbeat's details cannot be read.
            extra["temporal_activity"] = log_details(self._info)
        level = logging.DEBUG if is_benign else logging.WARNING
        logger.log(level, "Completing activity as failed: %s: %s", self, error, exc_info=error, extra=extra)
        return describe_failure(self.conversion, error, "Failed building exception result")


def _interruption(why: ActivityCancellationDetails | None) -> exceptions.ApplicationError:
    if why and why.paused:
        return exceptions.ApplicationError(
            "Unhandled activity cancel error produced by activity pause", type="ActivityPause"
        )
    if why and why.reset:
        return exceptions.ApplicationError(
            "Unhandled activity cancel error produced by activity reset", type="ActivityReset"
        )
    if why and why.worker_shutdown:
        return exceptions.ApplicationError(
            "The worker is shutting down, and the activity did not complete in time.", type="WorkerShutdown"
        )
    return exceptions.ApplicationError("Cancelled", type="CancelledError")


def _without_stop_iteration(input: ExecuteActivityInput) -> Any:
    try:
        return input.fn(*input.args)
    except StopIteration as error:  # A future cannot hold it, and would never be done.
        raise RuntimeError("The activity raised StopIteration.") from error
