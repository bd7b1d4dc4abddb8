"""Powers of products, put together again for kernels.

SymPy writes (x / y)¹² as x¹² / y¹², which is 0 / 0 in float32 if both are lengths in metres. It also moves
numbers out of powers and multiplies them together, to where float32 may not hold them.
"""

from typing import NamedTuple

import sympy

from showgrad.derive.scalars import absolute, by_value, grouped, sigmoid, times, transform
from showgrad.derive.sizes import ONE, ZERO, Expr

_ORDINARY_BITS = 40
"""A coefficient further from 1 than this takes up much of float32's range, and goes inside the powers."""
_FLOAT32_BITS = 120
"""One further than this goes inside the factors, if there are no powers."""


class _Power(NamedTuple):
    """`base` may be a root or a reciprocal, so that `exponent` is positive, and whole where it can be."""

    exponent: Expr
    base: Expr

    @property
    def value(self) -> Expr:
        return (grouped(self.base) if self.base.is_Mul else self.base) ** self.exponent

    @property
    def is_whole(self) -> bool:
        return bool(self.exponent.is_Integer and self.exponent > 1)


def _as_power(factor: Expr, roots: bool, exponents: set[Expr]) -> _Power:
    """exp(12 x) is a twelfth power only beside another."""
    if factor.func is sympy.exp:
        content = factor.args[0].as_content_primitive()[0]
        count = max((each for each in exponents if each > 2 and (content / each).is_Integer), default=ONE)
        return _Power(count, sympy.exp(factor.args[0] / count))
    if not (factor.is_Pow and factor.exp.is_Rational) or factor.base.func is sigmoid:
        return _Power(ONE, factor)
    count = abs(factor.exp) * (2 if factor.exp.q == 2 and (roots or factor.exp < 0) else 1)
    return _Power(count, factor.base ** (factor.exp / count)) if count > 1 else _Power(ONE, factor)


def _joined(powers: list[_Power]) -> list[_Power]:
    """The two highest whole powers become one, at the lower exponent, until only one is left."""
    while len(whole := sorted((a for a in powers if a.is_whole), key=lambda each: each.exponent)) > 1:
        low, high = whole[-2:]
        share, left = divmod(high.exponent, low.exponent)
        inner = high.base if share == 1 else _Power(share, high.base).value
        powers = [each for each in powers if each is not low and each is not high]
        powers.append(_Power(low.exponent, times(inner, low.base)))
        if left:
            powers.append(_Power(left, high.base))
    return powers


def _scaled(powers: list[_Power], coefficient: Expr) -> list[Expr]:
    """The factors, with the coefficient's magnitude shared among them. A power of two rounds nothing."""
    high = [each for each in powers if each.exponent > 1]
    takers = high or (powers if len(powers) > 1 else [])
    bits = sympy.log(abs(coefficient).evalf(), 2).evalf() if takers and abs(coefficient) != 1 else ZERO
    if not (bits.is_finite and abs(bits) > (_ORDINARY_BITS if high else _FLOAT32_BITS)):
        return [coefficient, *(each.value for each in powers)]
    total = sum(each.exponent for each in takers)
    scale = sympy.Integer(2) ** round(bits / total)
    scaled = (each._replace(base=times(scale, each.base)) if each in takers else each for each in powers)
    return [coefficient / scale**total, *(each.value for each in scaled)]


def regrouped(expr: Expr, roots: bool = False) -> Expr:
    """`expr` with products whose factors overflow only about when they do.

    With `roots`, x**1.5 counts as a power of √x, which does for a value but has no slope at 0.
    """
    result = transform(expr, lambda part: _regrouped(part, roots))
    return result.replace(sympy.Abs, absolute) if result.has(sympy.Abs) else result  # As in (u²)^p.


def _regrouped(part: Expr, roots: bool) -> Expr:
    if part.is_Pow and (part.base.is_Mul or part.base.is_Pow) and not part.base.is_number:
        # SymPy's slope of (x y)^p is p (x y)^p / x, which is 0 / 0 at 0.
        return part if (by_value(part.exp) - 1).is_negative else grouped(part.base) ** part.exp
    if not part.is_Mul:
        return part
    factors = [each for each in part.args if not each.is_number]
    exponents = {abs(each.exp) for each in factors if each.is_Pow and each.exp.is_Integer}
    powers = _joined([_as_power(each, roots, exponents) for each in factors])
    coefficient, *values = _scaled(powers, sympy.Mul(*(each for each in part.args if each.is_number)))
    return part if values == factors else times(coefficient, *values)
