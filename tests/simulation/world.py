"""What all parts of one simulation share: its chance, its time, its weather and its verdict."""

import asyncio
import itertools
import logging
import random

from perdure_operator.engine.times import SECOND
from perdure_operator.history.clock import Clock
from perdure_operator.stores.contract import StoreError

_EPOCH = 1_800_000_000 * SECOND

# How likely each fault is at each opportunity, at worst.
FAULTS = {
    "lost message": 0.05,
    "late message": 0.08,
    "doubled message": 0.15,
    "cancelled call": 0.1,
    "failed commit": 0.03,
    "doubtful commit": 0.03,
    "failed read": 0.03,
    "slow store": 0.2,
    "stalled worker": 0.15,
    "broken workflow": 0.3,
    "failing handler": 0.02,
    "failing rule": 0.03,
    "crash": 0.3,
    "takeover": 0.3,
}


class OwnFault(Exception):
    """Stands for a bug in a handler or a rule, which the partition must contain."""


class World:
    def __init__(self, seed, loop, trace=None):
        self.random = random.Random(seed)
        self.loop = loop
        self.verdict = loop.create_future()
        self.skipped = 0  # Nanoseconds by which every clock has been put forward.
        self.faults_met = set()
        self.set_aside = set()  # The workflows in which a rule has failed. What concerns them may be late.
        # Each seed leaves some faults out, because one fault can hide what another would show.
        self._odds = {fault: worst * self.pick(0, 0.3, 1) for fault, worst in FAULTS.items()}
        self._trace = trace
        self._numbers = itertools.count(1)
        self._tasks = set()
        loop.set_task_factory(self._new_task)

    @property
    def is_calm(self):
        return not self._odds

    def calm_down(self):
        self._odds = {}

    def strikes(self, fault):
        if strikes := self.chance(self._odds.get(fault, 0)):
            self.faults_met.add(fault)
            self.note(fault)
        return strikes

    def chance(self, odds):
        return self.random.random() < odds

    def pick(self, *choices):
        return self.random.choice(choices)

    def up_to(self, seconds):
        return self.random.random() * seconds

    def name(self, kind):
        return f"{kind}-{next(self._numbers)}"

    def note(self, *words):
        if self._trace:
            self._trace(self.loop.time(), *words)

    def spawn(self, work):
        return self.loop.create_task(work)

    def _new_task(self, loop, work, **options):
        """No task may end in an error unseen, whoever starts it."""
        task = asyncio.Task(work, loop=loop, **options)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def fail(self, error):
        if not self.verdict.done():
            self.verdict.set_exception(error)

    def go_dark(self):
        """Ends every task, the partitions' too. What they do on their way out is no part of the story."""
        self._trace = None
        self.calm_down()
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks, timeout=1))

    def _reap(self, task):
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, StoreError):
            self.fail(error)


class SkewedClock(Clock):
    def __init__(self, world):
        super().__init__()
        self._world = world
        self._start = _EPOCH + int(world.up_to(0.1) * SECOND)

    def now(self):
        return self._start + self._world.skipped + int(self._world.loop.time() * SECOND)


class FaultAlarm(logging.Handler):
    """The partition survives its own faults and only logs them. Here each one is a failure."""

    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        self._world.note("log:", record.getMessage())
        if record.exc_info and not isinstance(error := record.exc_info[1], StoreError | OwnFault):
            self._world.fail(error)
