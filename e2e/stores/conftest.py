"""A PostgreSQL server in a temporary folder, and a namespace in the cluster that KUBECONFIG names."""

import secrets

import pytest

from e2e.cluster.kubectl import Namespace
from e2e.stores.postgresql import running_postgresql
from tests.stores.conftest import connect

__all__ = ["connect"]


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
