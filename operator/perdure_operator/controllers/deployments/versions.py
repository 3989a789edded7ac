"""What is remembered of a WorkflowDeployment's versions. The service keeps it, so it outlasts every object."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Literal, Self

from msgspec import Struct, json, msgpack

from perdure.stream.extensions import Rollout
from perdure_operator.controllers.kube.client import Body
from perdure_operator.controllers.resources.workflow_deployment import PodTemplate


class Version(Struct, frozen=True):
    name: str
    queues: tuple[str, ...]
    template: Body  # As its author wrote it.

    @classmethod
    def of(cls, template: PodTemplate, queues: Sequence[str]) -> Self:
        """Defaults stay out of the hash, or an operator that has a new one would roll every worker."""
        written = template.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        digest = hashlib.sha256(json.encode([written, queues], order="sorted")).hexdigest()
        return cls(digest[:8], tuple(queues), template.as_json())


class Ramp(Struct, frozen=True):
    version: str
    steps: tuple[tuple[int, float | None], ...]  # Each one's percentage and seconds.
    step: int
    since_seconds: float
    failed_tasks: int  # How many the version had failed before this ramp began.
    halted_because: str = ""

    @property
    def percent(self) -> int:
        return 0 if self.halted_because else self.steps[self.step][0]


class Lineage(Struct, frozen=True):
    format: Literal[1] = 1
    versions: dict[str, Version] = {}  # Oldest first.
    current: str = ""
    ramp: Ramp | None = None
    trusted: tuple[str, ...] = ()  # The latest to have been current: a return to one of them is a rollback.
    pins_runs: bool = True

    @classmethod
    def from_notes(cls, notes: bytes) -> Self:
        return msgpack.decode(notes, type=cls) if notes else cls()

    def as_notes(self) -> bytes:
        return msgpack.encode(self)

    def as_rollout(self, draining: Iterable[str]) -> Rollout:
        ramping, percent = (self.ramp.version, self.ramp.percent) if self.ramp and self.ramp.percent else ("", 0)
        queues = {name: version.queues for name, version in self.versions.items()}
        return Rollout(queues, self.current, ramping, percent, self.pins_runs, frozenset(draining))
