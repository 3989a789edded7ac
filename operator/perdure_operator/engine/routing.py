"""Which version of a Worker Deployment a queue's tasks go to.

A version is written `deployment.build_id`. The empty string stands for the workers that declare none.
"""

import zlib

from msgspec import Struct
from temporalio.api.deployment.v1 import WorkerDeploymentOptions, WorkerDeploymentVersion
from temporalio.api.enums.v1.deployment_pb2 import WORKER_VERSIONING_MODE_VERSIONED

UNVERSIONED = ""


class Route(Struct, frozen=True):
    current: str = UNVERSIONED
    ramping: str | None = None
    percent: float = 0


class Routing:
    def __init__(self) -> None:
        self.routes: dict[str, Route] = {}  # By task queue.
        self.queues: dict[str, set[str]] = {}  # That each version has polled.

    def is_ramped(self, task_queue: str, workflow_id: str) -> bool:
        """A workflow that is in the ramp stays in it as the percentage rises."""
        route = self.routes.get(task_queue)
        return route is not None and zlib.crc32(workflow_id.encode()) % 10_000 < route.percent * 100

    def target(self, task_queue: str, ramped: bool) -> str:
        route = self.routes.get(task_queue)
        if route is None:
            return UNVERSIONED
        return route.ramping if ramped and route.ramping is not None else route.current

    def serves(self, version: str, task_queue: str) -> bool:
        return task_queue in self.queues.get(version, ())


def declared_version(options: WorkerDeploymentOptions) -> str:
    if options.worker_versioning_mode != WORKER_VERSIONING_MODE_VERSIONED:
        return UNVERSIONED
    return f"{options.deployment_name}.{options.build_id}"


def version_name(version: WorkerDeploymentVersion) -> str:
    return f"{version.deployment_name}.{version.build_id}" if version.deployment_name else UNVERSIONED


def version_message(name: str) -> WorkerDeploymentVersion:
    deployment, _, build_id = name.partition(".")
    return WorkerDeploymentVersion(deployment_name=deployment, build_id=build_id)
