"""A real Prometheus, which must be on PATH, scrapes the replicas with the settings of the chart's ServiceMonitor."""

import json
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from e2e.cluster.installation import RELEASE, ROOT
from e2e.cluster.kubectl import eventually, run
from e2e.cluster.manifests import code, deployment, execution
from tests.charts.monitoring import DASHBOARD, panel_queries

WORKER = {
    "env": [{"name": "PERDURE_METRICS_PORT", "value": "9090"}],
    "ports": [{"name": "metrics", "containerPort": 9090}],
}


@pytest.fixture
def objects(installation):
    """What the chart adds, by kind. This cluster has no Prometheus Operator to give them to."""
    parts = ",".join(f"monitoring.{part}=true" for part in ("serviceMonitor", "workerMonitor", "alerts", "dashboard"))
    only = "--show-only=templates/monitoring.yaml"
    rendered = installation.helm("template", RELEASE, ROOT / "charts/perdure", only, f"--set={parts}")
    return {body["kind"]: body for body in yaml.safe_load_all(rendered)}


@pytest.fixture
def token(namespace):
    """Like the one in a Prometheus pod: for the API server, and with the right to get /metrics."""
    name = namespace.name
    namespace.kubectl("create", "serviceaccount", "prometheus")
    run("kubectl", "create", "clusterrole", name, "--verb=get", "--non-resource-url=/metrics")
    run("kubectl", "create", "clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount={name}:prometheus")
    yield namespace.kubectl("create", "token", "prometheus").strip()
    run("kubectl", "delete", "clusterrole,clusterrolebinding", name)


@contextmanager
def prometheus(installation, objects, token, folder):
    """Gives a function that makes a query."""
    monitor = objects["ServiceMonitor"]["spec"]
    (endpoint,) = monitor["endpoints"]
    service = installation.get("service/perdure")
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert {port["name"]: port["port"] for port in service["spec"]["ports"]}[endpoint["port"]] == 8233
    source = endpoint["tlsConfig"]["ca"]["configMap"]
    (folder / "ca.crt").write_text(installation.get(f"configmap/{source['name']}")["data"][source["key"]])
    (folder / "rules.yaml").write_text(json.dumps(objects["PrometheusRule"]["spec"]))

    with ExitStack() as stack:
        urls = {pod: stack.enter_context(installation.forwarded(f"pod/{pod}"))[0] for pod in installation.replicas()}
        job = {
            "job_name": "perdure",
            "scheme": endpoint["scheme"],
            "honor_labels": endpoint["honorLabels"],
            "authorization": {"credentials": token},
            "tls_config": {"ca_file": "ca.crt", "server_name": endpoint["tlsConfig"]["serverName"]},
            "static_configs": [
                {"targets": [url.removeprefix("https://")], "labels": {"namespace": installation.name, "pod": pod}}
                for pod, url in urls.items()
            ],
        }
        settings = {"scrape_interval": "2s", "evaluation_interval": "2s"}
        config = {"global": settings, "rule_files": ["rules.yaml"], "scrape_configs": [job]}
        (folder / "config.yaml").write_text(json.dumps(config))
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        options = ["--config.file=config.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        stack.callback(stack.enter_context(subprocess.Popen(["prometheus", *options], cwd=folder)).terminate)

        def query(expression):
            try:
                with urlopen(f"http://{address}/api/v1/query?{urlencode({'query': expression})}") as response:
                    return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]
            except URLError:  # It is starting.
                return []

        yield query


def test_a_run_shows_in_prometheus_and_in_the_logs(installation, namespace, objects, token, tmp_path):
    assert json.loads(objects["ConfigMap"]["data"]["perdure.json"]) == DASHBOARD
    namespace.apply(code(), deployment(container=WORKER), execution("order", "Echo", "hello"))
    namespace.status("wfe/order", result='"hello"')

    with prometheus(installation, objects, token, tmp_path) as query:
        eventually(lambda: query("sum(up)") == [2])
        ours = f'namespace="{namespace.name}"'
        owner = installation.owner_of(namespace)
        assert query(f'perdure_namespace_serving{{{ours}, pod="{owner}"}}') == [1]
        assert query("sum(perdure_controllers_leader)") == [1]
        assert query(f'perdure_run_seconds_count{{{ours}, workflow_type="Echo", outcome="completed"}}') == [1]
        assert query(f'perdure_scaling_decisions_total{{{ours}, deployment="work", direction="up"}}')[0] >= 1
        assert query(f"max(perdure_store_used_bytes{{{ours}}})")[0] > 0
        for panel in panel_queries():
            if not any(word in panel for word in ("perdure_worker_", "failed", "refused")):
                eventually(lambda panel=panel: query(panel), seconds=20)
        eventually(lambda: not query("ALERTS"), seconds=20)

    monitor = objects["PodMonitor"]["spec"]
    (pod,) = namespace.all("pods", f"--selector={monitor['selector']['matchExpressions'][0]['key']}")
    name = pod["metadata"]["name"]
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    port = ports[monitor["podMetricsEndpoints"][0]["port"]]
    page = run("kubectl", "get", "--raw", f"/api/v1/namespaces/{namespace.name}/pods/{name}:{port}/proxy/metrics")
    assert 'workflow_task_seconds_count{outcome="completed",task_queue="work",workflow_type="Echo"}' in page

    assert "Serving work" in json.loads(namespace.kubectl("logs", name).splitlines()[0])["message"]
    assert any(json.loads(line).get("namespace") == namespace.name for line in installation.logs().splitlines())
