import pytest

from perdure_operator.controllers.deployments.scaling import Claim, plan_scale
from perdure_operator.controllers.resources.workflow_deployment import Scaling

# Settings, the pods at first, and at each second the tasks and the pods that follow.
# By default a pod takes 20 tasks and stays 60 s.
SCRIPTS = {
    "one task wakes one pod": ({}, 0, [(0, 0, 0), (1, 1, 1)]),
    "a burst is met in one step": ({}, 0, [(0, 101, 6)]),
    "the maximum holds": ({}, 0, [(0, 10_000, 10)]),
    "the minimum holds": ({"minReplicas": 2}, 0, [(0, 0, 2), (1, 60, 3), (2, 0, 3), (62, 0, 2)]),
    "the delay runs from the end of the need": (
        {},
        0,
        [(0, 1, 1), (99, 0, 1), (158, 0, 1), (159, 0, 0)],
    ),
    "bursts within the delay do not flap": (
        {},
        0,
        [(0, 60, 3), (1, 0, 3), (50, 60, 3), (51, 0, 3), (110, 0, 3), (111, 0, 0)],
    ),
    "each peak expires in its turn": (
        {},
        0,
        [(0, 100, 5), (10, 40, 5), (30, 0, 5), (70, 0, 2), (90, 0, 0)],
    ),
    "a lowered maximum needs no delay": ({"maxReplicas": 2}, 5, [(0, 0, 2)]),
    "a restart begins the delay afresh": ({}, 4, [(500, 0, 4), (559, 0, 4), (560, 0, 0)]),
}


@pytest.mark.parametrize(("settings", "replicas", "script"), SCRIPTS.values(), ids=SCRIPTS)
def test_pods_follow_the_load(settings, replicas, script):
    scaling, demands = Scaling(**settings), {}
    for second, tasks, expected in script:
        plan = plan_scale(scaling, {"v": Claim(tasks, scaling.min_replicas, replicas)}, demands, second)
        replicas, demands = plan.replicas["v"], plan.demands
        assert replicas == expected, f"at second {second}"


SHARES = {
    "each gets what it needs": ([Claim(21, 0, 0), Claim(60, 0, 0)], [2, 3]),
    "the maximum is shared": ([Claim(100, 0, 0), Claim(10_000, 0, 0)], [3, 7]),
    "one task gets a pod at no one's cost": ([Claim(1, 0, 0), Claim(10_000, 0, 0)], [1, 10]),
    "and so does a trial": ([Claim(0, 10, 10), Claim(0, 1, 0)], [10, 1]),
    "a last pod stays for the delay": ([Claim(0, 0, 1), Claim(10_000, 0, 0)], [1, 10]),
    "idle pods give way to work": ([Claim(0, 0, 10), Claim(140, 0, 0)], [4, 7]),
}


@pytest.mark.parametrize(("claims", "replicas"), SHARES.values(), ids=SHARES)
def test_versions_share_the_maximum(claims, replicas):
    plan = plan_scale(Scaling(), dict(zip(("old", "new"), claims, strict=True)), {}, 0)
    assert [plan.replicas["old"], plan.replicas["new"]] == replicas


def test_a_plan_says_when_time_alone_changes_it():
    busy = plan_scale(Scaling(), {"v": Claim(1, 0, 0)}, {}, 0)
    idle = plan_scale(Scaling(), {"v": Claim(0, 0, 1)}, busy.demands, 5)
    later = plan_scale(Scaling(), {"v": Claim(0, 0, 1)}, idle.demands, 25)
    assert [plan.recheck_seconds for plan in (busy, idle, later)] == [None, 60, 40]
