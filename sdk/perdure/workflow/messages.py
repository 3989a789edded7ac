"""Handlers that a run sets while it runs. Setting None removes one, and a signal that came early waits for its own."""

from collections.abc import Callable
from typing import Any

from perdure.workflow.handlers import Handler, Kind
from perdure.workflow.runtime.current import current_run, writable_run

_Function = Callable[..., Any] | None


def _get(kind: Kind, name: str | None) -> _Function:
    mailbox = current_run().mailbox
    handler = mailbox.handlers.get((kind, name))
    return mailbox.bound(handler, handler.fn) if handler else None


def _set(kind: Kind, name: str | None, fn: _Function, validator: _Function = None) -> None:
    handler = Handler(kind, name, fn, is_method=False, validator=validator) if fn else None
    writable_run(f"set {kind} handler").mailbox.set_handler(kind, name, handler)


def all_handlers_finished() -> bool:
    """Wait for this before returning, so that no signal or update is cut short."""
    return not current_run().mailbox.unfinished


def get_signal_handler(name: str) -> _Function:
    return _get("signal", name)


def set_signal_handler(name: str, handler: _Function) -> None:
    _set("signal", name, handler)


def get_dynamic_signal_handler() -> _Function:
    return _get("signal", None)


def set_dynamic_signal_handler(handler: _Function) -> None:
    _set("signal", None, handler)


def get_query_handler(name: str) -> _Function:
    return _get("query", name)


def set_query_handler(name: str, handler: _Function) -> None:
    _set("query", name, handler)


def get_dynamic_query_handler() -> _Function:
    return _get("query", None)


def set_dynamic_query_handler(handler: _Function) -> None:
    _set("query", None, handler)


def get_update_handler(name: str) -> _Function:
    return _get("update", name)


def set_update_handler(name: str, handler: _Function, *, validator: _Function = None) -> None:
    _set("update", name, handler, validator)


def get_dynamic_update_handler() -> _Function:
    return _get("update", None)


def set_dynamic_update_handler(handler: _Function, *, validator: _Function = None) -> None:
    _set("update", None, handler, validator)
