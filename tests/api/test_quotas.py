"""What one tenant takes leaves another's share alone. e2e/limits tries each limit at its real size."""

from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest
from temporalio.api.workflowservice import v1 as api

from perdure_operator.api.quotas import Quotas
from perdure_operator.engine.errors import PermissionDenied, ResourceExhausted, Unavailable
from perdure_operator.engine.limits import KIB, Limits
from perdure_operator.history.callers import Caller
from perdure_operator.history.calls import AwaitedCall

START, POLL, QUERY = "StartWorkflowExecution", "PollActivityTaskQueue", "QueryWorkflow"


def call_of(method, namespace="shop", at=0.0, size=0):
    call = AwaitedCall(None, getattr(api, f"{method}Request")(namespace=namespace))
    call.arrived, call.size = at, size
    return call


def admit(quotas, method, namespace="shop", *, is_here=True, **traits):
    quotas.admit(method, call := call_of(method, namespace, **traits), namespace, is_here=is_here)
    return call


async def test_the_rate_is_for_each_second_each_namespace_and_each_side():
    quotas = Quotas(Limits(calls_per_second=2))
    for second in (0, 1):
        admit(quotas, START, at=second), admit(quotas, START, at=second + 0.5)
        with pytest.raises(ResourceExhausted, match="calls_per_second"):
            admit(quotas, START, at=second + 0.9)
        admit(quotas, START, "bank", at=second + 0.9), admit(quotas, "RespondActivityTaskCompleted", at=second + 0.9)


@pytest.mark.parametrize(
    ("limit", "method"), [("open_polls", POLL), ("open_waits", QUERY), ("calls_in_transit", START)]
)
async def test_a_place_is_taken_until_its_call_ends(limit, method):
    quotas = Quotas(Limits(**{limit: 3}))
    large, _ = admit(quotas, method, is_here=False, size=4 * KIB), admit(quotas, method, is_here=False)
    for _ in range(1000):
        with pytest.raises(ResourceExhausted, match=limit):
            admit(quotas, method, is_here=False)
    admit(quotas, method, "bank", is_here=False)
    large.ended = True
    admit(quotas, method, is_here=False, at=1), admit(quotas, method, is_here=False, at=1)


async def test_unread_replies_hold_back_their_own_namespace_and_its_tasks_last():
    quotas = Quotas(Limits(unread_reply_bytes=100))
    release = quotas.hold_reply(call_of(QUERY), 100)
    assert isinstance(quotas.hold_reply(call_of(QUERY), 1), Unavailable)
    assert callable(quotas.hold_reply(call_of(QUERY, "bank"), 1))
    release_task = quotas.hold_reply(call_of(POLL), 100)
    assert isinstance(quotas.hold_reply(call_of(POLL), 1), Unavailable)
    release(), release_task()
    assert callable(quotas.hold_reply(call_of(QUERY), 1))


async def test_a_namespaces_accounts_and_workers_share_its_streams(server):
    names = ("system:serviceaccount:shop:one", "workflowdeployment:shop/payments", "system:serviceaccount:bank:one")
    account, worker, neighbour = (server.service.teams.of(Caller(name)) for name in names)
    with account.stream(most=1), neighbour.stream(most=1), pytest.raises(ResourceExhausted, match="Namespace shop"):
        ExitStack().enter_context(worker.stream(most=1))
    with worker.stream(most=1):
        assert worker.pace is account.pace is not neighbour.pace


async def test_a_strangers_request_is_refused_before_it_is_sent(site):
    credentials = grpc.ssl_channel_credentials(site.ca.certificate)
    async with grpc.aio.secure_channel(site.server.address, credentials) as channel:
        call = channel.stream_unary(f"/temporal.api.workflowservice.v1.WorkflowService/{START}")(timeout=30)
        assert await call.code() == grpc.StatusCode.UNAUTHENTICATED


async def test_a_stranger_cannot_use_up_a_namespaces_rate(site):
    service = site.owner.service
    service.quotas = Quotas(Limits(calls_per_second=1))
    request = api.DescribeNamespaceRequest(namespace="shop")
    for _ in range(5):
        with pytest.raises(PermissionDenied):
            await service.call("DescribeNamespace", request, api.DescribeNamespaceResponse, token="neighbour-token")
    await service.call("DescribeNamespace", request, api.DescribeNamespaceResponse, token="view-token")


def test_every_limit_is_documented():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    assert [name for name in Limits.__struct_fields__ if f"`{name}`" not in page] == []
