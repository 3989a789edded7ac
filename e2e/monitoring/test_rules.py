"""Prometheus's own `promtool`, which must be on PATH, reads the rules and the dashboard's queries."""

import json
import subprocess

import pytest

from tests.charts.monitoring import ALERTS, RULES, panel_queries

pytestmark = pytest.mark.core

SHOP, ORDERS = 'namespace="shop"', 'namespace="shop", task_queue="orders"'
ATTEMPTS = "perdure_task_attempt_seconds_count"

# An hour of a healthy installation, a value each minute. Prometheus adds `instance`, and `namespace` if there is none.
HEALTHY = {
    'perdure_controllers_leader{instance="a"}': "1x60",
    'perdure_controllers_leader{instance="b"}': "0x60",
    f"perdure_namespace_serving{{{SHOP}}}": "1x58 0 1",
    f'perdure_namespace_reloads_total{{{SHOP}, cause="fault"}}': "0x60",
    f'perdure_commit_seconds_bucket{{{SHOP}, le="1.0"}}': "0+100x60",
    f'perdure_commit_seconds_bucket{{{SHOP}, le="2.5"}}': "0+100x60",
    f'perdure_commit_seconds_bucket{{{SHOP}, le="+Inf"}}': "0+100x60",
    'perdure_store_budget_bytes{instance="a", namespace="perdure-system"}': "100x60",
    'perdure_store_budget_bytes{instance="b", namespace="perdure-system"}': "100x60",
    f'perdure_store_used_bytes{{instance="a", {SHOP}}}': "40x60",
    f'perdure_store_used_bytes{{instance="b", {SHOP}}}': "40x60",
    f"perdure_store_refuses_starts{{{SHOP}}}": "0x60",
    f"perdure_queue_oldest_task_age_seconds{{{ORDERS}}}": "0+60x60",
    f"perdure_queue_held{{{ORDERS}}}": "5x60",
    f'{ATTEMPTS}{{{ORDERS}, kind="workflow", outcome="timed_out"}}': "0x50 1x9",
    f'{ATTEMPTS}{{{ORDERS}, kind="activity", outcome="completed"}}': "0+10x60",
    f'{ATTEMPTS}{{{ORDERS}, kind="activity", outcome="failed"}}': "0+1x60",
}
TROUBLES = {
    "PerdureHasNoLeader": {'perdure_controllers_leader{instance="a"}': "1x40"},
    "PerdureNamespaceNotServed": {f"perdure_namespace_serving{{{SHOP}}}": "1x50 0x9"},
    "PerdureMetAFault": {f'perdure_namespace_reloads_total{{{SHOP}, cause="fault"}}': "0x55 1x4"},
    "PerdureCommitsSlow": {f'perdure_commit_seconds_bucket{{{SHOP}, le="1.0"}}': "0+50x60"},
    "PerdureStoreNearlyFull": {'perdure_store_used_bytes{instance="a", namespace="bank"}': "25x60"},
    "PerdureStoreRefusesStarts": {f"perdure_store_refuses_starts{{{SHOP}}}": "1x60"},
    "PerdureQueueStalled": {f"perdure_queue_held{{{ORDERS}}}": "0x60"},
    "PerdureWorkflowTasksFailing": {
        f'{ATTEMPTS}{{{ORDERS}, kind="workflow", outcome="timed_out"}}': "0x9 1x9 2x9 3x9 4x9 5x10"
    },
    "PerdureActivitiesFailing": {f'{ATTEMPTS}{{{ORDERS}, kind="activity", outcome="failed"}}': "0+20x60"},
}


def promtool(command, document, folder):
    (file := folder / "input.yaml").write_text(json.dumps(document))
    result = subprocess.run(["promtool", command, "rules", file], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("alert", [None, *(rule["alert"] for rule in RULES)])
def test_each_trouble_raises_its_own_alert_and_health_raises_none(alert, tmp_path):
    series = HEALTHY | (TROUBLES[alert] if alert else {})
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "60m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [firing],
    }
    promtool("test", {"rule_files": [str(ALERTS)], "tests": [test]}, tmp_path)


def test_every_panels_query_is_valid(tmp_path):
    rules = [{"record": f"panel{number}", "expr": query} for number, query in enumerate(panel_queries())]
    promtool("check", {"groups": [{"name": "dashboard", "rules": rules}]}, tmp_path)
