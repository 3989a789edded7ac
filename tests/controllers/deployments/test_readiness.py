import pytest

from perdure_operator.controllers.deployments.readiness import worker_status
from tests.controllers.objects import body

UP = {"replicas": 2, "readyReplicas": 2, "updatedReplicas": 2}
OVER_QUOTA = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}


def pod(**state):
    return body("orders-x", status={"containerStatuses": [{"name": "worker", "image": "orders:9", "state": state}]})


CASES = {
    "none wanted": (0, {}, [], "ScaledToZero", "No pod is needed"),
    "all ready": (2, UP, [], "PodsReady", "2 ready"),
    "an edit not yet seen": (2, UP | {"observedGeneration": 0}, [], "WaitingForPods", "of 2 wanted"),
    "in mid-rollout": (2, UP | {"replicas": 3}, [], "WaitingForPods", "of 2 wanted"),
    "starting": (1, {}, [pod(waiting={"reason": "ContainerCreating"})], "WaitingForPods", "0 ready"),
    "over quota": (1, {"conditions": [OVER_QUOTA]}, [], "PodsRefused", "exceeded quota"),
    "no such image": (1, {}, [pod(waiting={"reason": "ImagePullBackOff"})], "CannotPullImage", "orders:9"),
    "just crashed": (1, {}, [pod(terminated={"exitCode": 1})], "Crashing", "kubectl logs orders-x -c worker"),
    "between crashes": (1, {}, [pod(waiting={"reason": "CrashLoopBackOff"})], "Crashing", "keeps ending"),
    "no such Secret": (1, {}, [pod(waiting={"reason": "Config", "message": "no db"})], "CannotStart", "no db"),
}


@pytest.mark.parametrize(("wanted", "status", "pods", "reason", "words"), CASES.values(), ids=CASES)
def test_readiness(wanted, status, pods, reason, words):
    deployment = body(spec={"replicas": wanted}, status={"observedGeneration": 1} | status)
    [ready] = worker_status(deployment, pods).conditions
    assert ready.reason == reason
    assert words in ready.message
