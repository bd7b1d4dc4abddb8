"""SymPy's derivative of a pointwise expression, with the true value where kinks cancel."""

import functools
from collections import Counter

import sympy

from showgrad.derive.collect import factored
from showgrad.derive.scalars import (
    Defined,
    Greater,
    GreaterEqual,
    Where,
    by_value,
    detach,
    keeping_nan,
    log1mexp,
    substitute,
    times,
    transform,
)
from showgrad.derive.sizes import ONE, ZERO, Expr

COMPARISONS = (Greater, GreaterEqual)


def is_kinked(expr: Expr) -> bool:
    """Whether this is a named function that is defined by cases."""
    return isinstance(expr, Defined) and isinstance(expr.expanded(), Where) and expr.func is not log1mexp


def by_cases(expr: Expr) -> Expr:
    return transform(expr, lambda part: part.expanded() if is_kinked(part) else part)


def _joined_powers(expr: Expr) -> Expr:
    """x**p / x as x**(p - 1), which is finite at 0."""
    if not expr.is_Mul:
        return expr
    exponents: dict[Expr, Expr] = {}
    for factor in expr.args:
        base, exponent = (factor, ONE) if factor.func is sympy.exp else factor.as_base_exp()
        exponents[base] = exponents.get(base, ZERO) + exponent
    return expr if len(exponents) == len(expr.args) else times(*(b**e for b, e in exponents.items()))


def plain_slope(expr: Expr, symbol: Expr) -> Expr:
    written = set(sympy.preorder_traversal(expr))
    return transform(
        expr.diff(symbol), lambda part: part if part in written else _joined_powers(factored(part))
    )


def _switch(comparison: Expr) -> tuple[Expr, int]:
    """The function whose sign decides a comparison, and the sign at which the comparison holds."""
    difference = comparison.args[0] - comparison.args[1]
    return (-difference, -1) if difference.could_extract_minus_sign() else (difference, 1)


def _on_side(expr: Expr, switch: Expr, side: int) -> Expr:
    """`expr` where the switch has this sign."""

    def decided(part: Expr) -> Expr:
        if isinstance(part, COMPARISONS) and _switch(part)[0] == switch:
            return ONE if side == _switch(part)[1] or (side == 0 and isinstance(part, GreaterEqual)) else ZERO
        return part

    return transform(expr, decided)


def _at_zero(switch: Expr, symbol: Expr) -> dict[Expr, Expr]:
    """Replacements that hold where the switch is zero."""
    line = transform(switch, _numeric)
    rate = line.diff(symbol) if line.is_polynomial(symbol) else ZERO
    if rate == 0 or rate.has(symbol):
        return {switch: ZERO, -switch: ZERO}
    return {symbol: -substitute(line, {symbol: ZERO}) / rate}


def _agree(forms: list[Expr], switch: Expr, symbol: Expr) -> bool:
    """Whether the forms are equal where the switch is zero, tried at 40 digits on points of both signs."""
    forms = [transform(by_value(substitute(each, _at_zero(switch, symbol))), _numeric) for each in forms]
    others = sorted(sympy.Tuple(*forms).free_symbols, key=str)
    for trial in range(1, 5):
        point = {
            each: sympy.Rational((-1) ** (trial >> place % 2) * (7 + trial), 5 + place)
            for place, each in enumerate(others)
        }
        values = [substitute(each, point).evalf(40) for each in forms]
        if not all(each.is_finite and (abs(each - values[0]) < 1e-30) is sympy.true for each in values):
            return False
    return True


def _numeric(part: Expr) -> Expr:
    return part.args[-1] if isinstance(part, detach | keeping_nan) else part


def through_kinks(expr: Expr, symbol: Expr) -> Expr | None:
    """The derivative by cases, if several kinks lie at one place; None if none do.

    At that place it is the true derivative if there is one. Otherwise each kink keeps its own convention.
    """
    kinks = {part for part in sympy.preorder_traversal(expr) if is_kinked(part) or isinstance(part, Where)}
    switches = Counter(
        switch
        for kink in kinks
        for switch in {_switch(each)[0] for each in _own_comparisons(kink)}
        if switch.has(symbol)
    )
    shared = sorted((switch for switch, count in switches.items() if count > 1), key=str)
    if not shared:
        return None
    cases = [_on_side(by_cases(expr), shared[0], side) for side in (1, -1, 0)]
    above, below = (slope(each, symbol) for each in cases[:2])
    if not (_agree(cases, shared[0], symbol) and _agree([above, below], shared[0], symbol)):
        below = Where(
            Greater(0, shared[0]), below, _on_side(by_cases(plain_slope(expr, symbol)), shared[0], 0)
        )
    return Where(Greater(shared[0], 0), above, below)


def _own_comparisons(kink: Expr) -> list[Expr]:
    choices = kink.expanded() if isinstance(kink, Defined) else kink
    found = []
    while isinstance(choices, Where):
        found += choices.args[0].atoms(*COMPARISONS)
        choices = choices.args[2] if isinstance(kink, Defined) else None
    return found


@functools.lru_cache(maxsize=4096)
def slope(expr: Expr, symbol: Expr) -> Expr:
    expr = sympy.Add(*(term for term in sympy.Add.make_args(expr) if term.has(symbol)))
    cases = through_kinks(expr, symbol)
    return plain_slope(expr, symbol) if cases is None else cases
