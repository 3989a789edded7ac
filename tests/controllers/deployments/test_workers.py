import pytest

from perdure_operator.controllers.controller import Addresses
from perdure_operator.controllers.deployments.workers import OWNER_LABEL, environment, owns, render
from perdure_operator.controllers.resources.workflow_deployment import WorkflowDeployment
from tests.controllers.objects import body


def workers(**container):
    pod = {"containers": [{"name": "worker", "image": "orders:1", **container}], "nodeSelector": {"disk": "ssd"}}
    return WorkflowDeployment.model_validate(body(spec={"taskQueues": ["orders"], "template": {"spec": pod}}))


def reference(kind="WorkflowDeployment", name="orders", api_version="perdure.dev/v1alpha1"):
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": "before-the-restore", "controller": True}


def test_pods_learn_where_to_connect_and_what_to_serve():
    assert environment("shop", ["a,b", "c"], Addresses("http://perdure:8233", "perdure:7233")) == {
        "PERDURE_ADDRESS": "http://perdure:8233",
        "PERDURE_NAMESPACE": "shop",
        "PERDURE_TASK_QUEUES": '["a,b", "c"]',
        "TEMPORAL_ADDRESS": "perdure:7233",
        "TEMPORAL_NAMESPACE": "shop",
        "TEMPORAL_TASK_QUEUE": "a,b",
    }


def test_the_template_stays_as_written_but_for_our_variables():
    theirs = [{"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "C", "value": "$(A)"}]
    resource = workers(env=theirs, securityContext={"runAsUser": 0})
    pod = render(resource, {"A": "$(HOME)", "B": "ours"}, 1, None)["spec"]["template"]["spec"]
    variables = [{"name": "A", "value": "$$(HOME)"}, *theirs]
    assert pod == {
        "containers": [{"name": "worker", "image": "orders:1", "env": variables, "securityContext": {"runAsUser": 0}}],
        "nodeSelector": {"disk": "ssd"},
    }


def test_a_rollout_restart_and_other_metadata_survive():
    live = render(workers(), {}, 1, None)
    live["metadata"]["labels"]["team"] = "payments"
    live["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] = "noon"
    assert render(workers(), {}, 1, live) == live


OWNERSHIP = {
    "ours": ({"ownerReferences": [reference()]}, True),
    "restored without references": ({"labels": {OWNER_LABEL: "orders"}}, True),
    "a stranger's": ({}, False),
    "another's of our kind": ({"ownerReferences": [reference(name="other")]}, False),
    "labelled, but controlled by another": (
        {"labels": {OWNER_LABEL: "orders"}, "ownerReferences": [reference(api_version="example.com/v1")]},
        False,
    ),
}


@pytest.mark.parametrize(("metadata", "is_ours"), OWNERSHIP.values(), ids=OWNERSHIP)
def test_ownership(metadata, is_ours):
    assert owns(workers().metadata, {"metadata": metadata}) is is_ours
