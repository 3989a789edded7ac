from decimal import Decimal

import pytest

from perdure.client import AsyncActivityCancelledError, WorkflowFailureError
from perdure.exceptions import ApplicationError, CancelledError
from tests.sdk.client.tally import TALLY, Survey, Tally


@pytest.fixture
async def survey(client):
    tally = await client.start_workflow(Tally.run, Decimal(0), **TALLY)
    survey = await client.start_workflow(Survey.run, id="survey", task_queue="tallies")
    await tally.result()
    return survey


@pytest.fixture
def question(client, survey):
    return client.get_async_activity_handle(workflow_id="survey", activity_id="question")


async def test_completing(survey, question):
    await question.complete(Decimal(42))
    assert await survey.result() == 42


async def test_failing(survey, question):
    await question.fail(ApplicationError("Nobody knows."))
    with pytest.raises(WorkflowFailureError) as ended:
        await survey.result()
    assert ended.value.cause.cause.message == "Nobody knows."


async def test_a_heartbeat_leaves_its_details_and_hears_of_cancellation(survey, question):
    await question.heartbeat("thinking")
    [pending] = (await survey.describe()).raw_description.pending_activities
    assert pending.heartbeat_details.payloads[0].data == b'"thinking"'

    await survey.cancel()
    async for event in survey.fetch_history_events(wait_new_event=True):
        if event.HasField("activity_task_cancel_requested_event_attributes"):
            break
    with pytest.raises(AsyncActivityCancelledError):
        await question.heartbeat()
    await question.report_cancellation()
    with pytest.raises(WorkflowFailureError) as ended:
        await survey.result()
    assert isinstance(ended.value.cause, CancelledError)


@pytest.mark.parametrize("names", [{}, {"workflow_id": "survey"}, {"task_token": b"token", "activity_id": "question"}])
def test_an_activity_is_named_in_exactly_one_way(client, names):
    with pytest.raises(ValueError, match="either by task_token"):
        client.get_async_activity_handle(**names)
