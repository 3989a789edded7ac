"""`view` reads Events, and many read the operator's log. Neither shows a payload or a credential."""

import base64

import pytest

from e2e.cluster.kubectl import eventually
from e2e.cluster.manifests import code, deployment, execution
from perdure_operator.controllers.kube.client import Key, Kube, KubeError
from perdure_operator.controllers.resources.workflow_execution import WorkflowExecution


async def test_events_and_the_log_show_no_payload_and_no_token(installation, namespace):
    namespace.apply(code(), deployment(), execution("echo", "Echo", "card 4242"), execution("broken", "Broken"))
    namespace.apply(execution("declined", "Charge", 1), execution("retried", "Charge", 5))
    namespace.status("wfe/echo", result='"card 4242"')
    assert "card 4242" in namespace.status("wfe/declined", phase="Failed")["failure"]
    namespace.waiting_on("wfe/retried", "card 4242")
    namespace.waiting_on("wfe/broken", "'sku'")
    async with installation.client(namespace, token := installation.token("perdure-admin")) as client:
        await client.get_workflow_handle("retried").terminate(reason="card 4242 was stolen")
    for name, reason in {
        "echo": "Completed",
        "declined": "Failed",
        "retried": "Terminated",
        "broken": "CodeFails",
    }.items():
        eventually(lambda: reason in namespace.events(name))  # noqa: B023

    shown = namespace.kubectl("get", "events", "--output=json") + installation.logs()
    secrets = [base64.b64decode(value).decode() for each in namespace.all("secrets") for value in each["data"].values()]
    assert secrets and "TerminateWorkflowExecution" in shown
    assert [each for each in ("card 4242", "'sku'", token, *secrets) if each in shown] == []


async def test_a_refusal_of_the_api_server_does_not_quote_the_object(namespace):
    namespace.apply(execution("echo", "Echo", "card 4242"))
    uid = namespace.get("wfe/echo")["metadata"]["uid"]
    async with Kube.connect() as kube:
        with pytest.raises(KubeError, match=r"status\.phase") as refusal:
            await kube.set_status(WorkflowExecution.kind(), Key(namespace.name, "echo"), uid, {"phase": "card 4242"})
    assert "4242" not in str(refusal.value)
