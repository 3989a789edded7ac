"""The calls that Temporal has no message for. They exist on the stream only, encoded as MessagePack."""

from typing import Self

from msgspec import Struct, msgpack


class Extension(Struct):
    """Has protobuf's two method names, so that the stream carries both kinds of message alike."""

    def SerializeToString(self) -> bytes:
        return msgpack.encode(self)

    @classmethod
    def FromString(cls, data: bytes) -> Self:
        return msgpack.decode(data, type=cls)


class QueueLimits(Struct, frozen=True):
    """What holds across all of a queue's workers. `None` is no limit."""

    max_activities_per_second: float | None = None
    max_concurrent_activities: int | None = None
    max_backlog: int | None = None
    paused: bool = False


class SetQueueLimitsRequest(Extension):
    """For `SetQueueLimits`, which replaces a queue's limits durably."""

    namespace: str
    task_queue: str
    limits: QueueLimits


class SetQueueLimitsResponse(Extension):
    pass


class QueueLoad(Struct, frozen=True):
    """Exact counts of a queue's workflow tasks, queries and activities together."""

    backlog: int = 0
    held: int = 0  # The part of the backlog that a pause or a limit keeps from any worker.
    running: int = 0
    oldest_queued_ns: int | None = None  # Since the epoch.
    workers: tuple[str, ...] = ()  # The identities that are polling.
    limits: QueueLimits = QueueLimits()


class WatchQueuesRequest(Extension):
    """For an offer of `WatchQueues`: the first reply holds every queue in use, later ones those that changed."""

    namespace: str


class WatchQueuesResponse(Extension):
    queues: dict[str, QueueLoad]
    is_whole: bool = False  # True in the first reply.
