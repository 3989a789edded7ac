"""A call, from the door that it came in by to its outcome."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from perdure_operator.engine.errors import Refused
from perdure_operator.history.callers import NOBODY

if TYPE_CHECKING:
    from perdure_operator.history.namespace import Namespace

# The keys of a call's headers.
TOKEN = "token"
WORKER_HEADER = "perdure-worker"  # The operator puts its value in each container's environment.
PASSED_HEADERS = ("client-name", WORKER_HEADER)


class Response(Protocol):
    def SerializeToString(self) -> bytes: ...


class Later(NamedTuple):
    """A response that needs a read of the store, which begins once the batch is committed."""

    read: Callable[[], Awaitable[Response]]
    is_scan: bool = False  # It may go through all the namespace's runs.

    def then(self, finish: Callable[[Response], Response]) -> "Later":
        async def read_and_finish() -> Response:
            return finish(await self.read())

        return Later(read_and_finish, self.is_scan)


Outcome = Response | Refused | Later

# A handler is synchronous. It raises before it changes anything, so it can be run again. It returns None once it has
# left the call with something that will finish it.
Handler = Callable[["Namespace", Any, "Call"], Outcome | None]


class Miss(Exception):
    """Something of this workflow's is not in memory. The call waits for it, and is then applied again."""

    def __init__(self, workflow_id: str) -> None:
        self.workflow_id = workflow_id


class Call:
    """Each door has a subclass that knows how to reach the caller."""

    __slots__ = (
        "arrived",
        "caller",
        "ended",
        "handler",
        "is_forwarded",
        "on_grant",
        "reads",
        "request",
        "size",
        "slots",
        "timeout",
        "timer",
        "undo",
    )

    is_offer = False  # It stands until it is refused, and may have as many responses as it is granted slots.
    headers: Mapping[str, str] = {}

    def __init__(self, handler: Handler, request: Any, timeout: float = 0, slots: int = 1) -> None:
        self.handler = handler
        self.request = request
        self.timeout = timeout
        self.slots = slots
        self.size = 0  # In bytes, if it came through a door.
        self.arrived = time.monotonic()
        self.caller = NOBODY  # Until it has passed the gate.
        self.is_forwarded = False  # It came from another replica, and makes no second hop.
        self.ended = False
        self.undo: Callable[[], object] | None = None
        self.timer: asyncio.TimerHandle | None = None
        self.on_grant: Callable[[], object] | None = None
        self.reads: set[asyncio.Task[None]] | None = None

    @property
    def token(self) -> str:
        """It can change while the call is open, when a stream's caller renews it."""
        return self.headers.get(TOKEN, "")

    def send(self, outcome: Response | Refused) -> None:
        raise NotImplementedError

    def refuse(self, refusal: Refused) -> None:
        """For a call that nothing holds yet."""
        self.ended = True
        self.send(refusal)

    def dismiss(self, refusal: Refused) -> None:
        """Gives its caller the reason for which the server is about to cancel it."""
        self.send(refusal)

    def patience(self, longest: float) -> float:
        """How many more seconds it may be held, if the answer is to arrive before its caller gives up."""
        if self.timeout:
            longest = min(longest, self.timeout - min(1, self.timeout / 4))
        return max(0, self.arrived + longest - time.monotonic())

    def let_go(self) -> None:
        """Takes it away from whatever holds it."""
        if self.timer:
            self.timer.cancel()
        undo, self.undo, self.timer, self.on_grant = self.undo, None, None, None
        if undo:
            undo()


class Errand(Call):
    """The service's own work. It follows from the stored state, so it is dropped along with the memory."""

    __slots__ = ("workflow_id",)

    def __init__(self, job: Callable[[], object], workflow_id: str = "") -> None:
        super().__init__(_run_job, job)
        self.workflow_id = workflow_id

    def send(self, outcome: Response | Refused) -> None:
        pass


class AwaitedCall(Call):
    """For a caller that has a task of its own."""

    __slots__ = ("headers", "outcome")

    def __init__(
        self, handler: Handler, request: Any, timeout: float = 0, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(handler, request, timeout)
        self.headers = headers or {}
        self.outcome: asyncio.Future[Response | Refused] = asyncio.get_running_loop().create_future()

    def send(self, outcome: Response | Refused) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)


def _run_job(namespace: "Namespace", job: Callable[[], object], call: Call) -> None:
    job()
