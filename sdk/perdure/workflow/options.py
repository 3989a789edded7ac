"""The options of the steps that a workflow takes. Their defaults are in `interceptors`."""

from collections.abc import Mapping
from datetime import timedelta
from enum import IntEnum
from typing import Any, TypedDict

from perdure import common


class ActivityCancellationType(IntEnum):
    """When a cancelled activity's handle ends: at once, when the activity has ended, or at once without telling it."""

    TRY_CANCEL = 0
    WAIT_CANCELLATION_COMPLETED = 1
    ABANDON = 2


class ChildWorkflowCancellationType(IntEnum):
    """As for an activity. `WAIT_CANCELLATION_REQUESTED` waits until the child has the request."""

    ABANDON = 0
    TRY_CANCEL = 1
    WAIT_CANCELLATION_COMPLETED = 2
    WAIT_CANCELLATION_REQUESTED = 3


class ParentClosePolicy(IntEnum):
    """What becomes of a child when its parent's run closes."""

    UNSPECIFIED = 0
    TERMINATE = 1
    ABANDON = 2
    REQUEST_CANCEL = 3


class ContinueAsNewVersioningBehavior(IntEnum):
    """Which version of a worker deployment begins the next run."""

    UNSPECIFIED = 0
    AUTO_UPGRADE = 1
    USE_RAMPING_VERSION = 2


class _AnyActivityConfig(TypedDict, total=False):
    schedule_to_close_timeout: timedelta | None
    schedule_to_start_timeout: timedelta | None
    start_to_close_timeout: timedelta | None
    retry_policy: common.RetryPolicy | None
    cancellation_type: ActivityCancellationType
    activity_id: str | None
    summary: str | None


class ActivityConfig(_AnyActivityConfig, total=False):
    task_queue: str | None
    heartbeat_timeout: timedelta | None
    priority: common.Priority


class LocalActivityConfig(_AnyActivityConfig, total=False):
    local_retry_threshold: timedelta | None
    durable: bool  # Its outcome is stored before any later local activity begins.


class _NewRunConfig(TypedDict, total=False):
    task_queue: str | None
    run_timeout: timedelta | None
    task_timeout: timedelta | None
    retry_policy: common.RetryPolicy | None
    memo: Mapping[str, Any] | None
    search_attributes: common.TypedSearchAttributes | common.SearchAttributes | None


class ChildWorkflowConfig(_NewRunConfig, total=False):
    id: str | None
    cancellation_type: ChildWorkflowCancellationType
    parent_close_policy: ParentClosePolicy
    execution_timeout: timedelta | None
    id_reuse_policy: common.WorkflowIDReusePolicy
    cron_schedule: str
    static_summary: str | None
    static_details: str | None
    priority: common.Priority


class ContinueAsNewConfig(_NewRunConfig, total=False):
    backoff_start_interval: timedelta | None
    initial_versioning_behavior: ContinueAsNewVersioningBehavior | None
