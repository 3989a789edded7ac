import pytest

from tests.stores.contract_suite import StoreContract


@pytest.fixture
def url(configmaps_url):
    return configmaps_url


class TestContract(StoreContract):
    pass
