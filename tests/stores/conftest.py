from contextlib import AsyncExitStack

import pytest

from perdure_operator.stores.urls import opened_store


@pytest.fixture
async def connect(url):
    """Opens a store, by default the test's `url`, and closes it when the test ends."""
    async with AsyncExitStack() as stack:
        yield lambda url=url: stack.enter_async_context(opened_store(url))
