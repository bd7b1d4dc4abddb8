"""Symbolic sizes and shapes."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import sympy

from showgrad.derive.errors import ShapeError

Expr: TypeAlias = Any
"""A SymPy expression."""
Size: TypeAlias = Any
"""A SymPy expression over size symbols, in expanded form, so that equal sizes compare equal."""
Shape: TypeAlias = tuple[Size, ...]

ONE: Size = sympy.S.One
ZERO: Size = sympy.S.Zero


def size_symbol(name: str) -> Size:
    return sympy.Symbol(name, integer=True, positive=True)


LEADING: Size = size_symbol("N_leading")
"""The axes written `...`, flattened into one. It only ever stands first in a shape."""


def size(value: Size | int) -> Size:
    """The canonical form of a size."""
    return sympy.Integer(value) if isinstance(value, int) else value if value.is_Atom else sympy.expand(value)


def product(sizes: Iterable[Size]) -> Size:
    return size(sympy.Mul(*sizes))


def size_text(value: Size) -> str:
    return "..." if value == LEADING else str(value)


def shape_text(shape: Iterable[Size]) -> str:
    return f"({', '.join(map(size_text, shape))})"


def clash(first: Size, second: Size) -> ShapeError:
    return ShapeError(f"{size_text(first)} and {size_text(second)} are different sizes")


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting. Only a literal 1 stretches: a named size is never assumed to be 1."""
    result: list[Size] = []
    for back in range(max(map(len, shapes), default=0), 0, -1):
        sizes = [shape[-back] for shape in shapes if len(shape) >= back]
        chosen = next((each for each in sizes if each != 1), ONE)
        for each in sizes:
            if each != chosen and (each != 1 or chosen == LEADING):
                raise clash(chosen, each)
        result.append(chosen)
    return tuple(result)


def window_count(length: Size, window: Size, stride: Size, dilation: Size) -> Size:
    """How many windows fit along an axis."""
    return size(sympy.floor((length - dilation * (window - 1) - 1) / stride) + 1)


@lru_cache(maxsize=4096)
def _evaluator(value: Size) -> Callable[[Mapping[str, int]], Any]:
    if value.is_Integer:
        number = int(value)
        return lambda _: number
    if value.is_Symbol:
        name = value.name
        return lambda sizes: sizes[name]
    return lambda sizes: value.xreplace(
        {each: sympy.Integer(sizes[each.name]) for each in value.free_symbols}
    )


def evaluate(value: Size, sizes: Mapping[str, int]) -> Any:
    """A size or a condition on sizes, with the named sizes filled in."""
    return _evaluator(value)(sizes)


def concrete(shape: Shape, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(int(evaluate(each, sizes)) for each in shape)
