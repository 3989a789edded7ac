"""Each replica renews one Lease to show that it lives, and each namespace has one that names its replica and history.

So the renewals do not grow with the number of namespaces. Safety does not rest on either: the store fences.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec

from perdure_operator.controllers.kube.client import LEASE, Body, Key, Kube
from perdure_operator.controllers.kube.lease import micro_time
from perdure_operator.controllers.resources.base import GROUP
from perdure_operator.controllers.tenancy.bindings import Binding
from perdure_operator.stores.histories import History

ROLE_LABEL = f"{GROUP}/lease"
DURATION_SECONDS = 10

_BINDING_ANNOTATION = f"{GROUP}/binding"
_BLIND_SECONDS = DURATION_SECONDS / 2

Role = Literal["replica", "leaving-replica", "namespace"]


def role(lease: Body) -> str:
    return str(lease["metadata"]["labels"][ROLE_LABEL])


def holder(lease: Body | None) -> str | None:
    return lease["spec"].get("holderIdentity") if lease else None


def binding(lease: Body) -> Binding:
    return msgspec.json.decode(lease["metadata"]["annotations"][_BINDING_ANNOTATION], type=Binding)


async def bound_histories(kube: Kube, home: str) -> set[History]:
    return {binding(lease).history async for lease in kube.list(LEASE, f"{ROLE_LABEL}=namespace", namespace=home)}


def namespace_key(home: str, namespace: str) -> Key:
    return Key(home, f"namespace.{namespace}")


def namespace_lease(home: str, binding: Binding, replica: str, before: Body | None) -> Body:
    metadata = before["metadata"] if before else namespace_key(home, binding.history.namespace)._asdict()
    annotations = {_BINDING_ANNOTATION: msgspec.json.encode(binding).decode()}
    spec = {"holderIdentity": replica, "acquireTime": micro_time()}
    return {"metadata": {**metadata, "labels": {ROLE_LABEL: "namespace"}, "annotations": annotations}, "spec": spec}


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
