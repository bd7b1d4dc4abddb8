"""Showing that a scalar expression is zero, within a budget."""

import math
from collections.abc import Set
from functools import lru_cache

import sympy

from showgrad.derive.sizes import ONE, Expr

_MOST_TERMS = 3000


def coefficients(expr: Expr, symbols: Set[Expr]) -> list[Expr]:
    """Expressions that are all zero only if `expr` is: its coefficients, if it is linear in the symbols."""
    parts: dict[Expr, list[Expr]] = {}
    pending = [(ONE, expr)]
    while pending:
        factor, part = pending.pop()
        holders = [each for each in part.args if not each.free_symbols.isdisjoint(symbols)]
        if part in symbols:
            parts.setdefault(part, []).append(factor)
        elif holders and part.is_Add:
            pending += [(factor, each) for each in part.args]
        elif len(holders) == 1 and part.is_Mul:
            pending.append(
                (sympy.Mul(factor, *(each for each in part.args if each != holders[0])), holders[0])
            )
        else:
            parts.setdefault(ONE, []).append(factor * part)
    return [sympy.Add(*terms) for terms in parts.values()]


def reduces_to_zero(expr: Expr) -> bool:
    """True only where algebra alone gives zero. False says nothing."""
    if expr == 0:
        return True
    order = dict.fromkeys(each for each in sympy.preorder_traversal(expr) if each.is_Symbol)
    return _reduces(expr.xreplace({each: sympy.Symbol(f"u{n}") for n, each in enumerate(order)}))


@lru_cache(maxsize=4096)
def _reduces(expr: Expr) -> bool:
    """Elements of one equation differ in their symbols only, so they share one proof."""
    if _terms(expr) <= _MOST_TERMS and sympy.expand(expr) == 0:
        return True
    expr = expr.rewrite([sympy.tanh, sympy.sinh, sympy.cosh], sympy.exp).rewrite([sympy.erfc], sympy.erf)
    expr = expr.replace(sympy.tan, lambda x: sympy.sin(x) / sympy.cos(x))
    for _ in range(2):
        numerator = sympy.together(expr).as_numer_denom()[0]
        if _terms(numerator) > _MOST_TERMS:
            return False
        if (expr := sympy.expand(numerator)) == 0:
            return True
    return False


def _terms(expr: Expr) -> int:
    """A bound on the terms that multiplying out any part of an expression gives."""
    counts = [_terms(each) for each in expr.args]
    if expr.is_Add:
        return sum(counts)
    if expr.is_Mul:
        return math.prod(counts)
    if expr.is_Pow and expr.exp.is_Rational:
        degree = min(int(abs(expr.exp)), _MOST_TERMS)
        return max(counts[0], math.comb(min(counts[0], _MOST_TERMS) + degree - 1, degree))
    return 1 if max(counts, default=0) <= _MOST_TERMS else max(counts)
