"""The command line, with nothing but a kubeconfig."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.cluster import manifests
from e2e.cluster.kubectl import CommandFailed, eventually, run

BIN = Path(sys.executable).parent
# No test can build an image everywhere. `make e2e` and .ci/run build this one from `perdure init hello`.
HELLO_IMAGE = os.environ.get("PERDURE_HELLO_IMAGE", "hello:dev")


@pytest.fixture(autouse=True)
def plugin_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def kubeconfig_of(tmp_path):
    def write(user=None):
        config = json.loads(run("kubectl", "config", "view", "--minify", "--flatten", "--output=json"))
        config["users"][0]["user"] |= {"as": user} if user else {}
        (path := tmp_path / f"kubeconfig-{user}").write_text(json.dumps(config))
        return path

    return write


def alone(kubeconfig, *arguments):
    """With no other variable, and so with no kubectl."""
    return run(
        "env", "-i", f"KUBECONFIG={kubeconfig}", f"PYTHONPATH={os.pathsep.join(sys.path)}", BIN / "perdure", *arguments
    )


def plugin(namespace, *arguments):
    return run("kubectl", "perdure", "-n", namespace.name, *arguments)


@pytest.mark.core
def test_from_an_empty_folder_to_a_finished_run(namespace, tmp_path):
    run("perdure", "init", project := tmp_path / "hello")
    namespace.kubectl(
        "apply", "-f", "-", stdin=(project / "kubernetes.yaml").read_text().replace("hello:dev", HELLO_IMAGE)
    )
    greeting = plugin(namespace, "start", "Greeting", "-q", "hello", "-i", "Cluster", "--wait", "--timeout=90s")
    assert greeting == '"Hello, Cluster!"\n'
    namespace.kubectl("wait", "workflowexecution/hello-first", "--for=condition=Completed", "--timeout=60s")
    assert '"Hello, World!"' in plugin(namespace, "describe", "hello-first")

    pod = namespace.all("pods")[0]["metadata"]["name"]
    sources = [path for path in project.iterdir() if not path.name.startswith(".")]
    in_image = namespace.kubectl("exec", pod, "--", "cat", *(path.name for path in sources))
    assert in_image == "".join(path.read_text() for path in sources), (
        f"{HELLO_IMAGE} is of another project. Rebuild it."
    )


@pytest.mark.core
def test_people_with_edit_or_view_in_one_namespace_get_just_that(namespace, kubeconfig_of):
    alice, victor, stranger = map(kubeconfig_of, ("alice", "victor", "stranger"))
    for role, person in (("edit", "alice"), ("view", "victor")):
        namespace.kubectl("create", "rolebinding", person, f"--clusterrole={role}", f"--user={person}")
        namespace.kubectl("create", "serviceaccount", account := f"perdure-{role}")
        binding = f"--clusterrole={account}", f"--serviceaccount={namespace.name}:{account}"
        namespace.kubectl("create", "rolebinding", account, *binding)
    here = "-n", namespace.name

    assert namespace.name in alone(alice, "start", "Echo", "-q", "work", "--id", "e", "-i", "secret", *here)
    assert "secret" in alone(alice, "describe", "e", *here)
    seen = alone(victor, "describe", "e", *here)
    assert "which no worker serves" in seen
    assert "secret" not in seen
    with pytest.raises(CommandFailed, match="may not call"):
        alone(victor, "terminate", "e", *here)
    for kubeconfig, where in ((stranger, namespace.name), (alice, "kube-public")):
        with pytest.raises(CommandFailed, match="You can get a token for none"):
            alone(kubeconfig, "list", "-n", where)
    assert "Terminated e" in alone(kubeconfig_of(), "terminate", "e", *here)


def test_a_pause_goes_through_the_resource_that_would_undo_it(namespace):
    namespace.apply(manifests.task_queue("payments", queueName="PAY"), manifests.schedule("nightly", cron="0 2 * * *"))
    namespace.status("workflowschedule/nightly", reason="Active")

    assert "through TaskQueue payments" in plugin(namespace, "queue", "pause", "PAY")
    plugin(namespace, "queue", "limit", "Not Declared", "--concurrency", "3")
    plugin(namespace, "schedule", "pause", "nightly")
    namespace.status("workflowschedule/nightly", reason="Paused")

    def limits():
        queues = json.loads(plugin(namespace, "queue", "list", "-o", "json"))
        return {queue["name"]: (queue["paused"], queue["maxConcurrentActivities"]) for queue in queues}

    eventually(limits, {"PAY": (True, None), "Not Declared": (False, 3)}.__eq__)
    plugin(namespace, "queue", "limit", "Not Declared", "--concurrency", "none")
    eventually(limits, {"PAY": (True, None)}.__eq__)


def test_following_a_run_outlasts_the_operators_pods(installation, namespace):
    plugin(namespace, "start", "Echo", "-q", "work", "--id", "e")
    command = ["kubectl", "perdure", "history", "e", "--follow", "--timeout=100s", "-n", namespace.name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline().startswith("ID")
        installation.delete_pods()
        plugin(namespace, "terminate", "e")
        events = [line.split()[2] for line in follower.stdout]
    assert events == ["WorkflowExecutionStarted", "WorkflowTaskScheduled", "WorkflowExecutionTerminated"]
    assert follower.returncode == 4
