"""Starting a program, and the worker threads that help with its stages."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

from showgrad.numeric.backends.compiled import machine
from showgrad.numeric.backends.compiled.bytecode import BOARD_WORDS, YIELD

Launch = Callable[[int | None, Any, int | None], None]


@cache
def routine(name: str) -> int:
    """The address of a function of `runtime`. Numba is imported only if the cache lacks it."""

    def write() -> str:
        from showgrad.numeric.backends.compiled import runtime

        return runtime.intermediate_code(name)

    return machine.address((name, version("numba")), write)


@cache
def launcher() -> Launch:
    """`launch(program, arrays, board)`, which runs without the interpreter's lock."""
    launch: Launch = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
        routine("launch")
    )
    return launch


class _Pool:
    """Workers that sleep until a kernel wakes them, and stay awake for a moment after it.

    One call has them at a time. Any other runs all its parts itself, with the same results.
    """

    def __init__(self) -> None:
        self.board = (ctypes.c_int64 * BOARD_WORDS)()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.board))  # A worker may read it while Python exits.
        if sys.platform == "win32":
            step_aside = ctypes.windll.kernel32.SwitchToThread
        else:
            step_aside = ctypes.CDLL(None).sched_yield
        self.board[YIELD] = ctypes.cast(step_aside, ctypes.c_void_p).value or 0
        self.address = ctypes.addressof(self.board)
        self.in_use = threading.Lock()
        self.alarms: list[threading.Lock] = []

    def _work(self, alarm: threading.Lock) -> None:
        while alarm.acquire():
            launcher()(None, None, self.address)

    def _hire(self, count: int) -> None:
        while len(self.alarms) < count:
            alarm = threading.Lock()
            try:
                threading.Thread(target=self._work, args=(alarm,), name="showgrad", daemon=True).start()
            except RuntimeError:  # No more threads are allowed: the caller takes their parts.
                return
            self.alarms.append(alarm)

    def run(self, program: int, arrays: tuple[Any, ...], parts: int) -> None:
        if not self.in_use.acquire(blocking=False):
            launcher()(program, arrays, None)
            return
        try:
            self._hire(parts - 1)
            for alarm in self.alarms[: parts - 1]:
                if alarm.locked():
                    alarm.release()
            launcher()(program, arrays, self.address)
        finally:
            self.in_use.release()


pool = cache(_Pool)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
