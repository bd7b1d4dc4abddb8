"""Subscripts of tensors and of lists."""

import sympy

from showgrad.derive import indexing, sizes
from showgrad.derive.errors import ModelError, ShapeError
from showgrad.derive.nodes import Iota, Node, Reshape
from showgrad.derive.reading.values import (
    Items,
    Position,
    Run,
    Value,
    as_size,
    at_step,
    describe,
    has_runs,
    integer,
    is_number,
    mapped,
    require,
    tensor,
)
from showgrad.derive.sizes import LEADING, ONE, ZERO, Expr, Size

EVERYTHING = slice(None)


def _from_start(index: Size, length: Size) -> Size:
    """A position that may count from the end. Whether it lies inside is checked when sizes are known."""
    if (-index).is_nonnegative and index != 0:
        return sizes.size(length + index)
    return index


def bounds(cut: slice, length: Size) -> tuple[Size, Size, int]:
    """A slice as its lowest position, count and step."""
    step = 1 if cut.step is None else integer(cut.step)
    require(step != 0, "a slice's step cannot be zero")
    ends = [None if each is None else as_size(each) for each in (cut.start, cut.stop)]
    if length.is_Integer and all(each is None or each.is_Integer for each in ends):
        first, last = (None if each is None else int(each) for each in ends)
        chosen = range(int(length))[first:last:step]
        return sympy.Integer(min(chosen[0], chosen[-1]) if chosen else 0), sympy.Integer(len(chosen)), step
    defaults = (ZERO, length) if step > 0 else (length - 1, -ONE)
    start, stop = (
        default if each is None else _from_start(each, length)
        for each, default in zip(ends, defaults, strict=True)
    )
    count = sizes.size(sympy.floor((sympy.sign(step) * (stop - start) + abs(step) - 1) / abs(step)))
    if abs(step) == 1:
        count = sizes.size(step * (stop - start))
    return (start if step > 0 else sizes.size(start + (count - 1) * step)), count, step


def sliced(x: Node, axis: int, cut: slice) -> Node:
    if cut == EVERYTHING:
        return x
    start, count, step = bounds(cut, x.shape[axis])
    require(not count.is_nonpositive, "this slice is empty")
    result = indexing.slice_(x, axis, start, count, abs(step))
    return indexing.flip(result, axis) if step < 0 else result


def _at_position(x: Node, axis: int, index: Expr) -> Node:
    """`x[a*t + c]` inside a loop."""
    (step,) = index.atoms(Position)
    index = sympy.expand(index)
    stride, first = index.coeff(step), sizes.size(index.subs(step, 0))
    require(
        stride.is_Integer and stride != 0 and not first.has(Position), "an index must be linear in the step"
    )
    require(x.steps is None, "only a tensor from outside the loop can be indexed by the step")
    last = sizes.size(first + stride * (step.value - 1))
    low, high = (first, last) if stride > 0 else (last, first)
    if high.is_negative:
        low = sizes.size(low + x.shape[axis])
    require(not low.is_negative, f"the index is {low} at one step, which wraps around to the end")
    rows = indexing.slice_(indexing.move_axis(x, axis, 0), 0, low, step.value, abs(stride))
    return indexing.at(rows if stride > 0 else indexing.flip(rows, 0))


def picked(x: Node, axis: int, index: Value) -> Node:
    if isinstance(index, sympy.Expr) and index.has(Position):
        return _at_position(x, axis, index)
    return indexing.slice_(x, axis, _from_start(as_size(index), x.shape[axis]), None)


def take(x: Node, index: Node, axis: int, skip: int | None = None) -> Node:
    """`np.take`: the index's axes replace `axis`."""
    found = indexing.gather(indexing.move_axis(x, axis, 0), index, 0, skip)
    count = index.ndim
    return indexing.transpose(
        found, [*range(count, count + axis), *range(count), *range(count + axis, found.ndim)]
    )


def _counts_axis(index: Node, x: Node, axis: int, rank: int) -> bool:
    """Whether `index` is `arange` of this axis, laid along that same axis of a result with `rank` axes."""
    source = index.value if isinstance(index, Reshape) else index
    return isinstance(source, Iota) and index.shape == (x.shape[axis], *[ONE] * (rank - axis - 1))


def _looked_up(x: Node, lookups: dict[int, Node]) -> Node:
    *counters, (axis, index) = lookups.items()
    if not counters:
        return take(x, index, axis)
    if [each for each, _ in counters] == list(range(axis)) and all(
        _counts_axis(counter, x, each, index.ndim) for each, counter in counters
    ):
        return indexing.gather(x, index, axis)
    axes, (first, *rest) = list(lookups), lookups.values()
    if axes != list(range(len(axes))) or any(each.shape != first.shape for each in rest):
        raise ModelError("several index arrays must have one shape and stand first, as in A[i, j]")
    found = indexing.gather(x, first)
    for each in rest:
        found = indexing.gather(found, each, first.ndim)
    return found


def _as_index(key: Value) -> Value:
    if isinstance(key, Run) and not key.backwards and isinstance(key.item, Position):
        return indexing.iota(key.length)
    if isinstance(key, Node) and key.classes is None:
        raise ModelError(
            'an index must be an input declared like "N: index C"; to select by a mask, use where'
        )
    if isinstance(key, bool) or not (
        is_number(key) or isinstance(key, Node | slice | Items) or key in (None, ...)
    ):
        raise ModelError(f"cannot index with {describe(key)}")
    return key


def of_tensor(x: Node, subscript: Value) -> Node:
    keys = [_as_index(each) for each in (subscript if isinstance(subscript, tuple) else (subscript,))]
    dots = [place for place, key in enumerate(keys) if key is ...]
    spare = x.ndim - sum(key is not None and key is not ... for key in keys)
    if spare < 0 or len(dots) > 1:
        raise ShapeError(f"too many indices for {x.ndim} axes")
    if x.shape[:1] == (LEADING,) and (dots != [0] or not spare):
        raise ShapeError("a tensor with leading axes ... is indexed from the end, as in x[..., 0]")
    arrays = [place for place, key in enumerate(keys) if isinstance(key, Node | Items)]
    advanced = [place for place, key in enumerate(keys) if place in arrays or is_number(key)]
    if arrays and advanced != list(range(advanced[0], advanced[-1] + 1)):
        raise ModelError("NumPy and PyTorch order the axes of this subscript differently; index in two steps")
    cut = dots[0] if dots else len(keys)
    keys[cut : cut + 1] = [EVERYTHING] * spare
    axis, lookups = 0, {}
    for key in keys:
        if is_number(key):
            x = picked(x, axis, key)
            continue
        if key is None:
            x = indexing.expand_dims(x, [axis])
        elif isinstance(key, slice):
            x = sliced(x, axis, key)
        elif isinstance(key, Items):
            require(len(arrays) == 1 and key, "a list of positions must be the only array in a subscript")
            x = indexing.join([indexing.expand_dims(picked(x, axis, each), [axis]) for each in key], axis)
        else:
            lookups[axis] = key
        axis += 1
    return _looked_up(x, lookups) if lookups else x


def length_of(items: tuple[Value, ...] | Items) -> Value:
    if not has_runs(items):
        return len(items)
    return sizes.size(sum(each.length if isinstance(each, Run) else ONE for each in items))


def stacked(items: tuple[Value, ...] | Items) -> Node:
    """A list's elements along a new first axis."""
    require(items, "the list is empty")
    parts = [
        each.stacked()
        if isinstance(each, Run)
        else indexing.expand_dims(stacked(each) if isinstance(each, tuple | Items) else tensor(each), [0])
        for each in items
    ]
    return indexing.join(parts, 0)


def reversed_items(items: tuple[Value, ...] | Items) -> Items:
    return Items(each.reversed() if isinstance(each, Run) else each for each in reversed(items))


def run_of(x: Node) -> Run:
    """The rows of a tensor, as a sequence."""
    require(x.steps is None, "a loop over a symbolic size cannot stand inside another")
    return Run(x.shape[0], False, indexing.at(x))


def element(run: Run, ordinal: Size | int) -> Value:
    step = sizes.size(run.length - 1 - ordinal if run.backwards else ordinal)

    def fixed(leaf: Value) -> Value:
        if isinstance(leaf, Node) and leaf.steps is not None:
            return indexing.slice_(indexing.stack(leaf), 0, step, None)
        return at_step(leaf, run.length, step)

    return mapped(fixed, run.item)


def _of_runs(items: Items, key: Value) -> Value:
    """A subscript of a list whose length is symbolic."""
    total, offsets = length_of(items), [ZERO]
    for each in items:
        offsets.append(sizes.size(offsets[-1] + length_of(Items([each]))))
    if key == slice(None, None, -1):
        return reversed_items(items)
    if isinstance(key, slice):
        start, count, step = bounds(key, total)
        if step == 1 and start in offsets and sizes.size(start + count) in offsets:
            return Items(items[offsets.index(start) : offsets.index(sizes.size(start + count))])
        return Items([run_of(sliced(stacked(items), 0, key))])
    require(is_number(key), f"cannot index a list with {describe(key)}")
    index = _from_start(sympy.expand(key), total)
    for each, start, stop in zip(items, offsets, offsets[1:], strict=False):
        if not isinstance(each, Run):
            if index == start:
                return each
        elif each.item is not None and index in (start, stop - 1):
            return element(each, index - start)
    return picked(stacked(items), 0, key)


def subscript(container: Value, key: Value) -> Value:
    if isinstance(container, Node):
        return of_tensor(container, key)
    if isinstance(container, dict):
        require(isinstance(key, str | int) and key in container, f"there is no key {key!r}")
        return container[key]
    if not isinstance(container, tuple | Items):
        raise ModelError(f"cannot index {describe(container)}")
    if has_runs(container) or (isinstance(key, sympy.Expr) and key.has(Position)):
        return _of_runs(Items(container), key)
    if isinstance(key, slice):
        ends = (None if each is None else integer(each) for each in (key.start, key.stop, key.step))
        require(key.step != 0, "a slice's step cannot be zero")
        found = container[slice(*ends)]
        return found if isinstance(found, tuple) else Items(found)
    require(
        -len(container) <= integer(key) < len(container), f"there is no element {key} among {len(container)}"
    )
    return container[integer(key)]
