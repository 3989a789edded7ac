"""Which run's code this thread is executing, if any, and where in that code."""

from __future__ import annotations

import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING

from perdure.workflow.errors import NotInWorkflowError

if TYPE_CHECKING:
    from perdure.workflow.runtime.run import Run

Place = tuple[str, int]  # A file and a line.

_PLUMBING = {"perdure", *sys.stdlib_module_names}
_INTERCEPTED = {"start_activity", "start_local_activity", "start_child_workflow", "signal_external_workflow"}
LOOP_MODULE = "perdure.workflow.runtime.loop"


class _ThisThread(threading.local):
    run: Run | None = None
    is_guarded = False


this_thread = _ThisThread()


def current_run() -> Run:
    if run := this_thread.run:
        return run
    raise NotInWorkflowError("Not in workflow event loop: this function is for the code of a running workflow.")


def writable_run(action: str) -> Run:
    run = current_run()
    if run.loop.is_read_only:
        run.loop.refuse(action)
    return run


def place_of(frame: FrameType | None) -> Place | None:
    """The innermost line of workflow code on a stack."""
    while frame and (module := frame.f_globals.get("__name__", "")) != LOOP_MODULE:
        if module.partition(".")[0] not in _PLUMBING and frame.f_code.co_name not in _INTERCEPTED:
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def at(place: Place | None) -> str:
    return f" at {place[0]}:{place[1]}" if place else ""
