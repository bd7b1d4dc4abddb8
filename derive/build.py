"""Constructors for arithmetic nodes: pointwise work, products and reductions."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from string import ascii_letters
from typing import Literal, TypeAlias, TypeVar

import sympy

from showgrad.derive import sizes
from showgrad.derive.errors import ShapeError
from showgrad.derive.nodes import Contract, Cumsum, Node, Pointwise, Reduce, Reduction, Softmax, Transpose
from showgrad.derive.scalars import absolute, substitute, times
from showgrad.derive.sizes import LEADING, ZERO, Expr, Shape, Size

Operand: TypeAlias = "Node | Expr"
Key = TypeVar("Key", bound=Node)


def common_steps(operands: Iterable[Node]) -> Size | None:
    return next((each.steps for each in operands if each.steps is not None), None)


def pointwise(
    expr: Expr,
    operands: Iterable[Node],
    shape: Shape | None = None,
    steps: Size | Literal["same"] | None = "same",
) -> Node:
    """`expr` over the operands' symbols. Unnamed pointwise operands are merged into it.

    Shape and steps default to those of all the operands given, whether or not `expr` still reads them.
    """
    operands = list(operands)
    if shape is None:
        shape = sizes.broadcast(*(each.shape for each in operands))
    if isinstance(steps, str):
        steps = common_steps(operands)
    merged = {each.symbol: each.expr for each in operands if isinstance(each, Pointwise)}
    expr = substitute(sympy.sympify(expr, strict=True), merged)
    if expr.has(sympy.Abs):  # SymPy's reading of sqrt(x**2)
        expr = expr.replace(sympy.Abs, absolute)
    leaves = (
        leaf for each in operands for leaf in (each.operands if isinstance(each, Pointwise) else (each,))
    )
    present = expr.free_symbols
    used = tuple(leaf for leaf in dict.fromkeys(leaves) if leaf.symbol in present)
    if expr.is_Symbol and used and (used[0].shape, used[0].steps, used[0].classes) == (shape, steps, None):
        return used[0]
    return Pointwise(shape, steps, used, expr)


def apply(function: Callable[..., Expr], *operands: Operand) -> Node:
    """A scalar function of nodes and numbers, element by element."""
    arguments = [
        each.symbol if isinstance(each, Node) else sympy.sympify(each, strict=True) for each in operands
    ]
    return pointwise(function(*arguments), [each for each in operands if isinstance(each, Node)])


def add(*terms: Operand) -> Node:
    return apply(sympy.Add, *terms)


def subtract(left: Operand, right: Operand) -> Node:
    return apply(operator.sub, left, right)


def multiply(*factors: Operand) -> Node:
    return apply(times, *factors)


def divide(numerator: Operand, denominator: Operand) -> Node:
    return apply(lambda a, b: times(a, 1 / b), numerator, denominator)


def full(shape: Shape, value: Expr = ZERO, steps: Size | None = None) -> Node:
    return pointwise(value, (), shape, steps)


def spread(value: Node, shape: Shape, steps: Size | None) -> Node:
    """`value` broadcast to a shape, and repeated at every step. The result is always real."""
    return pointwise(value.symbol, (value,), shape, steps)


def real(value: Node) -> Node:
    return value if value.classes is None else spread(value, value.shape, value.steps)


def is_zero(value: Node) -> bool:
    return isinstance(value, Pointwise) and value.expr == 0


def expression(value: Node) -> tuple[Expr, tuple[Node, ...]]:
    """Any node as a scalar expression and its operands."""
    return (value.expr, value.operands) if isinstance(value, Pointwise) else (value.symbol, (value,))


def contract(a: Node, left: str, b: Node, right: str, out: str) -> Node:
    """A product of two operands in einsum's notation. Transposed operands are absorbed into the labels."""
    extent: dict[str, Size] = {}
    for label, size in zip(left + right, a.shape + b.shape, strict=True):
        if extent.setdefault(label, size) != size:
            raise sizes.clash(extent[label], size)
    a, left = _factor(real(a), left, right + out)
    b, right = _factor(real(b), right, left + out)
    first = next((label for label in out if (label in left) != (label in right)), None)
    if first is not None and first in right and any(label not in right for label in left if label in out):
        a, left, b, right = b, right, a, left
    rename = str.maketrans(dict(zip(dict.fromkeys(left + right), "ijklmnopqrsuvwxyzabcdefgh", strict=False)))
    labels = (each.translate(rename) for each in (left, right, out))
    return Contract(tuple(extent[label] for label in out), common_steps((a, b)), (a, b), *labels)


def untransposed(labels: str, order: Sequence[int]) -> str:
    """The labels of a transpose's operand, from those of its result."""
    return "".join(labels[order.index(axis)] for axis in range(len(order)))


def _factor(value: Node, labels: str, wanted: str) -> tuple[Node, str]:
    if isinstance(value, Transpose):
        labels, value = untransposed(labels, value.order), value.value
    value = reduce("sum", value, [axis for axis, label in enumerate(labels) if label not in wanted])
    return value, "".join(label for label in labels if label in wanted)


def labels(count: int, start: int = 0) -> str:
    return ascii_letters[start : start + count]


def reduce(
    op: Reduction, value: Node, axes: Iterable[int], keepdims: bool = False, correction: int = 0
) -> Node:
    axes = tuple(sorted(axes))
    if len(set(axes)) != len(axes):
        raise ShapeError("an axis is named twice")
    if not axes and op not in ("var", "norm"):
        return real(value)
    if keepdims and any(value.shape[axis] == LEADING for axis in axes):
        raise ShapeError("keeping the axes written ... needs their number; name them")
    shape = tuple(
        sizes.ONE if axis in axes else size
        for axis, size in enumerate(value.shape)
        if keepdims or axis not in axes
    )
    return Reduce(shape, value.steps, (real(value),), op, axes, keepdims, correction)


def count(value: Node, axes: Iterable[int]) -> Size:
    """How many elements a reduction over these axes takes in."""
    return sizes.product(value.shape[axis] for axis in axes)


def softmax(value: Node, axes: Sequence[int], log: bool = False) -> Node:
    return Softmax(value.shape, value.steps, (real(value),), tuple(sorted(axes)), log)


def cumsum(value: Node, axis: int, reverse: bool = False) -> Node:
    return Cumsum(value.shape, value.steps, (real(value),), axis, reverse)


def with_operands(value: Node, operands: Sequence[Node]) -> Node:
    """The same operation on other operands, which have the shapes and steps of the old ones."""
    if all(new is old for new, old in zip(operands, value.operands, strict=True)):
        return value
    if isinstance(value, Pointwise):
        symbols = {old.symbol: new.symbol for old, new in zip(value.operands, operands, strict=True)}
        return pointwise(substitute(value.expr, symbols), operands, value.shape, value.steps)
    if isinstance(value, Contract):
        return contract(operands[0], value.left, operands[1], value.right, value.out)
    return replace(value, operands=tuple(operands))


def rewriter(change: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """A function that applies `change` to every node under a root, operands first, each node once."""
    done: dict[Node, Node] = {}

    def rewrite(value: Node) -> Node:
        if value not in done:
            done[value] = change(with_operands(value, [rewrite(each) for each in value.operands]))
        return done[value]

    return rewrite


def replacer(replacements: Mapping[Key, Node]) -> Callable[[Node], Node]:
    """A function that replaces the given nodes wherever they stand under a root, all at once."""
    done: dict[Node, Node] = dict(replacements.items())

    def rewrite(value: Node) -> Node:
        if value not in done:
            done[value] = with_operands(value, [rewrite(each) for each in value.operands])
        return done[value]

    return rewrite
