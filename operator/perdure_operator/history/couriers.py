"""Takes what is in a run's outbox to the workflows that it is addressed to."""

from functools import partial
from typing import TYPE_CHECKING

from perdure_operator.engine.errors import Refused
from perdure_operator.engine.runs import outbox, signals
from perdure_operator.engine.runs.state import Run
from perdure_operator.history.calls import Errand, Miss

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace


class Couriers:
    def __init__(self, namespace: "Namespace") -> None:
        self._namespace = namespace
        self._under_way: set[int] = set()

    def send(self, run: Run) -> None:
        if run.key not in self._under_way:
            self._under_way.add(run.key)
            self._namespace.ready.append(self._errand(run))

    def _errand(self, run: Run) -> Errand:
        return Errand(partial(self._deliver, run.key, run.workflow_id, run.run_id), run.workflow_id)

    def _deliver(self, key: int, workflow_id: str, run_id: str) -> None:
        """In order for each addressee. What cannot go now stays in the outbox until the run next wakes."""
        namespace, runs = self._namespace, self._namespace.runs
        run = runs.find(workflow_id, run_id)
        items = [(item, outbox.address(run, item)) for item in run.outbox.values()] if run else []
        if missing := [address for _, address in items if not runs.has(*address)]:
            raise Miss(missing[0][0])
        not_ready = set()
        for item, address in items:
            assert run
            if address[0] in not_ready or run.outbox.get(item.id) is not item:
                continue
            try:
                target = runs.find(*address)
            except Refused:
                not_ready.add(address[0])
                continue
            if target and outbox.must_wait(item, target):
                not_ready.add(address[0])
                namespace.watch(self._errand(run), target, lambda target: not signals.is_closing(target))
                continue
            outbox.deliver(run, namespace.context, item, target)
            namespace.adopt()
        self._under_way.discard(key)
