"""Powers of products, put together again for kernels.

SymPy writes (x / y)¹² as x¹² / y¹², which is 0 / 0 in float32 if both are lengths in metres.
"""

from collections.abc import Set

import sympy

from showgrad.derive.scalars import grouped, times
from showgrad.derive.sizes import ONE, Expr

_ORDINARY_BITS = 40
"""A coefficient further from 1 than this takes up much of float32's range, and goes inside the power."""


def _ungrouped(base: Expr) -> Expr:
    return base.args[0] if isinstance(base, grouped) else base


def _joined(first: Expr, second: Expr) -> list[Expr]:
    """Two whole powers as one, at the lower exponent, and what is left of the higher."""
    exponent = abs(second.exp)
    share = sympy.Integer(int(first.exp / exponent))
    inner = _ungrouped(first.base) if share == 1 else first.base**share
    base = grouped(times(inner, second.base ** sympy.sign(second.exp)))
    return [base**exponent, first.base ** (first.exp - share * exponent)]


def _scaled(power: Expr, coefficient: Expr) -> list[Expr]:
    """A power with a coefficient's magnitude inside it, and the inverse. A power of two rounds nothing."""
    bits = sympy.log(abs(coefficient).evalf(), 2).evalf()
    if not bits.is_finite or abs(bits) <= _ORDINARY_BITS:
        return [power]
    scale = sympy.Integer(2) ** round(bits / power.exp)
    return [grouped(times(scale, _ungrouped(power.base))) ** power.exp, scale**-power.exp]


def regrouped(part: Expr, data: Set[Expr]) -> Expr:
    """A product whose powers of `data` overflow only about when it does."""
    if not part.is_Mul:
        return part
    powers: list[Expr] = []
    others: list[Expr] = []

    def sort(factors: list[Expr]) -> None:
        for each in factors:
            is_high = each.is_Pow and each.exp.is_Rational and abs(each.exp) >= 2
            (powers if is_high and each.free_symbols & data else others).append(each)
        powers.sort(key=lambda each: (each.exp.is_Integer, abs(each.exp)))

    sort(list(part.args))
    while len(powers) > 1 and powers[-2].exp.is_Integer:
        sort(_joined(powers.pop(), powers.pop()))
    if powers:
        coefficient = sympy.Mul(ONE, *(each for each in others if each.is_number))
        powers += _scaled(powers.pop(), coefficient)
    return part if {*powers, *others} == {*part.args} else times(*powers, *others)
