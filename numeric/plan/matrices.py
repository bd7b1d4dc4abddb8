"""Sparing solves the work of factoring one matrix many times."""

from collections.abc import Sequence

from showgrad.derive.nodes import Pointwise, Solve, Transpose
from showgrad.numeric.plan.values import Value, ancestors


def untransposed(matrix: Value) -> tuple[Value, bool]:
    """What a matrix is the transpose of, and True; or else the matrix itself, and False."""
    last = len(matrix.shape) - 1
    if matrix.is_a(Transpose) and matrix.node.order == (*range(last - 1), last, last - 1):
        inner, turned = untransposed(matrix.operands[0])
        return inner, not turned
    return matrix, False


def share_matrices(results: Sequence[Value]) -> None:
    """Let a solve broadcast a plain matrix that was repeated for each of its right-hand sides."""
    for value in ancestors(results):
        if not value.is_a(Solve):
            continue
        matrix, turned = untransposed(value.operands[0])
        if matrix.is_a(Pointwise) and matrix.node.expr in matrix.terms:
            (one,) = matrix.operands
            if one.shape == matrix.shape[-2:] and one.steps == matrix.steps and not one.is_index:
                value.operands[0] = (
                    Value(Transpose(one.shape, one.steps, (), (1, 0)), [one]) if turned else one
                )
