"""Which axes matrix notation may leave unsaid."""

from dataclasses import dataclass, replace
from itertools import combinations

from showgrad.derive.nodes import Node, Pointwise, Reduce, Reshape, Stack, Total, Transpose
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


def is_number(node: Node) -> bool:
    """Whether a node is written as a number: a scalar, or a 1 × 1 matrix."""
    return node.shape in ((), (1, 1))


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


def in_doubt(operand: Node, shape: Shape) -> bool:
    """Whether sizes alone leave more than one way to lay an operand along the axes of `shape`."""
    sizes = squeezed(operand.shape)
    return sum(each == sizes for each in combinations(shape, len(sizes))) != 1


def aligned(operand: Node, shape: Shape) -> bool:
    """Whether `core(operand)`, as a reader sees it, lies along the right axes when the last ones meet."""

    def from_end(sizes: Shape) -> list[int]:
        return [axis - len(sizes) for axis in long_axes(sizes)]

    bare, actual = core(operand), from_end(operand.shape)
    if isinstance(bare, Reduce):  # It shows no axis of size 1, and its colons must not suggest other axes.
        colons = [axis - len(shape) for axis in long_axes(bare.value.shape) if axis not in bare.axes]
        return actual == colons == from_end(squeezed(bare.shape))
    return actual == from_end(bare.shape)
