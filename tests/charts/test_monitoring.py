"""The alert rules, the dashboard and the manual name what a server, a replica and a worker really export."""

import re
from contextlib import suppress
from pathlib import Path
from unittest.mock import AsyncMock

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from perdure import workflow
from perdure.client import Client
from perdure.service import RPCError
from perdure.worker import Worker
from perdure_operator.controllers import metrics
from perdure_operator.controllers.kube.client import Key
from perdure_operator.stores.configmaps import Budget, ConfigMapStore
from perdure_operator.stores.histories import History
from tests.charts.monitoring import DASHBOARD, RULES, panel_queries
from tests.sdk.worker.stage import MINUTE, echo

METRIC = re.compile(r"perdure_\w+")
LABELS = re.compile(r"(\w+)(?:!?=|=~)\"|by \((.*?)\)|\$labels\.(\w+)")
OF_THE_TARGET = {"instance", "pod", "namespace"}
SHOP = History.new("shop")


@workflow.defn
class Order:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(echo, "x", **MINUTE)


@pytest.fixture
async def page(server):
    """One process plays all three parts, so one page has all their metrics."""
    store = ConfigMapStore(AsyncMock(), "perdure", Budget())
    store.ledger.weigh(SHOP.name, 1000)
    client = await Client.connect(server.url)
    with metrics.exported(store), metrics.leading():
        metrics.note_scaling(Key("shop", "orders"), 0, 2, 10)
        async with Worker(client, task_queue="q", workflows=[Order], activities=[echo], max_cached_workflows=0):
            await client.execute_workflow(Order.run, id="order", task_queue="q")
            with suppress(RPCError):
                await client.get_workflow_handle("none").describe()
            async with aiohttp.request("GET", f"{server.url}/metrics") as response:
                yield await response.text()
    await client.close()
    await store.close()


async def test_every_metric_and_label_that_an_alert_or_a_panel_names_exists(page):
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    exported = {sample.name: sample.labels.keys() for sample in samples}
    alerts = [f"{rule['expr']} {rule['annotations']}" for rule in RULES]
    for query in [*alerts, *panel_queries(), *(each["query"] for each in DASHBOARD["templating"]["list"][1:])]:
        names = set(METRIC.findall(query))
        assert names and names <= exported.keys(), query
        labels = {label for groups in LABELS.findall(query) for label in re.findall(r"\w+", " ".join(groups))}
        assert labels - OF_THE_TARGET <= {label for name in names for label in exported[name]}, query


async def test_the_manual_lists_every_metric_and_alert_and_no_other(page):
    manual = (Path(__file__).parents[2] / "docs/observability.md").read_text()
    assert set(re.findall(r"`(perdure_\w+)`", manual)) == set(re.findall(r"# TYPE (perdure_\w+)", page))
    assert set(re.findall(r"`(Perdure[A-Z]\w+)`", manual)) == {rule["alert"] for rule in RULES}


async def test_no_metric_gives_away_the_id_that_proves_a_claim_to_history(page):
    assert 'perdure_store_used_bytes{namespace="shop"} 1000.0' in page
    assert SHOP.id not in page
