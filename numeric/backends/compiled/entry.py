"""A program as a built-in Python function, which checks its arguments and makes its results in machine code.

The same work in Python would take longer than a small kernel does.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from showgrad.numeric.backends.compiled import bytecode as op
from showgrad.numeric.backends.compiled import native

Entry = Callable[..., tuple[Any, ...] | None]

_FAST_CALL = 0x80


class Argument(NamedTuple):
    """A contiguous array. An index lies in `range(classes)`, or is `skip`."""

    slot: int
    shape: tuple[int, ...]
    dtype: str
    classes: int = 0
    skip: int = 0
    may_be_float: bool = False


class Result(NamedTuple):
    """An array that `make` gives for each call. One with a `name` is a gradient."""

    slot: int
    make: Callable[[], np.ndarray]
    name: str | None = None


@cache
def _definition() -> Any:
    """A PyMethodDef, which is never freed."""
    name = ctypes.create_string_buffer(b"kernel")
    fields = (ctypes.c_int64 * 4)(ctypes.addressof(name), native.routine("enter"), _FAST_CALL, 0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, fields)))
    return fields


def entry(
    code: np.ndarray,
    integers: np.ndarray,
    scratch: Callable[[], np.ndarray],
    arguments: Sequence[Argument],
    results: Sequence[Result],
) -> Entry:
    """`function(board, *arrays)`, where `board` is the worker threads' or None.

    It gives the results that have no name, and then a dict of the others; or None if an array does not fit.
    """
    dtypes = [np.dtype(each.dtype) for each in arguments]
    words = [ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value for name in op.INTERPRETER]
    words += [id(None), id(np.ndarray), id(float), native.routine("launch"), code.ctypes.data]
    words += [integers.ctypes.data, id(scratch), len(arguments), len(results)]
    words += [sum(each.name is None for each in results)]
    for each, dtype in zip(arguments, dtypes, strict=True):
        words += [each.slot, id(dtype), each.classes, each.skip, each.may_be_float * dtype.itemsize]
        words += [len(each.shape), *each.shape]
    for slot, make, name in results:
        words += [slot, id(make), 0 if name is None else id(name)]
    owned = (np.array(words, np.int64), code, integers, scratch, dtypes, tuple(results))
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Entry = kind(("PyCFunction_NewEx", ctypes.pythonapi))(_definition(), owned, None)
    return function
