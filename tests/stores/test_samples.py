import gzip

import pytest

from perdure_operator.stores.sqlite.file import FORMAT_VERSION
from perdure_operator.stores.urls import opened_store
from tests.stores import samples


def test_the_present_format_has_a_sample():
    assert samples.FOLDER / f"sqlite-{FORMAT_VERSION}.db.gz" in samples.of_kind("sqlite")


@pytest.mark.parametrize("sample", samples.of_kind("sqlite"), ids=lambda sample: sample.name)
async def test_runs_stored_by_an_earlier_version_finish(tmp_path, sample):
    (path := tmp_path / "store.db").write_bytes(gzip.decompress(sample.read_bytes()))
    async with opened_store(f"sqlite:///{path}") as store:
        await samples.finish(store)
