import re

import pytest
from temporalio.api.workflow.v1 import WorkflowExecutionInfo

from perdure_operator.controllers.executions.mirrors import (
    MIRROR_LABEL,
    ORPHAN,
    QUEUE,
    Shown,
    mirror_name,
    plan_mirrors,
)
from tests.controllers.objects import body

NAME = mirror_name("Order #1")


def shown(run_id="run-1", cause=QUEUE):
    return Shown(WorkflowExecutionInfo(execution={"workflow_id": "Order #1", "run_id": run_id}), cause)


def mirror(name=NAME, **status):
    return body(name, labels={MIRROR_LABEL: QUEUE}, spec={"workflowId": "Order #1"}, status=status)


FINISHED = mirror(runId="run-1", finishedAt="noon")

# The runs to show, the objects that exist, and how many mirrors are deleted and created.
CASES = {
    "a new run gets a mirror": ([shown()], [], 0, 1),
    "an id gets only one": ([shown("run-2"), shown()], [], 0, 1),
    "a mirror stays": ([shown()], [FINISHED], 0, 0),
    "it follows a continuation by itself": ([shown("run-2")], [mirror(runId="run-1")], 0, 0),
    "it goes with its run": ([], [FINISHED], 1, 0),
    "it makes way for a new workflow of its id": ([shown("run-2"), shown()], [FINISHED], 1, 1),
    "and for another cause": ([shown(cause=ORPHAN)], [mirror()], 1, 1),
    "a user's copy is not a mirror": ([], [mirror("copy")], 0, 0),
    "a user's object of its name is left alone": ([shown()], [body(NAME, spec={})], 0, 0),
}


@pytest.mark.parametrize(("runs", "executions", "deleted", "created"), CASES.values(), ids=CASES)
def test_mirrors_follow_the_runs(runs, executions, deleted, created):
    plan = plan_mirrors("shop", runs, executions)
    assert (len(plan.delete), len(plan.create)) == (deleted, created)


def test_any_id_gives_a_valid_name_of_its_own():
    ids = ["order-1", "Order 1", "order/1", "注文", "-", "a" * 49 + "-b", "a" * 1000, "a" * 999]
    names = set(map(mirror_name, ids))
    assert len(names) == len(ids)
    assert all(re.fullmatch("[a-z0-9]+(-[a-z0-9]+)+", name) and len(name) <= 63 for name in names)
