import json

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from e2e.cluster.kubectl import eventually, headline
from e2e.cluster.manifests import code, deployment, execution, task_queue
from e2e.cluster.test_tenancy import backup_of_claim, comes_to_hold, make_again
from perdure.client import WorkflowFailureError
from perdure.exceptions import CancelledError


def restored(body):
    """An object as a backup gives it back."""
    metadata = {field: body["metadata"][field] for field in ("name", "annotations")}
    return {field: body[field] for field in ("apiVersion", "kind", "spec")} | {"metadata": metadata}


async def runs_of(client, workflow_id):
    return [run.run_id async for run in client.list_workflows(f"WorkflowId = '{workflow_id}'")]


async def is_asked_to_stop(client, workflow_id):
    return (
        await client.get_workflow_handle(workflow_id).describe()
    ).raw_description.workflow_extended_info.cancel_requested


@pytest.mark.core
def test_the_status_tells_how_each_workflow_ended(namespace):
    value = {"text": "Grüße", "price": 28.99, "big": 2**53 + 1, "nothing": None, "list": [None, True]}
    namespace.apply(
        code(),
        deployment(),
        execution("long", "Echo", "é" * 5000),
        execution("chain", "Countdown", 3),
        execution("declined", "Charge", 1),
        execution("late", "Nap", 3600, timeouts={"execution": "1s"}),
        execution("fleeting", "Echo", 1, ttlAfterFinished="1s"),
    )
    namespace.kubectl("create", "-f", "-", stdin=json.dumps(execution("echo", "Echo", value)))  # `apply` drops nulls.
    assert json.loads(namespace.status("wfe/echo", phase="Completed")["result"]) == value
    result = namespace.status("wfe/long", phase="Completed")["result"]
    assert 4090 <= len(result.encode()) <= 4096
    assert result.endswith("bytes in all)")
    assert namespace.status("wfe/chain", phase="Completed")["result"] == '"lift-off"'
    namespace.status("wfe/late", phase="TimedOut")
    eventually(lambda: not namespace.get("wfe/fleeting"))

    namespace.kubectl("wait", "wfe/declined", "--for=condition=Failed", "--timeout=60s")
    assert namespace.status("wfe/declined")["failure"] == "activity charge failed: Declined: card 4242 declined"
    event = eventually(lambda: namespace.events("declined").get("Failed"))
    assert event["type"] == "Warning"
    assert "4242" not in event["message"]


def test_the_status_tells_what_a_workflow_waits_for(namespace):
    namespace.apply(
        code(),
        deployment(),
        execution("unserved", "Echo", 1, taskQueue="nobody"),
        execution("retrying", "Charge", 5),
        execution("busy", "Occupy", 3600),
        execution("sleeping", "Nap", 3600),
        execution("parent", "Parent"),
        execution("broken", "Broken"),
        execution("gate", "Gate"),
    )
    namespace.waiting_on("wfe/unserved", "in queue nobody, which no worker serves")
    retrying = namespace.waiting_on("wfe/retrying", "activity charge, attempt 2 of 5, due at ")
    assert retrying["waitingOn"].endswith("(last error: Declined: card 4242 declined)")
    namespace.waiting_on("wfe/busy", "activity occupy, running on ")
    namespace.waiting_on("wfe/sleeping", "a timer that fires at ")
    namespace.waiting_on("wfe/parent", "child workflow napping-child (Nap)")
    assert headline(namespace.waiting_on("wfe/broken", "KeyError: 'sku'")) == "CodeFails"
    namespace.waiting_on("wfe/gate", "a signal or an update")


async def test_cancel_and_deletion_both_cancel(namespace, client):
    namespace.apply(code(), deployment(), execution("asked", "Gate"), execution("deleted", "Gate"))
    namespace.apply(execution("never", "Gate", cancel=True))
    for name in ("wfe/asked", "wfe/deleted"):
        namespace.waiting_on(name, "a signal")
    namespace.patch("wfe/asked", cancel=True)
    namespace.kubectl("delete", "wfe/deleted")

    status = namespace.status("wfe/asked", phase="Cancelled")
    assert {condition["observedGeneration"] for condition in status["conditions"]} == {2}
    namespace.status("wfe/never", phase="Cancelled")
    assert await runs_of(client, "never") == []
    with pytest.raises(WorkflowFailureError) as raised:
        await client.get_workflow_handle("deleted").result()
    assert isinstance(raised.value.cause, CancelledError)


async def test_a_workflow_is_started_exactly_once(installation, namespace):
    manifests = [execution(name, "Echo", name) for name in ("applied", "replaced", "restored", "expired")]
    namespace.apply(code(), deployment(), *manifests)
    names = [manifest["metadata"]["name"] for manifest in manifests]
    run_ids = {name: namespace.status(f"wfe/{name}", phase="Completed")["runId"] for name in names}

    namespace.apply(*manifests)
    namespace.kubectl("replace", "-f", "-", stdin=json.dumps(manifests[1]))
    backups = [restored(namespace.get(f"wfe/{name}")) for name in ("restored", "expired")]
    async with installation.client(namespace) as client:
        run = WorkflowExecution(workflow_id="expired", run_id=run_ids["expired"])
        deletion = DeleteWorkflowExecutionRequest(namespace=namespace.name, workflow_execution=run)
        await client.workflow_service.delete_workflow_execution(deletion)
    with installation.stopped():
        namespace.kubectl("delete", "wfe", "restored", "expired")
        namespace.apply(*backups)

    namespace.status("wfe/restored", phase="Completed", runId=run_ids["restored"], result='"restored"')
    namespace.status("wfe/expired", phase="Unknown", reason="HistoryGone")
    assert "perdure.dev/started" in namespace.get("wfe/replaced")["metadata"]["annotations"]
    async with installation.client(namespace) as client:
        found = {run.id: run.run_id async for run in client.list_workflows()}
        assert (await client.count_workflows()).count == 3
    assert found == {name: run_ids[name] for name in names[:3]}


def test_an_id_that_is_in_use_fails_the_newcomer_alone(namespace):
    namespace.apply(execution("first", "Gate", workflowId="shared"))
    namespace.status("wfe/first", phase="Running")
    namespace.apply(execution("second", "Gate", workflowId="shared"))
    namespace.status("wfe/second", phase="Failed", reason="WorkflowIdInUse")
    namespace.kubectl("delete", "wfe/second")

    namespace.apply(code(), deployment())
    assert headline(namespace.waiting_on("wfe/first", "a signal")) == "Started"


def test_a_successor_of_the_same_name_waits_for_the_cancelled_run(namespace):
    namespace.apply(execution("order", "Gate"))
    first = namespace.status("wfe/order", phase="Running")["runId"]
    namespace.kubectl("replace", "--force", "-f", "-", stdin=json.dumps(execution("order", "Echo", "second")))
    namespace.status("wfe/order", phase="Pending", reason="AwaitingPredecessor")

    namespace.apply(code(), deployment())
    assert namespace.status("wfe/order", result='"second"')["runId"] != first


def test_absence_leaves_an_orphan_that_the_same_manifest_takes_up(installation, namespace):
    namespace.apply(execution("order", "Gate"))
    run_id = namespace.status("wfe/order", phase="Running")["runId"]
    with installation.stopped():
        namespace.kubectl("delete", "wfe/order", "--timeout=10s")

    [orphan] = eventually(lambda: namespace.all("wfe", "--selector=perdure.dev/mirror=orphan"))
    namespace.status(f"wfe/{orphan['metadata']['name']}", phase="Running", reason="Orphaned", runId=run_id)

    namespace.apply(execution("order", "Gate"))
    namespace.status("wfe/order", reason="Started", runId=run_id)
    eventually(lambda: not namespace.all("wfe", "--selector=perdure.dev/mirror"))


async def test_deleting_the_namespace_cancels_nothing(installation, namespace, client):
    namespace.apply(execution("order", "Gate"))
    namespace.status("wfe/order", phase="Running")
    claim = backup_of_claim(namespace)
    make_again(namespace)
    namespace.apply(claim)
    await comes_to_hold(installation, namespace, "order")
    assert not await is_asked_to_stop(client, "order")


async def test_deleting_the_definition_cancels_nothing(installation, namespace, client):
    namespace.apply(execution("order", "Gate"))
    namespace.status("wfe/order", phase="Running")
    try:
        namespace.kubectl("delete", "crd/workflowexecutions.perdure.dev", "--timeout=60s")
    finally:
        installation.install()
    eventually(lambda: namespace.all("wfe", "--selector=perdure.dev/mirror=orphan"))
    assert not await is_asked_to_stop(client, "order")


async def test_a_queue_can_mirror_the_runs_that_clients_start(namespace, client):
    def mirrors():
        return {body["spec"]["workflowId"]: body for body in namespace.all("wfe", "--selector=perdure.dev/mirror")}

    namespace.apply(code(), deployment(), task_queue(queueName="it's work"))
    for number in range(3):
        await client.execute_workflow("Echo", "card 4242", id=f"Echo #{number}", task_queue="it's work")
    await client.start_workflow("Charge", 5, id="charge", task_queue="it's work")
    assert mirrors() == {}

    namespace.apply(execution("own", "Gate"))
    namespace.patch("tq/work", mirrorRuns=2)
    shown = eventually(mirrors, lambda shown: shown.keys() == {"charge", "Echo #2"})
    charge, echo = (f"wfe/{shown[id]['metadata']['name']}" for id in ("charge", "Echo #2"))
    namespace.waiting_on(charge, "activity charge, attempt 2 of 5")
    namespace.status(echo, phase="Completed")
    assert "card 4242" not in json.dumps(mirrors())

    namespace.kubectl("delete", charge)
    namespace.status(charge, phase="Running")
    assert not await is_asked_to_stop(client, "charge")

    namespace.patch("tq/work", mirrorRuns=None)
    eventually(lambda: not mirrors())
    assert len(await runs_of(client, "Echo #2")) == 1
