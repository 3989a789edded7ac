"""All that was ever committed, deleted runs included. Each batch is checked as it becomes durable."""

from collections import Counter

from perdure_operator.engine.runs import deadlines
from perdure_operator.engine.runs.state import HEADER
from perdure_operator.engine.times import NEVER
from perdure_operator.history import codec
from perdure_operator.history.queues.queue import QueueRecord
from perdure_operator.stores.contract import STILL_OPEN, Chunk, StoredRun
from tests.simulation.history import History


class Entry:
    def __init__(self, row, commit):
        self.row = row
        self.opened = commit
        self.closed = None
        self.wake_at = None
        self.deadline = NEVER
        self.owes_news = False
        self.history = History()
        self.parts = {}
        self.tasks = {}  # By part: the queue, and whether the task is running.
        self.is_deleted = False

    def __repr__(self):
        return f"run {self.row.run_id} of {self.row.workflow_id}"

    @property
    def chain(self):
        return self.history.started.first_execution_run_id

    def read_state(self):
        """Finds its tasks from its state alone, whatever its seats and the queues' counters say."""
        run = codec.decode_run(StoredRun(self.row.key, None, list(self.parts.items())))
        assert run.next_event_id == len(self.history.events) + 1, f"the state and the history of {self} disagree"
        self.owes_news = bool(run.outbox)
        self.deadline = deadlines.earliest(run, run.parts)
        self.tasks = {
            activity.id: (activity.task_queue, activity.started_at > 0)
            for activity in run.activities.values()
            if activity.started_at or not (activity.backing_off or activity.pause is not None)
        }
        if run.task and not run.task.held_until:
            self.tasks[HEADER] = run.task_queue, run.task.started_id > 0
        assert run.is_open or not self.tasks, f"{self} has closed, and still has tasks"


class Ledger:
    def __init__(self, world):
        self._world = world
        self._by_key = {}
        self._waiting = {}
        self._holds = set()  # The lanes whose tasks run in a pod.
        self._commits = 0
        self.runs = {}  # By run id.
        self.open = {}  # By workflow id.
        self.loads = Counter()  # Tasks, by queue and by whether they are running.

    def committed(self, batch):
        self._commits += 1
        self._world.note("commit", self._commits)
        for row in batch.runs:
            if row.key not in self._by_key:
                self._by_key[row.key] = self.runs[row.run_id] = Entry(row, self._commits)
            entry = self._by_key[row.key]
            assert entry.row.run_id == row.run_id, f"{entry} shares its key"
            entry.row, entry.wake_at = row, row.wake_at
        for key, wake_at in batch.wakes:
            self._by_key[key].wake_at = wake_at
        for key, last_event_id, events in batch.chunks:
            self._append(self._by_key[key], Chunk(last_event_id, events))
        changed = {}
        for key, part_id, state in batch.parts:
            changed[key] = entry = self._by_key[key]
            entry.parts[part_id] = state
        for key, part_id in batch.dropped_parts:
            changed[key] = entry = self._by_key[key]
            del entry.parts[part_id]
        for entry in changed.values():
            assert not entry.is_deleted, f"{entry} was written after it was deleted"
            entry.read_state()
        for key in batch.dropped_runs:
            assert self._by_key[key].history.ending, f"{self._by_key[key]} was deleted while it was open"
            assert not self._by_key[key].owes_news, f"{self._by_key[key]} was deleted before it told its relatives"
            self._by_key[key].is_deleted = True
        self._follow_open_runs([self._by_key[row.key] for row in batch.runs])
        self._follow_tasks(batch)
        for workflow_id, entry in self.open.items():
            is_excused = workflow_id in self._world.set_aside
            assert is_excused or (entry.wake_at or NEVER) <= entry.deadline, f"{entry} would sleep through a deadline"

    def _append(self, entry, chunk):
        try:
            for event in codec.decode_events([chunk]):
                self._world.note("  ", entry, event)
                entry.history.add(event)
        except AssertionError as error:
            raise AssertionError(f"in the history of {entry}, {error}") from None

    def _follow_open_runs(self, entries):
        for entry in entries:
            assert (entry.row.close_time == STILL_OPEN) != bool(entry.history.ending), f"{entry} is listed wrongly"
            if entry.history.ending:
                entry.closed = self._commits
                if self.open.get(entry.row.workflow_id) is entry:
                    del self.open[entry.row.workflow_id]
        for entry in entries:
            if not entry.history.ending:
                other = self.open.setdefault(entry.row.workflow_id, entry)
                assert other is entry, f"{entry} and {other} are both open"

    def _follow_tasks(self, batch):
        self._waiting.update({(task.lane, task.ticket): (task.run_id, task.part) for task in batch.tasks})
        for place in batch.dropped_tasks:
            del self._waiting[place]
        tasks = [(entry.row.run_id, *task) for entry in self.open.values() for task in entry.tasks.items()]
        self.loads = Counter([load for _, _, load in tasks])
        needed = sorted([(run_id, part_id) for run_id, part_id, (_, is_running) in tasks if not is_running])
        for kind, _, body in batch.documents:
            if kind == "queue":
                self._holds |= {lane for lane, key, _ in codec.decode(body, QueueRecord).lanes if key.holder}
        held = Counter(task for (lane, _), task in self._waiting.items() if lane in self._holds)
        running = Counter((run_id, part_id) for run_id, part_id, (_, is_running) in tasks if is_running)
        assert held <= running, f"pods are said to hold {list(held - running)}, which do not run"
        stored = sorted(task for (lane, _), task in self._waiting.items() if lane not in self._holds)
        assert stored == needed, f"the stored backlog is {stored}, and the runs need {needed}"
