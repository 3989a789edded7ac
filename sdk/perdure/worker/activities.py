"""Serves a queue's activities. An attempt holds its slot until its outcome has been sent."""

import asyncio
from typing import Any

import temporalio.api.workflowservice.v1 as api
from temporalio.api.common.v1 import Payloads
from temporalio.api.failure.v1 import Failure

from perdure.activity.context import CompleteAsyncError
from perdure.service import RPCError, RPCStatusCode
from perdure.stream.extensions import HandOffActivityRequest, HandOffActivityResponse
from perdure.stream.frames import MAX_REQUEST_BYTES
from perdure.worker import settings
from perdure.worker.attempts import TIMED_OUT, Attempt, Workshop
from perdure.worker.failures import plain_failure, sealed
from perdure.worker.heartbeats import Heartbeats
from perdure.worker.queues import QueueServer, logger

_HEARTBEAT_SHARE = 0.8  # Of the heartbeat timeout.
_DEFAULT_HEARTBEAT_SECONDS = 30.0
_LONGEST_HEARTBEAT_SECONDS = 60.0

Report = tuple[str, Any, Any]  # A call's name, its request and the type of its response.


class ActivityServer(QueueServer):
    kind = "activity"

    def __init__(self, shop: Workshop, task_queue: str, options: settings.WorkerOptions) -> None:
        super().__init__()
        self.shop, self.task_queue, self.options = shop, task_queue, options
        self._connection = shop.client.connection
        self._sender = {"namespace": shop.client.namespace, "identity": shop.identity}
        self._rate = options.get("max_activities_per_second")
        self.slots = self._free = settings.slots(options.get("max_concurrent_activities"))
        self._may_offer = False  # Under a rate, one slot is on offer at a time, and the others wait in `_free`.
        request = api.PollActivityTaskQueueRequest(
            namespace=shop.client.namespace,
            identity=shop.identity,
            deployment_options=settings.deployment_options(options),
            worker_instance_key=self.instance_key,
        )
        request.task_queue.name = task_queue
        if rate := options.get("max_task_queue_activities_per_second"):
            request.task_queue_metadata.max_tasks_per_second.value = rate
        offered = 1 if self._rate else self._free
        self._free -= offered
        self.offer = self._connection.offer(
            "PollActivityTaskQueue", request, api.PollActivityTaskQueueResponse, self._take, slots=offered
        )

    def _take(self, task: api.PollActivityTaskQueueResponse) -> None:
        attempt = _QueuedAttempt(self, task)
        self.spawn(attempt, self._serve(attempt))
        if self._rate:
            self.loop.call_later(1 / self._rate, self._offer_paced, 0, True)

    def _offer_paced(self, freed: int, is_time: bool = False) -> None:
        self._free += freed
        self._may_offer |= is_time
        if self._may_offer and self._free:
            self._may_offer = False
            self._free -= 1
            self.offer.grant()

    async def _serve(self, attempt: "_QueuedAttempt") -> None:
        try:
            try:
                report = await self._work(attempt)
                reply = self._connection.call(*report) if report else None
            finally:
                self._offer_paced(1) if self._rate else self.offer.grant()
            if reply:
                await reply
        except RPCError as error:
            is_late = error.status == RPCStatusCode.NOT_FOUND
            reason = "it has timed out, or its run no longer waits for it" if is_late else error.message
            logger.warning("The outcome of the %s was not recorded: %s", attempt, reason, extra=attempt.log_fields())
        finally:
            self.finish(attempt)

    async def _work(self, attempt: "_QueuedAttempt") -> Report | None:
        task, conversion = attempt.task, attempt.conversion
        request = api.RespondActivityTaskCompletedRequest(task_token=task.task_token, **self._sender)  # type: ignore[arg-type]
        try:
            try:
                if conversion.has_codec:
                    await conversion.unseal(task)
                limit = task.start_to_close_timeout
                await attempt.run(request.result, limit.seconds + limit.nanos / 1e9)
            finally:
                attempt.stop_heartbeats()
            if attempt.context.cancellation is TIMED_OUT:
                return None  # What it returned on being interrupted is not its result.
            if conversion.has_codec:
                await conversion.seal(request)
        except CompleteAsyncError:
            hand_off = HandOffActivityRequest(self._sender["namespace"], task.task_token)
            return "HandOffActivity", hand_off, HandOffActivityResponse
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            why = attempt.context.cancellation
            if why and (why.not_found or why.timed_out):
                text = "Stopped the %s: it has timed out, or its run no longer waits for it"
                logger.info(text, attempt, extra=attempt.log_fields())
                return None
            if isinstance(error, asyncio.CancelledError) and not why and _is_being_cancelled():
                raise  # The loop is closing.
            return await self._failure_report(attempt, await sealed(conversion, attempt.explain(error)))
        if (size := request.ByteSize()) > MAX_REQUEST_BYTES:
            text = f"The activity's result has {size} bytes, which exceeds the size limit. Return a reference to it."
            return await self._failure_report(attempt, plain_failure(text, non_retryable=True))
        return "RespondActivityTaskCompleted", request, api.RespondActivityTaskCompletedResponse

    async def _failure_report(self, attempt: "_QueuedAttempt", failure: Failure) -> Report:
        fields: dict[str, Any] = {"task_token": attempt.task.task_token, **self._sender}
        if failure.HasField("canceled_failure_info"):
            cancelled = api.RespondActivityTaskCanceledRequest(**fields)
            return "RespondActivityTaskCanceled", cancelled, api.RespondActivityTaskCanceledResponse
        failed = api.RespondActivityTaskFailedRequest(failure=failure, **fields)
        if attempt.heartbeats and (details := attempt.heartbeats.unconfirmed):
            try:
                await attempt.conversion.seal(details)
                failed.last_heartbeat_details.CopyFrom(details)
            except Exception as error:
                text = "Could not encode the last heartbeat of the %s: %s"
                logger.warning(text, attempt, error, extra=attempt.log_fields())
        if (size := failed.ByteSize()) > MAX_REQUEST_BYTES:
            text = f"The activity failed, and its failure has {size} bytes, which exceeds the size limit."
            too_large = plain_failure(text, non_retryable=failure.application_failure_info.non_retryable)
            failed = api.RespondActivityTaskFailedRequest(failure=too_large, **fields)
        return "RespondActivityTaskFailed", failed, api.RespondActivityTaskFailedResponse


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


class _QueuedAttempt(Attempt):
    heartbeats: Heartbeats | None = None
    _has_ended = False

    def __init__(self, server: ActivityServer, task: api.PollActivityTaskQueueResponse) -> None:
        Attempt.__init__(self, server.shop, task, server.task_queue)
        self._server = server

    def heartbeat(self, *details: Any) -> None:
        payloads = Payloads()
        self.conversion.write(details, payloads)
        if asyncio._get_running_loop() is self._server.loop:
            self._beat(payloads)
        else:
            self._server.loop.call_soon_threadsafe(self._beat, payloads)

    def _beat(self, details: Payloads) -> None:
        if not self._has_ended:
            self.heartbeats = self.heartbeats or Heartbeats(self, self._heartbeat_seconds())
            self.heartbeats.beat(details)

    def _heartbeat_seconds(self) -> float:
        default = self._server.options.get("default_heartbeat_throttle_interval")
        longest = self._server.options.get("max_heartbeat_throttle_interval")
        seconds = self.task.heartbeat_timeout.ToTimedelta().total_seconds() * _HEARTBEAT_SHARE
        return min(
            seconds or (_DEFAULT_HEARTBEAT_SECONDS if default is None else default.total_seconds()),
            _LONGEST_HEARTBEAT_SECONDS if longest is None else longest.total_seconds(),
        )

    def stop_heartbeats(self) -> None:
        self._has_ended = True
        if self.heartbeats:
            self.heartbeats.stop()
