"""The keyword arguments that several of the client's methods share. Their defaults are in `inputs`."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Required, TypedDict

from perdure import common
from perdure.service import Metadata


class RpcOptions(TypedDict, total=False):
    rpc_metadata: Metadata
    rpc_timeout: timedelta | None


class RunOptions(TypedDict, total=False):
    id: Required[str]
    task_queue: Required[str]
    execution_timeout: timedelta | None
    run_timeout: timedelta | None
    task_timeout: timedelta | None
    retry_policy: common.RetryPolicy | None
    memo: Mapping[str, Any] | None
    static_summary: str | None
    static_details: str | None
    priority: common.Priority
    id_reuse_policy: common.WorkflowIDReusePolicy
    id_conflict_policy: common.WorkflowIDConflictPolicy
    cron_schedule: str
    search_attributes: common.TypedSearchAttributes | common.SearchAttributes | None
    start_delay: timedelta | None
    versioning_override: common.VersioningOverride | None


class StartOptions(RunOptions, RpcOptions, total=False):
    start_signal: str | None
    start_signal_args: Sequence[Any]
    request_eager_start: bool
    request_id: str | None


class QueryOptions(RpcOptions, total=False):
    reject_condition: common.QueryRejectCondition | None


class UpdateOptions(RpcOptions, total=False):
    id: str | None


class PageOptions(RpcOptions, total=False):
    page_size: int | None
    next_page_token: bytes | None
