"""Loading the runtime, and the worker threads that help with a program's stages."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from showgrad.numeric.backends.compiled import machine
from showgrad.numeric.backends.compiled.bytecode import BOARD_WORDS, YIELD


@cache
def routine(name: str) -> int:
    """The address of a function of `runtime`. Numba is imported only if the cache lacks it."""

    def write() -> str:
        from showgrad.numeric.backends.compiled import runtime

        return runtime.intermediate_code(name)

    return machine.address((name, version("numba")), write)


class _Pool:
    """Workers that sleep until a kernel wakes them, and stay awake for a moment after it.

    One call has them at a time. Any other runs all its parts itself, with the same results.
    """

    def __init__(self) -> None:
        self.board = np.zeros(BOARD_WORDS, np.int64)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.board))  # A worker may read it while Python exits.
        if sys.platform == "win32":
            step_aside = ctypes.windll.kernel32.SwitchToThread
        else:
            step_aside = ctypes.CDLL(None).sched_yield
        self.board[YIELD] = ctypes.cast(step_aside, ctypes.c_void_p).value or 0
        self.in_use = threading.Lock()
        self.alarms: list[threading.Lock] = []

    def _work(self, alarm: threading.Lock) -> None:
        launch = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(routine("launch"))
        while alarm.acquire():
            launch(None, None, self.board.ctypes.data)

    def _hire(self, count: int) -> None:
        while len(self.alarms) < count:
            alarm = threading.Lock()
            try:
                threading.Thread(target=self._work, args=(alarm,), name="showgrad", daemon=True).start()
            except RuntimeError:  # No more threads are allowed: the caller takes their parts.
                return
            self.alarms.append(alarm)

    def run(self, entry: Callable[..., Any], arrays: tuple[Any, ...], parts: int) -> Any:
        if not self.in_use.acquire(blocking=False):
            return entry(None, *arrays)
        try:
            self._hire(parts - 1)
            for alarm in self.alarms[: parts - 1]:
                if alarm.locked():
                    alarm.release()
            return entry(self.board, *arrays)
        finally:
            self.in_use.release()


_pool = cache(_Pool)


def shared(entry: Callable[..., Any], parts: int, *arrays: Any) -> Any:
    """Call an entry with the help of the workers."""
    return _pool().run(entry, arrays, parts)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
