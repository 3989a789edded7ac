"""What the API server itself refuses, and what kubectl knows of the kinds."""

import pytest

from e2e.cluster.kubectl import CommandFailed
from e2e.cluster.manifests import code, deployment, execution, resource, schedule, task_queue

pytestmark = pytest.mark.core

MALFORMED = [
    (task_queue(maxBacklog=0), "spec.maxBacklog"),
    (task_queue(maxActivitiesPerSecond=0), "spec.maxActivitiesPerSecond"),
    (task_queue(queueName=""), "spec.queueName"),
    (task_queue(pause=True), 'unknown field "spec.pause"'),
    (task_queue(mirrorRuns=501), "spec.mirrorRuns"),
    (resource("WorkflowDeployment", "a", taskQueues=["work"]), "spec.template: Required"),
    (deployment() | {"spec": deployment()["spec"] | {"taskQueues": []}}, "spec.taskQueues"),
    (deployment(container={"image": ""}), "image"),
    (deployment(minReplicas=11), "minReplicas must not exceed maxReplicas"),
    (deployment(scaleDownDelay="a minute"), "must be a duration such as"),
    (deployment("a" * 64), "at most 63 characters"),
    (resource("WorkflowExecution", "a", workflowType="Echo"), "spec.taskQueue: Required"),
    (execution("a", "Echo", timeouts={"run": "-5s"}), "must be a duration such as"),
    (execution("a", "Echo", args={"sku": 1}), "spec.args"),
    (execution("a", "Echo", retryPolicy={"backoffCoefficient": 0.5}), "backoffCoefficient"),
    (schedule("a"), "set either cron or every"),
    (schedule("a", cron="@daily", every="1h"), "set either cron or every"),
    (schedule("a", cron="0 30 2 * * *"), "must be five fields"),
    (schedule("a", cron="TZ=UTC 30 2 * * *"), "must be five fields"),
    (schedule("a", every="1h", timeZone="UTC"), "timeZone applies to cron only"),
    (schedule("a", every="1h", overlap="Queue"), "spec.overlap"),
]

CHANGES = [
    ({"workflowType": "Nap"}, "workflowType cannot change"),
    ({"taskQueue": "other"}, "taskQueue cannot change"),
    ({"workflowId": "other"}, "workflowId cannot change"),
    ({"args": [{"order": {"quantity": 3}}, None]}, "args cannot change"),
    ({"args": []}, "args cannot change"),
    ({"timeouts": {"run": "5s"}}, "timeouts cannot change"),
    ({"retryPolicy": None}, "retryPolicy cannot change"),
    ({"cancel": False}, "a cancellation cannot be taken back"),
]


def test_malformed_resources_are_refused(namespace):
    for manifest, cause in MALFORMED:
        with pytest.raises(CommandFailed, match=cause):
            namespace.apply(manifest)
    assert namespace.all("perdure") == []


def test_what_was_started_cannot_change(namespace):
    namespace.apply(execution("a", "Echo", {"order": {"quantity": 2}}, None, retryPolicy={"maximumAttempts": 2}))
    namespace.patch("wfe/a", cancel=True, ttlAfterFinished="1h")
    for change, cause in CHANGES:
        with pytest.raises(CommandFailed, match=cause):
            namespace.patch("wfe/a", **change)


def test_kubectl_lists_and_explains_every_kind(namespace):
    kinds = task_queue(paused=True), deployment(), execution("a", "Echo"), schedule("a", cron="30 2 * * *")
    namespace.apply(code(), *kinds)
    for name in ("tq/work", "wfd/work", "wfs/a"):
        namespace.kubectl("wait", name, "--for=condition=Ready", "--timeout=60s")
    namespace.waiting_on("wfe/a", "which is paused")

    rows = {line.split(".")[0]: line.split() for line in namespace.kubectl("get", "perdure").splitlines()}
    assert {"work", "Paused"} <= set(rows["taskqueue"])
    assert {"PodsReady", "Complete"} <= set(rows["workflowdeployment"])  # The trial's pod stays for a minute.
    assert {"Echo", "Running", "paused"} <= set(rows["workflowexecution"])
    assert "Active" in rows["workflowschedule"]
    assert "call for one pod" in namespace.kubectl("explain", "wfd.spec.scaling.tasksPerReplica")
