"""A namespace's schedules. However many are due at once they take turns, so no cycle is long and no batch large."""

from itertools import islice
from typing import TYPE_CHECKING

from perdure_operator.engine.errors import NotFound
from perdure_operator.engine.limits import KIB, MIB
from perdure_operator.engine.schedules.state import Definition, Outcome, Progress, Schedule
from perdure_operator.history.schedules.runner import DEFINITION, OUTCOME, PROGRESS, Runner

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace

_TURNS_PER_CYCLE = 50
_START_BYTES_PER_CYCLE = 4 * MIB
_LEAST_START_BYTES = 20 * KIB  # So that small starts are bounded in number too.


class Roster:
    def __init__(self, namespace: "Namespace") -> None:
        self._namespace = namespace
        self._line: dict[Runner, None] = {}
        self._cycle, self._room = 0, 0
        self.by_id: dict[str, Runner] = {}

        documents = namespace.documents
        progress, outcomes = documents.take(PROGRESS, Progress), documents.take(OUTCOME, Outcome)
        for name, definition in documents.take(DEFINITION, Definition).items():
            self.add(Schedule(definition, progress[name], outcomes.get(name, Outcome()))).resume()

    def get(self, schedule_id: str) -> Runner:
        self._namespace.context.limits.check_name("ScheduleId", schedule_id)
        if runner := self.by_id.get(schedule_id):
            return runner
        raise NotFound(f"schedule not found: {schedule_id}")

    def add(self, schedule: Schedule) -> Runner:
        runner = self.by_id[schedule.definition.schedule_id] = Runner(self._namespace, schedule)
        return runner

    def remove(self, runner: Runner) -> None:
        del self.by_id[runner.schedule.definition.schedule_id]
        runner.retire()

    def line_up(self, runner: Runner) -> None:
        self._line[runner] = None
        self._plan_turns()

    def take_room(self, size: int) -> bool:
        """Whether this cycle's batch has room for one more start."""
        if self._cycle != (now := self._namespace.context.now):
            self._cycle, self._room = now, _START_BYTES_PER_CYCLE
        has_room = self._room > 0
        self._room -= max(size, _LEAST_START_BYTES)
        return has_room

    def _plan_turns(self) -> None:
        self._namespace.agenda.set("schedules", self._namespace.context.now, self._give_turns)

    def _give_turns(self) -> None:
        for runner in list(islice(self._line, _TURNS_PER_CYCLE)):
            del self._line[runner]
            runner.take_turn()
        if self._line:
            self._plan_turns()
