from decimal import Decimal

import pytest

from perdure.client import WithStartWorkflowOperation, WorkflowUpdateFailedError, WorkflowUpdateStage
from perdure.common import WorkflowIDConflictPolicy
from perdure.exceptions import WorkflowAlreadyStartedError
from tests.sdk.client.tally import TALLY, Tally


@pytest.fixture
async def tally(client):
    return await client.start_workflow(Tally.run, Decimal(10), **TALLY)


def operation(policy=WorkflowIDConflictPolicy.USE_EXISTING):
    return WithStartWorkflowOperation(Tally.run, Decimal(10), **TALLY, id_conflict_policy=policy)


async def test_an_update_with_a_known_id_runs_once(tally):
    for _ in range(2):
        assert await tally.execute_update(Tally.withdraw, Decimal(3), id="rent") == 7
    assert await tally.query(Tally.total) == 7


async def test_a_refused_update_gives_the_validators_reason(tally):
    with pytest.raises(WorkflowUpdateFailedError) as refused:
        await tally.execute_update(Tally.withdraw, Decimal(0))
    assert refused.value.cause.message == "Withdraw a positive amount."


async def test_an_accepted_update_can_be_awaited_from_any_handle(tally):
    update = await tally.start_update(Tally.withdraw, Decimal(15), wait_for_stage=WorkflowUpdateStage.ACCEPTED)
    await tally.signal(Tally.add, Decimal(6))
    assert await update.result() == 1
    assert await tally.get_update_handle_for(Tally.withdraw, update.id).result() == 1


async def test_update_with_start_starts_once_and_updates_each_time(client):
    first, second = operation(), operation()
    for start, left in ((first, 7), (second, 4)):
        assert await client.execute_update_with_start_workflow("withdraw", 3, start_workflow_operation=start) == str(
            left
        )
    assert (await first.workflow_handle()).result_run_id == (await second.workflow_handle()).result_run_id

    with pytest.raises(RuntimeError, match="cannot be reused"):
        await client.execute_update_with_start_workflow("withdraw", 3, start_workflow_operation=first)


async def test_a_refused_start_sends_no_update(client, tally):
    start = operation(WorkflowIDConflictPolicy.FAIL)
    with pytest.raises(WorkflowAlreadyStartedError):
        await client.execute_update_with_start_workflow(Tally.withdraw, Decimal(3), start_workflow_operation=start)
    with pytest.raises(WorkflowAlreadyStartedError):
        await start.workflow_handle()
    assert await tally.query(Tally.total) == 10
