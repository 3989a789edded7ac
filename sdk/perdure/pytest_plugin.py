"""The fixtures of `perdure.testing`. pytest loads this module by itself, so it imports the engine only when asked."""

from collections.abc import AsyncIterator, Callable
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from perdure.testing import ActivityEnvironment, WorkflowEnvironment

# pytest-asyncio's strict mode runs only its own fixtures. AnyIO's plugin runs plain ones.
_async_fixture: Callable[[Any], Any] = (
    import_module("pytest_asyncio") if find_spec("pytest_asyncio") else pytest
).fixture


@pytest.fixture
def workflow_env_options() -> dict[str, Any]:
    """The arguments of `workflow_env`. Override this fixture to give it a data converter, for one."""
    return {}


@_async_fixture
async def workflow_env(workflow_env_options: dict[str, Any]) -> AsyncIterator["WorkflowEnvironment"]:
    """A fresh Perdure server that skips time."""
    from perdure.testing import WorkflowEnvironment

    async with await WorkflowEnvironment.start_time_skipping(**workflow_env_options) as env:
        yield env


@pytest.fixture
def activity_env() -> "ActivityEnvironment":
    """Runs a Perdure activity with no server."""
    from perdure.testing import ActivityEnvironment

    return ActivityEnvironment()
