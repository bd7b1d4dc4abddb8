"""Sums of exponentials with coefficients of any sign, such as 1 + k exp(-x), in the form to evaluate.

Such a sum has no logarithm to work with. Its largest exponent m is taken out instead: it is exp(m) times a
sum whose exponentials are at most 1. That holds for any m, so it is done after differentiating.
"""

import functools
import itertools
from collections.abc import Callable

import sympy

from showgrad.derive.scalars import (
    Greater,
    Where,
    absolute,
    expm1,
    finite,
    log1p,
    maximum,
    rebuilt,
    sign,
    times,
    transform,
)
from showgrad.derive.sizes import ONE, ZERO, Expr

MOST_TERMS = 16

_SCALED: dict[object, Callable[[Expr], tuple[Expr, Expr]]] = {
    expm1: lambda u: (maximum(u, 0), -sign(u) * expm1(-absolute(u))),
    sympy.sinh: lambda u: (absolute(u), -sign(u) * expm1(-2 * absolute(u)) / 2),
    sympy.cosh: lambda u: (absolute(u), (1 + sympy.exp(-2 * absolute(u))) / 2),
}
"""Sums that have names, and whose digits near 0 must not be lost by writing them out."""

Terms = dict[Expr, Expr]
"""The coefficient of each exponent."""


def _is_exponential(expr: Expr) -> bool:
    return expr.func is sympy.exp and not expr.is_number


def _grows(expr: Expr) -> bool:
    """Whether `expr` is a polynomial in exponentials, and not a constant one."""
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return _grows(expr.base)
    if expr.is_Add or expr.is_Mul:
        return any(map(_grows, expr.args))
    return expr.func in (sympy.exp, expm1) and not expr.is_number


def _terms(expr: Expr) -> Terms | None:
    """`expr` multiplied out as a sum of exponentials, unless that is long."""
    if not _grows(expr):
        return {ZERO: expr}
    if expr.is_Function:
        return {expr.args[0]: ONE} | ({ZERO: -ONE} if expr.func is expm1 else {})
    if expr.is_Pow and expr.exp > MOST_TERMS:
        return None
    found: Terms = {} if expr.is_Add else {ZERO: ONE}
    for part in map(_terms, [expr.base] * int(expr.exp) if expr.is_Pow else expr.args):
        if part is None or len(found) > MOST_TERMS:
            return None
        if expr.is_Add:
            pairs = [*found.items(), *part.items()]
        else:
            pairs = [
                (a + b, times(c, d)) for (a, c), (b, d) in itertools.product(found.items(), part.items())
            ]
        found = {}
        for exponent, coefficient in pairs:
            found[exponent] = found.get(exponent, ZERO) + coefficient
    return {exponent: each for exponent, each in found.items() if sympy.expand_mul(each) != 0}


def _is_sum(expr: Expr) -> bool:
    return bool(expr.is_Add) and _grows(expr) and len(_terms(expr) or ()) > 1


def _divides(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_number and factor.exp.is_negative) and _is_sum(factor.base)


def _argument(logarithm: Expr) -> Expr:
    return logarithm.args[0] + int(logarithm.func is log1p)


def _is_logarithm(expr: Expr) -> bool:
    return expr.func in (sympy.log, log1p) and _is_sum(_argument(expr))


def count(expr: Expr) -> int:
    """How many such sums `expr` divides by or takes the logarithm of."""
    return sum(_divides(part) or _is_logarithm(part) for part in set(sympy.preorder_traversal(expr)))


def _over_one_denominator(expr: Expr) -> Expr:
    """1 - exp(x) / (k + exp(x)) as k / (k + exp(x)): a sum as one fraction, where its terms then cancel."""
    if not expr.is_Add:
        return expr
    powers: dict[Expr, int] = {}
    for factor in (each for term in expr.args for each in sympy.Mul.make_args(term)):
        if _divides(factor) and factor.exp.is_Integer:
            powers[factor.base] = max(powers.get(factor.base, 0), -factor.exp)
    below = sympy.Mul(*(base**power for base, power in powers.items()))
    above = [times(term, below) for term in expr.args] if powers else []
    apart, together = [_terms(each) for each in above], _terms(sympy.Add(*above))
    if not powers or together is None or together.keys() == {a for each in apart for a in each or ()}:
        return expr
    return times(sympy.Add(*(times(each, sympy.exp(a)) for a, each in together.items())), 1 / below)


def _scaled(expr: Expr) -> tuple[Expr, Expr]:
    """(m, s) such that the sum is exp(m) s. A term whose coefficient is zero counts for nothing."""
    if expr.func in _SCALED:
        return _SCALED[expr.func](*expr.args)
    terms = _terms(expr) or {}
    if len(terms) == 1:
        return next(iter(terms.items()))
    exponents = (Where(each, exponent, -sympy.oo) for exponent, each in terms.items())
    largest = finite(functools.reduce(maximum, exponents))
    return largest, sympy.Add(
        *(Where(each, times(each, sympy.exp(exponent - largest)), 0) for exponent, each in terms.items())
    )


def _shifted(expr: Expr) -> Expr:
    if _is_logarithm(expr):
        largest, rest = _scaled(_argument(expr))
        return Where(largest, largest + sympy.log(rest), expr)
    if expr.func is sympy.log and _is_quotient(*expr.args):
        exponent, rest = _scaled_quotient(*expr.args)
        return exponent + sympy.log(rest)
    if _is_quotient(expr):
        exponent, rest = _scaled_quotient(expr)
        return Where(rest, times(rest, sympy.exp(exponent)), 0)
    args = [_shifted(each) for each in expr.args]
    return expr if args == list(expr.args) else rebuilt(expr, args)


def _is_quotient(expr: Expr) -> bool:
    return any(map(_divides, sympy.Mul.make_args(expr)))


def _scaled_quotient(expr: Expr) -> tuple[Expr, Expr]:
    exponents, factors = [], []
    for factor in sympy.Mul.make_args(expr):
        base, power = factor.as_base_exp()
        if _is_exponential(factor):
            exponents.append(factor.args[0])
        elif power.is_number and (base.func in _SCALED or (base.is_Add and _grows(base) and _terms(base))):
            largest, rest = _scaled(base)
            exponents.append(times(power, largest))
            factors.append(rest**power)
        else:
            factors.append(_shifted(factor))
    return sympy.Add(*exponents), times(*factors)


def shifted(expr: Expr) -> Expr:
    if not expr.has(sympy.exp, expm1) or not count(expr):
        return expr
    found = _shifted(transform(expr, _over_one_denominator))
    for call in sorted(expr.atoms(expm1), key=str):  # Multiplied out, it would lose its digits near 0.
        found = Where(Greater(1, absolute(*call.args)), expr, found)
    return found
