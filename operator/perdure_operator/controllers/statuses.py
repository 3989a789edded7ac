"""Writes an object's status only when it differs, at most once a second, and without holding up its controller."""

from collections.abc import Collection
from datetime import UTC, datetime
from http import HTTPStatus

from perdure_operator.controllers.kube.cache import Cache
from perdure_operator.controllers.kube.client import EVENT, Body, Key, Kind, Kube, KubeError
from perdure_operator.controllers.reconciler import Reconciler
from perdure_operator.controllers.resources.base import Condition, Metadata, Status, rfc3339

PACE_SECONDS = 1.0


def stamped(status: Status, generation: int, previous: Body, now: datetime) -> Body:
    """The status as it is stored. A condition keeps its transition time for as long as it keeps its truth."""
    since = {(old["type"], old["status"]): old.get("lastTransitionTime") for old in previous.get("conditions", ())}
    stored = status.as_json()
    stored["observedGeneration"] = generation
    for condition in stored["conditions"]:
        condition["observedGeneration"] = generation
        condition["lastTransitionTime"] = since.get((condition["type"], condition["status"])) or rfc3339(now)
    return stored


class Statuses:
    def __init__(self, kube: Kube, cache: Cache, announced: Collection[str]) -> None:
        self._kube = kube
        self._cache = cache
        self._announced = announced
        self._unwritten: dict[Key, tuple[Metadata, Status]] = {}
        self.writer = Reconciler(f"Status of {cache.kind.name}", self._write, pace_seconds=PACE_SECONDS)

    def publish(self, subject: Metadata, status: Status) -> None:
        self._unwritten[subject.key] = (subject, status)
        if self._change(subject.key):
            self.writer.wake(subject.key)

    def _change(self, key: Key) -> tuple[Body, Body] | None:
        """The object and the status that it should have. Forgets a status that is no longer news."""
        subject, status = self._unwritten[key]
        if (live := self._cache.get(key)) and live["metadata"]["uid"] == subject.uid:
            previous = live.get("status", {})
            if (wanted := stamped(status, subject.generation, previous, datetime.now(UTC))) != previous:
                return live, wanted
        del self._unwritten[key]
        return None

    async def _write(self, key: Key) -> None:
        if key not in self._unwritten or not (change := self._change(key)):
            return
        live, wanted = change
        subject, status = self._unwritten[key]
        try:
            written = await self._kube.set_status(self._cache.kind, key, subject.uid, wanted)
        except KubeError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            self._unwritten.pop(key, None)
            return
        self._cache.refresh(written)
        if key in self._unwritten and self._change(key):
            self.writer.wake(key)
        told = {old["reason"] for old in live.get("status", {}).get("conditions", ()) if old["type"] in self._announced}
        for condition in status.conditions:
            if condition.type in self._announced and condition.reason not in told:
                told.add(condition.reason)
                await self._kube.create(EVENT, event(self._cache.kind, key, condition, uid=subject.uid))


def event(kind: Kind, key: Key, condition: Condition, *, uid: str = "") -> Body:
    now = rfc3339(datetime.now(UTC))
    return {
        "metadata": {"namespace": key.namespace, "generateName": f"{key.name}-"},
        "involvedObject": kind.reference(key.name, uid) | {"namespace": key.namespace},
        "type": "Warning" if condition.is_trouble else "Normal",
        "reason": condition.reason,
        "message": condition.message,
        "source": {"component": "perdure"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
