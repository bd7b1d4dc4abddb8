"""The loops that an operation runs, and which of them each axis of its operands and result follows."""

import math
from dataclasses import dataclass
from functools import lru_cache

from showgrad.derive import nodes, sizes
from showgrad.derive.sizes import Shape, Size
from showgrad.numeric.backends.compiled import factors
from showgrad.numeric.plan.values import Value

Labels = tuple[int | None, ...]
"""For each axis of an array, the loop that moves along it, if any does."""

_TYPICAL_SIZE = 64


@dataclass(frozen=True)
class Space:
    """Loops of the extents in `shape`; time is not among them.

    The `coupled` loops cannot be cut into independent pieces. Any other that the result lacks is summed over.
    """

    shape: Shape
    operands: list[Labels]
    result: Labels
    coupled: frozenset[int] = frozenset()

    def loop_of(self, size: Size | None) -> int | None:
        """The one loop of this extent, if it can be cut."""
        if self.shape.count(size) != 1 or self.shape.index(size) in self.coupled:
            return None
        return self.shape.index(size)


def _broadcast(own: Shape, shape: Shape) -> Labels:
    first = len(shape) - len(own)
    return tuple(axis if size == shape[axis] else None for axis, size in enumerate(own, first))


def _table(value: Value, loops: int) -> Labels:
    return (*range(value.node.batch), None, *range(len(value.operands[1].shape), loops))


def space_of(value: Value) -> Space:
    node = value.node
    if value.is_a(nodes.Contract):
        extents = dict(
            zip(node.left + node.right, value.operands[0].shape + value.operands[1].shape, strict=True)
        )
        order = list(dict.fromkeys(node.out + node.left))
        left, right, out = (tuple(map(order.index, labels)) for labels in (node.left, node.right, node.out))
        return Space(tuple(extents[label] for label in order), [left, right], out)
    if value.is_a(*factors.KINDS):
        extent, labelled, inner = factors.loops(value)
        return Space(extent, labelled[:-1], labelled[-1], inner)
    along_operand = value.is_a(nodes.Reduce, nodes.Embed, nodes.Fold, nodes.Scatter)
    shape = value.operands[0].shape if along_operand else value.shape
    every: Labels = tuple(range(len(shape)))
    if value.is_a(nodes.Reduce):
        result = tuple(
            None if axis in node.axes else axis for axis in every if node.keepdims or axis not in node.axes
        )
        operands = [
            every,
            *([_broadcast(value.operands[1].shape, shape), node.axes] if value.is_index else []),
        ]
        return Space(shape, operands, result, frozenset(() if node.op == "sum" else node.axes))
    if value.is_a(nodes.Gather):
        return Space(shape, [_table(value, len(shape)), every[: len(value.operands[1].shape)]], every)
    if value.is_a(nodes.Scatter):
        return Space(shape, [every, every[: len(value.operands[1].shape)]], _table(value, len(shape)))
    if value.is_a(nodes.Embed) and node.drop:
        return Space(shape, [every], (*every[: node.axis], None, *every[node.axis :]))
    if value.is_a(nodes.Fold):
        return Space(shape, [every], every[:-1], frozenset((node.axis, len(shape) - 1)))
    if value.is_a(nodes.Embed, nodes.Join, nodes.Cumsum):
        return Space(shape, [every] * len(value.operands), every, frozenset([node.axis]))
    return Space(shape, [_broadcast(each.shape, shape) for each in value.operands], every)


def axis_of(labels: Labels, loop: int | None) -> int | None:
    return labels.index(loop) if loop is not None and loop in labels else None


def traced(view: Value, axis: int | None) -> int | None:
    """Where an axis of a view's base lies in the view, if it is there whole and in order."""
    if not view.is_view or (axis := traced(view.operands[0], axis)) is None:
        return axis
    node, before = view.node, view.operands[0].shape
    if view.is_a(nodes.Transpose):
        return int(node.order.index(axis))
    if view.is_a(nodes.Reshape):
        marks = [(sizes.product(view.shape[:place]), size) for place, size in enumerate(view.shape)]
        mark = (sizes.product(before[:axis]), before[axis])
        return marks.index(mark) if mark in marks else None
    if view.is_a(nodes.At):
        return axis - 1 if axis else None
    if view.is_a(nodes.Stack, nodes.Edge):
        return axis + view.is_a(nodes.Stack)
    return None if axis == node.axis else axis - (view.is_a(nodes.Slice) and node.drop and axis > node.axis)


@lru_cache(maxsize=4096)
def typical(size: Size | None) -> int:
    """A guess at a size, for choices that are made before any is known."""
    if size is None:
        return 1
    return max(1, int(sizes.evaluate(size, {each.name: _TYPICAL_SIZE for each in size.free_symbols})))


def weight(value: Value, space: Space) -> float:
    """A guess at the time that an operation takes."""
    return math.prod(map(typical, (value.span, *space.shape))) / (16 if value.is_a(nodes.Contract) else 1)
