"""Tests of workflows and activities. The real engine runs in the test's process, and nothing is downloaded."""

from perdure.testing.activities import ActivityEnvironment, mock_activity
from perdure.testing.environment import WorkflowEnvironment

__all__ = ["ActivityEnvironment", "WorkflowEnvironment", "mock_activity"]
