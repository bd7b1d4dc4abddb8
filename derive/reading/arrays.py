"""Reshaping, joining, splitting and looking up."""

import functools
import itertools

import sympy

from showgrad.derive import build, indexing, sizes
from showgrad.derive.errors import ShapeError
from showgrad.derive.nodes import Node
from showgrad.derive.reading import sequences, subscripts
from showgrad.derive.reading.members import matrix_transpose
from showgrad.derive.reading.reductions import array
from showgrad.derive.reading.registry import spelled
from showgrad.derive.reading.values import (
    Items,
    Run,
    Value,
    as_shape,
    as_size,
    axes_of,
    axis_of,
    describe,
    integer,
    leaves,
    named_axes,
    require,
    tensor,
)
from showgrad.derive.sizes import LEADING, ONE, Size


def _exact(size: Size) -> Size:
    """A size such as D // 4, taken as D / 4: a kernel then insists that nothing is left over."""
    return sizes.size(size.replace(sympy.floor, lambda inner: inner))


@spelled("reshape", "sg np torch ndarray Tensor")
@spelled("view", "Tensor")
def reshape(x: Value, /, *sizes_: Value, shape: Value = ()) -> Node:
    x, wanted = tensor(x), list(as_shape(sizes_, shape))
    if (LEADING in x.shape) != (LEADING in wanted):
        raise ShapeError("the axes written ... must stay as they are, as in x.reshape(*x.shape[:-1], ...)")
    total = sizes.product(x.shape)
    require(
        wanted.count(-ONE) <= 1 and not any(each != -1 and each.is_nonpositive for each in wanted),
        "bad sizes",
    )
    if -ONE in wanted:
        wanted = [_exact(each) for each in wanted]
        wanted[wanted.index(-ONE)] = sizes.size(sympy.cancel(total / -sizes.product(wanted)))
    elif sizes.product(wanted) != total:
        wanted = [_exact(each) for each in wanted]
        if sizes.product(wanted) != total:
            raise ShapeError(f"{total} elements do not fill {sizes.shape_text(wanted)}")
    if any(each.is_number and not each.is_Integer for each in wanted):
        raise ShapeError(f"{total} elements do not fill {sizes.shape_text(wanted)}")
    return indexing.reshape(x, wanted)


spelled("view_as reshape_as", "Tensor")(lambda x, other, /: reshape(x, tensor(other).shape))


@spelled("flatten", "sg torch Tensor")
def flatten(x: Value, /, start_dim: Value = 0, end_dim: Value = -1) -> Node:
    if not (x := tensor(x)).ndim:
        return indexing.reshape(x, [1])
    first, last = axis_of(x.shape, start_dim), axis_of(x.shape, end_dim)
    require(first <= last, "start_dim comes after end_dim")
    return indexing.reshape(
        x, (*x.shape[:first], sizes.product(x.shape[first : last + 1]), *x.shape[last + 1 :])
    )


spelled("ravel", "np torch ndarray Tensor")(lambda x, /: flatten(x))
spelled("flatten", "ndarray")(lambda x, /: flatten(x))


@spelled("unflatten", "torch Tensor")
def unflatten(x: Value, /, dim: Value, sizes: Value) -> Node:
    axis = axis_of(tensor(x).shape, dim)
    return reshape(x, x.shape[:axis], sizes, x.shape[axis + 1 :])


@spelled("transpose", "ndarray")
def permuted(x: Value, /, *axes: Value) -> Node:
    x = named_axes(tensor(x))
    return indexing.transpose(x, reversed(range(x.ndim)) if axes in ((), (None,)) else axes_of(x, axes))


spelled("transpose", "sg np")(lambda x, /, axes=None: permuted(x, axes))
spelled("permute", "torch Tensor")(lambda x, /, *order, dims=(): permuted(x, order, dims))


@spelled("swapaxes", "sg np ndarray torch Tensor")
def swapaxes(x: Value, /, axis1: Value, axis2: Value) -> Node:
    x = tensor(x)
    first, second = axis_of(x.shape, axis1), axis_of(x.shape, axis2)
    return indexing.transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


spelled("transpose", "torch Tensor")(lambda x, /, dim0, dim1: swapaxes(x, dim0, dim1))


@spelled("moveaxis", "np torch Tensor")
@spelled("movedim", "torch Tensor")
def moveaxis(x: Value, /, source: Value, destination: Value) -> Node:
    return indexing.move_axis(tensor(x), axis_of(x.shape, source), axis_of(x.shape, destination))


@spelled("t", "torch Tensor")
def transposed_matrix(x: Value, /) -> Node:
    require(named_axes(tensor(x)).ndim <= 2, "t needs at most 2 axes")
    return matrix_transpose(x) if x.ndim == 2 else tensor(x)


@spelled("squeeze", "sg np ndarray")
def squeeze(x: Value, /, axis: Value = None) -> Node:
    x = tensor(x)
    chosen = axes_of(x, axis)
    if axis is None:
        if not all(each.is_Integer for each in x.shape):
            raise ShapeError("without an axis, squeeze would also drop any named size that happens to be 1")
        chosen = [each for each in chosen if x.shape[each] == 1]
    if any(x.shape[each] != 1 for each in chosen):
        raise ShapeError("only an axis whose size is written as 1 can be squeezed")
    return indexing.reshape(x, [size for each, size in enumerate(x.shape) if each not in chosen])


spelled("squeeze", "torch Tensor")(lambda x, /, dim=None: squeeze(x, dim))


@spelled("expand_dims", "sg np")
def expand_dims(x: Value, /, axis: Value) -> Node:
    x, axes = tensor(x), list(leaves(axis))
    return indexing.expand_dims(x, [axis_of(x.shape, each, len(axes)) for each in axes])


spelled("unsqueeze", "torch Tensor")(lambda x, /, dim: expand_dims(x, integer(dim)))


@spelled("broadcast_to", "np torch Tensor")
@spelled("expand", "Tensor")
def broadcast_to(x: Value, /, *shape: Value) -> Node:
    x, wanted = tensor(x), as_shape(shape)
    own = (*[ONE] * (len(wanted) - x.ndim), *x.shape)
    wanted = tuple(old if new == -1 else new for old, new in zip(own, wanted, strict=False))
    if sizes.broadcast(x.shape, wanted) != wanted:
        raise ShapeError(f"it does not broadcast to {sizes.shape_text(wanted)}")
    return build.spread(x, wanted, x.steps)


spelled("expand_as", "Tensor")(lambda x, other, /: broadcast_to(x, tensor(other).shape))


@spelled("flip", "sg np")
def flip(x: Value, /, axis: Value = None) -> Node:
    return functools.reduce(indexing.flip, axes_of(array(x), axis), array(x))


spelled("flip", "torch Tensor")(lambda x, /, *axes, dims=(): flip(x, (axes, dims)))


@spelled("stack", "sg np")
def stack(items: Value, /, axis: Value = 0) -> Node:
    require(isinstance(items, tuple | Items | Run), f"stack takes a list, not {describe(items)}")
    whole = subscripts.stacked(sequences.list_(items))
    return indexing.move_axis(whole, 0, axis_of(whole.shape[1:], axis, 1))


spelled("stack", "torch")(lambda items, /, dim=0: stack(items, dim))


@spelled("concatenate", "sg np")
def concatenate(items: Value, /, axis: Value = 0) -> Node:
    require(isinstance(items, tuple | Items) and items, f"concatenate takes a list, not {describe(items)}")

    def part(item: Value) -> Node:
        if not isinstance(item, Run):
            return tensor(item)
        at = axis_of(tensor(item.item).shape, axis)
        return flatten(indexing.move_axis(item.stacked(), 0, at), at, at + 1)

    parts = [part(each) for each in items]
    return indexing.join(parts, axis_of(parts[0].shape, axis))


spelled("cat concat concatenate", "torch")(lambda items, /, dim=0: concatenate(items, dim))


@spelled("hstack", "np torch")
def hstack(items: Value, /) -> Node:
    parts = [named_axes(tensor(each)) for each in sequences.unrolled(items)]
    return concatenate(tuple(parts), 1 if parts and parts[0].ndim > 1 else 0)


@spelled("vstack", "np torch")
def vstack(items: Value, /) -> Node:
    first = next(iter(sequences.list_(items)), 0)
    vectors = tensor(first.item if isinstance(first, Run) else first).ndim == 1
    return stack(items) if vectors else concatenate(items)


def _pieces(x: Node, axis: int, lengths: list[Size]) -> tuple[Node, ...]:
    if (total := sizes.size(sympy.Add(*lengths))) != x.shape[axis]:
        raise sizes.clash(total, x.shape[axis])
    if any(each.is_number and not (each.is_Integer and each > 0) for each in lengths):
        raise ShapeError(f"an axis of size {x.shape[axis]} does not split into these parts")
    starts = itertools.accumulate([sizes.ZERO, *lengths])
    return tuple(
        indexing.slice_(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)
    )


def _count(value: Value) -> int:
    require(0 < integer(value) <= sequences.LONGEST_UNROLLED, f"cannot split into {value} parts")
    return integer(value)


@spelled("split", "sg np")
def split(x: Value, /, indices_or_sections: Value, axis: Value = 0) -> Items:
    x = tensor(x)
    length = x.shape[at := axis_of(x.shape, axis)]
    if not isinstance(indices_or_sections, tuple | Items):
        count = _count(indices_or_sections)
        return Items(_pieces(x, at, [length / count] * count))
    cuts = itertools.pairwise([None, *indices_or_sections, None])
    return Items(subscripts.sliced(x, at, slice(start, stop)) for start, stop in cuts)


@spelled("split", "torch Tensor")
def torch_split(x: Value, /, split_size: Value, dim: Value = 0) -> tuple[Node, ...]:
    x = tensor(x)
    length = x.shape[axis := axis_of(x.shape, dim)]
    if isinstance(split_size, tuple | Items):
        return _pieces(x, axis, list(as_shape(split_size)))
    each = as_size(split_size)
    count = sympy.cancel(length / _exact(each))
    if not count.is_number:
        raise ShapeError(f"the number of parts, {count}, must be known when the model is read")
    whole = [_exact(each)] * (_count(sympy.ceiling(count)) - 1)
    return _pieces(x, axis, [*whole, sizes.size(length - sympy.Add(*whole))])


@spelled("chunk", "torch Tensor")
def chunk(x: Value, /, chunks: Value, dim: Value = 0) -> tuple[Node, ...]:
    each = tensor(x).shape[axis_of(tensor(x).shape, dim)] / _count(chunks)
    return torch_split(x, sympy.ceiling(each) if each.is_number else each, dim)


spelled("chunk", "sg")(lambda x, /, chunks, axis=0: chunk(x, chunks, axis))


@spelled("unbind", "torch Tensor")
def unbind(x: Value, /, dim: Value = 0) -> Value:
    rows = indexing.move_axis(named_axes(tensor(x)), axis_of(x.shape, dim), 0)
    return sequences.list_(rows)


@spelled("narrow", "torch Tensor")
def narrow(x: Value, /, dim: Value, start: Value, length: Value) -> Node:
    axis = axis_of(tensor(x).shape, dim)
    return subscripts.sliced(subscripts.sliced(x, axis, slice(start, None)), axis, slice(length))


@spelled("diagonal", "sg np ndarray")
def diagonal(x: Value, /, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Node:
    x, offset = tensor(x), integer(offset)
    pair = [axis_of(x.shape, axis1), axis_of(x.shape, axis2)][:: 1 if offset >= 0 else -1]
    x = indexing.transpose(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    rows, columns = x.shape[-2], sizes.size(x.shape[-1] - abs(offset))
    if not (rows - columns).is_nonnegative and not (columns - rows).is_nonnegative:
        raise ShapeError(f"the diagonal's length depends on which of {rows} and {columns} is smaller")
    length = columns if (rows - columns).is_nonnegative else rows
    return indexing.diagonal(
        indexing.slice_(indexing.slice_(x, x.ndim - 2, 0, length), x.ndim - 1, abs(offset), length)
    )


spelled("diagonal", "torch Tensor")(lambda x, /, offset=0, dim1=0, dim2=1: diagonal(x, offset, dim1, dim2))
spelled("diag_embed", "torch Tensor")(lambda x, /: indexing.diagonal_matrix(named_axes(tensor(x), 1)))


@spelled("diag", "sg np torch Tensor")
def diag(x: Value, /) -> Node:
    require(named_axes(tensor(x)).ndim in (1, 2), "diag needs a vector or a matrix")
    return indexing.diagonal_matrix(x) if x.ndim == 1 else diagonal(x)


@spelled("trace", "sg np ndarray torch Tensor")
def trace(x: Value, /) -> Node:
    require(named_axes(tensor(x)).ndim == 2, "trace needs a matrix")
    return build.reduce("sum", diagonal(x), [0])


@spelled("take", "sg np ndarray")
def take(x: Value, /, indices: Value, axis: Value = None) -> Node:
    x = flatten(x) if axis is None else tensor(x)
    return subscripts.take(x, tensor(indices), axis_of(x.shape, axis or 0))


spelled("index_select", "torch Tensor")(lambda x, /, dim, index: take(x, index, integer(dim)))


@spelled("take_along_axis", "sg np")
def take_along_axis(x: Value, /, indices: Value, axis: Value = -1) -> Node:
    x, indices = tensor(x), tensor(indices)
    if x.ndim != indices.ndim:
        raise ShapeError("the array and the indices must have the same number of axes")
    at, last = axis_of(x.shape, axis), x.ndim - 1
    found = indexing.gather(indexing.move_axis(x, at, last), indexing.move_axis(indices, at, last), last)
    return indexing.move_axis(found, last, at)


spelled("gather", "torch Tensor")(lambda x, /, dim, index: take_along_axis(x, index, dim))
spelled("take_along_dim", "torch Tensor")(lambda x, /, indices, dim: take_along_axis(x, indices, dim))


@spelled("size", "Tensor")
def size(x: Node, /, dim: Value = None) -> Value:
    return x.shape if dim is None else x.shape[axis_of(x.shape, dim)]


spelled("numel", "torch Tensor")(lambda x, /: sizes.product(tensor(x).shape))
spelled("dim", "Tensor")(lambda x, /: named_axes(x).ndim)
