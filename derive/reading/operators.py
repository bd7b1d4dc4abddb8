"""Python's operators on tensors and numbers."""

import ast
import operator
from collections.abc import Callable

import sympy

from showgrad.derive.errors import ModelError
from showgrad.derive.nodes import Node
from showgrad.derive.reading.constants import LARGEST_BITS, digits, rounded
from showgrad.derive.reading.products import matmul
from showgrad.derive.reading.values import Items, Value, describe, elementwise, integer, is_number, require
from showgrad.derive.scalars import And, Equal, Greater, GreaterEqual, Not, Or, by_value, times
from showgrad.derive.sizes import Expr

LARGEST_EXPONENT = 10_000
LONGEST_LIST = 8192


def power(base: Expr, exponent: Expr) -> Expr:
    """A power of a number that has too many digits to be exact, such as 0.999¹⁰⁰⁰, is rounded."""
    number, size = by_value(base), by_value(exponent)
    if not (size.is_number and size.is_finite):
        return base**exponent
    if not number.is_number:
        require(abs(size) <= LARGEST_EXPONENT, f"a tensor's exponent is limited to {LARGEST_EXPONENT:,}")
    elif number.is_finite and number != 0:
        magnitude = abs(size.evalf() * sympy.log(abs(number).evalf(), 2).evalf())
        require(magnitude <= LARGEST_BITS, "this power is far beyond the range of floats")
        if size.is_Rational and digits(number) * abs(size) > LARGEST_BITS:
            return rounded(sympy.Pow(number, size, evaluate=False))
    return base**exponent


def divide(a: Expr, b: Expr) -> Expr:
    return times(a, 1 / b)


ARITHMETIC: dict[type, tuple[str, Callable[..., Expr]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", times),
    ast.Div: ("divide", divide),
    ast.Pow: ("raise", power),
    ast.BitAnd: ("combine", And),
    ast.BitOr: ("combine", Or),
    ast.FloorDiv: ("divide", operator.floordiv),
    ast.Mod: ("divide", operator.mod),
    ast.MatMult: ("multiply", matmul),
}
COMPARISONS: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Gt: Greater,
    ast.GtE: GreaterEqual,
    ast.Lt: lambda a, b: Greater(b, a),
    ast.LtE: lambda a, b: GreaterEqual(b, a),
    ast.Eq: Equal,
    ast.NotEq: lambda a, b: Not(Equal(a, b)),
}


def binary(op: ast.operator, left: Value, right: Value) -> Value:
    kind = type(op)
    require(kind in ARITHMETIC, f"the operator {kind.__name__} is not supported")
    if isinstance(left, tuple | Items) and not isinstance(right, Node):
        if kind is ast.Add and type(left) is type(right):
            return type(left)([*left, *right])
        if kind is ast.Mult:
            require(len(left) * integer(right) <= LONGEST_LIST, "this list is too long")
            return type(left)(list(left) * integer(right))
    function = ARITHMETIC[kind][1]
    if kind is ast.MatMult:
        return function(left, right)
    if kind in (ast.FloorDiv, ast.Mod):
        require(is_number(left) and is_number(right), "// and % work on sizes, not on tensors")
        require(right != 0, "this divides by zero")
    if kind in (ast.BitAnd, ast.BitOr):
        require(
            isinstance(left, Node) or isinstance(right, Node), "& and | work on conditions, not on numbers"
        )
    result = elementwise(function, left, right)
    return int(result) if isinstance(left, int) and isinstance(right, int) and result.is_Integer else result


def compare(op: ast.cmpop, left: Value, right: Value) -> Value:
    plain = str | bool | None
    if isinstance(op, ast.Is | ast.IsNot) and (isinstance(left, plain) or isinstance(right, plain)):
        return (left is right) == isinstance(op, ast.Is)
    if isinstance(op, ast.Eq | ast.NotEq) and (isinstance(left, str | None) or isinstance(right, str | None)):
        return (isinstance(left, plain) and isinstance(right, plain) and left == right) == isinstance(
            op, ast.Eq
        )
    if (
        isinstance(op, ast.In | ast.NotIn)
        and isinstance(left, str)
        and isinstance(right, tuple | Items | dict)
    ):
        return (left in [each for each in right if isinstance(each, str)]) == isinstance(op, ast.In)
    if type(op) not in COMPARISONS:
        raise ModelError(f"this comparison of {describe(left)} with {describe(right)} is not supported")
    result = elementwise(COMPARISONS[type(op)], left, right)
    return bool(result) if isinstance(result, sympy.Integer) else result
