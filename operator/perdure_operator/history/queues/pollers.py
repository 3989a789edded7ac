"""Workers that are ready for tasks."""

import re
from collections import OrderedDict

from msgspec import Struct
from temporalio.api.deployment.v1 import WorkerDeploymentOptions

from perdure.stream.extensions import Holder
from perdure_operator.engine.errors import InvalidArgument
from perdure_operator.engine.routing import UNVERSIONED, Kind, declared_version, template_name
from perdure_operator.engine.times import SECOND
from perdure_operator.history.calls import WORKER_HEADER, Call

_STICKY_GRACE = 10 * SECOND
_PLACE = re.compile(r"([a-z0-9.-]{1,253})/(\w{1,63})/([a-z0-9.-]{1,253})/([a-z0-9-]{1,63})")


def holder_of(call: Call, instance_key: str) -> Holder | None:
    """Only Perdure's own SDK makes offers, and only it says when it hands an activity off."""
    if not (place := call.headers.get(WORKER_HEADER)):
        return None
    if not (parts := _PLACE.fullmatch(place)):
        raise InvalidArgument(f"The header {WORKER_HEADER} must be DEPLOYMENT/VERSION/POD/CONTAINER.")
    return Holder(parts[1], parts[2], parts[3], parts[4], instance_key, call.is_offer)


class Taker(Struct, eq=False):
    """A worker, as far as giving it a task goes."""

    identity: str
    version: str
    holder: Holder | None  # If it is in a pod of a WorkflowDeployment.

    @classmethod
    def of(cls, identity: str, options: WorkerDeploymentOptions, holder: Holder | None) -> "Taker":
        template = template_name(holder.deployment, holder.version) if holder else UNVERSIONED
        return Taker(identity, declared_version(options) or template, holder)


class Poller(Taker, eq=False):
    """A long poll, which takes one task, or an offer, which takes one for each of its slots."""

    call: Call
    kind: Kind
    task_queue: str
    sticky_queue: str
    instance_key: str


class Sighting(Struct):
    """A worker that has polled a queue lately."""

    at: int
    options: WorkerDeploymentOptions
    holder: Holder | None
    offers: int = 0


class Pool:
    """Pollers that can take the same tasks. They get them in turn."""

    def __init__(self, first: Poller) -> None:
        self.version = first.version
        self.pod = first.holder and first.holder.pod  # Of use in a sticky queue's pool, which is one worker's.
        self.pollers: OrderedDict[Poller, None] = OrderedDict()
        self.last_polled = 0

    def next_free(self) -> Poller | None:
        for poller in self.pollers:
            if poller.call.slots:
                return poller
        return None

    def send_to_back(self, poller: Poller) -> None:
        if poller in self.pollers:
            self.pollers.move_to_end(poller)

    def free_slots(self) -> int:
        return sum(poller.call.slots for poller in self.pollers)

    def is_polled(self, now: int) -> bool:
        """A worker that uses long polls is between two of them now and then."""
        return bool(self.pollers) or now - self.last_polled < _STICKY_GRACE
