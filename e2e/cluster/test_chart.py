"""The installation's namespace enforces the `restricted` Pod Security level, so every test proves that too."""

import json
import secrets

import pytest
import yaml

from e2e.cluster.installation import RELEASE, ROOT
from e2e.cluster.kubectl import CommandFailed, eventually
from e2e.cluster.manifests import code, deployment, execution, schedule, task_queue


@pytest.mark.core
def test_helm_test_passes(installation):
    assert "Succeeded" in installation.helm("test", RELEASE)


@pytest.mark.parametrize("setting", ["image.tags=1", "replicaCount=2", "store.configMaps.budgetMib=64"])
def test_a_misspelt_value_is_refused(installation, setting):
    with pytest.raises(CommandFailed, match=setting.partition("=")[0].rpartition(".")[2]):
        installation.install("--dry-run=client", f"--set={setting}")


def test_the_operator_may_do_no_more_than_it_needs(installation, namespace):
    operator = f"--as=system:serviceaccount:{installation.name}:perdure"
    assert namespace.kubectl("auth", "can-i", operator, "update", "deployments") == "yes\n"
    on_secrets = (f"{verb} secrets" for verb in ("get", "list", "watch", "update", "patch", "delete"))
    for action in (*on_secrets, "get configmaps", "create pods", "update wfd", "create rolebindings"):
        with pytest.raises(CommandFailed, match="no\n"):
            namespace.kubectl("auth", "can-i", operator, *action.split())


def test_objects_and_history_outlast_an_uninstall(installation, namespace):
    namespace.apply(execution("waiting", "Echo", "still here"))
    run_id = namespace.status("wfe/waiting", phase="Running")["runId"]
    try:
        installation.helm("uninstall", RELEASE, "--wait")
        namespace.apply(code(), deployment())
    finally:
        installation.install()
    namespace.status("wfe/waiting", result='"still here"', runId=run_id)


def test_history_outlasts_an_upgrade_and_a_rollback(installation, namespace):
    namespace.apply(execution("waiting", "Echo", "still here"))
    run_id = namespace.status("wfe/waiting", phase="Running")["runId"]
    installation.install("--set=podAnnotations.release=next")
    installation.helm("rollback", RELEASE, "--wait")
    installation.wait_until_ready()
    namespace.apply(code(), deployment())
    namespace.status("wfe/waiting", result='"still here"', runId=run_id)


def test_rendering_the_chart_again_cannot_touch_history_or_its_key(installation):
    first, second = (installation.helm("template", RELEASE, ROOT / "charts/perdure") for _ in range(2))
    assert first == second
    assert {body["kind"] for body in yaml.safe_load_all(first) if body}.isdisjoint({"Secret", "ConfigMap", "Namespace"})


def test_an_upgrade_brings_the_definitions_up_to_date(installation):
    name = "crd/taskqueues.perdure.dev"
    older = (
        '[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/mirrorRuns"}]'
    )
    definition = installation.get(name)["spec"]
    installation.kubectl("patch", name, "--type=json", "--field-manager=helm", "--patch", older)
    installation.install("--force-conflicts")
    assert installation.get(name)["spec"] == definition


def test_no_deletion_waits_for_an_operator_that_is_gone(installation, namespace):
    namespace.apply(code(), task_queue(), deployment(), execution("gate", "Gate"), schedule("yearly", cron="@yearly"))
    namespace.waiting_on("wfe/gate", "a signal")
    assert not any(body["metadata"].get("finalizers") for body in namespace.all("perdure"))
    with installation.stopped():
        namespace.delete(wait=True)


async def test_a_store_that_is_nearly_full_says_so_in_an_event(installation, namespace):
    async with installation.client(namespace) as client:
        await client.start_workflow("Echo", secrets.token_urlsafe(1 << 20), id="large", task_queue="work")
    try:
        installation.install("--set=store.configMaps.budgetMiB=1")
        events = eventually(lambda: installation.all("events", "--field-selector=reason=StoreNearlyFull"))
        assert "PostgreSQL" in events[0]["message"]
    finally:
        installation.install()
        installation.wait_until_ready()


def test_the_usual_settings_reach_the_pod_and_the_notes_name_the_next_commands(installation):
    pod = {
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "imagePullSecrets": [{"name": "registry"}],
        "priorityClassName": "high",
    }
    resources = {"limits": {"memory": "1Gi"}}
    options = [f"--set-json={name}={json.dumps(value)}" for name, value in (pod | {"resources": resources}).items()]
    rendered = yaml.safe_load_all(installation.helm("template", RELEASE, ROOT / "charts/perdure", *options))
    [spec] = [it["spec"]["template"]["spec"] for it in rendered if it and it["kind"] == "Deployment"]
    assert {name: spec[name] for name in pod} == pod
    assert spec["containers"][0]["resources"]["limits"] == resources["limits"]
    assert "kubectl get perdure" in installation.helm("get", "notes", RELEASE)
