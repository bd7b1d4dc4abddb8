"""Repeating, rolling and differencing along an axis."""

from showgrad.derive import build, indexing
from showgrad.derive.nodes import Node
from showgrad.derive.reading.registry import spelled
from showgrad.derive.reading.subscripts import sliced
from showgrad.derive.reading.values import (
    Value,
    as_shape,
    as_size,
    axis_of,
    integer,
    named_axes,
    require,
    tensor,
)
from showgrad.derive.sizes import Size


def _repeated(x: Node, axis: int, count: Size, each_element: bool) -> Node:
    require(not count.is_nonpositive, "a count of repeats must be at least 1")
    if count == 1:
        return x
    wide = indexing.expand_dims(x, [axis + each_element])
    copies = build.spread(wide, indexing.resized(wide.shape, axis + each_element, count), x.steps)
    return indexing.reshape(copies, indexing.resized(x.shape, axis, x.shape[axis] * count))


@spelled("tile", "np torch Tensor")
@spelled("repeat", "Tensor")
def tile(value: Value, /, *reps: Value) -> Node:
    x, counts = named_axes(tensor(value)), as_shape(reps)
    x = indexing.expand_dims(x, range(len(counts) - x.ndim))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _repeated(x, axis, count, each_element=False)
    return x


@spelled("repeat", "np ndarray")
def repeat(x: Value, /, repeats: Value, axis: Value) -> Node:
    return _repeated(tensor(x), axis_of(tensor(x).shape, axis), as_size(repeats), each_element=True)


spelled("repeat_interleave", "torch Tensor")(lambda x, /, repeats, dim: repeat(x, repeats, dim))


@spelled("roll", "np")
def roll(value: Value, /, shift: Value, axis: Value) -> Node:
    x, cut = tensor(value), -integer(shift)
    at = axis_of(x.shape, axis)
    return indexing.join([sliced(x, at, slice(cut, None)), sliced(x, at, slice(cut))], at) if cut else x


spelled("roll", "torch Tensor")(lambda x, /, shifts, dims: roll(x, shifts, dims))


@spelled("diff", "np")
def diff(value: Value, /, n: Value = 1, axis: Value = -1) -> Node:
    x = tensor(value)
    at = axis_of(x.shape, axis)
    require(0 <= integer(n) <= 8, "differences are supported up to the 8th")
    for _ in range(integer(n)):
        x = build.subtract(sliced(x, at, slice(1, None)), sliced(x, at, slice(-1)))
    return x


spelled("diff", "torch Tensor")(lambda x, /, n=1, dim=-1: diff(x, n, dim))
