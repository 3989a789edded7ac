"""A PostgreSQL server in a temporary folder, and a namespace in the cluster that KUBECONFIG names."""

import secrets
from contextlib import AsyncExitStack

import pytest

from e2e.cluster.kubectl import Namespace
from e2e.stores.postgresql import running_postgresql
from perdure_operator.stores.urls import open_store


@pytest.fixture(scope="session")
def postgresql():
    with running_postgresql() as server:
        yield server


@pytest.fixture
async def postgresql_url(postgresql):
    return await postgresql.new_database()


@pytest.fixture
def home():
    """The Kubernetes namespace that holds a test's ConfigMaps."""
    home = Namespace.create(f"e2e-store-{secrets.token_hex(4)}")
    yield home
    home.delete()


@pytest.fixture
def configmaps_url(home):
    return f"configmaps://{home.name}"


@pytest.fixture
async def connect(url):
    async with AsyncExitStack() as stack:

        async def connect(url=url):
            store = await open_store(url)
            stack.push_async_callback(store.close)
            return store

        yield connect
