"""Constructors for nodes that move elements: within a tensor, and between the steps of a loop."""

from collections.abc import Iterable, Sequence

import sympy

from showgrad.derive import sizes
from showgrad.derive.build import common_steps, contract, pointwise, real, spread
from showgrad.derive.errors import ShapeError
from showgrad.derive.nodes import (
    At,
    Contract,
    Diagonal,
    Edge,
    Embed,
    Flip,
    Fold,
    Gather,
    Iota,
    Join,
    Node,
    Pointwise,
    Reshape,
    Scatter,
    Shift,
    Slice,
    Stack,
    Total,
    Transpose,
    Window,
)
from showgrad.derive.sizes import ONE, ZERO, Expr, Shape, Size


def resized(shape: Shape, axis: int, *new: Size) -> Shape:
    return (*shape[:axis], *map(sizes.size, new), *shape[axis + 1 :])


def iota(length: Size) -> Node:
    return Iota((length,), None, ())


def positions(shape: Shape, axis: int) -> Node:
    """Each element's position along an axis, shaped to broadcast against `shape`."""
    return reshape(iota(shape[axis]), (shape[axis], *[ONE] * (len(shape) - axis - 1)))


def transpose(value: Node, order: Iterable[int]) -> Node:
    order = tuple(order)
    if sorted(order) != list(range(value.ndim)):
        raise ShapeError(f"the axes {order} are not an ordering of {value.ndim} axes")
    if order == tuple(range(value.ndim)):
        return value
    if isinstance(value, Transpose):
        return transpose(value.value, (value.order[axis] for axis in order))
    if isinstance(value, Contract):
        out = "".join(value.out[axis] for axis in order)
        return contract(value.value, value.left, value.operands[1], value.right, out)
    return Transpose(tuple(value.shape[axis] for axis in order), value.steps, (value,), order)


def move_axis(value: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(value.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(value, order)


def reshape(value: Node, shape: Iterable[Size | int]) -> Node:
    shape = tuple(map(sizes.size, shape))
    if isinstance(value, Reshape):
        value = value.value
    if isinstance(value, Pointwise) and not any(each.ndim for each in value.operands):
        return pointwise(value.expr, value.operands, shape, value.steps)
    return value if shape == value.shape else Reshape(shape, value.steps, (value,))


def expand_dims(value: Node, axes: Iterable[int]) -> Node:
    """New axes of size 1 at these positions of the result."""
    shape = list(value.shape)
    for axis in sorted(axes):
        shape.insert(axis, ONE)
    return reshape(value, shape)


def flip(value: Node, axis: int) -> Node:
    if isinstance(value, Flip) and value.axis == axis:
        return value.value
    return Flip(value.shape, value.steps, (value,), axis)


def slice_(value: Node, axis: int, start: Size | int, count: Size | int | None, step: Size | int = 1) -> Node:
    """`count` positions of an axis; with a count of None, one position, and the axis goes."""
    start, step = sizes.size(start), sizes.size(step)
    shape = resized(value.shape, axis, *(() if count is None else (count,)))
    if shape == value.shape and start == 0 and step == 1:
        return value
    if isinstance(value, Join) and value.axis == axis and step == 1:
        offset = ZERO
        for part in value.operands:
            if (offset, part.shape[axis]) == (start, ONE if count is None else shape[axis]):
                return reshape(spread(part, part.shape, value.steps), shape)
            offset = sizes.size(offset + part.shape[axis])
    if isinstance(value, Stack) and axis == 0 and count is None and start in (0, value.shape[0] - 1):
        return edge(value.value, last=start != 0)
    return Slice(shape, value.steps, (value,), axis, start, step, count is None)


def embed(
    value: Node, shape: Shape, axis: int, start: Size, step: Size = ONE, drop: bool = False, fill: Expr = ZERO
) -> Node:
    if shape == value.shape:
        return value
    return Embed(shape, value.steps, (real(value),), axis, start, step, drop, fill)


def pad(value: Node, axis: int, before: Size, after: Size, fill: Expr = ZERO) -> Node:
    shape = resized(value.shape, axis, before + value.shape[axis] + after)
    return embed(value, shape, axis, before, fill=fill)


def join(parts: Sequence[Node], axis: int) -> Node:
    first = parts[0]
    for part in parts[1:]:
        if part.ndim != first.ndim:
            raise ShapeError("the parts have different numbers of axes")
        for ours, theirs in zip(resized(first.shape, axis), resized(part.shape, axis), strict=True):
            if ours != theirs:
                raise sizes.clash(ours, theirs)
    if len(parts) == 1:
        return first
    shape = resized(first.shape, axis, sympy.Add(*(part.shape[axis] for part in parts)))
    return Join(shape, common_steps(parts), tuple(map(real, parts)), axis)


def window(value: Node, axis: int, length: Size, stride: Size, dilation: Size) -> Node:
    count = sizes.window_count(value.shape[axis], length, stride, dilation)
    return Window(
        (*resized(value.shape, axis, count), length), value.steps, (real(value),), axis, stride, dilation
    )


def fold(windows: Node, shape: Shape, axis: int, stride: Size, dilation: Size) -> Node:
    return Fold(shape, windows.steps, (windows,), axis, stride, dilation)


def gather(table: Node, index: Node, batch: int = 0, skip: int | None = None) -> Node:
    if index.classes is None:
        raise ShapeError('an index must hold integers: declare its input like "N: index C"')
    if table.ndim <= batch or index.ndim < batch:
        raise ShapeError("the index does not match the array's axes")
    for ours, theirs in zip(table.shape[:batch], index.shape[:batch], strict=True):
        if ours != theirs:
            raise sizes.clash(ours, theirs)
    spare = sizes.size(table.shape[batch] - index.classes)
    if not spare.is_nonnegative:
        raise ShapeError(f"indices in range({index.classes}) do not fit an axis of size {table.shape[batch]}")
    shape = (*index.shape, *table.shape[batch + 1 :])
    return Gather(shape, common_steps((table, index)), (table, index), batch, skip)


def scatter(values: Node, index: Node, shape: Shape, batch: int, skip: int | None) -> Node:
    return Scatter(shape, common_steps((values, index)), (values, index), batch, skip)


def diagonal(value: Node) -> Node:
    if value.shape[-1] != value.shape[-2]:
        raise ShapeError(f"the matrix is not square: {sizes.clash(*value.shape[-2:])}")
    return Diagonal(value.shape[:-1], value.steps, (real(value),), False)


def diagonal_matrix(value: Node) -> Node:
    return Diagonal((*value.shape, value.shape[-1]), value.steps, (real(value),), True)


def at(sequence: Node) -> Node:
    if isinstance(sequence, Stack):
        return sequence.value
    if isinstance(sequence, Pointwise) and all(each.ndim < sequence.ndim for each in sequence.operands):
        return pointwise(sequence.expr, sequence.operands, sequence.shape[1:], sequence.shape[0])
    return At(sequence.shape[1:], sequence.shape[0], (sequence,))


def stack(value: Node) -> Node:
    return value.value if isinstance(value, At) else Stack((value.steps, *value.shape), None, (value,))


def total(value: Node) -> Node:
    return Total(value.shape, None, (real(value),))


def edge(value: Node, last: bool) -> Node:
    return Edge(value.shape, None, (value,), last)


def shift(value: Node, boundary: Node, lag: int) -> Node:
    return Shift(value.shape, value.steps, (real(value), spread(boundary, value.shape, None)), lag)
