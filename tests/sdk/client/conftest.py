import pytest

from perdure.worker import Worker
from tests.sdk.client.tally import SERVED


@pytest.fixture
async def client(workflow_env):
    """Has a worker on the queue `tallies`."""
    async with Worker(workflow_env.client, **SERVED):
        yield workflow_env.client
