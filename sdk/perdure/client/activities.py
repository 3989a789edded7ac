"""Reporting on an activity from outside the worker, after it has called `activity.raise_complete_async`."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Self, Unpack

import temporalio.api.workflowservice.v1 as api
from temporalio.client import AsyncActivityCancelledError, AsyncActivityIDReference
from temporalio.converter import DataConverter, SerializationContext, WithSerializationContext

from perdure.activity import ActivityCancellationDetails
from perdure.client import inputs
from perdure.client.calls import Calls
from perdure.client.options import RpcOptions
from perdure.converter.conversion import Conversion
from perdure.signatures import UNSET

if TYPE_CHECKING:
    from perdure.client.client import Client


class AsyncActivityHandle(WithSerializationContext):
    def __init__(
        self,
        client: Client,
        id_or_token: AsyncActivityIDReference | bytes,
        data_converter_override: DataConverter | None = None,
    ) -> None:
        self._client = client
        self._address: dict[str, Any] = {"id_or_token": id_or_token, "data_converter_override": data_converter_override}

    def with_context(self, context: SerializationContext) -> Self:
        """For a converter or codec that needs to know the activity, which a token does not tell."""
        handle = copy(self)
        handle._address = self._address | {"data_converter_override": self._client.data_converter.with_context(context)}
        return handle

    async def heartbeat(self, *details: Any, **rpc: Unpack[RpcOptions]) -> None:
        """Raises `AsyncActivityCancelledError` if the activity should stop."""
        input = inputs.HeartbeatAsyncActivityInput(details=details, **self._address, **rpc)
        await self._client.outbound.heartbeat_async_activity(input)

    async def complete(self, result: Any = UNSET, **rpc: Unpack[RpcOptions]) -> None:
        input = inputs.CompleteAsyncActivityInput(result=result, **self._address, **rpc)
        await self._client.outbound.complete_async_activity(input)

    async def fail(
        self, error: Exception, *, last_heartbeat_details: Sequence[Any] = (), **rpc: Unpack[RpcOptions]
    ) -> None:
        """Fails this attempt. The activity's retry policy decides whether there is another."""
        input = inputs.FailAsyncActivityInput(
            error=error, last_heartbeat_details=last_heartbeat_details, **self._address, **rpc
        )
        await self._client.outbound.fail_async_activity(input)

    async def report_cancellation(self, *details: Any, **rpc: Unpack[RpcOptions]) -> None:
        input = inputs.ReportCancellationAsyncActivityInput(details=details, **self._address, **rpc)
        await self._client.outbound.report_cancellation_async_activity(input)


class ActivityCalls(Calls):
    async def heartbeat_async_activity(self, input: inputs.HeartbeatAsyncActivityInput) -> None:
        method, request, conversion = self._prepare("record_activity_task_heartbeat", input)
        conversion.write(input.details, request.details)
        reply = await self.send(method, request, input, conversion)
        if reply.cancel_requested or reply.activity_paused or reply.activity_reset:
            details: Any = ActivityCancellationDetails(
                cancel_requested=reply.cancel_requested, paused=reply.activity_paused, reset=reply.activity_reset
            )
            raise AsyncActivityCancelledError(details)

    async def complete_async_activity(self, input: inputs.CompleteAsyncActivityInput) -> None:
        method, request, conversion = self._prepare("respond_activity_task_completed", input)
        conversion.write([] if input.result is UNSET else [input.result], request.result)
        await self.send(method, request, input, conversion)

    async def fail_async_activity(self, input: inputs.FailAsyncActivityInput) -> None:
        method, request, conversion = self._prepare("respond_activity_task_failed", input)
        conversion.write_failure(input.error, request.failure)
        conversion.write(input.last_heartbeat_details, request.last_heartbeat_details)
        await self.send(method, request, input, conversion)

    async def report_cancellation_async_activity(self, input: inputs.ReportCancellationAsyncActivityInput) -> None:
        method, request, conversion = self._prepare("respond_activity_task_canceled", input)
        conversion.write(input.details, request.details)
        await self.send(method, request, input, conversion)

    def _prepare(self, call: str, input: inputs.AsyncActivityInput) -> tuple[Any, Any, Conversion]:
        """Each of these calls has a twin that takes ids in place of the token, and is the same otherwise."""
        address: dict[str, Any] = {"task_token": input.id_or_token}
        if isinstance(input.id_or_token, AsyncActivityIDReference):
            call, address = f"{call}_by_id", vars(input.id_or_token)
        request = getattr(api, f"{call.title().replace('_', '')}Request")(identity=self.client.identity, **address)
        override = input.data_converter_override
        return getattr(self.service, call), request, Conversion(override) if override else self.client.conversion
