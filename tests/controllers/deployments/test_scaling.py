import pytest

from perdure.stream.extensions import QueueLoad
from perdure_operator.controllers.deployments.scaling import plan_scale
from perdure_operator.controllers.resources.workflow_deployment import Scaling

IDLE = QueueLoad()


def waiting(tasks, held=0):
    return QueueLoad(backlog=tasks, held=held)


# Settings, the pods at first, and at each second the load and the pods that follow.
# By default a pod takes 20 tasks and stays 60 s.
SCRIPTS = {
    "one task wakes one pod": ({}, 0, [(0, IDLE, 0), (1, waiting(1), 1)]),
    "a burst is met in one step": ({}, 0, [(0, waiting(101), 6)]),
    "running tasks count": ({}, 0, [(0, QueueLoad(backlog=15, running=15), 2)]),
    "held tasks do not": ({}, 0, [(0, waiting(500, held=500), 0), (1, waiting(500, held=499), 1)]),
    "the maximum holds": ({}, 0, [(0, waiting(10_000), 10)]),
    "the minimum holds": ({"minReplicas": 2}, 0, [(0, IDLE, 2), (1, waiting(60), 3), (2, IDLE, 3), (62, IDLE, 2)]),
    "the delay runs from the end of the need": (
        {},
        0,
        [(0, waiting(1), 1), (99, IDLE, 1), (158, IDLE, 1), (159, IDLE, 0)],
    ),
    "bursts within the delay do not flap": (
        {},
        0,
        [(0, waiting(60), 3), (1, IDLE, 3), (50, waiting(60), 3), (51, IDLE, 3), (110, IDLE, 3), (111, IDLE, 0)],
    ),
    "each peak expires in its turn": (
        {},
        0,
        [(0, waiting(100), 5), (10, waiting(40), 5), (30, IDLE, 5), (70, IDLE, 2), (90, IDLE, 0)],
    ),
    "no pod goes while any is busy": (
        {},
        0,
        [(0, waiting(100), 5), (1, QueueLoad(running=1), 5), (9000, QueueLoad(running=1), 5), (9001, IDLE, 1)],
    ),
    "not even above a lowered maximum": ({"maxReplicas": 2}, 5, [(0, QueueLoad(running=1), 5), (1, IDLE, 2)]),
    "a restart begins the delay afresh": ({}, 4, [(500, IDLE, 4), (559, IDLE, 4), (560, IDLE, 0)]),
}


@pytest.mark.parametrize(("settings", "replicas", "script"), SCRIPTS.values(), ids=SCRIPTS)
def test_pods_follow_the_load(settings, replicas, script):
    demand = None
    for second, load, expected in script:
        replicas, demand, _ = plan_scale(Scaling(**settings), [load], replicas, demand, second)
        assert replicas == expected, f"at second {second}"


def test_all_queues_count_together():
    assert plan_scale(Scaling(), [waiting(11), waiting(10)], 0, None, 0).replicas == 2


def test_a_plan_says_when_time_alone_changes_it():
    busy = plan_scale(Scaling(), [waiting(1)], 0, None, 0)
    idle = plan_scale(Scaling(), [IDLE], 1, busy.demand, 5)
    later = plan_scale(Scaling(), [IDLE], 1, idle.demand, 25)
    assert [plan.recheck_seconds for plan in (busy, idle, later)] == [None, 60, 40]
