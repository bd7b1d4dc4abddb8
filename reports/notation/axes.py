"""Which axes matrix notation may leave unsaid, and the equal forms of a node that print best."""

from dataclasses import dataclass, replace
from itertools import combinations

import sympy

from showgrad.derive import build, indexing, matrices, nodes, scalars
from showgrad.derive.nodes import Iota, Node, Pointwise, Reduce, Reshape, Scatter, Stack, Total, Transpose
from showgrad.derive.sizes import Expr, Shape


class NeedsEntries(Exception):
    """Matrix notation would leave a doubt about which axes meet, so the equation is written in indices."""


@dataclass(frozen=True)
class Scope:
    """The step at which loop values are read, if any, and how many index letters are in use.

    `interior` is the lag of the shifts whose boundary has an equation of its own, or 0.
    """

    when: Expr | None = None
    bound: int = 0
    interior: int = 0


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def only_broadcasts(node: Node) -> bool:
    """Whether a node is a reshape that only adds or drops axes of size 1."""
    return isinstance(node, Reshape) and squeezed(node.shape) == squeezed(node.value.shape)


def core(node: Node) -> Node:
    """A node without the reshape around it that only serves broadcasting."""
    if isinstance(node, Total) and only_broadcasts(node.value):
        inner = node.value.value
        return replace(node, shape=inner.shape, operands=(inner,))
    return core(node.value) if only_broadcasts(node) else node


def unspread(node: Node) -> Node:
    """A value without the broadcasting that widens it."""
    return (
        node.value
        if isinstance(node, Pointwise) and node.operands and node.expr == node.value.symbol
        else node
    )


def moved_to_front(node: Node) -> int:
    """The axis that a transpose moves to the front, if that is all it does; otherwise 0."""
    return (
        node.order[0] if isinstance(node, Transpose) and list(node.order[1:]) == sorted(node.order[1:]) else 0
    )


def moved_from_front(node: Node) -> int:
    """Where a transpose moves the steps of a stack, if that is all it does; otherwise 0."""
    if not (isinstance(node, Transpose) and isinstance(node.value, Stack)):
        return 0
    rest = [axis for axis in node.order if axis]
    return node.order.index(0) if rest == sorted(rest) else 0


def aligned(operand: Node, shape: Shape) -> bool:
    """Whether a reader who sees only `core(operand)` can tell which axes of `shape` it lies along."""
    bare = core(operand)
    actual = [axis + len(shape) - operand.ndim for axis in long_axes(operand.shape)]
    fits = [
        axes
        for axes in combinations(range(len(shape)), len(actual))
        if tuple(shape[axis] for axis in axes) == squeezed(operand.shape)
    ]
    if len(fits) == 1:
        return True
    if isinstance(bare, Reduce):  # Its colons show the axes that remain.
        kept = [axis for axis in long_axes(bare.value.shape) if axis not in bare.axes]
        return bare.value.ndim == len(shape) and kept == actual
    return actual == [axis + len(shape) - bare.ndim for axis in long_axes(bare.shape)]


def _reshaped_within(node: Node) -> Node:
    """An entrywise expression under a broadcasting reshape, as the expression of reshaped operands."""
    if not (only_broadcasts(node) and isinstance(inner := node.value, Pointwise)):
        return node
    places = dict(zip(long_axes(inner.shape), long_axes(node.shape), strict=True))
    operands = []
    for each in inner.operands:
        sizes = {places[axis + inner.ndim - each.ndim]: each.shape[axis] for axis in long_axes(each.shape)}
        shape = [sizes.get(axis, 1) for axis in range(min(sizes, default=node.ndim), node.ndim)]
        operands.append(indexing.reshape(each, shape))
    symbols = {old.symbol: new.symbol for old, new in zip(inner.operands, operands, strict=True)}
    return build.pointwise(scalars.substitute(inner.expr, symbols), operands, node.shape, node.steps)


def _stacked_outside(node: Pointwise) -> Node:
    """An entrywise expression of stacks and scalars, as the stack of the expression."""
    stacks = [each for each in node.operands if each.ndim]
    if not stacks or any(not isinstance(each, Stack) or each.shape != node.shape for each in stacks):
        return node
    operands = [each.value if each.ndim else each for each in node.operands]
    symbols = {old.symbol: new.symbol for old, new in zip(node.operands, operands, strict=True)}
    step = build.pointwise(scalars.substitute(node.expr, symbols), operands, node.shape[1:], node.shape[0])
    return indexing.stack(step)


def _as_product(node: nodes.Solve) -> Node:
    """A solve as A⁻¹B, without the repetition of a side that has no leading axes."""
    a, b = node.operands
    batch = build.labels(node.ndim - 2, 3)
    for one, labels in ((unspread(a), "ab"), (unspread(matrices.transposed(a)), "ba")):
        if batch and (one.shape, one.steps) == (a.shape[-2:], a.steps):
            return build.contract(matrices.inverse(one), labels, b, f"{batch}bc", f"{batch}ac")
    if batch and (unspread(b).shape, unspread(b).steps) == (b.shape[-2:], b.steps):
        return build.contract(matrices.inverse(a), f"{batch}ab", unspread(b), "bc", f"{batch}ac")
    return matrices.product(matrices.inverse(a), b)


def _tidy(node: Node) -> Node:
    if isinstance(node, nodes.Solve):
        return _as_product(node)
    inverted = isinstance(node, Transpose) and isinstance(node.value, nodes.Inverse)
    if inverted and node == matrices.transposed(node.value):
        return matrices.inverse(matrices.transposed(node.value.value))
    if isinstance(node, Pointwise):
        node = build.with_operands(node, [_reshaped_within(each) for each in node.operands])
        return _stacked_outside(node) if isinstance(node, Pointwise) and node.steps is None else node
    if (
        isinstance(node, Scatter)
        and isinstance(node.value, Stack)
        and not node.batch
        and node.operands[1].ndim
    ):
        labels = indexing.at(node.operands[1])
        return indexing.total(indexing.scatter(node.value.value, labels, node.shape, 0, node.skip))
    if not (isinstance(node, Total) or (isinstance(node, Reduce) and node.op in ("sum", "mean"))):
        return node
    inner = node.value
    if isinstance(inner, Pointwise) and all(
        each.as_coeff_Mul()[0] < 0 for each in sympy.Add.make_args(inner.expr)
    ):
        positive = build.pointwise(-inner.expr, inner.operands, inner.shape, inner.steps)
        return build.multiply(-1, replace(node, operands=(positive,)))
    if isinstance(node, Reduce) and isinstance(inner, Reduce) and node.op == inner.op:
        kept = [axis for axis in range(inner.value.ndim) if inner.keepdims or axis not in inner.axes]
        axes = {*inner.axes, *(kept[axis] for axis in node.axes)}
        return indexing.reshape(build.reduce(node.op, inner.value, axes), node.shape)
    return node


def tidied(node: Node) -> Node:
    """The same value in the form that prints best: nested sums as one, signs in front, and so on."""
    return build.rewriter(_tidy)(node)


def with_sums(node: Pointwise) -> tuple[Expr, list[Node]]:
    """The expression with each mean as a sum over a count, so that the count joins the other factors."""
    expr, operands = node.expr, list(node.operands)
    for position, each in enumerate(operands):
        if isinstance(each, Reduce) and each.op == "mean":
            operands[position] = total = replace(each, op="sum")
            expr = scalars.substitute(expr, {each.symbol: total.symbol / build.count(each.value, each.axes)})
    return expr, operands


def one_hots(expr: Expr, operands: list[Node]) -> tuple[Expr, dict[Expr, Node]]:
    """The expression with a new symbol for each test of labels against 0, 1, ..., and each one's labels."""
    by_symbol = {each.symbol: each for each in operands}
    found: dict[Expr, Node] = {}
    for test in sorted(expr.atoms(scalars.Equal), key=str):
        sides = [by_symbol.get(each) for each in test.args]
        for labels, classes in (sides, sides[::-1]):
            if labels is None or not isinstance(classes, Iota) or isinstance(core(labels), Iota):
                continue
            if labels.classes == classes.shape[0] and labels.shape[-1:] in ((), (1,)):
                symbol = sympy.Dummy(real=True)
                expr, found[symbol] = scalars.substitute(expr, {test: symbol}), labels
    return expr, found
