"""A default installation, met by callers with real Kubernetes credentials."""

import asyncio
import base64
import json
import socket
import ssl
import sys
import textwrap
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
import yaml
from temporalio.api.workflowservice import v1 as api
from temporalio.service import RPCError, RPCStatusCode

from e2e.cluster.kubectl import CommandFailed, Namespace, eventually, run
from e2e.cluster.manifests import code, deployment, execution
from e2e.cluster.recipes import application, snippets
from perdure_operator.api.permits import FRESH_SECONDS
from perdure_operator.controllers.access.certificates import issue, new_ca
from perdure_operator.controllers.access.keys import Keys, TlsSettings, UnusableSecret
from perdure_operator.controllers.kube.client import Kube
from tests.api.matrix import ALLOWED, ANYONE, Doors

UNAUTHENTICATED = RPCStatusCode.UNAUTHENTICATED


@pytest.fixture
def neighbour(namespace):
    neighbour = Namespace.create(f"{namespace.name}-next-door")
    yield neighbour
    neighbour.delete()


def account(namespace, role):
    """A ServiceAccount of the role's name, and its token."""
    name = namespace.name
    metadata, subject = {"name": role}, {"kind": "ServiceAccount", "name": role, "namespace": name}
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}
    binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "roleRef": reference}
    namespace.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        binding | {"metadata": metadata, "subjects": [subject]},
    )
    return namespace.token(role)


def worker_secret(namespace):
    annotations = eventually(
        lambda: namespace.get("wfd/work")["metadata"]["annotations"], lambda it: "perdure.dev/credential-id" in it
    )
    return namespace.get(f"secret/{annotations['perdure.dev/credential-secret']}")


def worker_token(namespace):
    return base64.b64decode(worker_secret(namespace)["data"]["token"]).decode()


def program(connect, name):
    """Runs a workflow with the `client` that the snippet makes."""
    body = f'{connect}\nprint(await client.execute_workflow("Echo", "{name} is in", id="{name}", task_queue="work"))'
    return f"async def main():\n{textwrap.indent(body, '    ')}\nimport asyncio\nasyncio.run(main())"


def output_of(namespace, pod):
    eventually(lambda: namespace.get(f"pod/{pod}")["status"]["phase"] in ("Succeeded", "Failed"))
    return namespace.kubectl("logs", pod)


@pytest.mark.core
async def test_every_call_with_every_kind_of_credential(installation, namespace, neighbour):
    for each in (namespace, neighbour):
        each.apply(deployment())
    roles = {f"perdure-{role}": ALLOWED[role] for role in ("read", "start", "work")}
    roles |= {role: ALLOWED[role] for role in ("view", "edit", "admin")}  # Kubernetes' own, by aggregation.
    welcome = {account(namespace, role): allowed for role, allowed in roles.items()}
    welcome[worker_token(namespace)] = ALLOWED["edit"]
    welcome |= {account(neighbour, "admin"): ANYONE, worker_token(neighbour): ANYONE}

    ended = account(namespace, "cluster-admin")
    namespace.kubectl("delete", "serviceaccount/cluster-admin")
    for_the_api_server = namespace.kubectl("create", "token", "admin").strip()
    forged = worker_token(neighbour).replace(neighbour.name, namespace.name)

    with installation.forwarded() as (url, address):
        doors = Doors(url, address, installation.ca, installation.token("perdure-admin"))
        for door in ("stream", "grpc"):
            for token, allowed in welcome.items():
                await doors.check(door, token, namespace.name, allowed)
            for token in ("", ended, for_the_api_server, forged):
                await doors.check(door, token, namespace.name, set(), UNAUTHENTICATED)


@pytest.mark.core
def test_pods_on_both_sdks_connect_as_documented(namespace):
    connect = snippets("A pod on Perdure's SDK", namespace)[-1]
    ours = application(namespace, "ours", "python", "-c", program(connect, "ours"))
    variables, connect = snippets("A pod on Temporal's SDK", namespace)
    official = application(namespace, "official", "python", "-c", program(connect, "official"))
    official["spec"]["containers"][0]["env"] = yaml.safe_load(variables)
    namespace.apply(code(), deployment(minReplicas=1), ours, official)
    for name in ("ours", "official"):
        assert output_of(namespace, name) == f"{name} is in\n"


def test_a_laptop_connects_as_documented(installation, namespace):
    namespace.apply(code(), deployment(minReplicas=1))
    binding, exports = snippets("A laptop", namespace)
    ours = program(snippets("A pod on Perdure's SDK", namespace)[-1], "laptop")
    with installation.forwarded() as (url, address):
        exports = exports.replace("https://127.0.0.1:8233", url).replace("127.0.0.1:7233", address)
        script = f'{binding}\n{exports}\n"$0" -c "$1"\ntemporal workflow result --workflow-id laptop'
        assert run("sh", "-ec", script, sys.executable, ours).count("laptop is in") == 2


def test_view_reaches_no_object_that_holds_payloads(namespace):
    def may(role, *action):
        try:
            return namespace.kubectl("auth", "can-i", f"--as=system:serviceaccount:{namespace.name}:{role}", *action)
        except CommandFailed:
            return False

    for role in ("view", "edit", "perdure-edit"):
        account(namespace, role)
    assert [bool(may("view", "list", kind)) for kind in ("tq", "wfd", "wfe", "workflowschedules")] == [1, 1, 0, 0]
    assert may("view", "create", "serviceaccounts/perdure-view", "--subresource=token")
    assert not may("view", "create", "serviceaccounts/perdure-edit", "--subresource=token")
    assert may("edit", "create", "wfd")
    assert not may("perdure-edit", "create", "wfd")


async def test_a_workers_credential_ends_with_its_deployment_for_good(installation, namespace):
    namespace.apply(deployment())
    old = worker_token(namespace)
    async with installation.client(namespace, old) as client:
        poll = api.PollActivityTaskQueueRequest(namespace=namespace.name, task_queue={"name": "idle"})
        offer = client.connection.offer(
            "PollActivityTaskQueue", poll, api.PollActivityTaskQueueResponse, print, slots=1
        )
        await client.count_workflows()
        namespace.kubectl("delete", "wfd/work")
        namespace.apply(code(), deployment(), execution("echo", "Echo", 1))
        with pytest.raises(RPCError, match="has been deleted"):
            await asyncio.wait_for(offer.ended, 20)
        with pytest.raises(RPCError, match="has been deleted"):
            await client.count_workflows()
    assert worker_token(namespace) != old
    namespace.status("wfe/echo", result="1")


def test_revoking_a_credential_replaces_the_pods_that_have_it(namespace):
    def pods():
        return {pod["metadata"]["name"] for pod in namespace.all("pods")}

    namespace.apply(code(), deployment(minReplicas=1))
    version, old = namespace.status("wfd/work", readyReplicas=1)["currentVersion"], pods()
    namespace.kubectl("annotate", "wfd/work", "--overwrite", "perdure.dev/credential-id=2")
    eventually(pods, lambda names: names and names.isdisjoint(old))
    namespace.apply(execution("echo", "Echo", 1))
    namespace.status("wfe/echo", result="1")
    assert namespace.status("wfd/work")["currentVersion"] == version


async def test_a_workers_credential_outlasts_a_restore_and_the_loss_of_secrets(installation, namespace):
    namespace.apply(deployment())
    token, ca = worker_token(namespace), installation.ca
    backup = namespace.get("wfd/work")
    backup["metadata"] = {"name": "work", "annotations": backup["metadata"]["annotations"]}
    namespace.kubectl("delete", "secret", worker_secret(namespace)["metadata"]["name"])
    namespace.kubectl("delete", "wfd/work")
    namespace.kubectl("create", "-f", "-", stdin=json.dumps(backup))
    secret = eventually(lambda: worker_secret(namespace))
    namespace.kubectl("delete", "secret", secret["metadata"]["name"])

    own = ("secret/perdure-ca", "secret/perdure-credential-key")
    installation.kubectl("delete", *own)
    eventually(lambda: all(map(installation.get, own)))
    namespace.apply(code(), execution("echo", "Echo", 1))
    namespace.status("wfe/echo", result="1")
    installation.delete_pods()
    assert (worker_token(namespace), installation.ca) == (token, ca)
    async with installation.client(namespace, token) as client:
        assert (await client.count_workflows()).count == 1


def test_a_config_map_of_the_cas_name_that_is_not_ours_is_left_alone(installation):
    with installation.stopped():
        namespace = Namespace.create("e2e-own-config-map")
        namespace.kubectl("create", "configmap", "perdure-ca", "--from-literal=mine=yes")
    try:
        eventually(lambda: f"{namespace.name}/perdure-ca is not ours" in installation.logs())
        assert namespace.get("configmap/perdure-ca")["data"] == {"mine": "yes"}
    finally:
        namespace.delete()


async def test_no_payload_or_token_reaches_a_log_an_event_or_a_metric(installation, namespace):
    namespace.apply(code(), deployment(), execution("echo", "Echo", "card 4242"), execution("charge", "Charge", 1))
    namespace.status("wfe/echo", phase="Completed")
    assert "card 4242" in namespace.status("wfe/charge", phase="Failed")["failure"]
    token = account(namespace, "edit")
    async with installation.client(namespace, token) as client:
        await (await client.start_workflow("Gate", id="gate", task_queue="work")).terminate(reason="card 4242")

    trust = ssl.create_default_context(cadata=installation.ca.decode())
    scraper = installation.kubectl("create", "token", "default").strip()
    run("kubectl", "create", "clusterrole", namespace.name, "--verb=get", "--non-resource-url=/metrics")
    try:
        subject = f"--serviceaccount={installation.name}:default"
        run("kubectl", "create", "clusterrolebinding", namespace.name, f"--clusterrole={namespace.name}", subject)
        with installation.forwarded(f"pod/{installation.owner_of(namespace)}") as (url, _):
            async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(ssl=trust)) as session:
                assert (await session.get("/metrics", headers={"Authorization": f"Bearer {token}"})).status == 403
                metrics = await (await session.get("/metrics", headers={"Authorization": f"Bearer {scraper}"})).text()
    finally:
        run("kubectl", "delete", "clusterrole,clusterrolebinding", namespace.name, "--ignore-not-found")

    logs, events = installation.logs(), json.dumps(namespace.all("events"))
    assert f"'system:serviceaccount:{namespace.name}:edit' called TerminateWorkflowExecution" in logs
    assert namespace.name in metrics
    for secret in ("card 4242", token, scraper, worker_token(namespace)):
        assert secret not in logs + events + metrics


async def test_new_callers_are_refused_while_kubernetes_cannot_check_them(installation, namespace, client):
    await client.count_workflows()  # A replica forgets a namespace's callers when it first serves it.
    known, new = account(namespace, "view"), account(namespace, "edit")
    rules = installation.get("clusterrole/perdure")["rules"]

    def set_rules(rules):
        installation.kubectl("patch", "clusterrole/perdure", "--field-manager=helm", "-p", json.dumps({"rules": rules}))

    async with installation.client(namespace, known) as viewer:
        await viewer.count_workflows()
        set_rules([rule for rule in rules if rule["resources"] != ["tokenreviews"]])
        try:
            with pytest.raises(RPCError, match="cannot check new callers"):
                async with installation.client(namespace, new):
                    pass
            await asyncio.sleep(FRESH_SECONDS + 1)
            await viewer.count_workflows()
        finally:
            set_rules(rules)
            installation.install("--force-conflicts")


async def test_a_replica_renews_its_certificate_and_keeps_it_when_the_ca_is_damaged(namespace):
    now, settings = datetime.now(UTC) - timedelta(days=16), TlsSettings("perdure.home.svc", "cluster.local")
    async with Kube.connect() as kube:
        keys, twin = await asyncio.gather(*(Keys.load(kube, namespace.name, settings, lambda: now) for _ in range(2)))
        assert (keys.access.ca, keys.access.own_token) == (twin.access.ca, twin.access.own_token)
        tls, first = keys.access.tls, keys.access.tls.certificate
        await keys.refresh()
        assert tls.certificate == first
        now = datetime.now(UTC)
        await keys.refresh()
        renewed = tls.certificate
        assert (renewed.ca, renewed.chain == first.chain) == (first.ca, False)

        namespace.kubectl("patch", "secret/perdure-ca", "--patch", '{"stringData": {"ca.crt": "damaged"}}')
        with pytest.raises(UnusableSecret, match="perdure-ca cannot be used"):
            await keys.refresh()
        assert tls.certificate == renewed


def test_a_users_own_certificate_is_served_and_followed(installation, namespace):
    host = f"perdure.{installation.name}.svc"
    ca = new_ca(datetime.now(UTC))

    def supply():
        certificate = issue(ca, [host], datetime.now(UTC))
        data = dict(zip(("tls.crt", "tls.key", "ca.crt"), map(bytes.decode, certificate), strict=True))
        installation.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mine"}, "stringData": data})
        return ssl.PEM_cert_to_DER_cert(data["tls.crt"])

    def served():
        trust = ssl.create_default_context(cadata=ca.certificate.decode())
        for address in installation.replicas().values():
            for port in (7233, 8233):
                trust.set_alpn_protocols(["h2", "http/1.1"])
                with (
                    socket.create_connection((address, port)) as raw,
                    trust.wrap_socket(raw, server_hostname=host) as tls,
                ):
                    yield tls.getpeercert(binary_form=True)

    namespace.apply(code(), deployment(minReplicas=1))
    first = supply()
    try:
        installation.install("--set=tls.secretName=mine")
        installation.wait_until_ready()
        pods = installation.replicas()
        assert set(served()) == {first}
        eventually(lambda: namespace.get("configmap/perdure-ca")["data"]["ca.crt"] == ca.certificate.decode())
        namespace.apply(execution("echo", "Echo", 1))
        namespace.status("wfe/echo", result="1")

        secret, second = worker_secret(namespace), supply()
        eventually(lambda: set(served()) == {second})
        assert (installation.replicas(), worker_secret(namespace)) == (pods, secret)
    finally:
        installation.install()
        installation.wait_until_ready()
