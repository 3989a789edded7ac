import asyncio
import json
import signal
import sys

import pytest
import yaml
from aiohttp import ClientSession, CookieJar
from aiohttp.test_utils import TestServer

from perdure_operator.api.security import Security
from perdure_operator.api.server import serve
from perdure_operator.cli import kubectl_perdure
from perdure_operator.cli.cluster.kubeconfig import load_context
from perdure_operator.console.app import mount
from perdure_operator.stores.urls import opened_store
from tests.cli.api_server import ApiServer, tls_for

WITHOUT_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["cryptography", "kopf", "kubernetes", "zstandard"]))
from perdure_operator.cli import main
main()
"""


@pytest.fixture
def kubeconfig(tmp_path):
    return tmp_path / "kubeconfig"


@pytest.fixture
async def cluster(kubeconfig):
    async def exists(namespace):
        return namespace == "shop"

    api = ApiServer()
    security = Security(api, api.operator_tls)
    async with (
        opened_store("sqlite:///:memory:") as store,
        serve(store, grpc_port=None, provisioned=exists, security=security, mount=mount) as operator,
    ):
        await (listener := TestServer(api.application)).start_server(ssl=api.tls.serving)
        api.port, api.operator_port = listener.port, operator.http_port
        api.sign_in(kubeconfig, token="editor")
        yield api
        await listener.close()


async def test_the_kubeconfig_is_enough_and_the_local_server_is_left_alone(perdure, cluster):
    started = await perdure("start Echo -q q --id e -i", "x" * 300_000, root=kubectl_perdure)
    assert started == "Started e in namespace shop of context prod.\n"
    assert (await perdure.json("describe e --context prod"))["input"] == ["x" * 300_000]
    assert await perdure.json("list") == []


async def test_a_viewer_learns_what_a_run_waits_for_but_no_payload(terminal, cluster, kubeconfig):
    await terminal("-n shop start Echo -q q --id e -i secret")
    cluster.sign_in(kubeconfig, token="viewer")
    described = await terminal("-n shop describe e")
    assert "which no worker serves" in described
    assert "secret" not in described
    assert "may not call" in await terminal.error("-n shop terminate e")


async def test_an_address_takes_its_token_and_ca_from_the_environment(terminal, cluster, monkeypatch):
    monkeypatch.setenv("PERDURE_ADDRESS", f"https://127.0.0.1:{cluster.operator_port}")
    monkeypatch.setenv("PERDURE_CA_DATA", cluster.published_ca.decode())
    monkeypatch.setenv("PERDURE_TLS_SERVER_NAME", "perdure.system.svc")
    assert "Set PERDURE_API_KEY" in await terminal.error("list -n shop")
    monkeypatch.setenv("PERDURE_API_KEY", "perdure-start")
    for line in ("create s Echo -q q --every 1h", "pause s", "resume s", "delete s"):
        assert "schedule s in namespace shop" in await terminal(f"-n shop schedule {line}")


async def test_a_key_is_never_sent_in_the_clear_unasked(terminal, server, monkeypatch):
    monkeypatch.setenv("PERDURE_API_KEY", "secret")
    assert "write http://" in await terminal.error("list --address", server.url.removeprefix("http://"))


async def test_a_plugin_gives_the_credentials_and_is_asked_again_when_they_have_expired(terminal, cluster, kubeconfig):
    (plugin := kubeconfig.with_name("plugin")).write_text(
        """#!/bin/sh
        case $KUBERNETES_EXEC_INFO in *ExecCredential*) ;; *) exit 1 ;; esac
        [ -e "$0.ran" ] && token=$1$END || token=expired
        touch "$0.ran"
        echo "{\\"status\\": {\\"token\\": \\"$token\\"}}"
        """
    )
    plugin.chmod(0o700)
    call = {"apiVersion": "v1", "command": "./plugin", "args": ["edi"], "env": [{"name": "END", "value": "tor"}]}
    cluster.sign_in(kubeconfig, exec=call)
    assert await terminal.json("list -n shop") == []


@pytest.mark.parametrize(
    ("user", "state", "words"),
    [
        ({"token": "editor"}, {"is_installed": False}, "not installed on the cluster of context prod"),
        ({"token": "editor"}, {"operator_port": None}, "kubectl get pods -n system"),
        ({"token": "editor"}, {"published_ca": tls_for("other").certificate.ca}, "certificate"),
        ({"token": "stranger"}, {}, "create serviceaccount perdure-edit"),
        ({"token": "expired"}, {}, "Sign in again"),
        ({"tokenFile": "missing"}, {}, "Check the kubeconfig"),
        ({"client-certificate-data": "AAAA"}, {}, "Check the kubeconfig"),
        ({"token": 5}, {}, "Cannot read the user u"),
        ({"exec": {"apiVersion": "v1", "command": "./none", "installHint": "Get\nit."}}, {}, "missing. Get it."),
    ],
)
async def test_what_is_in_the_way_is_named(terminal, cluster, kubeconfig, user, state, words):
    cluster.sign_in(kubeconfig, **user)
    vars(cluster).update(state)
    assert words in await terminal.error("list -n shop")


async def test_a_kubeconfig_that_is_missing_or_broken_is_named_and_not_quoted(terminal, kubeconfig):
    assert "no kubeconfig at" in await terminal.error("list -n shop")
    kubeconfig.write_text("contexts: [{name: a, context: {cluster: c}}]")
    assert "no current context" in await terminal.error("list -n shop")
    assert "no context b. It has: a" in await terminal.error("list --context b")
    kubeconfig.write_text("users:\n- token: hunter2: x\n")
    error = await terminal.error("list -n shop")
    assert "line 2" in error
    assert "hunter2" not in error


def test_of_several_kubeconfigs_the_first_wins_and_paths_are_its_own(tmp_path, monkeypatch):
    whole = ApiServer().kubeconfig(token="second")
    (tmp_path / "first").mkdir()
    first, second = tmp_path / "first/config", tmp_path / "second"
    first.write_text(yaml.dump({"users": [{"name": "u", "user": {"tokenFile": "token"}}]}), "utf-16", newline="\r\n")
    second.write_text(json.dumps(whole), "utf-8-sig")
    monkeypatch.setenv("KUBECONFIG", f"{first}:{tmp_path / 'missing'}::{second}")
    context = load_context(None, None)
    assert (context.namespace, context.user.token, context.user.token_file) == ("shop", "", f"{tmp_path}/first/token")


async def test_the_console_opens_signed_in_without_the_operator_extra(terminal, cluster):
    await terminal("start Echo -q q --id order-1042 -n shop")
    command = sys.executable, "-c", WITHOUT_EXTRA, "console", "order-1042", "--no-browser", "--context=prod"
    process = await asyncio.create_subprocess_exec(*command, stdout=(pipe := asyncio.subprocess.PIPE), stderr=pipe)
    try:
        link = (await process.stdout.readline()).decode().strip()
        async with ClientSession(cookie_jar=CookieJar(unsafe=True)) as browser, browser.get(link) as page:
            assert "which no worker serves" in await page.text()
    finally:
        process.send_signal(signal.SIGINT)
    assert (await process.wait(), (await process.stderr.read()).count(b"\n")) == (130, 1)


async def test_an_open_console_needs_no_relay(perdure, server):
    assert await perdure("console --no-browser") == f"{server.url}/ns/default/runs\n"
