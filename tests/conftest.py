import pytest

from perdure_operator.api.server import serve
from perdure_operator.history.clock import SkippingClock
from perdure_operator.stores.urls import open_store


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
async def server(clock):
    store = await open_store("sqlite:///:memory:")
    async with serve(store, clock=clock) as server:
        yield server
    await store.close()
