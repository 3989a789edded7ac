"""The calls that concern the whole installation, not one namespace."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from temporalio.api.errordetails.v1 import NamespaceAlreadyExistsFailure, NamespaceNotFoundFailure
from temporalio.api.workflowservice import v1 as api

from perdure_operator.engine.errors import AlreadyExists, NotFound, Refused, Unavailable
from perdure_operator.history.calls import AwaitedCall, Response
from perdure_operator.history.handlers import settings, table

if TYPE_CHECKING:
    from perdure_operator.api.service import Service

InstallationHandler = Callable[["Service", Any], Awaitable[Response]]

# The Temporal release whose behaviour this follows. Clients choose features by it.
TEMPORAL_VERSION = "1.31.0"


async def system_info(service: "Service", request: api.GetSystemInfoRequest) -> Response:
    capabilities = api.GetSystemInfoResponse.Capabilities(
        signal_and_query_header=True,
        internal_error_differentiation=True,
        activity_failure_include_heartbeat=True,
        supports_schedules=True,
        encoded_failure_attributes=True,
        build_id_based_versioning=True,  # Only makes SDKs send their build id as a stamp, which history records.
        upsert_memo=True,
        eager_workflow_start=True,
        sdk_metadata=True,
        count_group_by_execution_status=True,
    )
    return api.GetSystemInfoResponse(server_version=TEMPORAL_VERSION, capabilities=capabilities)


async def cluster_info(service: "Service", request: api.GetClusterInfoRequest) -> Response:
    return api.GetClusterInfoResponse(
        server_version=TEMPORAL_VERSION,
        cluster_name=settings.CLUSTER_NAME,
        cluster_id=settings.namespace_id(""),
        history_shard_count=1,
        persistence_store="perdure",
        visibility_store="perdure",
    )


async def list_namespaces(service: "Service", request: api.ListNamespacesRequest) -> Response:
    response = api.ListNamespacesResponse()
    served = service.namespaces - {name for name, partition in service.partitions.items() if partition.trouble}
    names = sorted(name for name in served if name.encode() > request.next_page_token)
    if 0 < request.page_size < len(names):
        del names[request.page_size :]
        response.next_page_token = names[-1].encode()
    for name in names:
        with suppress(Unavailable):  # It is in trouble on another replica, or is moving.
            response.namespaces.append(await _describe(service, name))
    return response


async def register_namespace(service: "Service", request: api.RegisterNamespaceRequest) -> Response:
    update = settings.as_update(request)
    settings.check_update(update)
    if await service.exists(request.namespace):
        raise AlreadyExists("Namespace already exists.", NamespaceAlreadyExistsFailure())
    await service.place(request.namespace)
    await _ask(service, "UpdateNamespace", update)
    return api.RegisterNamespaceResponse()


async def _describe_by_id(service: "Service", request: api.DescribeNamespaceRequest) -> Response:
    for name in service.namespaces:
        if settings.namespace_id(name) == request.id:
            return await _describe(service, name)
    raise NotFound(f"Namespace {request.id[:100]} is not found.", NamespaceNotFoundFailure(namespace=request.id))


async def _describe(service: "Service", name: str) -> api.DescribeNamespaceResponse:
    response = await _ask(service, "DescribeNamespace", api.DescribeNamespaceRequest(namespace=name))
    return api.DescribeNamespaceResponse.FromString(response.SerializeToString())


async def _ask(service: "Service", method: str, request: object) -> Response:
    call = AwaitedCall(table.HANDLERS[method], request)
    service.submit(method, call)
    if isinstance(outcome := await call.outcome, Refused):
        raise outcome
    return outcome


HANDLERS: dict[str, InstallationHandler] = {
    "GetSystemInfo": system_info,
    "GetClusterInfo": cluster_info,
    "ListNamespaces": list_namespaces,
    "RegisterNamespace": register_namespace,
}


def handler_for(method: str, request: Any) -> InstallationHandler | None:
    if method == "DescribeNamespace" and request.id and not request.namespace:
        return _describe_by_id
    return HANDLERS.get(method)
