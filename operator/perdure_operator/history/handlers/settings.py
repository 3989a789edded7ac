"""The calls on a namespace's own settings and search attributes."""

import uuid

from google.protobuf.duration_pb2 import Duration
from temporalio.api.enums.v1 import ArchivalState, NamespaceState, ReplicationState
from temporalio.api.namespace.v1 import NamespaceConfig, NamespaceInfo
from temporalio.api.operatorservice import v1 as operator_api
from temporalio.api.workflowservice import v1 as api

from perdure_operator.engine.errors import AlreadyExists, InvalidArgument, NotFound
from perdure_operator.engine.messages import carry
from perdure_operator.engine.search_attributes import BUILT_IN, SYSTEM, TYPE_NAMES
from perdure_operator.engine.times import MINUTE, as_duration, nanoseconds
from perdure_operator.history.calls import Call, Outcome
from perdure_operator.history.namespace import Namespace

CLUSTER_NAME = "active"

_SHORTEST_RETENTION = MINUTE
_MOST_SEARCH_ATTRIBUTES = 1000


def namespace_id(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{name}.perdure.dev"))


def describe(namespace: Namespace, request: object, call: Call) -> api.DescribeNamespaceResponse:
    settings, limits, name = namespace.settings, namespace.context.limits, namespace.host.name
    info = NamespaceInfo(
        name=name,
        id=namespace_id(name),
        state=NamespaceState.NAMESPACE_STATE_REGISTERED,
        description=settings.description,
        owner_email=settings.owner_email,
        data=settings.data,
        supports_schedules=True,
        capabilities=NamespaceInfo.Capabilities(
            eager_workflow_start=True,
            sync_update=True,
            async_update=True,
            reported_problems_search_attribute=True,
            worker_poll_complete_on_shutdown=True,
        ),
        limits=NamespaceInfo.Limits(
            blob_size_limit_error=limits.payload_bytes, memo_size_limit_error=limits.memo_bytes
        ),
    )
    config = NamespaceConfig(
        workflow_execution_retention_ttl=as_duration(settings.retention),
        history_archival_state=ArchivalState.ARCHIVAL_STATE_DISABLED,
        visibility_archival_state=ArchivalState.ARCHIVAL_STATE_DISABLED,
    )
    response = api.DescribeNamespaceResponse(namespace_info=info, config=config)
    replication = response.replication_config
    replication.active_cluster_name, replication.state = CLUSTER_NAME, ReplicationState.REPLICATION_STATE_NORMAL
    replication.clusters.add(cluster_name=CLUSTER_NAME)
    return response


def as_update(request: api.RegisterNamespaceRequest) -> api.UpdateNamespaceRequest:
    """A namespace is registered by opening it and then giving it these settings."""
    update = api.UpdateNamespaceRequest(namespace=request.namespace, promote_namespace=request.is_global_namespace)
    carry(request, update.update_info)
    carry(request, update.config)
    if request.workflow_execution_retention_period.ByteSize():
        update.config.workflow_execution_retention_ttl.CopyFrom(request.workflow_execution_retention_period)
    return update


def check_update(request: api.UpdateNamespaceRequest) -> None:
    config, enabled = request.config, ArchivalState.ARCHIVAL_STATE_ENABLED
    if request.promote_namespace or enabled in (config.history_archival_state, config.visibility_archival_state):
        raise InvalidArgument("Perdure has neither global namespaces nor archival.")
    if request.update_info.state not in (
        NamespaceState.NAMESPACE_STATE_UNSPECIFIED,
        NamespaceState.NAMESPACE_STATE_REGISTERED,
    ):
        raise InvalidArgument("A namespace cannot be deprecated or deleted.")
    if config.HasField("workflow_execution_retention_ttl"):
        _check_retention(config.workflow_execution_retention_ttl)


def update(namespace: Namespace, request: api.UpdateNamespaceRequest, call: Call) -> Outcome:
    check_update(request)
    settings, info = namespace.settings, request.update_info
    data = settings.data | dict(info.data)
    size = len(info.description) + len(info.owner_email) + sum(len(key) + len(value) for key, value in data.items())
    namespace.context.limits.check_payload("the namespace's description and data", size)
    settings.description = info.description or settings.description
    settings.owner_email = info.owner_email or settings.owner_email
    settings.data = data
    settings.retention = nanoseconds(request.config.workflow_execution_retention_ttl) or settings.retention
    settings.save(namespace.documents)
    response = api.UpdateNamespaceResponse()
    carry(describe(namespace, request, call), response)
    return response


def list_search_attributes(
    namespace: Namespace, request: operator_api.ListSearchAttributesRequest, call: Call
) -> Outcome:
    return operator_api.ListSearchAttributesResponse(
        custom_attributes=namespace.settings.search_attributes, system_attributes={**SYSTEM, **BUILT_IN}
    )


def add_search_attributes(
    namespace: Namespace, request: operator_api.AddSearchAttributesRequest, call: Call
) -> Outcome:
    known = namespace.settings.search_attributes
    if not request.search_attributes:
        raise InvalidArgument("SearchAttributes are not set on the request.")
    if len(known.keys() | request.search_attributes.keys()) > _MOST_SEARCH_ATTRIBUTES:
        raise InvalidArgument(f"A namespace may have {_MOST_SEARCH_ATTRIBUTES} search attributes.")
    for name, kind in request.search_attributes.items():
        namespace.context.limits.check_name("A search attribute's name", name)
        if name in SYSTEM or name in BUILT_IN or name.startswith("Temporal"):
            raise InvalidArgument(f"Search attribute {name} is reserved by system.")
        if kind not in TYPE_NAMES:
            raise InvalidArgument(f"Search attribute {name} needs one of the types {', '.join(TYPE_NAMES.values())}.")
        if known.get(name, kind) != kind:
            raise AlreadyExists(f"Search attribute {name} already exists, with the type {TYPE_NAMES[known[name]]}.")
    known.update(request.search_attributes)
    namespace.settings.save(namespace.documents)
    return operator_api.AddSearchAttributesResponse()


def remove_search_attributes(
    namespace: Namespace, request: operator_api.RemoveSearchAttributesRequest, call: Call
) -> Outcome:
    known = namespace.settings.search_attributes
    if unknown := [name for name in request.search_attributes if name not in known]:
        raise NotFound(f"Search attribute {unknown[0][:100]} doesn't exist, or is not one that can be removed.")
    for name in request.search_attributes:
        known.pop(name, None)
    namespace.settings.save(namespace.documents)
    return operator_api.RemoveSearchAttributesResponse()


def _check_retention(retention: Duration) -> None:
    if nanoseconds(retention) < _SHORTEST_RETENTION:
        raise InvalidArgument("A namespace's retention must be a minute or more.")
