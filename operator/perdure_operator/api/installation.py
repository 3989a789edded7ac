"""The calls that concern the whole installation, not one namespace."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from temporalio.api.errordetails.v1 import NamespaceAlreadyExistsFailure, NamespaceNotFoundFailure
from temporalio.api.workflowservice import v1 as api

from perdure_operator.engine.errors import AlreadyExists, NotFound, Refused
from perdure_operator.history.calls import AwaitedCall, Handler, Response
from perdure_operator.history.handlers import settings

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
    served = (name for name, partition in service.partitions.items() if not partition.trouble)
    names = sorted(name for name in served if name.encode() > request.next_page_token)
    if 0 < request.page_size < len(names):
        del names[request.page_size :]
        response.next_page_token = names[-1].encode()
    response.namespaces.extend([await _ask(service, name, settings.describe, request) for name in names])
    return response


async def register_namespace(service: "Service", request: api.RegisterNamespaceRequest) -> Response:
    update = settings.as_update(request)
    settings.check_update(update)
    if await service.exists(request.namespace) or request.namespace in service.partitions:
        raise AlreadyExists("Namespace already exists.", NamespaceAlreadyExistsFailure())
    await _ask(service, request.namespace, settings.update, update)
    return api.RegisterNamespaceResponse()


async def _describe_by_id(service: "Service", request: api.DescribeNamespaceRequest) -> Response:
    for name in service.partitions:
        if settings.namespace_id(name) == request.id:
            response: Response = await _ask(service, name, settings.describe, request)
            return response
    raise NotFound(f"Namespace {request.id[:100]} is not found.", NamespaceNotFoundFailure(namespace=request.id))


async def _ask(service: "Service", name: str, handler: Handler, request: object) -> Any:
    call = AwaitedCall(handler, request)
    service.open(name).submit(call)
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
