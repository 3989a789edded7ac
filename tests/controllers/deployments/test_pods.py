import random
from itertools import count

import pytest

from perdure.stream.extensions import Holder, HolderLoad
from perdure_operator.controllers.deployments.pods import Pod, PodPlan, ended_by, plan_pods
from perdure_operator.engine.times import SECOND

A, B, C = Pod("a"), Pod("b"), Pod("c")
NOW = 100


def holding(pod, running=1, since=0):
    return HolderLoad(Holder("shop", "v1", pod, "worker", "", True), running, int(since * SECOND), False)


def marked(pod, at=0):
    return pod._replace(marked_at=at)


# Wanted, replicas, pods, which are busy, which are drained, and the plan.
CASES = {
    "growth is at once": (5, 1, [A], "", "", PodPlan(5, [], [], [])),
    "an idle pod is drained first": (1, 2, [A, B], "a", "", PodPlan(2, ["b"], [], [])),
    "and marked once the service confirms it": (1, 2, [A, B], "a", "b", PodPlan(2, ["b"], ["b"], [])),
    "unless it took a task meanwhile": (1, 2, [A, B], "ab", "b", PodPlan(2, ["b"], [], [])),
    "then another that is idle goes in its place": (1, 2, [A, B], "b", "b", PodPlan(2, ["a"], [], [])),
    "the mark is given time to be seen": (1, 2, [A, marked(B, 99.75)], "a", "b", PodPlan(2, ["b"], [], (), 0.75)),
    "then the Deployment shrinks": (1, 2, [A, marked(B)], "a", "b", PodPlan(1, ["b"], [], [])),
    "but only by those that are idle": (0, 3, [A, marked(B), C], "ac", "abc", PodPlan(2, ["b", "a", "c"], [], [])),
    "new work reopens a drained pod": (2, 2, [A, B], "", "b", PodPlan(2, [], [], [])),
    "and replaces a marked one": (2, 2, [A, marked(B)], "", "b", PodPlan(2, ["b"], [], ["b"])),
    "a busy pod that is not ready is spared": (
        1,
        2,
        [Pod("a", False), marked(B)],
        "a",
        "b",
        PodPlan(1, ["b"], [], ["b"]),
    ),
    "a busy pod that we cannot see yet stops it all": (0, 1, [], "a", "", PodPlan(1, [], [])),
    "the extra pod of a restart is left to its Deployment": (1, 1, [A, B], "", "", PodPlan(1, [], [], [])),
    "pods that never came need no draining": (0, 3, [], "", "", PodPlan(0, [], [], [])),
}


@pytest.mark.parametrize(("wanted", "replicas", "pods", "busy", "drained", "plan"), CASES.values(), ids=CASES)
def test_which_pod_goes(wanted, replicas, pods, busy, drained, plan):
    assert plan_pods(wanted, replicas, pods, [holding(pod) for pod in busy], set(drained), NOW) == plan


@pytest.mark.parametrize("seed", range(20))
def test_a_replica_set_never_takes_a_busy_pod_and_the_number_settles(seed):
    chance, names = random.Random(seed), map(str, count())
    pods, busy, drained, replicas, wanted = {}, set(), set(), 0, 0

    def remove(name):
        assert name not in busy
        del pods[name]

    def add():
        name = next(names)
        pods[name] = Pod(name, is_ready=False)

    for second in range(300):
        is_calm = second > 280
        if not is_calm and chance.random() < 0.2:
            wanted = chance.randrange(6)
        plan = plan_pods(wanted, replicas, list(pods.values()), [holding(pod) for pod in busy], drained, second)
        # The world moves on between the count and the plan's effect.
        may_work = [name for name in pods if name in busy or name not in drained]
        busy = {name for name in may_work if not is_calm and chance.random() < (0.9 if name in busy else 0.3)}
        for name in plan.delete:
            remove(name)
            add()
        drained, replicas = set(plan.drain), plan.replicas
        while len(pods) > replicas:
            remove(min(pods.values(), key=lambda it: (it.is_ready, it.marked_at is None, -int(it.name))).name)
        for name, pod in pods.items():
            pods[name] = Pod(name, is_calm or chance.random() < 0.8, second if name in plan.mark else pod.marked_at)
        while len(pods) < replicas:
            add()
    assert (len(pods), drained) == (wanted, set())


def container(**states):
    return {"status": {"phase": "Running", "containerStatuses": [{"name": "worker", **states}]}}


ENDED = {"terminated": {"finishedAt": "1970-01-01T00:00:10Z"}}
RESTARTED = container(state={"running": {"startedAt": "1970-01-01T00:00:10Z"}}, lastState=ENDED)
ENDINGS = {
    "it runs": (holding("a"), container(state={"running": {}}), False),
    "the pod is gone": (holding("a"), None, True),
    "the pod was evicted": (holding("a"), {"status": {"phase": "Failed"}}, True),
    "it has exited": (holding("a", since=10.5), container(state=ENDED), True),
    "it waits to restart": (holding("a"), container(state={"waiting": {}}, lastState=ENDED), True),
    "it has restarted": (holding("a", since=9), RESTARTED, True),
    "its successor has the tasks": (holding("a", since=10.5), RESTARTED, False),
    "a sidecar has exited": (holding("a"), container(name="proxy", state=ENDED), False),
    "the kubelet does not know": (holding("a"), container(state={"terminated": {"finishedAt": None}}), False),
}


@pytest.mark.parametrize(("load", "pod", "is_confirmed"), ENDINGS.values(), ids=ENDINGS)
def test_whether_a_container_has_ended(load, pod, is_confirmed):
    assert (load.since_ns < ended_by(load.holder, pod)) is is_confirmed
