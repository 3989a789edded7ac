"""Chores: deleting closed runs when their retention ends, and forgetting workers that have gone."""

from functools import partial
from typing import TYPE_CHECKING

from perdure_operator.engine.times import MINUTE
from perdure_operator.history.calls import Errand
from perdure_operator.stores.conditions import Column

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace

_AT_ONCE = 500


class Housekeeping:
    def __init__(self, namespace: "Namespace") -> None:
        self._namespace = namespace
        self.plan(0)

    def plan(self, delay: int) -> None:
        self._namespace.agenda.set("chores", self._namespace.context.now + delay, self._do_chores, is_chore=True)

    def _do_chores(self) -> None:
        self.plan(MINUTE)
        self._namespace.board.forget_the_absent()
        self._namespace.in_background(self._find_expired())

    async def _find_expired(self) -> None:
        namespace, retention = self._namespace, self._namespace.settings.retention
        expired = Column("close_time", "<=", (namespace.context.now - retention,))
        found = await namespace.store.list_runs(expired, None, _AT_ONCE, parts=[])
        # A closed run that will wake still owes something to another.
        if keys := [stored.key for _, stored in found if stored.wake_at is None]:
            namespace.host.submit(Errand(partial(self._delete, keys, retention, has_more=len(found) == _AT_ONCE)))

    def _delete(self, keys: list[int], retention: int, *, has_more: bool) -> None:
        if retention >= self._namespace.settings.retention:
            self._namespace.batch.dropped_runs += keys
        if has_more:
            self.plan(0)
