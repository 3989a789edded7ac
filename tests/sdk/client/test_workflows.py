from datetime import timedelta
from decimal import Decimal

import pytest

from perdure import exceptions
from perdure.client import (
    Client,
    Interceptor,
    OutboundInterceptor,
    RPCError,
    RPCStatusCode,
    WorkflowContinuedAsNewError,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
)
from perdure.common import (
    QueryRejectCondition,
    SearchAttributeKey,
    SearchAttributePair,
    TypedSearchAttributes,
    WorkflowIDConflictPolicy,
)
from perdure.converter import ConversionError
from perdure.signatures import UNSET
from tests.sdk.client.tally import TALLY, Double, Tally

SHOP = SearchAttributeKey.for_keyword("Shop")


@pytest.fixture
def workflow_env_options():
    return {"search_attributes": [SHOP]}


@pytest.fixture
async def tally(client):
    return await client.start_workflow(Tally.run, Decimal(1), **TALLY, execution_timeout=timedelta(days=1))


async def test_values_have_their_declared_types_or_else_are_plain_json(client, tally):
    await tally.signal(Tally.add, Decimal("0.10"))
    assert await tally.query(Tally.total) == Decimal("1.10")
    assert await tally.query("total") == "1.10"

    await tally.signal("end")
    assert await tally.result() == Decimal("1.10")
    assert await client.get_workflow_handle_for(Tally.run, "tally").result() == Decimal("1.10")
    assert await client.get_workflow_handle("tally").result() == "1.10"


async def test_a_taken_id_is_refused_or_joined(client, tally):
    with pytest.raises(exceptions.WorkflowAlreadyStartedError) as taken:
        await client.start_workflow(Tally.run, Decimal(2), **TALLY)
    assert taken.value.run_id == tally.result_run_id

    policy = WorkflowIDConflictPolicy.USE_EXISTING
    joined = await client.start_workflow(Tally.run, Decimal(2), **TALLY, id_conflict_policy=policy)
    assert joined.result_run_id == tally.result_run_id


async def test_signal_with_start_starts_once_and_signals_each_time(client):
    for _ in range(2):
        tally = await client.start_workflow(Tally.run, Decimal(1), **TALLY, start_signal="add", start_signal_args=[10])
    assert await tally.query(Tally.total) == 21


ENDINGS = {
    "FAILED": (lambda tally: tally.signal(Tally.end, "fail"), exceptions.ApplicationError, "It does not add up."),
    "CANCELED": (lambda tally: tally.cancel(), exceptions.CancelledError, "Workflow cancelled"),
    "TERMINATED": (lambda tally: tally.terminate(reason="Audit"), exceptions.TerminatedError, "Audit"),
    "TIMED_OUT": (lambda tally: tally.describe(), exceptions.TimeoutError, "Workflow timed out"),
}


@pytest.mark.parametrize("status", ENDINGS)
async def test_each_bad_end_has_its_cause(tally, status):
    end, cause, message = ENDINGS[status]
    await end(tally)
    with pytest.raises(WorkflowFailureError) as ended:
        await tally.result()
    assert (type(ended.value.cause), ended.value.cause.message) == (cause, message)
    assert (await tally.describe()).status == WorkflowExecutionStatus[status]


async def test_a_result_follows_the_chain_unless_told_not_to(tally):
    await tally.signal(Tally.end, "continue")
    with pytest.raises(WorkflowContinuedAsNewError) as continued:
        await tally.result(follow_runs=False)
    assert continued.value.new_execution_run_id == (await tally.describe()).run_id

    await tally.signal(Tally.end)
    assert await tally.result() == 1


async def test_a_handle_does_not_stop_a_later_workflow_with_its_id(client, tally):
    await tally.terminate()
    later = await client.start_workflow(Tally.run, Decimal(2), **TALLY)
    for stop in (tally.cancel, tally.terminate):
        with pytest.raises(RPCError) as refused:
            await stop()
        assert refused.value.status == RPCStatusCode.NOT_FOUND
    assert await later.query(Tally.total) == 2


async def test_a_query_can_fail_or_be_rejected(tally):
    with pytest.raises(WorkflowQueryFailedError, match="subtotal"):
        await tally.query("subtotal")

    await tally.signal(Tally.end)
    await tally.result()
    assert await tally.query(Tally.total) == 1
    with pytest.raises(WorkflowQueryRejectedError):
        await tally.query(Tally.total, reject_condition=QueryRejectCondition.NOT_OPEN)


async def test_a_description_has_what_the_start_said(client):
    attributes = TypedSearchAttributes([SearchAttributePair(SHOP, "Quay")])
    handle = await client.start_workflow(
        Tally.run, Decimal(1), **TALLY, memo={"limit": Decimal(5)}, search_attributes=attributes, static_summary="Till"
    )
    run = await handle.describe()
    assert (run.workflow_type, run.task_queue, run.close_time) == ("Tally", "tallies", None)
    assert await run.memo_value("limit", type_hint=Decimal) == 5
    assert await run.memo_value("absent", None) is None
    assert run.typed_search_attributes[SHOP] == "Quay"
    assert await run.static_summary() == "Till"


async def test_lists_page_and_counts_group(client, tally):
    for number in range(5):
        await client.execute_workflow(Double.run, Decimal(number), id=f"double-{number}", task_queue="tallies")

    ids = [run.id async for run in client.list_workflows("WorkflowType = 'Double'", page_size=2)]
    assert sorted(ids) == [f"double-{number}" for number in range(5)]
    assert len([run async for run in client.list_workflows(page_size=2, limit=3)]) == 3
    groups = (await client.count_workflows("GROUP BY ExecutionStatus")).groups
    assert {group.group_values[0]: group.count for group in groups} == {"Completed": 5, "Running": 1}


async def test_following_a_history_gives_each_event_once(tally):
    followed = []
    async for event in tally.fetch_history_events(wait_new_event=True, page_size=2):
        followed.append(event)
        if event.event_id == 1:
            await tally.signal(Tally.end)
    assert followed[-1].HasField("workflow_execution_completed_event_attributes")
    assert followed == list((await tally.fetch_history()).events)


async def test_interceptors_see_a_call_in_their_order(client):
    class Suffix(Interceptor):
        def __init__(self, suffix):
            self.suffix = suffix

        def intercept_client(self, next):
            suffix = self.suffix

            class Outbound(OutboundInterceptor):
                async def start_workflow(self, input):
                    input.id += suffix
                    return await super().start_workflow(input)

            return Outbound(next)

    intercepted = Client(**client.config() | {"interceptors": [Suffix("-1"), Suffix("-2")]})
    assert (await intercepted.start_workflow(Tally.run, Decimal(1), **TALLY)).id == "tally-1-2"


@pytest.mark.parametrize(
    ("arg", "options", "error", "cause"),
    [
        (1, {"task_queue": ""}, RPCError, r"(?i)task.?queue"),
        (1, {"id": ""}, RPCError, r"(?i)workflow.?id"),
        (1, {"args": [2]}, ValueError, "not both"),
        (1, {"task_que": "tallies"}, TypeError, "task_que"),
        (1, {"id": 5}, TypeError, "id must be a string"),
        (1, {"run_timeout": 5}, TypeError, "run_timeout must be a timedelta"),
        (UNSET, {"args": "abc"}, TypeError, "no list of arguments"),
        (float("inf"), {}, ConversionError, "infinity"),
        ("x" * 3_000_000, {}, RPCError, "exceeds limit"),
    ],
    ids=["queue", "no id", "arg and args", "misspelt", "id", "timeout", "args", "lossy value", "oversized payload"],
)
async def test_a_bad_start_names_its_cause_and_starts_nothing(client, arg, options, error, cause):
    with pytest.raises(error, match=cause):
        await client.start_workflow("Tally", arg, **TALLY | options)
    assert (await client.count_workflows()).count == 0


async def test_an_unknown_namespace_is_named(client):
    with pytest.raises(RPCError, match="nowhere") as refused:
        await Client(client.service_client, namespace="nowhere").count_workflows()
    assert refused.value.status == RPCStatusCode.NOT_FOUND
