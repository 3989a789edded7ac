import asyncio
import json

from e2e.cluster.kubectl import eventually, headline
from e2e.cluster.manifests import code, deployment, execution, task_queue

WORKERS = "deployment/work-workers"


def replicas(namespace):
    return namespace.get(WORKERS).get("spec", {}).get("replicas")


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
    assert namespace.get(WORKERS)["metadata"]["generation"] == 1
    assert replicas(namespace) == 0

    namespace.patch("tq/work", paused=False)
    namespace.status("wfd/work", replicas=4, readyReplicas=4)
    assert namespace.get(WORKERS)["metadata"]["generation"] == 2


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


def test_a_sleeping_run_keeps_no_pod_and_its_timer_wakes_one(namespace):
    namespace.apply(code(), deployment(scaleDownDelay="1s"), execution("nap", "Nap", 15))
    namespace.waiting_on("wfe/nap", "a timer")
    eventually(lambda: replicas(namespace) == 0)
    assert namespace.get("wfe/nap")["status"]["phase"] == "Running"
    namespace.status("wfe/nap", result='"rested"')


def test_scaling_leaves_a_busy_pod_alone(namespace):
    workers = deployment(scaleDownDelay="1s", tasksPerReplica=1, maxReplicas=2)
    namespace.apply(code(), workers, execution("long", "Occupy", 12), execution("short", "Occupy", 3))
    namespace.status("wfe/short", phase="Completed")
    assert replicas(namespace) == 2
    _pod, attempt = json.loads(namespace.status("wfe/long", phase="Completed")["result"])
    assert attempt == 1
    wait_for_no_pods(namespace)


def test_a_queues_limit_holds_work_back_without_calling_for_pods(namespace):
    namespace.apply(code(), task_queue(maxConcurrentActivities=1), deployment(tasksPerReplica=2, maxReplicas=5))
    for number in range(5):
        namespace.apply(execution(f"run-{number}", "Occupy", 3600))
        namespace.status("tq/work", running=1, backlog=number)
    namespace.waiting_on("wfe/run-4", "in queue work, which is at its limit")
    assert replicas(namespace) == 1

    namespace.kubectl("delete", "tq/work")
    namespace.waiting_on("wfe/run-4", "running on")
    eventually(lambda: replicas(namespace) == 3)


def test_what_is_edited_by_hand_is_put_back(namespace):
    def shape():
        spec = namespace.get(WORKERS).get("spec")
        return spec and (spec["replicas"], spec["template"])

    security = {"runAsUser": 1234, "capabilities": {"add": ["NET_BIND_SERVICE"]}}
    namespace.apply(code(), deployment(container={"securityContext": security}))
    original = eventually(shape)
    pod = original[1]["spec"]
    assert (pod["securityContext"], pod["containers"][0]["securityContext"]) == ({}, security)

    for edit in (["set", "env", WORKERS, "EXTRA=1"], ["scale", WORKERS, "--replicas=1"], ["delete", WORKERS]):
        namespace.kubectl(*edit)
        eventually(shape, lambda seen: seen == original, seconds=20)

    [owner] = namespace.get(WORKERS)["metadata"]["ownerReferences"]
    assert owner["uid"] == namespace.get("wfd/work")["metadata"]["uid"]


def test_each_failing_object_says_why_and_delays_no_other(namespace):
    namespace.kubectl("create", "deployment", "taken-workers", "--image=theirs", "--replicas=0")
    theirs = namespace.get("deployment/taken-workers")["spec"]
    namespace.apply(
        code(),
        deployment("taken"),
        deployment("misspelt", container={"comand": ["true"]}),
        deployment("unpulled", container={"image": "absent:1", "imagePullPolicy": "Never"}),
        deployment("crashing", container={"command": ["false"]}),
        deployment("huge", container={"resources": {"requests": {"cpu": "10000"}}}),
        deployment(),
        execution("busy", "Occupy", 3600),
    )
    namespace.waiting_on("wfe/busy", "running on")
    reasons = {"taken": "NameTaken", "unpulled": "CannotPullImage", "crashing": "Crashing", "huge": "Unschedulable"}
    for name, reason in reasons.items():
        namespace.status(f"wfd/{name}", reason=reason)
    assert "comand" in namespace.status("wfd/misspelt", reason="KubernetesRefused")["conditions"][0]["message"]
    assert namespace.get("deployment/taken-workers")["spec"] == theirs


def test_a_bad_edit_leaves_the_last_good_template_serving(namespace):
    namespace.apply(code(), deployment())
    namespace.status("wfd/work", reason="ScaledToZero")
    namespace.apply(deployment(container={"comand": ["true"]}), execution("echo", "Echo", 1))
    namespace.status("wfe/echo", phase="Completed")
    assert headline(namespace.status("wfd/work")) == "KubernetesRefused"
