"""Every call, through either door, and who should get in. It is written apart from the server's own table."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import msgspec
from temporalio.api.operatorservice import v1 as operator_api
from temporalio.api.workflowservice import v1 as api
from temporalio.service import RPCError, RPCStatusCode

from perdure.service import ConnectConfig, ServiceClient, TLSConfig
from perdure.stream import extensions
from perdure_operator.api import installation
from perdure_operator.history.handlers.table import HANDLERS

EVERY_CALL = {*HANDLERS, *installation.HANDLERS}
STREAM_ONLY = {method for method in EVERY_CALL if hasattr(extensions, f"{method}Request")}


def _beginning(*words):
    return {method for method in EVERY_CALL if method.startswith(words)}


ANYONE = {"GetSystemInfo", "GetClusterInfo", "ListNamespaces"}
_ANY_RIGHT = ANYONE | {"DescribeNamespace", "ListSearchAttributes"}
_OPERATOR = {"GetRollout", "SetRollout", "ReleaseWorker", "SetQueueLimits"}
_VIEW = (_ANY_RIGHT | _beginning("Describe", "List", "Count", "Watch")) - {"DescribeSchedule"}
_READ = _VIEW | _beginning("GetWorkflow", "Query", "DescribeSchedule", "PollWorkflowExecutionUpdate")
_START = (
    _VIEW
    | _beginning("StartWorkflow", "Signal", "RequestCancel", "ExecuteMulti")
    | {"UpdateWorkflowExecution", "CreateSchedule", "UpdateSchedule", "PatchSchedule", "DeleteSchedule"}
)
_WORK = (
    _ANY_RIGHT
    | _beginning("Respond", "Record", "Terminate", "PollActivity", "PollWorkflowTask", "PollNexus", "ResetSticky")
    | _beginning("HandOff", "Shutdown", "PauseActivity", "UnpauseActivity", "ResetActivity", "UpdateActivity")
    | {"GetWorkflowExecutionHistory"}
)
# By the chart's roles.
ALLOWED = {
    "view": _VIEW,
    "read": _READ,
    "start": _START,
    "work": _WORK,
    "edit": _READ | _START | _WORK,
    "admin": EVERY_CALL - _OPERATOR,
}


class _Anything:
    @classmethod
    def FromString(cls, data):
        return data


def _blank(kind):
    fields = msgspec.structs.fields(kind) if issubclass(kind, msgspec.Struct) else ()
    return kind(*(_blank(field.type) for field in fields if field.required))


def blank_request(method, namespace):
    """Most are then refused as invalid, which only a caller who got in can be told."""
    name = f"{method}Request"
    if method in STREAM_ONLY:
        return msgspec.structs.replace(_blank(getattr(extensions, name)), namespace=namespace)
    kind = getattr(api, name, None) or getattr(operator_api, name)
    return kind(namespace=namespace) if "namespace" in kind.DESCRIPTOR.fields_by_name else kind()


class Doors:
    def __init__(self, url, address, ca, opening_token):
        """The stream is opened with a good token and then given the one on trial, or it would take no call at all."""
        self.url, self.address, self.ca, self.opening_token = url, address, ca, opening_token

    @asynccontextmanager
    async def stream(self, token):
        config = ConnectConfig(self.url, self.opening_token, TLSConfig(server_root_ca_cert=self.ca))
        client = await ServiceClient.connect(config)
        client.update_api_key(token)

        async def call(method, request):
            try:
                await client.connection.call(method, request, _Anything, timeout=20)
            except RPCError as error:
                return error.status
            return RPCStatusCode.OK

        try:
            yield call
        finally:
            await client.close()

    @asynccontextmanager
    async def grpc(self, token):
        async with grpc.aio.secure_channel(self.address, grpc.ssl_channel_credentials(self.ca)) as channel:

            async def call(method, request):
                package = request.DESCRIPTOR.file.package
                service = "OperatorService" if "operator" in package else "WorkflowService"
                metadata = [("authorization", f"Bearer {token}")] if token else []
                try:
                    send = channel.unary_unary(f"/{package}.{service}/{method}")
                    await send(request.SerializeToString(), metadata=metadata, timeout=20)
                except grpc.aio.AioRpcError as error:
                    return RPCStatusCode(error.code().value[0])
                return RPCStatusCode.OK

            yield call

    async def check(self, door, token, namespace, allowed, refusal=RPCStatusCode.PERMISSION_DENIED):
        methods = sorted(EVERY_CALL if door == "stream" else EVERY_CALL - STREAM_ONLY)
        async with getattr(self, door)(token) as call:
            codes = await asyncio.gather(*(call(method, blank_request(method, namespace)) for method in methods))
        answers = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION"}
        seen = {
            method: "in" if code.name in answers else code.name for method, code in zip(methods, codes, strict=True)
        }
        assert seen == {method: "in" if method in allowed else refusal.name for method in methods}
