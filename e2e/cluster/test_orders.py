"""The example, as docs/deploying.md takes a user through it."""

import json

import pytest
import yaml

from e2e.cluster.installation import ORDERS_IMAGE, ROOT
from e2e.cluster.kubectl import eventually

pytestmark = pytest.mark.core

ORDER = "workflowexecution/order-1042"
RECEIPT = {
    "total": "57.98",
    "payment": "bank/order-1042",
    "reservation": "warehouse/order-1042",
    "shipment": "carrier/order-1042",
}


def example():
    text = (ROOT / "examples/orders/kubernetes.yaml").read_text().replace("perdure-orders:dev", ORDERS_IMAGE)
    return {f"{body['kind']}/{body['metadata']['name']}": body for body in yaml.safe_load_all(text)}


def container(manifests, name):
    return manifests[f"WorkflowDeployment/{name}"]["spec"]["template"]["spec"]["containers"][0]


def wait_for_the_receipt(namespace):
    namespace.kubectl("wait", ORDER, "--for=condition=Completed", "--timeout=90s")
    assert json.loads(namespace.status(ORDER)["result"]) == RECEIPT


def test_pods_rise_from_zero_for_an_order_and_go_again(namespace):
    namespace.apply(*example().values())
    wait_for_the_receipt(namespace)

    described = namespace.kubectl("describe", ORDER)
    assert "carrier/order-1042" in described
    for activity in ("debit_payment", "reserve_inventory", "ship_goods"):
        assert f"ActivityTaskCompleted {activity}" in described
    assert "complete_order (local activity)" in described
    eventually(lambda: not namespace.all("pods"))


def test_deleting_the_operators_pods_in_mid_run_loses_nothing(installation, namespace):
    manifests = example()
    container(manifests, "inventory")["env"] = [{"name": "ORDERS_LATENCY_SECONDS", "value": "4"}]
    for name in ("payments", "inventory"):  # They stay, and with them their logs.
        manifests[f"WorkflowDeployment/{name}"]["spec"]["scaling"]["minReplicas"] = 1
    namespace.apply(*manifests.values())
    run_id = namespace.waiting_on(ORDER, "activity reserve_inventory, running")["runId"]

    installation.delete_pods()
    wait_for_the_receipt(namespace)
    assert namespace.status(ORDER)["runId"] == run_id
    log = namespace.kubectl("logs", "--selector=perdure.dev/workflow-deployment", "--tail=-1")
    assert (log.count("bank: debit"), log.count("warehouse: reserve")) == (1, 1)


def test_the_official_sdk_finds_everything_in_its_pods_environment(namespace):
    manifests = example()
    container(manifests, "orders").update(command=["python", "-m", "orders.official"], args=[])
    namespace.apply(manifests["WorkflowDeployment/orders"], manifests["WorkflowExecution/order-1042"])
    wait_for_the_receipt(namespace)
