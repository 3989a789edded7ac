"""All of a namespace's queues. A task's place here follows from its run's state, so the counts cannot drift."""

from collections.abc import Callable, Iterable

from perdure.stream.extensions import QueueLoad
from perdure_operator.engine.runs import activities, versions
from perdure_operator.engine.runs.context import Context
from perdure_operator.engine.runs.state import HEADER, Activity, Run, Seat
from perdure_operator.engine.times import MINUTE
from perdure_operator.history.documents import Documents
from perdure_operator.history.queues.lanes import ACTIVITY, WORKFLOW, Lane, LaneKey
from perdure_operator.history.queues.pollers import Poller, Pool
from perdure_operator.history.queues.queue import Queue, QueueRecord
from perdure_operator.stores.contract import Batch, NamespaceStore, TaskRow

_DOCUMENT = "queue"
_SIGHTINGS_LAST = 2 * MINUTE


class Board:
    def __init__(self, context: Context, documents: Documents, next_number: Callable[[], int]) -> None:
        self._context = context
        self._documents = documents
        self._next_number = next_number
        self.queues = {name: Queue(name, record) for name, record in documents.take(_DOCUMENT, QueueRecord).items()}
        self._lanes = {lane.id: lane for queue in self.queues.values() for lane in queue.lanes.values()}
        self._running_low = {lane: queue for queue in self.queues.values() for lane in queue.lanes.values()}
        self.sticky_pools: dict[str, Pool] = {}
        self.instances: dict[str, set[Poller]] = {}
        self.leaving: set[str] = set()  # The instance keys of workers that are shutting down.
        self.stirred: set[Queue] = set()  # A task and a worker may now suit each other.
        self.changed: set[Queue] = set()

    def queue(self, name: str) -> Queue:
        return self.queues.get(name) or self.queues.setdefault(name, Queue(name))

    def stir(self, queues: Iterable[Queue]) -> None:
        self.stirred.update(queues)

    def is_polled(self, sticky_queue: str) -> bool:
        pool = self.sticky_pools.get(sticky_queue)
        return pool is not None and pool.is_polled(self._context.now)

    def place(self, run: Run, part_id: int) -> None:
        """Brings the counts in line with what this part of the run now needs, if anything."""
        name, key = self._need(run, part_id)
        kind = WORKFLOW if part_id == HEADER else ACTIVITY
        if seat := run.seats.get(part_id):
            lane = self._lanes.get(seat.lane)
            if seat.task_queue == name and key == (lane.key if lane else None):
                return
            queue = self.queues[seat.task_queue]
            del run.seats[part_id]
            if lane:
                lane.remove(seat.ticket)
            else:
                queue.running[kind] -= 1
                if queue.is_limited:
                    self.stirred.add(queue)
            self.changed.add(queue)
        if not name:
            return
        queue = self.queue(name)
        self.changed.add(queue)
        if key is None:
            queue.running[kind] += 1
            run.seats[part_id] = Seat(name)
            return
        ticket = self._next_number()
        if (lane := queue.lanes.get(key)) is None:
            lane = queue.lanes[key] = self._lanes[ticket] = Lane(ticket, key)
        lane.add(TaskRow(lane.id, ticket, run.workflow_id, run.run_id, part_id, self._context.now))
        run.seats[part_id] = Seat(name, lane.id, ticket)
        self.stirred.add(queue)

    def join(self, poller: Poller) -> None:
        for pool in self._pools_of(poller):
            pool.pollers[poller] = None
        if poller.instance_key:
            self.instances.setdefault(poller.instance_key, set()).add(poller)
        self.stir([self.queue(poller.task_queue)] if poller.task_queue else self.queues.values())

    def leave(self, poller: Poller) -> None:
        for pool in self._pools_of(poller):
            pool.pollers.pop(poller, None)
            pool.last_polled = self._context.now
        if others := self.instances.get(poller.instance_key):
            others.discard(poller)
            if not others:
                del self.instances[poller.instance_key]

    def give_up(self, sticky_queue: str) -> None:
        """Its worker has gone, so what waits for it goes to the others at once."""
        if self.sticky_pools.pop(sticky_queue, None):
            self.stir(queue for queue in self.queues.values() if queue.lanes or queue.queries)

    def forget_the_absent(self) -> None:
        now = self._context.now
        self.sticky_pools = {name: pool for name, pool in self.sticky_pools.items() if pool.is_polled(now)}
        for queue in list(self.queues.values()):
            present = {
                who: seen for who, seen in queue.sightings.items() if seen.offers or now - seen.at < _SIGHTINGS_LAST
            }
            queue.pools = {key: pool for key, pool in queue.pools.items() if pool.is_polled(now)}
            if len(present) < len(queue.sightings):
                queue.sightings = present
                self.changed.add(queue)
            elif not (present or queue.pools or queue.stored or queue in self.changed) and queue.load() == QueueLoad():
                del self.queues[queue.name]

    def save(self, batch: Batch) -> None:
        for queue in self.changed:
            for lane in list(queue.lanes.values()):
                lane.save(batch)
                if not lane.backlog:
                    del queue.lanes[lane.key], self._lanes[lane.id]
                elif lane.runs_low:
                    self._running_low[lane] = queue
            if (record := queue.record()) != queue.stored:
                queue.stored = record
                self._documents.put(_DOCUMENT, queue.name, record)
        self.changed = set()

    @property
    def runs_low(self) -> bool:
        return bool(self._running_low)

    async def refill(self, store: NamespaceStore) -> None:
        while self._running_low:
            lane, queue = self._running_low.popitem()
            await lane.refill(store)
            self.stirred.add(queue)
            self.changed.add(queue)

    def _pools_of(self, poller: Poller) -> list[Pool]:
        pools = []
        if poller.sticky_queue:
            pools.append(
                self.sticky_pools.get(poller.sticky_queue) or self.sticky_pools.setdefault(poller.sticky_queue, Pool())
            )
        if poller.call.is_offer or not poller.sticky_queue:
            by_version, key = self.queue(poller.task_queue).pools, (poller.kind, poller.version)
            pools.append(by_version.get(key) or by_version.setdefault(key, Pool()))
        return pools

    def _need(self, run: Run, part_id: int) -> tuple[str, LaneKey | None]:
        """A queue and a lane to wait in, a queue alone if it is running, or neither."""
        if part_id == HEADER:
            task = run.task
            if task is None or task.held_until:
                return "", None
            if task.started_id:
                return run.task_queue, None
            pinned, ramped = versions.course(run, self._context, run.task_queue)
            sticky_queue = task.sticky_queue if task.sticky_queue == run.sticky_queue else ""
            return run.task_queue, LaneKey(WORKFLOW, run.priority, pinned, ramped, sticky_queue)
        activity = run.parts.get(part_id)
        if not isinstance(activity, Activity):
            return "", None
        if activity.started_at:
            return activity.task_queue, None
        if not activities.is_waiting(activity):
            return "", None
        pinned, ramped = versions.course(run, self._context, activity.task_queue)
        return activity.task_queue, LaneKey(ACTIVITY, activity.priority, pinned, ramped, "")
