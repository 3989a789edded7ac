"""Each replica renews one Lease to show that it lives, and each namespace has one that names its replica.

So the renewals do not grow with the number of namespaces. Safety does not rest on either: the store fences.
"""

import re
from collections.abc import Iterable
from hashlib import blake2b
from typing import Literal

from perdure_operator.controllers.kube.client import Body
from perdure_operator.controllers.kube.lease import micro_time
from perdure_operator.controllers.resources.base import GROUP

ROLE_LABEL = f"{GROUP}/lease"
NAMESPACE_ANNOTATION = f"{GROUP}/namespace"
DURATION_SECONDS = 10

_BLIND_SECONDS = DURATION_SECONDS / 2

Role = Literal["replica", "leaving-replica", "namespace"]


def role(lease: Body) -> str:
    return str(lease["metadata"]["labels"][ROLE_LABEL])


def holder(lease: Body | None) -> str | None:
    return lease["spec"].get("holderIdentity") if lease else None


def namespace_lease_name(namespace: str) -> str:
    is_plain = re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace)
    return f"namespace.{namespace}" if is_plain else f"namespace.{blake2b(namespace.encode()).hexdigest()[:32]}.hashed"


def namespace_lease(home: str, namespace: str, replica: str, before: Body | None) -> Body:
    metadata = {
        "namespace": home,
        "name": namespace_lease_name(namespace),
        "labels": {ROLE_LABEL: "namespace"},
        "annotations": {NAMESPACE_ANNOTATION: namespace},
    }
    spec = {"holderIdentity": replica, "acquireTime": micro_time()}
    return {"metadata": before["metadata"] if before else metadata, "spec": spec}


def replica_lease(home: str, replica: str, url: str, role: Role, before: Body | None) -> Body:
    metadata = before["metadata"] if before else {"namespace": home, "name": replica}
    spec = {"holderIdentity": url, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": micro_time()}
    return {"metadata": {**metadata, "labels": {ROLE_LABEL: role}}, "spec": spec}


class Pulses:
    """Tells live replicas from dead ones by when we saw each renew. Their own clocks may differ from ours."""

    def __init__(self) -> None:
        self._first_seen: dict[tuple[str, str], float] = {}
        self._looked_at = 0.0

    def expired(self, leases: Iterable[Body], now: float) -> set[str]:
        if now - self._looked_at > _BLIND_SECONDS:  # If we could not reach the API server, perhaps nor could they.
            self._first_seen = {}
        self._looked_at = now
        renewals = ((lease["metadata"]["name"], lease["spec"].get("renewTime")) for lease in leases)
        self._first_seen = {renewal: self._first_seen.get(renewal, now) for renewal in renewals}
        return {name for (name, _), seen_at in self._first_seen.items() if now - seen_at > DURATION_SECONDS}
