"""Every limit of the service, with Temporal's defaults unless a comment says otherwise."""

from msgspec import Struct
from temporalio.api.failure.v1 import Failure

from perdure_operator.engine.errors import InvalidArgument

KIB = 1024
MIB = 1024 * KIB

# Protobuf's readers stop at 100 levels, and a history wraps a failure in more. A deeper one could never be read again.
DEEPEST_FAILURE = 80


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    name_bytes: int = 1000
    payload_bytes: int = 2 * MIB
    memo_bytes: int = 2 * MIB
    retry_failure_bytes: int = 4 * KIB

    history_events: int = 51_200
    history_bytes: int = 50 * MIB
    suggest_continue_as_new_events: int = 4096
    suggest_continue_as_new_bytes: int = 4 * MIB

    pending_activities: int = 2000
    pending_children: int = 2000
    pending_external_requests: int = 2000
    signals_per_run: int = 10_000
    updates_in_flight: int = 10
    updates_per_run: int = 2000
    # Temporal stops at 100 events. Results arrive faster here, and a wide fan-out would keep failing its tasks.
    buffered_events: int = 10_000
    buffered_bytes: int = 16 * MIB

    search_attributes: int = 100
    search_attribute_bytes: int = 2 * KIB
    search_attributes_bytes: int = 40 * KIB
    page_size: int = 1000

    deployments: int = 100
    versions_per_deployment: int = 100
    queues_per_version: int = 100

    # For each namespace on each replica, and Perdure's own.
    calls_per_second: int = 100_000
    open_polls: int = 20_000
    open_waits: int = 100_000
    calls_in_transit: int = 50_000
    open_streams: int = 5000
    unread_reply_bytes: int = 128 * MIB
    unread_reply_seconds: int = 60

    cached_workflows: int = 10_000
    cached_bytes: int = 64 * MIB

    def page(self, wanted: int) -> int:
        return min(wanted, self.page_size) if wanted > 0 else self.page_size

    def check_name(self, what: str, name: str, *, required: bool = True) -> None:
        if required and not name:
            raise InvalidArgument(f"{what} is not set on the request.")
        # A character takes at most four bytes, so most names need no encoding.
        if len(name) * 4 > self.name_bytes and (size := len(name.encode())) > self.name_bytes:
            raise InvalidArgument(f"{what} length exceeds limit: it has {size} bytes, and may have {self.name_bytes}.")

    def check_payload(self, what: str, size: int) -> None:
        if size > self.payload_bytes:
            raise InvalidArgument(
                f"Blob data size exceeds limit: {what} has {size} bytes, and may have {self.payload_bytes}. "
                "Keep large data elsewhere and pass a reference to it."
            )


def is_too_deep(failure: Failure) -> bool:
    for _ in range(DEEPEST_FAILURE):
        if not failure.HasField("cause"):
            return False
        failure = failure.cause
    return True


def check_depth(failure: Failure) -> None:
    if is_too_deep(failure):
        raise InvalidArgument(f"A failure and its causes may nest {DEEPEST_FAILURE} deep. Leave the older causes out.")
