"""WorkflowDeployment."""

from typing import Literal

from pydantic import ConfigDict, Field

from perdure_operator.controllers.resources.base import (
    KEEP_UNKNOWN,
    READY_COLUMNS,
    Column,
    Count,
    Duration,
    Model,
    Name,
    PositiveCount,
    Resource,
    Status,
    rules,
)


class _PassedOn(Model):
    """A part of a pod, of which we name only what we rely on. Kubernetes checks the rest in the Deployment."""

    model_config = ConfigDict(extra="allow", json_schema_extra=KEEP_UNKNOWN)


class Variable(_PassedOn):
    name: str
    """The variable's name."""
    value: str | None = None
    """The variable's value, unless `valueFrom` gives it."""


class Container(_PassedOn):
    name: Name
    """The container's name."""
    image: Name
    """The image to run."""
    env: list[Variable] = Field(default_factory=list)
    """Environment variables. One that is set here replaces the operator's of the same name."""


class PodSpec(_PassedOn):
    containers: list[Container] = Field(min_length=1)
    """The pod's containers: see `kubectl explain pod.spec.containers`."""


class PodMetadata(Model):
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels for each pod."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """Annotations for each pod."""


class PodTemplate(Model):
    metadata: PodMetadata = Field(default_factory=PodMetadata)
    """The pods' labels and annotations."""
    spec: PodSpec
    """Any pod spec that a Deployment accepts: see `kubectl explain pod.spec`."""


class Scaling(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.minReplicas) || self.minReplicas <= self.maxReplicas",
                "minReplicas must not exceed maxReplicas",
            )
        )
    )

    min_replicas: Count = 0
    """How many pods of the current version run when there is no work."""
    max_replicas: PositiveCount = 10
    """The most pods that work can bring up, in all versions together. Each further version may add one."""
    tasks_per_replica: PositiveCount = 20
    """How many tasks, waiting or running, call for one pod."""
    scale_down_delay: Duration = Field(default="60s")  # type: ignore[assignment]
    """How long a pod stays after it was last needed."""


class Step(Model):
    percent: int = Field(ge=1, le=100)
    """The share of new runs that the new version gets."""
    pause: Duration | None = None
    """How long the step lasts. Without it, the rollout waits here until the steps are edited."""


class RolloutPolicy(Model):
    existing_runs: Literal["Pin", "Upgrade"] = "Pin"
    """`Pin` keeps a run on the version that began it. `Upgrade` moves it on, so new code must replay old history."""
    steps: list[Step] = Field(default_factory=list, max_length=20)
    """The ramp by which a new version takes over. Without steps, it does so once one of its pods has polled."""


class WorkflowDeploymentSpec(Model):
    task_queues: list[Name] = Field(min_length=1, max_length=100)
    """The queues that the pods serve, each by the name of a TaskQueue or else by its own name."""
    template: PodTemplate
    """The worker pod. Each edit is a new version. The operator adds the variables that a worker needs."""
    scaling: Scaling = Field(default_factory=Scaling, json_schema_extra={"default": {}})
    """How the number of pods follows the work."""
    rollout: RolloutPolicy = Field(default_factory=RolloutPolicy, json_schema_extra={"default": {}})
    """How a new version takes over from the old."""


class VersionStatus(Model):
    version: str
    """A hash of the pod template and the queues."""
    state: Literal["Trial", "Ramping", "Halted", "Current", "Retiring"]
    """A version on trial or halted gets no new runs. A retiring one is removed after its last run."""
    percent: int | None = None
    """The share of new runs that it gets while it is ramping."""
    image: str
    """The image of its first container."""
    replicas: int
    """How many of its pods are wanted now."""
    ready_replicas: int
    """How many of its pods are ready."""
    runs: int
    """How many open runs are pinned to it."""
    declares: str | None = None
    """The Worker Deployment Version that its workers declare. Temporal's rules then say what work they get."""


class WorkflowDeploymentStatus(Status):
    replicas: int | None = None
    """How many pods are wanted now."""
    ready_replicas: int | None = None
    """How many pods are ready."""
    current_version: str | None = None
    """The version that new runs go to, but for the share of a ramp."""
    credential_id: str | None = None
    """The annotation `perdure.dev/credential-id`, from which it is put back if it is lost."""
    versions: list[VersionStatus] = Field(default_factory=list)
    """Every version that has or may get work, oldest first."""


class WorkflowDeployment(Resource):
    """Runs worker pods for some queues: as many as the work needs, down to none."""

    model_config = ConfigDict(
        json_schema_extra=rules(("size(self.metadata.name) <= 63", "the name may have at most 63 characters"))
    )

    short_name = "wfd"
    columns = (
        Column("Queues", "string", ".spec.taskQueues"),
        Column("Wanted", "integer", ".status.replicas"),
        Column("Available", "integer", ".status.readyReplicas"),
        *READY_COLUMNS,
        Column("Version", "string", ".status.currentVersion"),
        Column("Rollout", "string", '.status.conditions[?(@.type=="RolledOut")].reason'),
        Column("Image", "string", ".spec.template.spec.containers[0].image", wide=True),
    )

    spec: WorkflowDeploymentSpec
    """What to run, and for which queues."""
    status: WorkflowDeploymentStatus = Field(default_factory=WorkflowDeploymentStatus)
    """The pods as they are now."""
