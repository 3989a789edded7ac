import gzip

import pytest

from e2e.stores.postgresql import session
from perdure_operator.stores.urls import opened_store
from tests.stores import samples

pytestmark = pytest.mark.core


@pytest.mark.parametrize("sample", samples.of_kind("postgresql"), ids=lambda sample: sample.name)
async def test_runs_stored_in_postgresql_by_an_earlier_version_finish(postgresql_url, sample):
    async with session(postgresql_url) as connection:
        await connection.execute(gzip.decompress(sample.read_bytes()).decode())
    async with opened_store(postgresql_url) as store:
        await samples.finish(store)


@pytest.mark.parametrize("sample", samples.of_kind("configmaps"), ids=lambda sample: sample.name)
async def test_runs_stored_in_configmaps_by_an_earlier_version_finish(home, configmaps_url, sample):
    home.kubectl("create", "-f", "-", stdin=gzip.decompress(sample.read_bytes()).decode())
    async with opened_store(configmaps_url) as store:
        await samples.finish(store)
