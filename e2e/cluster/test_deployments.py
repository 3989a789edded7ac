import asyncio
import subprocess
import time

import pytest
from temporalio.api.enums.v1 import PendingActivityState

from e2e.cluster.kubectl import eventually
from e2e.cluster.manifests import SDKS, code, deployment, execution, task_queue
from perdure.service import RPCError


def workers(namespace, name="work"):
    """The current version's Deployment."""
    version = namespace.status(f"wfd/{name}", lambda status: "currentVersion" in status)["currentVersion"]
    return f"deployment/{name}-{version}"


def replicas(namespace):
    return namespace.get(workers(namespace)).get("spec", {}).get("replicas")


def pod_names(namespace):
    return {pod["metadata"]["name"] for pod in namespace.all("pods") if "deletionTimestamp" not in pod["metadata"]}


async def running_activity(handle):
    """Waits until an attempt of the run's activity is on a worker."""
    while True:
        pending = (await handle.describe()).raw_description.pending_activities
        if pending and pending[0].state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED:
            return pending[0]
        await asyncio.sleep(0.2)


def wait_for_no_pods(namespace):
    namespace.status("wfd/work", reason="ScaledToZero")
    eventually(lambda: not namespace.all("pods"))


def test_pods_serve_a_queue_under_its_own_name(namespace):
    namespace.apply(code(), task_queue(queueName='A, "B" and $(PERDURE_NAMESPACE)'), deployment())
    namespace.apply(execution("echo", "Echo", 1))
    namespace.status("wfe/echo", result="1")
    namespace.status("tq/work", queueName='A, "B" and $(PERDURE_NAMESPACE)', workers=1, backlog=0, running=0)


def test_a_burst_goes_straight_to_the_pods_that_it_needs(namespace):
    idler = deployment(container={"command": ["sleep", "3600"], "args": []}, tasksPerReplica=2, maxReplicas=5)
    namespace.apply(code(), task_queue(paused=True), idler, *(execution(f"run-{n}", "Gate") for n in range(7)))
    namespace.status("tq/work", backlog=7, reason="Paused")
    before = eventually(lambda: namespace.get(workers(namespace)))
    assert before["spec"]["replicas"] == 1  # The trial.

    namespace.patch("tq/work", paused=False)
    namespace.status("wfd/work", replicas=4, readyReplicas=4)
    assert namespace.get(workers(namespace))["metadata"]["generation"] == before["metadata"]["generation"] + 1


async def test_whatever_needs_a_worker_wakes_one(namespace, client):
    namespace.apply(code(), deployment(scaleDownDelay="1s"))
    gate = await client.start_workflow("Gate", id="gate", task_queue="work")
    assert await gate.query("state") == "shut"

    await asyncio.to_thread(wait_for_no_pods, namespace)
    assert await gate.query("state") == "shut"
    await asyncio.to_thread(wait_for_no_pods, namespace)
    assert await gate.execute_update("knock") == "who is there?"
    await asyncio.to_thread(wait_for_no_pods, namespace)
    await gate.signal("open")
    assert await gate.result() == "passed"


def test_an_activity_between_attempts_keeps_no_pod_and_its_retry_wakes_one(namespace):
    namespace.apply(code(), deployment(scaleDownDelay="1s"), execution("charge", "Charge", 2, 12))
    namespace.waiting_on("wfe/charge", "attempt 2 of 2, due at")
    eventually(lambda: replicas(namespace) == 0)
    assert namespace.get("wfe/charge")["status"]["phase"] == "Running"
    namespace.status("wfe/charge", phase="Failed")


def test_a_sleeping_run_keeps_no_pod_and_its_timer_wakes_one(namespace):
    namespace.apply(code(), deployment(scaleDownDelay="1s"), execution("nap", "Nap", 15))
    namespace.waiting_on("wfe/nap", "a timer")
    eventually(lambda: replicas(namespace) == 0)
    assert namespace.get("wfe/nap")["status"]["phase"] == "Running"
    namespace.status("wfe/nap", result='"rested"')


@pytest.mark.core
@pytest.mark.parametrize("sdk", SDKS)
async def test_scaling_removes_the_idle_pods_and_leaves_the_busy_one(namespace, client, sdk):
    namespace.apply(code(), deployment(container=SDKS[sdk], scaleDownDelay="1s"))
    long = await client.start_workflow("Occupy", 3600, id="long", task_queue="work")
    await running_activity(long)
    [busy] = pod_names(namespace)
    # Left to itself, a ReplicaSet would now take the busy one first.
    namespace.kubectl("annotate", f"pod/{busy}", "controller.kubernetes.io/pod-deletion-cost=-100")
    namespace.patch("wfd/work", scaling={"minReplicas": 3})
    namespace.status("wfd/work", readyReplicas=3)

    namespace.patch("wfd/work", scaling={"minReplicas": 0})
    assert eventually(lambda: pod_names(namespace), lambda names: len(names) == 1) == {busy}
    assert await client.execute_workflow("Occupy", 0, id="short", task_queue="work") == [busy, 1]
    assert (await running_activity(long)).attempt == 1
    await long.terminate()
    await asyncio.to_thread(wait_for_no_pods, namespace)


@pytest.mark.parametrize("ending", ["deleted", "crashed"])
async def test_what_an_ended_container_ran_is_retried_long_before_its_timeout(namespace, client, ending):
    shell = ["sh", "-c", "perdure worker workflows & echo $! > /dev/shm/pid; wait $!"]
    namespace.apply(code(), deployment(container={"command": shell, "args": []}))
    handle = await client.start_workflow("Occupy", 3600, id="long", task_queue="work")
    await running_activity(handle)
    [pod] = pod_names(namespace)
    await asyncio.sleep(1)  # A container's times have no fractions of a second.
    if ending == "deleted":
        namespace.kubectl("delete", f"pod/{pod}")
    else:
        namespace.kubectl(
            "exec", pod, "--", "sh", "-c", "(sleep 0.2; kill -KILL $(cat /dev/shm/pid)) >/dev/null 2>&1 &"
        )
    while (activity := await running_activity(handle)).attempt == 1:
        await asyncio.sleep(0.2)
    assert activity.attempt == 2
    assert activity.last_failure.message == f"Container worker of pod {pod} ended while it ran this activity."


async def test_an_official_sdks_activity_outlives_its_pod_and_calls_for_no_other(namespace, client):
    namespace.apply(code(), deployment(container=SDKS["temporalio"], scaleDownDelay="1s"))
    handle = await client.start_workflow("Occupy", 3600, id="long", task_queue="work")
    await running_activity(handle)
    namespace.kubectl("delete", "pod", *pod_names(namespace))
    await asyncio.to_thread(wait_for_no_pods, namespace)
    assert (await running_activity(handle)).attempt == 1


async def test_an_activity_that_was_handed_off_keeps_no_pod(namespace, client):
    namespace.apply(code(), deployment(scaleDownDelay="1s"))
    handle = await client.start_workflow("Delegate", id="delegate", task_queue="work")
    await running_activity(handle)
    await asyncio.to_thread(wait_for_no_pods, namespace)
    assert (await running_activity(handle)).attempt == 1
    await client.get_async_activity_handle(workflow_id="delegate", run_id=None, activity_id="errand").complete("done")
    assert await handle.result() == "done"


def test_a_queues_limit_holds_work_back_across_a_failover_and_calls_for_no_pods(installation, namespace):
    namespace.apply(code(), task_queue(maxConcurrentActivities=1), deployment(tasksPerReplica=2, maxReplicas=5))
    for number in range(5):
        namespace.apply(execution(f"run-{number}", "Occupy", 3600))
        namespace.status("tq/work", running=1, backlog=number)
    installation.delete_pods()
    namespace.apply(execution("run-5", "Occupy", 3600))
    namespace.waiting_on("wfe/run-5", "in queue work, which is at its limit")
    namespace.status("tq/work", running=1, backlog=5)
    assert replicas(namespace) == 1

    namespace.kubectl("delete", "tq/work")
    namespace.waiting_on("wfe/run-4", "running on")
    eventually(lambda: replicas(namespace) == 3)


def test_what_is_edited_by_hand_is_put_back(namespace):
    def shape():
        spec = namespace.get(name).get("spec")
        return spec and (spec["replicas"], spec["template"])

    security = {"runAsUser": 1234, "capabilities": {"add": ["NET_BIND_SERVICE"]}}
    namespace.apply(code(), deployment(container={"securityContext": security}, scaleDownDelay="0s"))
    wait_for_no_pods(namespace)
    name = workers(namespace)
    original = eventually(shape)
    pod = original[1]["spec"]
    assert (pod["securityContext"], pod["containers"][0]["securityContext"]) == ({}, security)

    for edit in (["set", "env", name, "EXTRA=1"], ["scale", name, "--replicas=1"], ["delete", name]):
        namespace.kubectl(*edit)
        eventually(shape, lambda seen: seen == original, seconds=20)

    [owner] = namespace.get(name)["metadata"]["ownerReferences"]
    assert owner["uid"] == namespace.get("wfd/work")["metadata"]["uid"]


def test_each_failing_object_says_why_and_delays_no_other(namespace):
    namespace.apply(code(), deployment())
    taken = workers(namespace).replace("/work-", "/taken-")
    namespace.kubectl("create", *taken.split("/"), "--image=theirs", "--replicas=0")
    theirs = namespace.get(taken)["spec"]
    namespace.apply(
        deployment("taken"),
        deployment("misspelt", container={"comand": ["true"]}),
        deployment("unpulled", container={"image": "absent:1", "imagePullPolicy": "Never"}),
        deployment("crashing", container={"command": ["false"]}),
        deployment("huge", container={"resources": {"requests": {"cpu": "10000"}}}),
        execution("busy", "Occupy", 3600),
    )
    namespace.waiting_on("wfe/busy", "running on")
    reasons = {"taken": "NameTaken", "unpulled": "CannotPullImage", "crashing": "Crashing", "huge": "Unschedulable"}
    for name, reason in reasons.items():
        namespace.status(f"wfd/{name}", reason=reason)
    assert "comand" in namespace.status("wfd/misspelt", reason="KubernetesRefused")["conditions"][0]["message"]
    assert namespace.get(taken)["spec"] == theirs


async def test_a_queues_rate_and_backlog_limit_come_from_its_object(namespace, client):
    namespace.apply(code(), task_queue(maxActivitiesPerSecond=0.001, maxBacklog=2), deployment())
    namespace.status("tq/work", reason="Active")
    await client.execute_workflow("Occupy", 0, id="first", task_queue="work")
    for number in (1, 2):
        await client.start_workflow("Occupy", 0, id=f"held-{number}", task_queue="work")
        namespace.status("tq/work", backlog=number, running=0)
    with pytest.raises(RPCError, match="maxBacklog of 2"):
        await client.start_workflow("Occupy", 0, id="refused", task_queue="work")


async def test_a_busy_run_changes_its_status_about_once_a_second(namespace, client):
    namespace.apply(code(), deployment(), execution("gate", "Gate"))
    namespace.waiting_on("wfe/gate", "a signal")
    watch = ["kubectl", "-n", namespace.name, "get", "wfe/gate", "--watch-only", "--output=name"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as kubectl:
        began, updates = time.monotonic(), 0
        while updates < 200 or time.monotonic() - began < 3:
            await client.get_workflow_handle("gate").execute_update("knock")
            updates += 1
        kubectl.terminate()
        assert 1 <= len(kubectl.stdout.readlines()) <= time.monotonic() - began + 2
