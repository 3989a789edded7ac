"""Each recipe of docs/connecting.md."""

import sys
import textwrap

import pytest
import yaml

from e2e.cluster.kubectl import eventually, run
from e2e.cluster.manifests import code, deployment
from e2e.cluster.recipes import application, snippets


def program(connect, name):
    """Runs a workflow with the `client` that the snippet makes."""
    body = f'{connect}\nprint(await client.execute_workflow("Echo", "{name} is in", id="{name}", task_queue="work"))'
    return f"async def main():\n{textwrap.indent(body, '    ')}\nimport asyncio\nasyncio.run(main())"


def output_of(namespace, pod):
    eventually(lambda: namespace.get(f"pod/{pod}")["status"]["phase"] in ("Succeeded", "Failed"))
    return namespace.kubectl("logs", pod)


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
