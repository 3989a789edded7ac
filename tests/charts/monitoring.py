"""The chart's alert rules and dashboard, as queries."""

import json
from pathlib import Path

import yaml

FOLDER = Path(__file__).parents[2] / "charts/perdure/monitoring"
ALERTS = FOLDER / "alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())

_VARIABLES = {"$namespace": ".+", "$task_queue": ".+", "$__rate_interval": "1m"}


def panel_queries():
    """As Grafana sends them when everything is selected."""
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            query = target["expr"]
            for variable, value in _VARIABLES.items():
                query = query.replace(variable, value)
            yield query
