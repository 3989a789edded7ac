"""Workers that are ready for tasks."""

from collections import OrderedDict

from msgspec import Struct
from temporalio.api.deployment.v1 import WorkerDeploymentOptions

from perdure_operator.engine.times import SECOND
from perdure_operator.history.calls import Call
from perdure_operator.history.queues.lanes import Kind

_STICKY_GRACE = 10 * SECOND


class Poller(Struct, eq=False):
    """A long poll, which takes one task, or an offer, which takes one for each of its slots."""

    call: Call
    kind: Kind
    task_queue: str
    sticky_queue: str
    version: str
    identity: str
    instance_key: str


class Sighting(Struct):
    """A worker that has polled a queue lately."""

    at: int
    options: WorkerDeploymentOptions
    offers: int = 0


class Pool:
    """Pollers that can take the same tasks. They get them in turn."""

    def __init__(self) -> None:
        self.pollers: OrderedDict[Poller, None] = OrderedDict()
        self.last_polled = 0

    def next_free(self) -> Poller | None:
        for poller in self.pollers:
            if poller.call.slots:
                return poller
        return None

    def free_slots(self) -> int:
        return sum(poller.call.slots for poller in self.pollers)

    def is_polled(self, now: int) -> bool:
        """A worker that uses long polls is between two of them now and then."""
        return bool(self.pollers) or now - self.last_polled < _STICKY_GRACE
