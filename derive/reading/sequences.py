"""Python's built-in functions on sequences and numbers."""

import sympy

from showgrad.derive import build, indexing, sizes
from showgrad.derive.errors import ModelError
from showgrad.derive.nodes import Node
from showgrad.derive.reading import subscripts
from showgrad.derive.reading.registry import spelled
from showgrad.derive.reading.values import (
    Items,
    Run,
    Value,
    as_size,
    describe,
    elementwise,
    exact,
    has_runs,
    integer,
    is_number,
    known,
    named_axes,
    require,
    tensor,
)

LONGEST_UNROLLED = 10_000


def elements(value: Value) -> Run | list[Value]:
    """What a loop over this value visits: a run if the length comes from a tensor, else each element."""
    if isinstance(value, Run):
        return value
    if isinstance(value, Node):
        require(named_axes(value).ndim, "cannot loop over a scalar")
        if value.steps is not None and value.shape[0].is_Integer:
            return unrolled(value)
        return subscripts.run_of(value)
    if not isinstance(value, tuple | Items):
        raise ModelError(f"cannot loop over {describe(value)}")
    if not has_runs(value):
        return list(value)
    if len(value) == 1 and value[0].item is not None:
        return elements(value[0])
    return subscripts.run_of(subscripts.stacked(value))


def unrolled(value: Value) -> list[Value]:
    """Each element of a sequence whose length is a number."""
    source = value if isinstance(value, Node) and value.ndim else elements(value)
    if isinstance(source, list):
        return source
    length = source.shape[0] if isinstance(source, Node) else source.length
    require(
        length.is_Integer, f"the number of elements must be known here, and it is {sizes.size_text(length)}"
    )
    require(length <= LONGEST_UNROLLED, f"more than {LONGEST_UNROLLED} elements cannot be taken one by one")
    if isinstance(source, Node):
        return [subscripts.picked(source, 0, index) for index in range(length)]
    return [subscripts.element(source, index) for index in range(length)]


@spelled("len", "builtins")
def length(value: Value) -> Value:
    if isinstance(value, tuple | Items):
        require(sizes.LEADING not in value, "the number of axes written ... is not known")
        return subscripts.length_of(value)
    if isinstance(value, Node):
        require(named_axes(value).ndim, "a scalar has no length")
        return value.shape[0]
    require(isinstance(value, Run), f"{describe(value)} has no length")
    return value.length


@spelled("range", "builtins")
def range_(first: Value, second: Value = None, step: Value = 1, /) -> Value:
    start, stop = (0, first) if second is None else (first, second)
    step = integer(step)
    require(step != 0, "a range's step cannot be zero")
    if isinstance(start, int) and isinstance(stop, int):
        require(
            abs(stop - start) <= abs(step) * LONGEST_UNROLLED,
            f"a range is limited to {LONGEST_UNROLLED} steps",
        )
        return tuple(range(start, stop, step))
    start, stop = as_size(start), as_size(stop)
    count = sizes.size(step * (stop - start) if abs(step) == 1 else sympy.ceiling((stop - start) / step))
    if count.is_nonpositive:
        return ()
    ordinal = Run(count, step < 0, None).ordinal
    return Run(count, step < 0, sympy.expand(start + step * ordinal))


@spelled("zip", "builtins")
def zip_(*values: Value, strict: Value = False) -> Value:
    sources = [elements(each) for each in values]
    runs = [each for each in sources if isinstance(each, Run)]
    if len(runs) < len(sources) or not runs:
        return tuple(zip(*map(unrolled, values), strict=False))
    for run in runs:
        if run.length != runs[0].length:
            raise sizes.clash(runs[0].length, run.length)
    return Run(runs[0].length, runs[0].backwards, tuple(run.running(runs[0].backwards).item for run in runs))


@spelled("enumerate", "builtins")
def enumerate_(value: Value, start: Value = 0) -> Value:
    source = elements(value)
    if isinstance(source, list):
        return tuple(enumerate(source, integer(start)))
    return Run(source.length, source.backwards, (source.ordinal + as_size(start), source.item))


@spelled("reversed", "builtins")
def reversed_(value: Value, /) -> Value:
    source = elements(value)
    return source.reversed() if isinstance(source, Run) else tuple(reversed(source))


@spelled("list", "builtins")
def list_(value: Value = (), /) -> Items:
    source = value if isinstance(value, Items) else elements(value)
    return Items([source] if isinstance(source, Run) else source)


@spelled("tuple", "builtins")
def tuple_(value: Value = (), /) -> tuple[Value, ...]:
    return tuple(unrolled(value))


@spelled("sum", "builtins")
def sum_(values: Value, /, start: Value = 0) -> Value:
    def added(each: Value) -> Value:
        if not isinstance(each, Run):
            return each
        require(each.item is not None, "a list that this loop is still filling cannot be summed")
        item = tensor(each.item)
        return indexing.total(build.spread(item, item.shape, each.length))

    result = elementwise(sympy.Add, start, *map(added, list_(values)))
    return int(result) if isinstance(result, sympy.Integer) else result


def _extreme(values: tuple[Value, ...], largest: bool) -> Value:
    values = tuple(unrolled(values[0])) if len(values) == 1 and not isinstance(values[0], Node) else values
    require(
        values and all(map(is_number, values)),
        "Python's max and min are for numbers; on tensors use sg.maximum, sg.minimum, sg.max or sg.min",
    )
    return (max if largest else min)(values, key=known)


spelled("max", "builtins")(lambda *values: _extreme(values, largest=True))
spelled("min", "builtins")(lambda *values: _extreme(values, largest=False))


@spelled("float", "builtins")
def float_(value: Value, /) -> Value:
    if isinstance(value, str):
        try:
            return exact(float(value))
        except ValueError:
            raise ModelError(f"{value!r} is not a number") from None
    require(is_number(value), "float() would cut a tensor off from its gradient; use detach for that")
    return value


@spelled("int", "builtins")
def int_(value: Value, /) -> Value:
    require(is_number(value), "int() works on numbers and sizes, not on tensors")
    if isinstance(value, sympy.Expr) and value.free_symbols and value.is_nonnegative:
        return sympy.floor(value)
    require(known(value).is_finite, "int() needs a finite number")
    return int(known(value))
