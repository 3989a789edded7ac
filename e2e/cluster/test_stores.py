"""The move to PostgreSQL, as docs/deploying.md describes it."""

import socket
import sys
from pathlib import Path

import pytest

from e2e.cluster.kubectl import eventually, run
from e2e.cluster.manifests import code, deployment, execution
from e2e.stores.postgresql import running_postgresql

PERDURE = Path(sys.executable).with_name("perdure")
POSTGRESQL = "--set=store.postgresql.urlSecret.name=database"


@pytest.fixture
async def database_url(installation):
    """Of a server on this machine, by the address under which the node knows us."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((installation.all("nodes")[0]["status"]["addresses"][0]["address"], 1))  # This sends nothing.
        address = probe.getsockname()[0]
    with running_postgresql(also_on=address) as server:
        yield (await server.new_database()).replace("127.0.0.1", address)
        installation.remove()
    installation.install()


def test_a_change_of_store_is_refused_until_the_history_has_moved(installation, namespace, database_url):
    namespace.apply(execution("waiting", "Echo", "moved"))
    run_id = namespace.status("wfe/waiting", phase="Running")["runId"]

    installation.kubectl("create", "secret", "generic", "database", f"--from-literal=url={database_url}")
    installation.install(POSTGRESQL, "--wait=hookOnly")
    eventually(lambda: installation.kubectl("describe", "pods"), lambda text: "`perdure migrate`" in text)

    installation.kubectl("delete", "deployment/perdure", "--cascade=foreground")
    run(PERDURE, "migrate", f"configmaps://{installation.name}", database_url)
    installation.kubectl("delete", "configmap/perdure-installation")
    installation.install(POSTGRESQL)
    namespace.apply(code(), deployment())
    namespace.status("wfe/waiting", result='"moved"', runId=run_id)
