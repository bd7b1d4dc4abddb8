"""Solves and determinants in a compiled kernel. Each matrix is factored once, for all that read it."""

import ctypes
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import version

from showgrad.derive import nodes, sizes
from showgrad.derive.nodes import Determinant, Solve, Var
from showgrad.numeric.backends.compiled import machine
from showgrad.numeric.backends.compiled.bytecode import FIRST_ARRAY, Call
from showgrad.numeric.backends.compiled.emitter import BYTES
from showgrad.numeric.backends.compiled.products import Memory
from showgrad.numeric.backends.compiled.views import View, dense
from showgrad.numeric.plan.matrices import untransposed
from showgrad.numeric.plan.values import Value, ancestors

HEADER = ("value", "sign", "log_abs", "singular")
"""The doubles that a factorisation begins with."""
PROBES = 4
ARGUMENT_BYTES = 64
"""Working memory begins with room for the arguments that LAPACK takes by address."""
_LARGE = 14
"""From this size on, LAPACK is faster than plain loops."""

STATUS = Value(Var((), None, (), "status", "input"))
"""The first array of a program that solves. It is set to 1 if a matrix was singular."""


@nodes.node
class Factors(nodes.Node):
    """Along the last axis: the `HEADER`, the scales of rows and of columns, the pivots, and L and U."""

    inverted: bool


@nodes.node
class Substitution(nodes.Node):
    """The X of A X = B, or of Aᵀ X = B, for the factors of A, and B."""

    transposed: bool


KINDS = (Factors, Substitution, Determinant)


def factor_once(results: Sequence[Value]) -> set[Value]:
    """Make solves and determinants read factors in place of matrices. Gives the factors."""
    users: dict[Value, list[Value]] = {}
    for value in ancestors(results):
        if value.is_a(Solve, Determinant):
            matrix, turned = untransposed(value.operands[0])
            users.setdefault(matrix, []).append(value)
            if value.is_a(Solve):
                value.node = Substitution(value.shape, value.steps, (), turned)
    made = set()
    for matrix, readers in users.items():
        n = matrix.shape[-1]
        length = sizes.size(n * n + 7 * n + 2 * len(HEADER))  # It is even, which keeps doubles aligned.
        inverted = any(each.is_a(Substitution) for each in readers)
        factors = Value(Factors((*matrix.shape[:-2], length), matrix.steps, (), inverted), [matrix])
        factors.backward = all(each.backward for each in readers)
        made.add(factors)
        for each in readers:
            each.operands[0] = factors
    return made


def loops(value: Value) -> tuple[sizes.Shape, list[tuple[int | None, ...]], frozenset[int]]:
    """The extents of an operation's loops, those along each operand and the result, and the inner ones."""
    batch = value.shape[: len(value.shape) - (2 if value.is_a(Substitution) else value.is_a(Factors))]
    every, count = tuple(range(len(batch))), len(batch)
    if value.is_a(Determinant):
        return batch, [(*every, None), every], frozenset()
    matrix, inner = (*every, count, count + 1), frozenset(range(count, count + 3))
    if value.is_a(Factors):
        n = value.operands[0].shape[-1]
        return (*batch, n, n, n), [matrix, (*every, None)], inner
    shared = len(value.operands[0].shape) == 1
    return (*value.shape, value.shape[-2]), [(None,) if shared else (*every, None), matrix, matrix], inner


def described(value: Value, operands: Sequence[str]) -> str:
    """An operation in words."""
    if value.is_a(Factors):
        return f"LU factors of {operands[0]}"
    if value.is_a(Substitution):
        return f"{operands[1]} solved with {operands[0]}{', transposed' * value.node.transposed}"
    return f"determinant ({value.node.kind}) from {operands[0]}"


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
