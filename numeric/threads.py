"""How many threads a compiled kernel may use."""

import operator
import os

from showgrad.derive.errors import InputError

_chosen: int | None = None


def available() -> int:
    """The number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_threads(count: int | None) -> None:
    """Let compiled kernels use up to `count` threads; with None, one for each available core."""
    global _chosen
    if count is not None and (isinstance(count, bool) or not hasattr(count, "__index__") or count < 1):
        raise InputError(f"the number of threads must be a whole number of at least 1, not {count!r}")
    _chosen = None if count is None else operator.index(count)


def get_threads() -> int:
    """The most threads that a compiled kernel will use."""
    return _chosen or available()
