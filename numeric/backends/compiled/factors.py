"""Solves and determinants as operations on a matrix's LU factors. `factoring` has their machine code."""

from collections.abc import Sequence

from showgrad.derive import nodes, sizes
from showgrad.derive.nodes import Determinant, Solve
from showgrad.numeric.plan.matrices import untransposed
from showgrad.numeric.plan.values import Value, ancestors

HEADER = ("value", "sign", "log_abs", "singular")
"""The doubles that a factorisation begins with."""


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
