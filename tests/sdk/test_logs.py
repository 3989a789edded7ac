import io
import json
import logging
import os
import subprocess
import sys
from datetime import datetime

import pytest

from perdure import activity, logs, workflow
from perdure.common import RetryPolicy
from perdure.exceptions import ActivityError
from tests.sdk.worker.stage import MINUTE, QUEUE

library = logging.getLogger("library")


@pytest.fixture
def lines(monkeypatch):
    """Reads back what has been logged as JSON."""
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(logs.JsonFormatter())
    monkeypatch.setattr(logs.ContextLogger, "details_on_message", False)
    logging.root.addHandler(handler)
    yield lambda: [json.loads(line) for line in handler.stream.getvalue().splitlines()]
    logging.root.removeHandler(handler)


@activity.defn
def pack() -> None:
    library.warning("In a thread", extra={"parcel": {7}})


@activity.defn
async def ship() -> None:
    activity.logger.warning("No lorry")
    raise ValueError("Stranded")


@workflow.defn
class Order:
    @workflow.run
    async def run(self) -> None:
        workflow.logger.warning("Sold %d", 3)
        await workflow.execute_local_activity(pack, **MINUTE)
        try:
            await workflow.execute_activity(ship, retry_policy=RetryPolicy(maximum_attempts=1), **MINUTE)
        except ActivityError:
            library.warning("In a workflow")


async def test_every_line_of_a_run_names_it_whichever_logger_writes_it(stage, lines):
    async with stage.worker(Order, activities=[pack, ship]):
        handle = await stage.client.start_workflow(Order.run, id='50%s "off"\n', task_queue=QUEUE)
        await handle.result()
    library.warning("Outside")
    *of_run, outside = lines()
    assert [(line["message"][:19], line.get("activity_type")) for line in of_run] == [
        ("Sold 3", None),
        ("In a thread", "pack"),
        ("No lorry", "ship"),
        ("Completing activity", "ship"),
        ("In a workflow", None),
    ]
    named = {(line["namespace"], line["workflow_id"], line["run_id"]) for line in of_run}
    assert named == {("default", handle.id, handle.result_run_id)}
    assert of_run[1]["parcel"] == "{7}"
    assert of_run[3]["exception"].endswith("ValueError: Stranded")
    assert datetime.fromisoformat(outside.pop("time")).tzinfo
    assert outside == {"level": "WARNING", "logger": "library", "message": "Outside"}


async def test_a_failed_workflow_task_names_its_run_even_if_the_worker_does_not_know_the_type(stage, lines):
    async with stage.worker(Order):
        handle = await stage.client.start_workflow("Unknown", id="order", task_queue=QUEUE)
        await stage.event(handle, "workflow_task_failed")
    assert {"workflow_id": "order", "run_id": handle.result_run_id}.items() <= lines()[0].items()


def test_a_field_cannot_forge_a_line_of_text():
    record = logging.makeLogRecord({"msg": "Paid", "namespace": "shop", "workflow_id": "a\n\x1b[2J b"})
    assert logs.TextFormatter().format(record).endswith(r': Paid namespace=shop workflow_id="a\n\u001b[2J b"')


def test_a_pod_logs_json_and_its_libraries_stay_quiet_at_the_debug_level():
    code = """
import logging
from perdure import logs
logs.configure()
logging.getLogger("kubernetes").debug("A token")
logging.getLogger("perdure_operator.history").debug("Ours")
"""
    variables = os.environ | {"KUBERNETES_SERVICE_HOST": "10.0.0.1", "PERDURE_LOG_LEVEL": "DEBUG"}
    written = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, check=True).stderr
    assert json.loads(written)["message"] == "Ours"


def test_a_mistyped_setting_is_named(monkeypatch):
    monkeypatch.setenv("PERDURE_LOG_FORMAT", "jsno")
    with pytest.raises(ValueError, match="PERDURE_LOG_FORMAT must be one of json, text, not 'jsno'"):
        logs.configure()
