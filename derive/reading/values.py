"""What a name can hold while a function is read, and the checks that turn it into an operation's argument.

A tensor is a node. Python's integers, strings, None, slices and tuples stand for themselves. Other numbers
and the sizes of tensors are SymPy expressions.
"""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy

from showgrad.derive import build, indexing, sizes
from showgrad.derive.errors import ModelError, ShapeError
from showgrad.derive.nodes import Node, node
from showgrad.derive.reading.constants import check_digits, check_magnitude
from showgrad.derive.scalars import Constant, Scalar, Tagged, by_value, substitute
from showgrad.derive.sizes import LEADING, Expr, Shape, Size

Value: TypeAlias = Any


class Position(Tagged):
    """The step of a loop, from 0. Its value is the loop's length."""

    __slots__ = ()


def position(length: Size) -> Expr:
    return Position("t", length)


@dataclass(frozen=True)
class Run:
    """A sequence of symbolic length. `item` is its element at step t; `backwards`, t runs down along it.

    In a list that the current loop is still filling, a run with no item stands for the earlier elements.
    """

    length: Size
    backwards: bool
    item: Value

    @property
    def ordinal(self) -> Expr:
        """How many elements come before the one at step t."""
        return self.length - 1 - position(self.length) if self.backwards else position(self.length)

    def reversed(self) -> "Run":
        return Run(self.length, not self.backwards, self.item)

    def running(self, backwards: bool) -> "Run":
        """The same elements in the same order, with t running the given way."""
        if backwards == self.backwards:
            return self

        def mirrored(leaf: Value) -> Value:
            if isinstance(leaf, Node) and leaf.steps is not None:
                return indexing.at(indexing.flip(indexing.stack(leaf), 0))
            return at_step(leaf, self.length, self.length - 1 - position(self.length))

        return Run(self.length, backwards, mapped(mirrored, self.item))

    def stacked(self) -> Node:
        if self.item is None:
            raise ModelError(
                "a list that this loop is still filling can only be read at its end, as in hs[-1]"
            )
        item = tensor(self.item)
        result = indexing.stack(
            item if item.steps is not None else build.spread(item, item.shape, self.length)
        )
        return indexing.flip(result, 0) if self.backwards else result


class Items(list[Value]):
    """A list. A `Run` among its entries stands for all of the run's elements.

    `loop` identifies the loop whose step made the list, or carries it as state.
    """

    loop: object = None


@dataclass(frozen=True)
class Opaque:
    """A dtype or a device: it can be passed on, and changes nothing."""

    what: str


@dataclass(frozen=True)
class Unreadable:
    """What a name holds where reading it would need a value that differs from step to step."""

    reason: str


def mapped(change: Callable[[Value], Value], value: Value) -> Value:
    """Apply `change` to everything inside tuples and lists. A list in which nothing changes is kept."""
    if isinstance(value, tuple | Items):
        changed = [mapped(change, each) for each in value]
        if all(new is old for new, old in zip(changed, value, strict=True)):
            return value
        return tuple(changed) if isinstance(value, tuple) else Items(changed)
    return change(value)


def leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def at_step(value: Value, length: Size, step: Expr) -> Value:
    return substitute(value, {position(length): step}) if isinstance(value, sympy.Expr) else value


def exact(number: float) -> Expr:
    """A float as the decimal that it was written as."""
    special = {math.pi: sympy.pi, math.e: sympy.E, math.inf: sympy.oo, -math.inf: -sympy.oo}
    return sympy.nan if math.isnan(number) else special.get(number) or sympy.Rational(repr(number))


def imported(value: object, name: str | None = None) -> Value:
    """A Python value from outside the function. A finite float keeps its name."""
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        number = exact(float(value))
        return Constant(name, number) if name and number.is_Rational else number
    if isinstance(value, tuple | list):
        items = [imported(each) for each in value]
        return tuple(items) if isinstance(value, tuple) else Items(items)
    if isinstance(value, dict):
        return {key: imported(each, key if str(key).isidentifier() else None) for key, each in value.items()}
    if isinstance(value, sympy.Basic):
        raise ModelError(f"{name or value} is a SymPy object; use a plain number")
    return value


def describe(value: Value) -> str:
    if isinstance(value, Node):
        return f"a tensor of shape {sizes.shape_text(value.shape)}"
    if isinstance(value, Items | Run):
        return "a list"
    if is_number(value) or value is None:
        return str(value)
    if hasattr(value, "__array__"):
        return 'an array from outside the function (make it an input, declared like "n: constant")'
    return repr(value) if isinstance(value, str) else f"a {type(value).__name__}"


def is_number(value: Value) -> bool:
    return isinstance(value, int | sympy.Expr)


def operand(value: Value) -> build.Operand:
    """A tensor or a number, for arithmetic."""
    if isinstance(value, Node):
        return value
    if not is_number(value):
        raise ModelError(f"expected a tensor or a number, not {describe(value)}")
    number = sympy.Integer(value) if isinstance(value, int) else value
    for step in number.atoms(Position):
        counter = indexing.at(indexing.iota(step.value))
        return (
            counter
            if number == step
            else build.pointwise(substitute(number, {step: counter.symbol}), [counter])
        )
    return number


def tensor(value: Value) -> Node:
    result = operand(value)
    return result if isinstance(result, Node) else build.full((), result)


def elementwise(function: Callable[..., Expr], *values: Value) -> Value:
    """A scalar function of tensors and numbers. Of numbers alone, it is a number."""
    if all(map(is_number, values)):
        result = expr = function(*(sympy.Integer(each) if isinstance(each, int) else each for each in values))
        check_magnitude(expr)
    else:
        result = build.apply(function, *map(operand, values))
        expr = build.expression(result)[0]
    check_digits(expr)
    if expr.has(sympy.zoo, sympy.I, sympy.AccumBounds) or (expr.is_number and expr.is_extended_real is False):
        raise ModelError("this divides by zero, or has no real value")
    return result


def known(value: Value) -> Expr:
    """A number that is fixed when the model is read."""
    number = by_value(sympy.S(int(value) if isinstance(value, int) else value)) if is_number(value) else None
    if number is None or not number.is_number:
        raise ModelError(f"expected a number that is known when the model is read, not {describe(value)}")
    return number


def integer(value: Value) -> int:
    number = known(value)
    if not number.is_Integer:
        raise ModelError(f"expected an integer, not {number}")
    return int(number)


def truth(value: Value) -> bool:
    """The outcome of a condition, which must not depend on data, sizes or the step."""
    if is_number(value) and by_value(sympy.S(int(value) if isinstance(value, int) else value)).is_number:
        return bool(known(value) != 0)
    if isinstance(value, Node | Run | sympy.Expr) or (isinstance(value, Items) and has_runs(value)):
        raise ModelError(
            "a condition must be known when the model is read; to choose by data or step, use where"
        )
    return bool(value)


def has_runs(items: Iterable[Value]) -> bool:
    return any(isinstance(each, Run) for each in items)


def as_size(value: Value) -> Size:
    if not is_number(value) or isinstance(value, bool):
        raise ModelError(f"expected a size, not {describe(value)}")
    result = sizes.size(by_value(sympy.S(value)))
    if result.has(Position) or (result.is_number and not result.is_Integer):
        raise ModelError(f"a size must be a whole number that is the same at every step, not {result}")
    return result


def as_shape(*values: Value) -> Shape:
    """A shape given as one tuple or as several sizes."""
    return tuple(map(as_size, leaves(values)))


def axis_of(shape: Shape, value: Value, extra: int = 0) -> int:
    """An axis counted from 0. With `extra`, an axis of a result that has that many more."""
    index, count = integer(value), len(shape) + extra
    if shape[:1] == (LEADING,) and not -count < index < 0:
        raise ShapeError(
            f"axis {index} depends on how many axes ... stands for; count named axes from the end"
        )
    if not -count <= index < count:
        raise ShapeError(f"there is no axis {index} among {count}")
    return index % count


def axes_of(x: Node, value: Value) -> list[int]:
    """The axes of a reduction: one, several, or with None all."""
    return list(range(x.ndim)) if value is None else [axis_of(x.shape, each) for each in leaves(value)]


def named_axes(x: Node, least: int = 0) -> Node:
    """Insist that the last `least` axes, or by default all axes, are not `...`."""
    if LEADING in x.shape[-least:]:
        raise ShapeError("this depends on how many axes ... stands for; name them")
    if x.ndim < least:
        raise ShapeError(f"this needs at least {least} {'axis' if least == 1 else 'axes'}")
    return x


def require(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def per_channel(vector: Value, x: Node) -> Node:
    """A vector laid along axis 1 of `x`."""
    vector = tensor(vector)
    if vector.ndim != 1:
        raise ShapeError("there must be one value for each channel")
    return indexing.reshape(vector, (*vector.shape, *[1] * (named_axes(x).ndim - 2)))


@node
class Hint(Node):
    """A library function's intermediate value, which gets an equation of its own under this name."""

    name: str


def hinted(name: str, value: Node) -> Node:
    return Hint(value.shape, value.steps, (value,), name)


class as_number(Scalar):
    """Marks a cast to floats while a function is read, so that a condition cast this way may be added."""
