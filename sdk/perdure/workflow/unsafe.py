"""What differs between a first run and a replay. Use it for logs and metrics, and never to choose a step."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from perdure.workflow.runtime.current import current_run, this_thread


def is_replaying() -> bool:
    return current_run().loop.is_replaying


def is_replaying_history_events() -> bool:
    """Like `is_replaying`, but False in a query, which is never a repetition."""
    loop = current_run().loop
    return loop.is_replaying and not loop.is_read_only


def is_read_only() -> bool:
    return current_run().loop.is_read_only


def in_sandbox() -> bool:
    """Whether the determinism guard is watching this code."""
    return this_thread.is_guarded


@contextmanager
def sandbox_unrestricted() -> Iterator[None]:
    """Lifts the determinism guard for a block, which must not await anything."""
    before, this_thread.is_guarded = this_thread.is_guarded, False
    try:
        yield
    finally:
        this_thread.is_guarded = before and this_thread.run is not None


def imports_passed_through() -> AbstractContextManager[None]:
    """Does nothing, since every module is imported once. Code that was written for temporalio has it."""
    return nullcontext()
