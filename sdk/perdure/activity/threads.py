"""Raises an exception in another thread, at its next Python instruction. A call into C finishes first."""

import ctypes


def raise_in_thread(thread_id: int, error: type[BaseException] | None) -> None:
    """`None` withdraws an exception that has not been raised yet."""
    pending = None if error is None else ctypes.py_object(error)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), pending)
