"""The kinds of number that the interpreter computes with: floats, mpmath's numbers and SymPy's symbols."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import mpmath
import numpy as np
import sympy

from showgrad.derive import scalars
from showgrad.derive.sizes import Expr
from showgrad.numeric import functions
from showgrad.numeric.eager import Array

Axes = tuple[int, ...]


class Arithmetic(ABC):
    """Operations on NumPy arrays of one kind of number."""

    dtype: ClassVar[type] = object
    anchored: ClassVar[tuple[type, ...]] = (scalars.detach,)
    """The functions whose values an interpreter takes from its anchor."""

    @abstractmethod
    def number(self, value: Expr) -> Any:
        """One of SymPy's numbers as one of these."""

    @abstractmethod
    def function(self, function: Any, *arguments: Array) -> Array:
        """An elementary function or `Pow`, by its SymPy class."""

    def array(self, values: Array) -> Array:
        """Floats or integers as these numbers, exactly."""
        return _each(lambda x: self.number(sympy.Rational(x) if math.isfinite(x) else sympy.S(x)), values)

    def knows(self, function: Any) -> bool:
        """Whether a named function is evaluated directly, and not through its definition."""
        return False

    def comparable(self, x: Array) -> Array:
        """Numbers that stand for `x` in a comparison."""
        return x

    def rounded(self, x: Array, count: int = 1) -> Array:
        """`x` as rounding may leave it, where it is a term or the result of a sum of `count` terms."""
        return x

    def power(self, x: Array, exponent: Expr) -> Array:
        return self.function(sympy.Pow, x, int(exponent) if exponent.is_Integer else self.number(exponent))

    def apply(self, function: Any, arguments: list[Array]) -> Array:
        if function is sympy.Add:
            return functools.reduce(operator.add, map(self.rounded, arguments))
        if function is sympy.Mul:
            return self.rounded(functools.reduce(operator.mul, arguments))
        if function is scalars.Where:
            return np.where(self.comparable(arguments[0]) != 0, arguments[1], arguments[2])
        if function is scalars.detach:
            return arguments[0]
        if issubclass(function, scalars.Truth):
            compared = [self.comparable(each) for each in arguments]
            logic = {scalars.And: np.logical_and, scalars.Or: np.logical_or}.get(function)
            holds = logic(*(each != 0 for each in compared)) if logic else function.holds(*compared)
            return np.where(holds, self.number(sympy.S.One), self.number(sympy.S.Zero))
        return self.function(function, *arguments)

    def reduce(self, op: str, x: Array, axes: Axes, correction: int = 0) -> Array:
        """A reduction that keeps its axes."""
        count = math.prod(x.shape[axis] for axis in axes)

        def total(values: Array) -> Array:
            terms = self.rounded(np.asarray(values), count)
            return np.asarray(self.rounded(np.sum(terms, axes, keepdims=True), count))

        match op:
            case "sum":
                return total(x)
            case "mean":
                return total(x) / count
            case "var":
                centred = self.rounded(x) - total(x) / count
                return total(centred * centred) * self.power(self.array(count - correction), -sympy.S.One)
            case "norm":
                return self.power(total(x * x), sympy.S.Half)
            case "logsumexp":
                shift = self._shift(x, axes)
                return self.function(sympy.log, total(self.function(sympy.exp, x - shift))) + shift
            case "argmax" | "argmin":
                return getattr(np, op)(self.comparable(x), axes[0], keepdims=True)
            case "first_max" | "first_min":
                return np.take_along_axis(x, self.reduce(f"arg{op[-3:]}", x, axes), axes[0])
        return self._extreme(op, x, axes)

    def _extreme(self, op: str, x: Array, axes: Axes) -> Array:
        return getattr(np, op)(x, axes, keepdims=True)

    def _shift(self, x: Array, axes: Axes) -> Array:
        """What to subtract before taking exponentials, where they could overflow."""
        return 0

    def softmax(self, x: Array, axes: Axes, log: bool) -> Array:
        x = self.rounded(x) - self._shift(x, axes)
        exponentials = self.function(sympy.exp, x)
        total = self.reduce("sum", exponentials, axes)
        return x - self.function(sympy.log, total) if log else exponentials * self.power(total, -sympy.S.One)


def _each(function: Callable[..., Any], *arguments: Array) -> Array:
    arrays = (np.asarray(each).astype(object) for each in arguments)
    return np.asarray(np.frompyfunc(function, len(arguments), 1)(*arrays), object)


class Floats(Arithmetic):
    """float64."""

    dtype = np.float64
    _FUNCTIONS: ClassVar[Mapping[str, Callable[..., Array]]] = {
        **functions.FUNCTIONS,
        "Pow": np.power,
        "absolute": np.abs,
    }
    _DIRECT = ("sigmoid", "softplus", "log1p", "expm1", "logaddexp", "absolute", "maximum", "minimum")

    def number(self, value: Expr) -> Any:
        return np.float64(value) if value.is_extended_real else np.nan

    def array(self, values: Array) -> Array:
        return np.asarray(values, np.float64)

    def knows(self, function: Any) -> bool:
        return function.__name__ in self._DIRECT

    def function(self, function: Any, *arguments: Array) -> Array:
        name = function.__name__
        return self.rounded((self._FUNCTIONS.get(name) or getattr(np, name))(*arguments))

    def _shift(self, x: Array, axes: Axes) -> Array:
        return np.nan_to_num(x.max(axes, keepdims=True), posinf=0, neginf=0)


class Noisy(Floats):
    """float64 with random relative errors of about `amplitude`, to learn what rounding can do to a result.

    With an anchor, every comparison comes out as it did there.
    """

    anchored = (scalars.Truth, scalars.sign)

    def __init__(self, amplitude: float, rng: np.random.Generator) -> None:
        self.amplitude, self.rng = amplitude, rng

    def rounded(self, x: Array, count: int = 1) -> Array:
        growth = max(1, math.sqrt(count) / 8)
        return x * (1 + self.amplitude * growth * self.rng.uniform(-2, 2, np.shape(x)))


class NoisyUnlessExact(Noisy):
    """The same, but short binary fractions such as 1.5 stay as they are: their arithmetic is exact."""

    def rounded(self, x: Array, count: int = 1) -> Array:
        return np.where((np.abs(x) < 256) & (x * 256 % 1 == 0), x, super().rounded(x, count))

    def reduce(self, op: str, x: Array, axes: Axes, correction: int = 0) -> Array:
        """A kernel may divide by a count as a product with its reciprocal."""
        found = super().reduce(op, x, axes, correction)
        return super().rounded(found) if op in ("mean", "var") else found


class Precise(Arithmetic):
    """mpmath's real numbers. As with floats, what is undefined is NaN and raises nothing."""

    def __init__(self, digits: int) -> None:
        self.context = mpmath.mp.clone()
        self.context.dps = digits
        self.number = functools.cache(self.number)  # type: ignore[method-assign]

    def number(self, value: Expr) -> Any:
        if not value.is_extended_real:
            return self.context.nan
        return self.context.mpf(value.evalf(self.context.dps + 5)._to_mpmath(self.context.prec))

    def array(self, values: Array) -> Array:
        return _each(self.context.mpf, values)

    def knows(self, function: Any) -> bool:
        return function in (scalars.log1p, scalars.expm1)

    def function(self, function: Any, *arguments: Array) -> Array:
        context = self.context
        exact = operator.pow if function is sympy.Pow else getattr(context, function.__name__)
        limit = context.mpf(10) ** 300

        def real(*values: Any) -> Any:
            if function is not sympy.log and abs(values[-1]) > limit:  # exp(exp(exp(x))) never ends.
                values = (*values[:-1], values[-1] * context.inf)
            try:
                result = exact(*values)
            except ZeroDivisionError:
                return context.inf
            return result if isinstance(result, context.mpf) else context.nan

        return _each(real, *arguments)


class Symbols(Arithmetic):
    """SymPy's expressions. Comparisons are decided at `witness`, which gives each symbol a value."""

    def __init__(self) -> None:
        self.witness: dict[Expr, Expr] = {}
        self.on_kink = False

    def number(self, value: Expr) -> Any:
        return value.xreplace({each: sympy.Rational(each) for each in value.atoms(sympy.Float)})

    def function(self, function: Any, *arguments: Array) -> Array:
        return _each(getattr(sympy, function.__name__), *arguments)

    def apply(self, function: Any, arguments: list[Array]) -> Array:
        if function in (scalars.Greater, scalars.GreaterEqual):
            self.on_kink |= bool(np.equal(*map(self.comparable, arguments)).any())
        return (
            _each(function, *arguments) if function is scalars.detach else super().apply(function, arguments)
        )

    def evaluate(self, expr: Expr) -> Expr:
        """An expression's value at the witness."""
        return attached(expr).xreplace(self.witness).evalf(40)

    def comparable(self, x: Array) -> Array:
        return _each(lambda each: _float(self.evaluate(each)), x).astype(np.float64)

    def _extreme(self, op: str, x: Array, axes: Axes) -> Array:
        """The mean of the tied elements, since ties share the gradient evenly."""
        values = self.comparable(x)
        tied = values == getattr(np, op)(values, axes, keepdims=True)
        return np.where(tied, x, sympy.S.Zero).sum(axes, keepdims=True) / self.array(
            tied.sum(axes, keepdims=True)
        )


def attached(expr: Expr) -> Expr:
    """`expr` without its `detach` marks."""
    return expr.replace(scalars.detach, lambda x: x) if expr.has(scalars.detach) else expr


def _float(value: Expr) -> float:
    return float(value) if value.is_extended_real else math.nan
