import asyncio
from datetime import timedelta
from uuid import uuid4

import pytest
from prometheus_client import REGISTRY

from perdure import activity, workflow
from perdure.meter import Meter
from perdure.worker import Worker, metrics
from tests.sdk.worker.stage import MINUTE


@pytest.fixture(autouse=True)
def room():
    """Other tests' workers may have used up the process's series."""
    for family in (metrics.activity_seconds, metrics.workflow_task_seconds, metrics.replays):
        family.clear()


@activity.defn
async def charge() -> None:
    activity.metric_meter().create_histogram_timedelta("bank_seconds").record(timedelta(seconds=2), {"bank": "a"})
    if activity.info().attempt == 1:
        raise ValueError("Declined")


@activity.defn
async def hang() -> None:
    await asyncio.Event().wait()


@workflow.defn
class Sale:
    has_stumbled = False

    @workflow.run
    async def run(self) -> None:
        workflow.metric_meter().create_counter("sales").add(3)
        if not Sale.has_stumbled:
            Sale.has_stumbled = True
            raise RuntimeError("A bug")
        await workflow.execute_activity(charge, **MINUTE)

    @workflow.query
    def glance(self) -> None:
        workflow.metric_meter().create_counter("glances").add(1)


@workflow.defn
class Hanging:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(hang, **MINUTE)


async def test_a_worker_counts_its_work_and_the_users_own_measurements_once(stage):
    queue = uuid4().hex

    def value(name, **labels):
        return REGISTRY.get_sample_value(name, {"task_queue": queue, **labels})

    async with Worker(stage.client, task_queue=queue, workflows=[Sale], activities=[charge], max_cached_workflows=0):
        await stage.client.execute_workflow(Sale.run, id="sale", task_queue=queue)
        await stage.client.get_workflow_handle("sale").query(Sale.glance)
    for outcome, attempts, tasks in ("completed", 1, 2), ("failed", 1, 1):
        assert value("perdure_worker_activity_seconds_count", activity_type="charge", outcome=outcome) == attempts
        assert value("perdure_worker_workflow_task_seconds_count", workflow_type="Sale", outcome=outcome) == tasks
    assert value("perdure_worker_replays_total", workflow_type="Sale") == 2
    assert value("sales_total", workflow_type="Sale") == 3
    assert value("glances_total", workflow_type="Sale") == 1
    assert value("bank_seconds_sum", activity_type="charge", bank="a") == 4


async def test_slots_are_shown_while_a_worker_runs(stage):
    queue = uuid4().hex
    labels = {"task_queue": queue, "kind": "activity"}
    async with Worker(
        stage.client, task_queue=queue, workflows=[Hanging], activities=[hang], max_concurrent_activities=7
    ):
        handle = await stage.client.start_workflow(Hanging.run, id="hanging", task_queue=queue)
        await stage.event(handle, "activity_task_scheduled")
        assert REGISTRY.get_sample_value("perdure_worker_slots", labels) == 7
        assert REGISTRY.get_sample_value("perdure_worker_slots_used", labels) == 1
        assert REGISTRY.get_sample_value("perdure_worker_cached_runs") == 1
    assert REGISTRY.get_sample_value("perdure_worker_slots", labels) is None
    interrupted = {"task_queue": queue, "activity_type": "hang", "outcome": "interrupted"}
    assert REGISTRY.get_sample_value("perdure_worker_activity_seconds_count", interrupted) == 1


def test_a_measurement_that_prometheus_would_refuse_is_refused_where_it_is_made():
    counter = Meter({}).create_counter("refunds")
    with pytest.raises(ValueError, match="cannot be negative"):
        counter.add(-1)
    with pytest.raises(ValueError, match="refunds is a counter"):
        Meter({}).create_gauge("refunds")
