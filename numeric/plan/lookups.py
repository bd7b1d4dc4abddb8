"""Picking one element of each row before computing on it, as a loss does with its labels."""

from collections.abc import Sequence
from dataclasses import replace

import sympy

from showgrad.derive.nodes import Gather, Pointwise, Reshape
from showgrad.derive.scalars import Equal, Where
from showgrad.derive.sizes import ONE
from showgrad.numeric.plan import expressions
from showgrad.numeric.plan.values import Value, ancestors, elementwise


def pick_first(results: Sequence[Value]) -> None:
    """Turn `f(a)[i, y[i]]` into `f(a[i, y[i]])`, so that `f` need not be computed on whole rows."""
    for value in ancestors(results):
        if value.is_a(Gather) and _picks_one(value) and _can_pass(value.operands[0], value):
            picked = _picked(value.operands[0], value, depth=3)
            if value.node.skip is not None:
                chosen, index = sympy.Dummy(real=True), sympy.Dummy(real=True)
                expr = Where(Equal(index, value.node.skip), 0, chosen)
                picked = elementwise(
                    expr, {chosen: picked, index: value.operands[1]}, value.shape, value.steps
                )
            value.node, value.operands, value.terms = picked.node, picked.operands, picked.terms


def _picks_one(gather: Value) -> bool:
    table, batch = gather.operands[0], gather.node.batch
    one_each = len(table.shape) == batch + 1 and all(size == 1 for size in gather.shape[batch:])
    return one_each and table.steps == gather.steps


def _can_pass(value: Value, gather: Value) -> bool:
    """Whether each operand is either a whole table, or the same all along a row."""
    if not value.is_a(Pointwise) or expressions.cost(value.node.expr, value.terms) > 2 * expressions.COSTLY:
        return False
    return all(
        each.shape[-1:] in ((), (ONE,)) or (each.shape == gather.operands[0].shape and not each.is_index)
        for each in value.operands
    )


def _picked(value: Value, gather: Value, depth: int) -> Value:
    if value.shape != gather.operands[0].shape:
        shape = (*value.shape[:-1], *gather.shape[gather.node.batch :]) if value.shape else ()
        return value if shape == value.shape else Value(Reshape(shape, value.steps, ()), [value])
    if depth and _can_pass(value, gather):
        operands = [_picked(each, gather, depth - 1) for each in value.operands]
        return Value(replace(value.node, shape=gather.shape, steps=gather.steps), operands, list(value.terms))
    return Value(gather.node, [value, gather.operands[1]])
