"""New arrays, copies and casts. A kernel computes in its inputs' float dtype, whatever a cast names."""

from collections.abc import Callable

import sympy

from showgrad.derive import build, indexing, sizes
from showgrad.derive.nodes import Node, Pointwise
from showgrad.derive.reading import sequences
from showgrad.derive.reading.reductions import array
from showgrad.derive.reading.registry import spelled
from showgrad.derive.reading.values import (
    Opaque,
    Value,
    as_number,
    as_shape,
    as_size,
    elementwise,
    integer,
    is_number,
    named_axes,
    operand,
    require,
    tensor,
)
from showgrad.derive.scalars import Equal, GreaterEqual, Not, OneHot, Truth, Where, detach
from showgrad.derive.sizes import Expr, Shape


def _kind(dtype: Value) -> str:
    """ "real", "bool" or "int"."""
    name = "float" if dtype is None or isinstance(dtype, Opaque) else getattr(dtype, "__name__", str(dtype))
    kinds = {"float": "real", "double": "real", "bool": "bool", "int": "int", "long": "int"}
    kind = next((kind for word, kind in kinds.items() if word in name), None)
    require(kind and not name.endswith("16"), f"the dtype {name} is not supported")
    return str(kind)


def _typed(x: Node, dtype: Value) -> Node:
    """A new array, whose numbers a float dtype does not change."""
    require(_kind(dtype) != "int", "arrays of integers cannot be created, except by arange")
    if _kind(dtype) == "bool":  # Kept as a comparison, so that ~, & and | accept it.
        return Pointwise(x.shape, x.steps, build.expression(x)[1], Not(Equal(build.expression(x)[0], 0)))
    return x


def filled(shape: Shape, value: Value, dtype: Value) -> Node:
    require(not any(each.is_nonpositive for each in shape), "every size must be at least 1")
    value = tensor(value)
    require(sizes.broadcast(shape, value.shape) == shape, "the value does not fit the shape")
    return _typed(build.spread(value, shape, value.steps), dtype)


def _constant(name: str, value: int, spaces: str) -> None:
    spelled(name, spaces)(lambda shape, dtype=None: filled(as_shape(shape), value, dtype))
    spelled(name, "torch")(lambda *size, dtype=None, device=None: filled(as_shape(size), value, dtype))
    spelled(f"new_{name}", "Tensor")(lambda x, /, *size: filled(as_shape(size), value, None))
    spelled(f"{name}_like", f"{spaces} torch")(lambda x, /, dtype=None: filled(tensor(x).shape, value, dtype))


_constant("zeros", 0, "sg np")
_constant("ones", 1, "sg np")
_constant("empty", 0, "np")
spelled("full", "sg np torch")(
    lambda shape, fill_value, dtype=None, device=None: filled(as_shape(shape), fill_value, dtype)
)
spelled("full_like", "np torch")(lambda x, /, fill_value: filled(tensor(x).shape, fill_value, None))
spelled("new_full", "Tensor")(lambda x, /, size, fill_value: filled(as_shape(size), fill_value, None))


@spelled("arange", "sg np torch")
def arange(
    first: Value, stop: Value = None, step: Value = 1, /, *, dtype: Value = None, device: Value = None
) -> Node:
    start, stop = map(as_size, (0, first) if stop is None else (first, stop))
    require(integer(step) != 0 and _kind(dtype) != "bool", "arange needs a step other than zero, and numbers")
    count = sizes.size(
        sympy.ceiling((stop - start) / step) if abs(integer(step)) > 1 else (stop - start) * step
    )
    counter = indexing.iota(count)
    return counter if (start, step) == (0, 1) else build.add(build.multiply(counter, step), start)


def _by_position(function: Callable[[Expr, Expr], Expr], shape: Shape) -> Node:
    return build.apply(function, indexing.positions(shape[-2:], 0), indexing.positions(shape[-2:], 1))


@spelled("eye", "sg np torch")
@spelled("identity", "np")
def eye(n: Value, m: Value = None, /, *, dtype: Value = None, device: Value = None) -> Node:
    shape = as_size(n), as_size(n if m is None else m)
    return _typed(_by_position(lambda i, j: as_number(Equal(i, j)), shape), dtype)


def _triangle(name: str, side: int) -> None:
    def triangle(x: Value, offset: Value) -> Node:
        x = named_axes(tensor(x), 2)
        inside = _by_position(lambda i, j: GreaterEqual(side * (j - i), side * as_size(offset)), x.shape)
        if isinstance(x, Pointwise) and (x.expr == 1 or isinstance(x.expr, Truth)):
            return build.apply(lambda a, b: a if x.expr == 1 else Not(Equal(a * b, 0)), inside, x)
        return build.apply(lambda keep, value: Where(keep, value, 0), inside, x)

    spelled(name, "sg np")(lambda x, /, k=0: triangle(x, k))
    spelled(name, "torch Tensor")(lambda x, /, diagonal=0: triangle(x, diagonal))


_triangle("triu", 1)
_triangle("tril", -1)


@spelled("one_hot", "sg F")
def one_hot(index: Value, /, num_classes: Value) -> Node:
    index, count = tensor(index), as_size(num_classes)
    require(index.classes is not None, 'one_hot needs an input declared like "N: index C"')
    require(
        sizes.size(count - index.classes).is_nonnegative, f"indices in range({index.classes}) exceed {count}"
    )
    column = indexing.expand_dims(index, [index.ndim])
    return build.apply(lambda y, c: as_number(OneHot(c, y)), column, indexing.iota(count))


@spelled("clone", "torch Tensor")
@spelled("copy", "np ndarray")
def copy(x: Value, /) -> Node:
    """An equation of its own, so that it may be changed in place."""
    x = tensor(x)
    return x if x.classes is not None else Pointwise(x.shape, x.steps, *reversed(build.expression(x)))


spelled("contiguous", "Tensor")(lambda x, /: x)


@spelled("astype", "ndarray")
@spelled("to type type_as", "Tensor")
def cast(value: Value, /, dtype: Value = None, *, device: Value = None) -> Node:
    x, kind = tensor(value), "real" if isinstance(dtype, Node) else _kind(dtype)
    if kind == "int":
        require(x.classes is not None, "a cast to integers is not supported")
    if kind == "int" or dtype in (None, Opaque("device")):
        return x
    if kind == "bool":
        return x if isinstance(build.expression(x)[0], Truth) else build.apply(lambda u: Not(Equal(u, 0)), x)
    return build.apply(as_number, x)


spelled("float32 float64", "np")(lambda x, /: x if is_number(x) else cast(x, float))
spelled("float double", "Tensor")(lambda x, /: cast(x, float))
spelled("bool", "Tensor")(lambda x, /: cast(x, bool))
spelled("long", "Tensor")(lambda x, /: cast(x, int))


@spelled("asarray", "np")
@spelled("as_tensor", "torch")
def asarray(value: Value, /, dtype: Value = None, device: Value = None) -> Node:
    return cast(array(value), dtype)


spelled("array", "np")(lambda value, /, dtype=None: copy(asarray(value, dtype)))


@spelled("tensor", "torch")
def literal(value: Value, /, dtype: Value = None, device: Value = None) -> Node:
    """Like PyTorch's, it passes no gradient back."""
    numbers = is_number(value) or (
        not isinstance(value, Node) and all(map(is_number, sequences.list_(value)))
    )
    return asarray(value, dtype) if numbers else tensor(elementwise(detach, operand(asarray(value, dtype))))
