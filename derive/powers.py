"""Powers of products, put together again for kernels.

SymPy writes (x / y)¹² as x¹² / y¹², which is 0 / 0 in float32 if both are lengths in metres.
"""

from typing import NamedTuple

import sympy

from showgrad.derive.scalars import grouped, sigmoid, times
from showgrad.derive.sizes import Expr

_ORDINARY_BITS = 40
"""A coefficient further from 1 than this takes up much of float32's range, and goes inside the power."""


class _Power(NamedTuple):
    """`base` may be a root or a reciprocal, so that `exponent` is whole and positive."""

    exponent: int
    base: Expr

    @property
    def value(self) -> Expr:
        return (grouped(self.base) if self.base.is_Mul else self.base) ** self.exponent


def _as_power(factor: Expr, roots: bool) -> _Power | None:
    if not (factor.is_Pow and factor.exp.is_Rational) or factor.is_number or factor.base.func is sigmoid:
        return None
    count = abs(factor.exp.p) if factor.exp.q <= (2 if roots or factor.exp < 0 else 1) else 1
    return _Power(count, factor.base ** (factor.exp / count)) if count > 1 else None


def _scaled(power: _Power, coefficient: Expr) -> list[Expr]:
    """A power with a coefficient's magnitude inside it, and the inverse. A power of two rounds nothing."""
    bits = sympy.log(abs(coefficient).evalf(), 2).evalf()
    if not bits.is_finite or abs(bits) <= _ORDINARY_BITS:
        return [power.value]
    scale = sympy.Integer(2) ** round(bits / power.exponent)
    return [power._replace(base=times(scale, power.base)).value, scale**-power.exponent]


def regrouped(part: Expr, roots: bool = False) -> Expr:
    """A product whose powers overflow only about when it does.

    The two highest powers become one, at the lower exponent, until only one is left. With `roots`, x**1.5
    counts as a power of √x, which does for a value but has no slope at 0.
    """
    if not part.is_Mul:
        return part
    found = {each: _as_power(each, roots) for each in part.args}
    others = [each for each, power in found.items() if not power]
    powers = [power for power in found.values() if power]
    if not powers:
        return part
    while len(powers) > 1:
        *powers, low, high = sorted(powers, key=lambda each: each.exponent)
        share, left = divmod(high.exponent, low.exponent)
        inner = high.base if share == 1 else _Power(share, high.base).value
        powers.append(_Power(low.exponent, times(inner, low.base)))
        if left > 1:
            powers.append(_Power(left, high.base))
        else:
            others.append(_Power(left, high.base).value)
    coefficient = sympy.Mul(*(each for each in others if each.is_number))
    return times(*_scaled(powers[0], coefficient), *others)
