"""Which workers a queue's tasks go to.

A version is written `deployment.build_id`. Either its workers declare it, as in Temporal, or it is a *template*: one
pod template of a WorkflowDeployment. The empty string stands for the workers that have neither.
"""

import zlib
from typing import TypeAlias

from msgspec import Struct
from temporalio.api.deployment.v1 import WorkerDeploymentOptions, WorkerDeploymentVersion
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.enums.v1.deployment_pb2 import WORKER_VERSIONING_MODE_VERSIONED

Kind: TypeAlias = TaskQueueType.ValueType
WORKFLOW = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
ACTIVITY = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
NEXUS = TaskQueueType.TASK_QUEUE_TYPE_NEXUS

UNVERSIONED = ""
TEMPLATE_PREFIX = "wfd/"

_UNVERSIONED_ALONE = (UNVERSIONED,)


class Route(Struct, frozen=True):
    current: str = UNVERSIONED
    ramping: str | None = None
    percent: float = 0

    def target(self, ramped: bool) -> str:
        return self.ramping if ramped and self.ramping is not None else self.current


class Routing:
    def __init__(self) -> None:
        self.routes: dict[str, Route] = {}  # Among declared versions, by task queue.
        self.queues: dict[str, set[str]] = {}  # That each declared version has polled.
        self.template_routes: dict[str, list[Route]] = {}  # One for each WorkflowDeployment that serves the queue.
        self.keepers: set[tuple[str, str, Kind]] = set()  # Templates that keep their runs, with what they poll.

    def is_ramped(self, task_queue: str, workflow_id: str) -> bool:
        """A workflow that is in the ramp stays in it as the percentage rises."""
        if (route := self.routes.get(task_queue)) and route.percent:
            percent = route.percent
        elif routes := self.template_routes.get(task_queue):
            percent = min((route.percent for route in routes if route.percent), default=0)
        else:
            return False
        return zlib.crc32(workflow_id.encode()) % 10_000 < percent * 100

    def target(self, task_queue: str, ramped: bool) -> str:
        """Among declared versions."""
        route = self.routes.get(task_queue)
        return UNVERSIONED if route is None else route.target(ramped)

    def takers(self, task_queue: str, kind: Kind, pinned: str, ramped: bool) -> tuple[str, ...]:
        """The versions that may have a task. Templates share what no declared version claims with the unversioned."""
        if pinned and ((pinned, task_queue, kind) in self.keepers or not is_template(pinned)):
            return (pinned,)
        if declared := self.target(task_queue, ramped):
            return (declared,)
        if routes := self.template_routes.get(task_queue):
            return (*[route.target(ramped) for route in routes], UNVERSIONED)
        return _UNVERSIONED_ALONE

    def serves(self, version: str, task_queue: str) -> bool:
        return task_queue in self.queues.get(version, ())


def declared_version(options: WorkerDeploymentOptions) -> str:
    if options.worker_versioning_mode != WORKER_VERSIONING_MODE_VERSIONED:
        return UNVERSIONED
    return f"{options.deployment_name}.{options.build_id}"


def template_name(workflow_deployment: str, version: str) -> str:
    """A dot would end the deployment's name early, and no name in Kubernetes has an underscore."""
    return f"{TEMPLATE_PREFIX}{workflow_deployment.replace('.', '_')}.{version}"


def template_parts(template: str) -> tuple[str, str]:
    """The WorkflowDeployment's name, and the version."""
    name, _, version = template.removeprefix(TEMPLATE_PREFIX).partition(".")
    return name.replace("_", "."), version


def is_template(version: str) -> bool:
    return version.startswith(TEMPLATE_PREFIX)


def version_name(version: WorkerDeploymentVersion) -> str:
    return f"{version.deployment_name}.{version.build_id}" if version.deployment_name else UNVERSIONED


def version_message(name: str) -> WorkerDeploymentVersion:
    deployment, _, build_id = name.partition(".")
    return WorkerDeploymentVersion(deployment_name=deployment, build_id=build_id)
