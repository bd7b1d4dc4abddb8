"""Solves and determinants in a compiled kernel. Each matrix is factored once, for all that read it."""

import ctypes
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import version

from showgrad.derive.nodes import Determinant, Var
from showgrad.numeric.backends.compiled import machine
from showgrad.numeric.backends.compiled.bytecode import FIRST_ARRAY, Call
from showgrad.numeric.backends.compiled.emitter import BYTES
from showgrad.numeric.backends.compiled.factors import HEADER, Factors, loops
from showgrad.numeric.backends.compiled.products import Memory
from showgrad.numeric.backends.compiled.views import View, dense
from showgrad.numeric.plan.values import Value

PROBES = 4
ARGUMENT_BYTES = 64
"""Working memory begins with room for the arguments that LAPACK takes by address."""
_LARGE = 14
"""From this size on, LAPACK is faster than plain loops."""

STATUS = Value(Var((), None, (), "status", "input"))
"""The first array of a program that solves. It is set to 1 if a matrix was singular."""


@cache
def _routine(name: str, dtype: str) -> int:
    def write() -> str:
        from showgrad.numeric.backends.compiled import elimination

        return elimination.intermediate_code(name, dtype)

    return machine.address((name, dtype, version("numba")), write)


@cache
def _lapack(name: str) -> int:
    """The address of one of the routines that SciPy exports for compiled code."""
    capsule = import_module("scipy.linalg.cython_lapack").__pyx_capi__[name]
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label(capsule)))


def _outer(value: Value, views: Sequence[View]) -> list[tuple[int, list[int]]]:
    """The steps and leading axes of the result, the last view, with each view's stride along them."""
    timed, columns = value.steps is not None, []
    shape, labels, inner = loops(value)
    count = len(shape) - len(inner)
    for each, view, own in zip((*value.operands, value), views, labels, strict=True):
        time = [view.strides[0] if each.steps is not None else 0] * timed
        strides = dict(zip(own, view.strides[each.steps is not None :], strict=True))
        columns.append([*time, *(strides.get(loop, 0) for loop in range(count))])
    rows = zip(views[-1].shape, zip(*columns, strict=True), strict=False)
    return [(extent, list(strides)) for extent, strides in rows if extent > 1]


def call(value: Value, views: Sequence[View], memory: Memory) -> Call:
    """The call for an operation, given views of its operands and then of its result."""
    dtype, outer = views[-1].dtype, _outer(value, views)
    if value.is_a(Determinant):
        return Call(_routine("determinant", dtype), views, [HEADER.index(value.node.kind)], outer)
    matrices = views[:1] if value.is_a(Factors) else views[1:]
    n, count = matrices[0].shape[-2:]
    steps = [stride // BYTES[dtype] for each in matrices for stride in each.strides[-2:]]
    letter = "s" if dtype == "float32" else "d"
    getrf, getrs = (_lapack(letter + name) if n >= _LARGE else 0 for name in ("getrf", "getrs"))
    more = [memory.temporary(dtype, ARGUMENT_BYTES + n * max(count, PROBES))]
    if value.is_a(Factors):
        name, parameters = "factor", [n, *steps, value.node.inverted, getrf, getrs]
    else:
        name, parameters = "solve", [n, count, *steps, value.node.transposed, getrs]
        more.append(dense(FIRST_ARRAY, 0, "int64", ()))
    outer = [(extent, strides + [0] * len(more)) for extent, strides in outer]
    return Call(_routine(name, dtype), [*views, *more], parameters, outer)
