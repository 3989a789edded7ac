"""The determinism guard. It refuses the clock, randomness and I/O to workflow code, and to no other code.

Python's audit hook reports files, sockets, threads and processes. What it does not report is replaced, once, by a
stand-in that asks whether this thread is in a workflow's turn and otherwise calls the original.
"""

import asyncio
import ctypes
import datetime
import functools
import gc
import logging
import os
import random
import sys
import threading
import time
import uuid
import zoneinfo
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import FrameType, ModuleType
from typing import Any

from perdure.workflow.runtime.current import LOOP_MODULE, at, current_run, this_thread
from perdure.workflow.waiting import as_completed

_CLOCK = "reads the clock", "Use workflow.now() or workflow.time()"
_CHANCE = "draws a random value", "Use workflow.random() or workflow.uuid4()"
_BLOCKING = "blocks its thread", "Use await workflow.sleep() or workflow.wait_condition()"
_FILES = "uses a file", "Do that in an activity"
_NETWORK = "uses the network", "Do that in an activity"
_THREADS = "starts a thread", "Use asyncio.create_task(), or an activity"
_PROCESSES = "starts a process", "Do that in an activity"

_AUDITED = {
    event: offence
    for offence, names in {
        _FILES: "open os.listdir os.scandir os.mkdir os.rmdir os.remove os.rename os.truncate os.link os.symlink "
        "os.chmod os.chown os.chdir sqlite3.connect",
        _NETWORK: "socket.__new__ socket.connect socket.bind socket.sendto socket.sendmsg socket.getaddrinfo "
        "socket.gethostbyname socket.gethostbyaddr socket.gethostname http.client.send",
        _THREADS: "_thread.start_new_thread _thread.start_joinable_thread",
        _PROCESSES: "subprocess.Popen os.system os.fork os.forkpty os.exec os.posix_spawn os.spawn",
    }.items()
    for event in names.split()
}
_REPLACED: list[tuple[Any, tuple[str, str], str]] = [
    (time, _CLOCK, "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time process_time_ns"),
    (time, _CLOCK, "gmtime localtime ctime asctime strftime"),
    (time, _BLOCKING, "sleep"),
    (time, _CLOCK, "clock_gettime clock_gettime_ns thread_time thread_time_ns"),
    (os, _CHANCE, "urandom getrandom"),
    (uuid, _CHANCE, "uuid1"),
    (random, _CHANCE, " ".join(name for name in random.__all__ if name.islower())),
    (random, _CHANCE, "_urandom"),  # Behind `secrets` and `SystemRandom`.
]
# These read the clock only when they are not given a time, which is the argument at this position.
_TIME_ARGUMENT = {"gmtime": 0, "localtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}
# What these do on the side leaves no mark on a run.
_EXCUSED = {"importlib", "logging", "traceback", "linecache", "warnings", "zoneinfo", "sysconfig"}
_EXCUSED |= {"coverage", "bdb", "pdb"}


@functools.cache
def install() -> None:
    """References to the originals that exist by now are found in modules' globals, and nowhere else."""
    sys.addaudithook(_audit)
    replacements: dict[int, object] = {}
    for module, offence, names in _REPLACED:
        for name in filter(vars(module).__contains__, names.split()):  # Not every system has them all.
            original = getattr(module, name)
            replacements[id(original)] = stand_in = _unbinding(_refusing(original, offence))
            setattr(module, name, stand_in)
    replacements[id(asyncio.as_completed)] = asyncio.as_completed = _in_order(asyncio.as_completed)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] not in sys.stdlib_module_names and issubclass(type(module), ModuleType):
            names_and_values = list(object.__getattribute__(module, "__dict__").items())
            for key, value in names_and_values:
                if id(value) in replacements:
                    setattr(module, key, replacements[id(value)])

    for cls, name in ((datetime.datetime, "now"), (datetime.datetime, "utcnow"), (datetime.date, "today")):
        _set_on_builtin(cls, name, classmethod(_refusing(vars(cls)[name], _CLOCK)))
    threading.Thread.start = _refusing(threading.Thread.start, _THREADS)  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = _refusing(ThreadPoolExecutor.submit, _THREADS)  # type: ignore[method-assign]
    threading.Condition.wait = _refusing(threading.Condition.wait, _BLOCKING)  # type: ignore[method-assign]
    random.Random.seed = _needing_a_seed(random.Random.seed)  # type: ignore[method-assign]
    logging.Logger.handle = _silent_at_eviction(logging.Logger.handle)  # type: ignore[method-assign]


def _audit(event: str, args: tuple[object, ...]) -> None:
    if event in _AUDITED and this_thread.is_guarded and not (event == "open" and _is_time_zone(args[0])):
        _refuse(_AUDITED[event])


def _is_time_zone(path: object) -> bool:
    """`ZoneInfo` opens its file from C, so no frame shows who asked."""
    return isinstance(path, str) and path.startswith(zoneinfo.TZPATH)


def _refuse(offence: tuple[str, str]) -> None:
    culprit = None
    frame: FrameType | None = sys._getframe(2)
    while frame and (module := frame.f_globals.get("__name__", "")) != LOOP_MODULE:
        package = module.partition(".")[0]
        if package in _EXCUSED or frame.f_code.co_name == "__del__":
            return
        if package != "perdure" and package not in sys.stdlib_module_names:
            is_library = "site-packages" in frame.f_code.co_filename
            if culprit is None or (culprit[1] and not is_library):
                culprit = (frame.f_code.co_filename, frame.f_lineno), is_library
        if module == "perdure.workflow.runtime.turns":
            break
        frame = frame.f_back
    deed, remedy = offence
    place = at(culprit and culprit[0])
    current_run().loop.restrict(f"Workflow code {deed}{place}, which no replay can repeat. {remedy}.")


def _refusing(original: Callable[..., Any], offence: tuple[str, str]) -> Any:
    position = _TIME_ARGUMENT.get(original.__name__, sys.maxsize)

    @functools.wraps(original)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if this_thread.is_guarded and (len(args) <= position or args[position] is None):
            _refuse(offence)
        return original(*args, **kwargs)

    return stand_in


def _unbinding(function: Any) -> Any:
    """A built-in function stays a function as a class's attribute, and so must its stand-in."""
    return functools.update_wrapper(_Static(function), function)


class _Static(functools.partial[Any]):
    __module__: str
    __name__: str

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self

    def __reduce__(self) -> str:
        return self.__name__


def _needing_a_seed(original: Any) -> Any:
    @functools.wraps(original)
    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None and this_thread.is_guarded:
            _refuse(_CHANCE)
        original(self, a, version)

    return seed


def _in_order(original: Any) -> Any:
    @functools.wraps(original)
    def stand_in(fs: Any, *, timeout: float | None = None) -> Any:
        return as_completed(fs, timeout=timeout) if this_thread.run else original(fs, timeout=timeout)

    return stand_in


def _silent_at_eviction(original: Any) -> Any:
    @functools.wraps(original)
    def handle(self: logging.Logger, record: logging.LogRecord) -> None:
        if not (this_thread.run and this_thread.run.loop.is_evicted):
            original(self, record)

    return handle


def _set_on_builtin(cls: type, name: str, value: object) -> None:
    """`setattr` refuses a class that is written in C, and a subclass would miss every module that has imported it."""
    (attributes,) = gc.get_referents(vars(cls))
    attributes[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
