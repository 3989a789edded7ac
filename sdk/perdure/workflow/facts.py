"""What a run knows about itself."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta

from temporalio.api.common.v1 import Payload

from perdure import common
from perdure.workflow.runtime.current import current_run


@dataclass(frozen=True)
class ParentInfo:
    namespace: str
    run_id: str
    workflow_id: str


@dataclass(frozen=True)
class RootInfo:
    run_id: str
    workflow_id: str


@dataclass(frozen=True)
class UpdateInfo:
    id: str
    name: str


@dataclass(frozen=True)
class PatchActivationInput:
    workflow_info: "Info"
    patch_id: str


@dataclass(frozen=True)
class Info:
    """The methods answer for the workflow task at hand, and give the same answer when it is replayed."""

    attempt: int
    continued_run_id: str | None
    cron_schedule: str | None
    execution_timeout: timedelta | None
    first_execution_run_id: str
    headers: Mapping[str, Payload]
    namespace: str
    parent: ParentInfo | None
    root: RootInfo | None
    priority: common.Priority
    raw_memo: Mapping[str, Payload]
    retry_policy: common.RetryPolicy | None
    run_id: str
    run_timeout: timedelta | None
    search_attributes: common.SearchAttributes
    start_time: datetime  # Of the first workflow task.
    task_queue: str
    task_timeout: timedelta
    typed_search_attributes: common.TypedSearchAttributes
    workflow_id: str
    workflow_start_time: datetime
    workflow_type: str

    def get_current_build_id(self) -> str:
        return current_run().version[1]

    def get_current_deployment_version(self) -> common.WorkerDeploymentVersion | None:
        name, build_id = current_run().version
        return common.WorkerDeploymentVersion(name, build_id) if build_id else None

    def get_current_history_length(self) -> int:
        return current_run().task_event_id

    def get_current_history_size(self) -> int:
        return current_run().task[0]

    def is_continue_as_new_suggested(self) -> bool:
        return current_run().task[1]

    def is_target_worker_deployment_version_changed(self) -> bool:
        return current_run().task[2]


current_update: ContextVar[UpdateInfo] = ContextVar("perdure.update")
