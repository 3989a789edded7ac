"""Workflows: code whose every step is recorded, so that it carries on after any crash."""

from perdure.workflow.definitions import DynamicWorkflowConfig, defn, dynamic_config, init, run
from perdure.workflow.handlers import (
    HandlerUnfinishedPolicy,
    UnfinishedSignalHandlersWarning,
    UnfinishedUpdateHandlersWarning,
    UpdateMethodMultiParam,
    query,
    signal,
    update,
)

__all__ = [
    "DynamicWorkflowConfig",
    "HandlerUnfinishedPolicy",
    "UnfinishedSignalHandlersWarning",
    "UnfinishedUpdateHandlersWarning",
    "UpdateMethodMultiParam",
    "defn",
    "dynamic_config",
    "init",
    "query",
    "run",
    "signal",
    "update",
]
