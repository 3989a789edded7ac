import asyncio
import json
import sys
from pathlib import Path

import pytest
from temporalio.api.workflowservice.v1 import (
    SetWorkerDeploymentCurrentVersionRequest,
    SetWorkerDeploymentCurrentVersionResponse,
)

from e2e.cluster.kubectl import eventually, run
from e2e.cluster.manifests import SDKS, code, deployment, execution

PERDURE = Path(sys.executable).with_name("perdure")


def edition(name, sdk="perdure", *, variables=(), container=(), **rollout):
    env = [{"name": key, "value": value} for key, value in {"EDITION": name, **dict(variables)}.items()]
    return deployment(container={"env": env, **SDKS[sdk], **dict(container)}, rollout=rollout, scaleDownDelay="1s")


def rollout_of(namespace, reason):
    """The status, once it is of the latest spec and its rollout has this reason."""
    generation = namespace.get("wfd/work")["metadata"]["generation"]

    def has_reason(status):
        return any((it["type"], it["reason"]) == ("RolledOut", reason) for it in status["conditions"])

    return namespace.status("wfd/work", has_reason, observedGeneration=generation)


def roll_out(namespace, manifest):
    namespace.apply(code(), manifest)
    return rollout_of(namespace, "Complete")["currentVersion"]


def wait_for_versions(namespace, **replicas):
    """Until there is a Deployment for each of these versions, with so many replicas, and no other."""

    def look():
        deployments = namespace.all("deployments")
        return {it["metadata"]["labels"]["perdure.dev/version"]: it["spec"]["replicas"] for it in deployments}

    eventually(look, lambda seen: seen == replicas)


async def begin(client, workflow_id):
    """A run that has done its first activity, and waits."""
    handle = await client.start_workflow("Edition", id=workflow_id, task_queue="work")
    while (await handle.describe()).history_length < 10:
        await asyncio.sleep(0.2)
    return handle


async def end(handle):
    await handle.signal("open")
    return await handle.result()


@pytest.mark.core
@pytest.mark.parametrize("sdk", SDKS)
async def test_a_run_finishes_on_the_version_that_began_it(namespace, client, sdk):
    one = roll_out(namespace, edition("one", sdk))
    old = await begin(client, "old")
    two = roll_out(namespace, edition("two", sdk))
    assert await end(await begin(client, "new")) == ["two", "two"]

    wait_for_versions(namespace, **{one: 0, two: 0})
    versions = namespace.status("wfd/work", replicas=0)["versions"]
    assert [(it["state"], it["runs"]) for it in versions] == [("Retiring", 1), ("Current", 0)]
    namespace.kubectl("delete", f"deployment/work-{one}")  # Its template is in no object now.
    assert await end(old) == ["one", "one"]
    wait_for_versions(namespace, **{two: 0})


async def test_a_continuation_and_a_moved_run_go_to_the_newest(namespace, client):
    roll_out(namespace, edition("one"))
    continuing, moved = await begin(client, "continuing"), await begin(client, "moved")
    two = roll_out(namespace, edition("two"))
    run(PERDURE, "--namespace", namespace.name, "move", "work", "moved")
    assert await end(moved) == ["one", "two"]
    assert await end(continuing) == ["one", "one", "two", "two"]
    wait_for_versions(namespace, **{two: 0})


async def test_upgrade_moves_running_workflows_and_waits_for_a_busy_pod(namespace, client):
    one = roll_out(namespace, edition("one", existingRuns="Upgrade"))
    waiting = await begin(client, "waiting")
    namespace.apply(execution("busy", "Occupy", 3600))
    namespace.waiting_on("wfe/busy", "running on")
    [pod] = namespace.all("pods")

    two = roll_out(namespace, edition("two", existingRuns="Upgrade"))
    assert await end(waiting) == ["one", "two"]
    wait_for_versions(namespace, **{one: 1, two: 0})
    assert "deletionTimestamp" not in namespace.get(f"pod/{pod['metadata']['name']}")["metadata"]
    await client.get_workflow_handle("busy").terminate()
    wait_for_versions(namespace, **{two: 0})


async def test_a_version_that_does_not_work_leaves_the_old_one_serving(namespace, client):
    one = roll_out(namespace, edition("one"))
    faults = {
        "KubernetesRefused": {"comand": ["true"]},
        "CannotPullImage": {"image": "absent:1", "imagePullPolicy": "Never"},
        "Crashing": {"command": ["false"]},
        "NeverPolled": {"command": ["sleep", "3600"], "args": []},
    }
    for reason, container in faults.items():
        namespace.apply(edition("two", container=container))
        status = rollout_of(namespace, reason)
        assert status["conditions"][1]["message"].endswith(f"Version {one} goes on serving.")
    assert await end(await begin(client, "meanwhile")) == ["one", "one"]
    assert namespace.events("work")["Crashing"]["type"] == "Warning"


def test_twenty_quick_edits_leave_one_version(namespace):
    roll_out(namespace, edition("0"))
    for number in range(1, 20):
        namespace.apply(edition(str(number)))
    wait_for_versions(namespace, **{roll_out(namespace, edition("20")): 0})


async def test_steps_ramp_new_runs_and_a_failing_task_halts_them(namespace, client):
    steps = [{"percent": 1, "pause": "1s"}, {"percent": 50}]
    one = roll_out(namespace, edition("one", steps=steps))
    namespace.apply(edition("broken", steps=steps))
    namespace.status("wfd/work", lambda status: status["versions"][-1].get("percent") == 50)
    runs = await asyncio.gather(*(begin(client, f"run-{number}") for number in range(20)))
    editions = [before for before, _ in await asyncio.gather(*map(end, runs))]
    assert 5 <= editions.count("broken") <= 15

    fragile = await asyncio.gather(*(begin(client, f"fragile-{number}") for number in range(6)))
    assert "has failed a workflow task" in json.dumps(rollout_of(namespace, "Halted"))
    assert await asyncio.gather(*map(end, fragile)) == [["one", "one"]] * 6

    assert roll_out(namespace, edition("one", steps=steps)) == one
    wait_for_versions(namespace, **{one: 0})


async def test_pins_and_busy_pods_outlast_the_operator(installation, namespace):
    one = roll_out(namespace, edition("one"))
    namespace.apply(execution("busy", "Occupy", 3600))
    namespace.waiting_on("wfe/busy", "running on")
    [pod] = namespace.all("pods")
    with installation.stopped():
        namespace.apply(edition("two"))
    two = rollout_of(namespace, "Complete")["currentVersion"]
    wait_for_versions(namespace, **{one: 1, two: 0})
    assert "deletionTimestamp" not in namespace.get(f"pod/{pod['metadata']['name']}")["metadata"]


async def test_workers_that_declare_a_version_follow_temporals_rules(namespace, client):
    async def make_current(build):
        request = SetWorkerDeploymentCurrentVersionRequest(
            namespace=namespace.name, deployment_name="own", build_id=build
        )
        await client.connection.call(
            "SetWorkerDeploymentCurrentVersion", request, SetWorkerDeploymentCurrentVersionResponse
        )

    roll_out(namespace, edition("one", "temporalio", variables={"BUILD": "1"}))
    await make_current("1")
    two = roll_out(namespace, edition("two", "temporalio", variables={"BUILD": "2"}))
    old = await begin(client, "old")
    await make_current("2")
    assert await end(await begin(client, "new")) == ["two", "two"]
    assert await end(old) == ["one", "one"]
    wait_for_versions(namespace, **{two: 0})
