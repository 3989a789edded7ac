from datetime import timedelta
from decimal import Decimal

import pytest

from perdure.client import WorkflowFailureError
from perdure.exceptions import ApplicationError, CancelledError
from perdure.testing import mock_activity
from perdure.worker import Worker

from . import activities
from .activities import Invoice
from .workflows import Plan, Subscription

PRICE = Decimal("9.99")


@pytest.fixture
def charge():
    return mock_activity(activities.charge)


@pytest.fixture
def close_account():
    return mock_activity(activities.close_account)


@pytest.fixture
async def subscription(workflow_env, charge, close_account):
    served = [activities.onboard, activities.upgrade, charge, close_account]
    async with Worker(workflow_env.client, task_queue="subscriptions", workflows=[Subscription], activities=served):
        yield await workflow_env.client.start_workflow(
            Subscription.run, Plan("customer-7", PRICE), id="customer-7", task_queue="subscriptions"
        )


async def test_the_trial_is_free(workflow_env, subscription, charge):
    await workflow_env.sleep(timedelta(days=59))
    charge.assert_not_awaited()

    await workflow_env.sleep(timedelta(days=1))
    charge.assert_awaited_once_with(Invoice("customer-7", 1, PRICE))


async def test_three_years_of_billing(workflow_env, subscription, charge, close_account):
    await workflow_env.sleep(timedelta(days=3 * 365))

    assert [call.args[0].number for call in charge.await_args_list] == list(range(1, 36))
    assert (await workflow_env.client.count_workflows("WorkflowId = 'customer-7'")).count == 3
    close_account.assert_not_awaited()


@pytest.mark.parametrize(("days", "invoices"), [(10, 0), (100, 2), (500, 15)])
async def test_cancelling_closes_the_account(workflow_env, subscription, charge, close_account, days, invoices):
    await workflow_env.sleep(timedelta(days=days))
    await subscription.cancel()

    with pytest.raises(WorkflowFailureError) as ended:
        await subscription.result()
    assert isinstance(ended.value.cause, CancelledError)
    assert charge.await_count == invoices
    close_account.assert_awaited_once_with("customer-7")


async def test_a_refused_card_ends_it_and_an_outage_does_not(subscription, charge, close_account):
    charge.side_effect = [None, ConnectionError(), None, ApplicationError("The card has expired.", non_retryable=True)]

    with pytest.raises(WorkflowFailureError) as ended:
        await subscription.result()
    assert ended.value.cause.cause.message == "The card has expired."
    assert [call.args[0].number for call in charge.await_args_list] == [1, 2, 2, 3]
    close_account.assert_awaited_once()
