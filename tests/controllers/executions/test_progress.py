from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse

from perdure.stream.extensions import QueueLimits, QueueLoad
from perdure_operator.controllers.executions.following import Sighting
from perdure_operator.controllers.executions.progress import progress
from perdure_operator.controllers.starting import json_payload
from perdure_operator.narration.story import Story

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
LATER = NOON + timedelta(minutes=5)
DECLINED = {"message": "card 4242", "application_failure_info": {"type": "Declined"}}

DEBIT = (
    "activity_task_scheduled",
    {"activity_id": "1", "activity_type": {"name": "debit"}, "task_queue": {"name": "pay"}},
)
TIMER = ("timer_started", {"timer_id": "1", "start_to_fire_timeout": timedelta(minutes=5)})
BUG = ("workflow_task_failed", {"failure": DECLINED})


def status_of(events=(), run=(), load=None, **options):
    story = Story()
    for number, (kind, attributes) in enumerate(events, 1):
        details = {"event_type": f"EVENT_TYPE_{kind.upper()}", f"{kind}_event_attributes": attributes}
        story.add(HistoryEvent(event_id=number, event_time=NOON, **details))
    described = DescribeWorkflowExecutionResponse(workflow_execution_info={"task_queue": "orders"}, **dict(run))
    return progress(Sighting(described, story), {"pay": load or QueueLoad()}, NOON, **options).status


def debit(**state):
    options = {"task_queue": {"name": "pay"}}
    return {"pending_activities": [{"activity_type": {"name": "debit"}, "activity_options": options, **state}]}


def completed(payload):
    return ("workflow_execution_completed", {"result": {"payloads": [payload]}})


RETRYING = debit(attempt=2, maximum_attempts=3, next_attempt_schedule_time=LATER, last_failure=DECLINED)

WAITS = {
    "a signal or an update": ([TIMER, ("timer_fired", {"timer_id": "1"})], {}),
    "a timer that fires at 2030-01-01T12:05:00Z": ([TIMER], {}),
    "the workflow's next step, in queue orders, which no worker serves": (
        [],
        {"pending_workflow_task": {"attempt": 1}},
    ),
    "a fix to the workflow's code (last error: Declined: card 4242)": ([BUG], {}),
    "the workflow's next step, which a worker is running": (
        [("workflow_task_failed", {"failure": {"reset_workflow_failure_info": {}}})],
        {"pending_workflow_task": {"state": "PENDING_WORKFLOW_TASK_STATE_STARTED"}},
    ),
    "activity debit, in queue pay": ([DEBIT], debit(), QueueLoad(workers=("a",))),
    "activity debit, in queue pay, which is paused": ([DEBIT], debit(), QueueLoad(limits=QueueLimits(paused=True))),
    "activity debit, in queue pay, which is at its limit": ([DEBIT], debit(), QueueLoad(held=1)),
    "activity debit, running on pod-a": (
        [DEBIT],
        debit(state="PENDING_ACTIVITY_STATE_STARTED", last_worker_identity="pod-a"),
    ),
    "activity debit, attempt 2 of 3, due at 2030-01-01T12:05:00Z (last error: Declined: card 4242)": (
        [DEBIT],
        RETRYING,
    ),
    "child workflow 0 (Ship); child workflow 1 (Ship); child workflow 2 (Ship); and 97 more": (
        [],
        {"pending_children": [{"workflow_id": str(number), "workflow_type_name": "Ship"} for number in range(100)]},
    ),
}


@pytest.mark.parametrize("words", WAITS)
def test_what_a_run_waits_for(words):
    assert status_of(*WAITS[words]).waiting_on == words


RESULTS = {
    '{"sku":"é"}': json_payload({"sku": "é"}),
    "null": Payload(metadata={"encoding": b"binary/null"}),
    "(3 bytes of binary/encrypted)": Payload(metadata={"encoding": b"binary/encrypted"}, data=b"\xff\x00\xff"),
}


@pytest.mark.parametrize("text", RESULTS)
def test_results(text):
    status = status_of([completed(RESULTS[text])])
    assert (status.phase, status.result) == ("Completed", text)
    assert {each.type: each.status for each in status.conditions} == {
        "Progressing": "False",
        "Completed": "True",
        "Failed": "False",
    }


def test_a_long_result_is_cut_between_characters():
    result = status_of([completed(json_payload("€" * 5000))]).result
    assert 4093 < len(result.encode()) <= 4096
    assert result.endswith("€... (15002 bytes in all)")


def test_a_failure_cannot_steer_a_terminal():
    failed = ("workflow_execution_failed", {"failure": {"message": "a\n\x1b[2J", "cause": DECLINED}})
    assert status_of([failed]).failure == r"a\n\x1b[2J: Declined: card 4242"


@pytest.mark.parametrize(("name", "detail"), [("core_local_activity", "data"), ("perdure.local_activity.v1", "note")])
def test_recent_history_names_each_step_and_is_bounded(name, detail):
    marker = {"marker_name": name, "details": {detail: {"payloads": [json_payload({"activity_type": "end"})]}}}
    done = ("activity_task_completed", {"scheduled_event_id": 1})
    steps = status_of(
        [DEBIT, *[TIMER] * 50, done, ("workflow_task_scheduled", {}), ("marker_recorded", marker)]
    ).recent_history
    assert len(steps) == 20
    assert steps[-2:] == [
        "2030-01-01T12:00:00Z ActivityTaskCompleted debit",
        "2030-01-01T12:00:00Z MarkerRecorded end (local activity)",
    ]


@pytest.mark.parametrize(
    "events",
    [[DEBIT], [BUG], [completed(json_payload("card 4242"))], [("workflow_execution_failed", {"failure": DECLINED})]],
)
def test_neither_a_mirror_nor_an_event_quotes_a_payload(events):
    whole = status_of(events, RETRYING)
    assert "4242" in whole.model_dump_json()
    assert "4242" not in whole.conditions[0].message
    assert "4242" not in status_of(events, RETRYING, shows_payloads=False).model_dump_json()
