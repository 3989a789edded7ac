import pytest

from perdure.testing import WorkflowEnvironment
from tests.sdk.worker.stage import Stage


@pytest.fixture
async def stage():
    async with await WorkflowEnvironment.start_time_skipping() as env:
        yield Stage(env)
