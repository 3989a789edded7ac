"""The status of a WorkflowDeployment, from its Deployment and its pods. No I/O."""

from collections.abc import Iterable, Iterator

from perdure_operator.controllers.kube.client import Body
from perdure_operator.controllers.resources.base import Condition
from perdure_operator.controllers.resources.workflow_deployment import WorkflowDeploymentStatus

_STARTING = {"ContainerCreating", "PodInitializing"}
_PULLING = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}


def worker_status(deployment: Body, pods: Iterable[Body]) -> WorkflowDeploymentStatus:
    return WorkflowDeploymentStatus(
        replicas=deployment["spec"]["replicas"],
        ready_replicas=deployment.get("status", {}).get("readyReplicas", 0),
        conditions=[_readiness(deployment, pods)],
    )


def _readiness(deployment: Body, pods: Iterable[Body]) -> Condition:
    wanted, status = deployment["spec"]["replicas"], deployment.get("status", {})
    if wanted == 0:
        return Condition.of("Ready", True, "ScaledToZero", "No pod is needed. One starts when a task is waiting.")
    ready, updated = status.get("readyReplicas", 0), status.get("updatedReplicas", 0)
    counts = f"Pods: {ready} ready and {updated} up to date, of {wanted} wanted."
    is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    if is_current and ready >= wanted and updated == status["replicas"]:
        return Condition.of("Ready", True, "PodsReady", counts)
    for condition in status.get("conditions", ()) if is_current else ():
        if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
            return Condition.trouble("Ready", "PodsRefused", condition["message"])
    troubles = (trouble for pod in pods if "deletionTimestamp" not in pod["metadata"] for trouble in _troubles(pod))
    return next(troubles, Condition.of("Ready", False, "WaitingForPods", counts))


def _troubles(pod: Body) -> Iterator[Condition]:
    name, status = pod["metadata"]["name"], pod.get("status", {})
    for condition in status.get("conditions", ()):
        if condition.get("reason") == "Unschedulable":
            yield Condition.trouble("Ready", "Unschedulable", f"Pod {name}: {condition.get('message')}")
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        subject = f"Container {container['name']} of pod {name}"
        state = container["state"]
        waiting = state.get("waiting", {})
        exit_code = state.get("terminated", {}).get("exitCode")
        if waiting.get("reason") == "CrashLoopBackOff" or exit_code:
            remedy = f"kubectl logs {name} -c {container['name']}"
            yield Condition.trouble("Ready", "Crashing", f"{subject} keeps ending. See `{remedy}`.")
        elif waiting.get("reason") in _PULLING:
            yield Condition.trouble("Ready", "CannotPullImage", f"{subject} cannot pull {container['image']}.")
        elif waiting and waiting.get("reason") not in _STARTING:
            yield Condition.trouble("Ready", "CannotStart", f"{subject} cannot start: {waiting.get('message')}")
