import pytest

from perdure.stream.extensions import QueueLimits, QueueLoad
from perdure_operator.controllers.queues import plan_queue
from perdure_operator.controllers.resources.task_queue import TaskQueue
from perdure_operator.engine.times import SECOND
from tests.controllers.objects import body

NOW = 1_000_000 * SECOND


def plan(load, owner="orders", **spec):
    return plan_queue(TaskQueue.model_validate(body(spec=spec)), owner, load, NOW)


def test_limits_are_set_only_when_they_differ():
    spec = {"maxActivitiesPerSecond": 0.5, "maxConcurrentActivities": 2, "maxBacklog": 3, "paused": True}
    limits = QueueLimits(max_activities_per_second=0.5, max_concurrent_activities=2, max_backlog=3, paused=True)
    assert plan(QueueLoad(), **spec).limits == limits
    assert plan(QueueLoad(limits=limits), **spec).limits is None
    assert plan(QueueLoad(limits=limits)).limits == QueueLimits()


def test_a_second_declaration_of_a_queue_sets_nothing():
    limits, status, _ = plan(QueueLoad(), owner="older", paused=True)
    assert limits is None
    assert status.conditions[0].reason == "Duplicate"


@pytest.mark.parametrize(
    ("seconds", "shown", "lasts"),
    [(-3, "0s", 5), (12, "10s", 3), (150, "2m", 30), (7300, "2h", 3500), (200_000, "2d", 59_200)],
)
def test_the_oldest_tasks_age_changes_ever_more_rarely(seconds, shown, lasts):
    _, status, recheck_seconds = plan(QueueLoad(backlog=1, oldest_queued_ns=NOW - seconds * SECOND))
    assert (status.oldest_task_age, recheck_seconds) == (shown, lasts)
