"""The last link of the interceptor chain, which sends the call. Each concept adds its calls in a subclass."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payloads

from perdure.client.inputs import CallInput
from perdure.client.interceptors import OutboundInterceptor
from perdure.converter.conversion import Conversion

if TYPE_CHECKING:
    from perdure.client.client import Client

ResponseT = TypeVar("ResponseT")


class Calls(OutboundInterceptor):
    def __init__(self, client: Client) -> None:
        self.client = client
        self.service = client.workflow_service

    def conversion_for(self, workflow_id: str) -> Conversion:
        return self.client.conversion.for_workflow(self.client.namespace, workflow_id)

    async def send(
        self,
        method: Callable[..., Awaitable[ResponseT]],
        request: Any,
        input: CallInput,
        seal: Conversion | None = None,
    ) -> ResponseT:
        request.namespace = self.client.namespace
        if seal and seal.has_codec:
            await seal.seal(request)
        return await method(request, retry=True, metadata=input.rpc_metadata, timeout=input.rpc_timeout)


def new_request_id() -> str:
    """Lets the server take a request once, however often it is sent. A UUID would take four times as long."""
    return os.urandom(16).hex()


async def open_result(conversion: Conversion, payloads: Payloads, hint: Any) -> Any:
    return conversion.read_result(await unsealed(conversion, payloads), hint)


MessageT = TypeVar("MessageT", bound=Message)


async def unsealed(conversion: Conversion, message: MessageT) -> MessageT:
    """Leaves the message as it is, since it may be read again."""
    if conversion.has_codec:
        message = message.FromString(message.SerializeToString())
        await conversion.unseal(message)
    return message
