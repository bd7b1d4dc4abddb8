"""The scalar functions of pointwise nodes. A function is one definition; SymPy differentiates it.

Truth values are the numbers 0 and 1, so that a condition is an ordinary operand. After `primitive`, an
expression holds only sums, products, powers, numbers (`pi`, `oo` and `nan` too), symbols and `PRIMITIVES`.
"""

import inspect
import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar

import sympy

from showgrad.derive.sizes import ONE, ZERO, Expr


class Tagged(sympy.Symbol):
    """A symbol that carries a value."""

    __slots__ = ("value",)
    value: Expr

    def __new__(cls, name: str, value: Expr) -> Any:
        made = sympy.Symbol.__xnew__(cls, name, real=True)
        made.value = value
        return made

    def _hashable_content(self) -> tuple[Any, ...]:
        return (*super()._hashable_content(), self.value)

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.name, self.value), {}


class Constant(Tagged):
    """A number that the user gave a name, such as `eps=1e-5`. It prints by name and runs by value."""

    __slots__ = ()


class Scalar(sympy.Function):
    """A real function whose arguments SymPy leaves as they are."""

    is_extended_real = True

    @classmethod
    def _should_evalf(cls, arg: Expr) -> int:
        return -1


class Truth(Scalar):
    """1 where a condition holds, else 0. Its derivative is zero."""

    is_real = True
    holds: ClassVar[Callable[..., Any]]

    @classmethod
    def eval(cls, *args: Expr) -> Expr:
        if all(each.is_comparable for each in args):
            return ONE if cls.holds(*args) else ZERO
        return None

    def _eval_derivative(self, symbol: Expr) -> Expr:
        return ZERO


class Greater(Truth):
    holds = staticmethod(operator.gt)

    @classmethod
    def eval(cls, *args: Expr) -> Expr:
        return ZERO if args[0] == -sympy.oo or args[1] == sympy.oo else super().eval(*args)


class GreaterEqual(Truth):
    holds = staticmethod(operator.ge)


class Equal(Truth):
    holds = staticmethod(operator.eq)


class OneHot(Equal):
    """Whether a position along an axis is the one that an index names. Exactly one position is."""


class Not(Truth):
    """1 where the argument is zero."""

    holds = staticmethod(lambda a: a == 0)


class And(Truth):
    holds = staticmethod(lambda a, b: a != 0 and b != 0)


class Or(Truth):
    holds = staticmethod(lambda a, b: a != 0 or b != 0)


class Where(Scalar):
    """The second argument where the first is not zero, else the third. The other one has no effect."""

    @classmethod
    def eval(cls, condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
        if condition.is_comparable:
            return chosen if condition != 0 else otherwise
        if isinstance(condition, Not):
            return cls(condition.args[0], otherwise, chosen)
        return chosen if chosen == otherwise else None

    def _eval_derivative(self, symbol: Expr) -> Expr:
        condition, chosen, otherwise = self.args
        return Where(condition, chosen.diff(symbol), otherwise.diff(symbol))


class detach(Scalar):
    """Its argument, with no gradient."""

    def _eval_derivative(self, symbol: Expr) -> Expr:
        return ZERO


class keeping_nan(Scalar):
    """The second argument, or NaN where the first is NaN; likewise its derivative."""

    @classmethod
    def eval(cls, watched: Expr, value: Expr) -> Expr:
        return value if watched.is_number else None

    def _eval_derivative(self, symbol: Expr) -> Expr:
        return keeping_nan(self.args[0], slope) if (slope := self.args[1].diff(symbol)) != 0 else ZERO


class unless_zero(Scalar):
    """The second argument, a multiple of the first: exactly zero where that is, even if the rest is not
    finite.
    """

    @classmethod
    def eval(cls, factor: Expr, product: Expr) -> Expr:
        return product if factor.is_number or product == 0 else None

    def _eval_derivative(self, symbol: Expr) -> Expr:
        factor, slope = self.args[0], self.args[1].diff(symbol)
        return slope if factor.has(symbol) else unless_zero(factor, slope)


class Defined(Scalar):
    """A function that keeps its name in print, and is differentiated through its definition."""

    definition: ClassVar[Callable[..., Expr]]
    parameters: ClassVar[tuple[str, ...]]

    def expanded(self) -> Expr:
        return type(self).definition(*self.args)

    def fdiff(self, argindex: int = 1) -> Expr:
        symbols, slope = _slope(self.func, len(self.args), argindex - 1)
        return substitute(slope, dict(zip(symbols, self.args, strict=True)))

    def _eval_evalf(self, prec: int) -> Expr:
        return self.expanded()._eval_evalf(prec) if self.is_number else None


@cache
def _slope(function: Any, count: int, position: int) -> tuple[tuple[Expr, ...], Expr]:
    from showgrad.derive.exponentials import stable_form

    symbols = sympy.symbols(f"u:{count}", real=True)
    return symbols, stable_form(function.definition(*symbols).diff(symbols[position]), complements=True)


def defined(definition: Callable[..., Expr]) -> Any:
    """Make a named scalar function from its definition."""
    members: dict[str, Any] = {
        "definition": staticmethod(definition),
        "__doc__": definition.__doc__,
        "__module__": __name__,
    }
    members["parameters"] = tuple(inspect.signature(definition).parameters)
    return type(definition.__name__, (Defined,), members)


@defined
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + sympy.exp(-x))


@defined
def softplus(x: Expr) -> Expr:
    return sympy.log(1 + sympy.exp(x))


@defined
def log1p(x: Expr) -> Expr:
    return sympy.log(1 + x)


@defined
def expm1(x: Expr) -> Expr:
    return sympy.exp(x) - 1


@defined
def log1mexp(x: Expr) -> Expr:
    """log(1 - exp(x)) for negative x, in whichever form does not cancel."""
    return Where(Greater(x, -sympy.log(2)), sympy.log(-expm1(x)), log1p(-sympy.exp(x)))


@defined
def finite(m: Expr) -> Expr:
    """What to take off exponents whose largest is m."""
    return Where(Greater(sympy.oo, absolute(m)), m, 0)


@defined
def excess(m: Expr) -> Expr:
    """The same where m is negative or exp(m) nears overflow; else nothing, so that small terms survive."""
    return Where(Greater(0, m), finite(m), Where(Greater(sympy.oo, sympy.exp(m + 16)), 0, finite(m)))


@defined
def plus(a: Expr, b: Expr) -> Expr:
    """A sum that SymPy cannot regroup: `a` is computed first."""
    return a + b


@defined
def grouped(product: Expr) -> Expr:
    """A product that SymPy cannot take apart when it is raised to a power."""
    return product


@defined
def logcosh(x: Expr) -> Expr:
    return sympy.log(sympy.cosh(x))


@defined
def erfc(x: Expr) -> Expr:
    """SymPy's own turns erfc(-x) into 2 - erfc(x), which loses the tail."""
    return sympy.erfc(x)


@defined
def absolute(x: Expr) -> Expr:
    return Where(Greater(x, 0), x, Where(Greater(0, x), -x, 0))


@defined
def sign(x: Expr) -> Expr:
    return Where(Greater(x, 0), 1, Where(Greater(0, x), -1, 0))


@defined
def maximum(a: Expr, b: Expr) -> Expr:
    return Where(Greater(a, b), a, Where(Greater(b, a), b, (a + b) / 2))


@defined
def minimum(a: Expr, b: Expr) -> Expr:
    return Where(Greater(b, a), a, Where(Greater(a, b), b, (a + b) / 2))


@defined
def logaddexp(a: Expr, b: Expr) -> Expr:
    return sympy.log(sympy.exp(a) + sympy.exp(b))


@defined
def relu(x: Expr) -> Expr:
    return Where(Greater(x, 0), x, 0)


@defined
def leaky_relu(x: Expr, alpha: Expr) -> Expr:
    return Where(Greater(x, 0), x, alpha * x)


@defined
def elu(x: Expr, alpha: Expr) -> Expr:
    return Where(Greater(x, 0), x, alpha * expm1(x))


@defined
def silu(x: Expr) -> Expr:
    return x * sigmoid(x)


@defined
def normal_cdf(x: Expr) -> Expr:
    """Φ, the distribution function of the standard normal."""
    return erfc(-x / sympy.sqrt(2)) / 2


@defined
def gelu(x: Expr) -> Expr:
    return x * normal_cdf(x)


@defined
def gelu_tanh(x: Expr) -> Expr:
    """The approximation of GELU by tanh."""
    return x * (1 + sympy.tanh(sympy.sqrt(2 / sympy.pi) * (x + sympy.Rational("0.044715") * x**3))) / 2


@defined
def bounded(x: Expr, low: Expr, high: Expr) -> Expr:
    """A clamp that counts as flat at its bounds, like PyTorch's hardtanh."""
    return Where(GreaterEqual(low, x), low, Where(GreaterEqual(x, high), high, x))


@defined
def clamp(x: Expr, low: Expr, high: Expr) -> Expr:
    if (
        by_value(low).is_finite
        and by_value(high).is_finite
        and (by_value(low) <= by_value(high)) is sympy.true
    ):
        return Where(Greater(low, x), low, Where(Greater(x, high), high, x))
    raised = x if low == -sympy.oo else Where(Greater(low, x), low, x)
    return raised if high == sympy.oo else Where(Greater(raised, high), high, raised)


ARCS = {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
"""SymPy's names for the inverse functions, and NumPy's."""

PRIMITIVES: tuple[Any, ...] = (
    *(sympy.exp, sympy.log, sympy.tanh, sympy.sinh, sympy.cosh, sympy.sin, sympy.cos, sympy.tan, sympy.atan),
    *(sympy.erf, erfc, sigmoid, log1p, expm1, absolute, sign, maximum, minimum, plus, grouped),
    *(Greater, GreaterEqual, Equal, Not, And, Or, Where),
)
"""What a back end must evaluate. All but `Where` and the truth values give NaN for NaN."""


def rebuilt(expr: Expr, args: list[Expr]) -> Expr:
    """`expr` with other arguments. A number times a sum stays a product: 0.1 a - 0.1 b rounds differently."""
    if expr.is_Mul:
        return times(*args)
    return expr.func(*args)


def times(*factors: Expr) -> Expr:
    numbers = [each for factor in factors for each in sympy.Mul.make_args(factor) if each.is_Number]
    others = [each for factor in factors for each in sympy.Mul.make_args(factor) if not each.is_Number]
    number, rest = sympy.Mul(*numbers), sympy.Mul(*others)
    if rest.is_Add and number.is_Rational and abs(number) not in (0, 1):
        return sympy.Mul(number, rest, evaluate=False)
    return number * rest


def transform(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` to every subexpression, innermost first."""
    done: dict[Expr, Expr] = {}

    def visit(part: Expr) -> Expr:
        if part not in done:
            args = [visit(each) for each in part.args]
            same = all(new is old for new, old in zip(args, part.args, strict=True))
            done[part] = change(part if same else rebuilt(part, args))
        return done[part]

    return visit(expr)


def substitute(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Replace whole subexpressions, all at once."""
    if expr in values:
        return values[expr]
    args = [substitute(each, values) for each in expr.args]
    return expr if all(new is old for new, old in zip(args, expr.args, strict=True)) else rebuilt(expr, args)


def by_value(expr: Expr) -> Expr:
    """`expr` with named constants replaced by their numbers."""
    return substitute(expr, {each: each.value for each in expr.atoms(Constant)})
