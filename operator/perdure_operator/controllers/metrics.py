"""What a replica measures apart from its partitions: its part in placement, its store's budget, and its scaling."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector

from perdure.metrics import Counter, Gauge, merged
from perdure_operator.controllers.kube.client import Key
from perdure_operator.stores.configmaps import ConfigMapStore
from perdure_operator.stores.contract import Store
from perdure_operator.stores.histories import History

moves = Counter("perdure_namespace_moves", "Times that this replica gave a namespace an owner.", [])
moves.record((), 0)
_leader = Gauge("perdure_controllers_leader", "1 on the replica that runs the controllers.", [])
_leader.record((), 0)


class _Scaling:
    """Of one WorkflowDeployment, so that its series go when it does."""

    def __init__(self) -> None:
        self.replicas = Gauge("perdure_deployment_replicas", "The pods that its versions are to have.", [])
        self.limit = Gauge("perdure_deployment_max_replicas", "Its maxReplicas.", [])
        self.decisions = Counter("perdure_scaling_decisions", "Changes to a number of pods.", [], fixed=["direction"])
        for direction in ("up", "down"):
            self.decisions.record((direction,), 0)


_scaling: defaultdict[Key, _Scaling] = defaultdict(_Scaling)


def note_scaling(deployment: Key, before: int, after: int, limit: int) -> None:
    scaling = _scaling[deployment]
    scaling.replicas.record((), after)
    scaling.limit.record((), limit)
    if after != before:
        scaling.decisions.record(("up" if after > before else "down",))


def forget_scaling(deployment: Key) -> None:
    _scaling.pop(deployment, None)


@contextmanager
def leading() -> Iterator[None]:
    _leader.record((), 1)
    try:
        yield
    finally:
        _leader.record((), 0)
        _scaling.clear()  # The next leader reports them.


@contextmanager
def exported(store: Store) -> Iterator[None]:
    REGISTRY.register(collector := _Replica(store))
    try:
        yield
    finally:
        REGISTRY.unregister(collector)


class _Replica(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        yield from (moves.metric(), _leader.metric())
        yield from merged(
            family.metric(namespace=key.namespace, deployment=key.name)
            for key, scaling in _scaling.copy().items()
            for family in (scaling.replicas, scaling.limit, scaling.decisions)
        )
        if isinstance(self._store, ConfigMapStore):
            budget = Gauge("perdure_store_budget_bytes", "What the ConfigMap store may keep.", [])
            budget.record((), self._store.ledger.budget.bytes)
            used = Gauge("perdure_store_used_bytes", "What it keeps, as this replica knows.", [], fixed=["namespace"])
            for name, weight in self._store.ledger.weights.copy().items():
                used.add((History.named(name).namespace,), weight)  # The rest of the name is a secret.
            yield from (budget.metric(), used.metric())
