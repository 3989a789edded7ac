import pytest

from perdure.client import WorkflowFailureError
from perdure.exceptions import ApplicationError
from perdure.testing import mock_activity
from perdure.worker import Worker

from .activities import PocketCalculator
from .interface import Calculator
from .workflows import Average

pocket = PocketCalculator()


async def average(env, numbers, add=pocket.add):
    async with Worker(env.client, task_queue="calculator", workflows=[Average], activities=[add, pocket.divide]):
        return await env.client.execute_workflow(Average.run, numbers, id="average", task_queue="calculator")


async def test_it_averages(workflow_env):
    assert await average(workflow_env, [1, 2, 6]) == 3


async def test_no_numbers_have_no_average(workflow_env, caplog):
    assert await average(workflow_env, []) is None
    assert "No numbers, so no average" in caplog.text


async def test_a_failed_attempt_is_retried(workflow_env):
    add = mock_activity(Calculator.add, side_effect=[ConnectionError(), ConnectionError(), 9])
    assert await average(workflow_env, [1, 2, 6], add) == 3


async def test_it_gives_up_within_the_hour(workflow_env):
    began = await workflow_env.get_current_time()
    with pytest.raises(WorkflowFailureError):
        await average(workflow_env, [1], mock_activity(Calculator.add, side_effect=ConnectionError))
    assert 55 * 60 < (await workflow_env.get_current_time() - began).total_seconds() < 61 * 60


async def test_the_calculator_refuses_to_divide_by_zero(activity_env):
    with pytest.raises(ApplicationError, match="by zero"):
        await activity_env.run(pocket.divide, 1, 0)
