"""Questions about the scalar expression of a pointwise value, some of whose parts stand for operands."""

from collections.abc import Container, Iterable

from showgrad.derive.scalars import Truth, Where, absolute, grouped, maximum, minimum, plus, sign
from showgrad.derive.sizes import Expr

COSTLY = 10
"""The cost of a transcendental function or a root, where an addition costs 1."""

_CHEAP = (Truth, Where, absolute, sign, maximum, minimum, plus, grouped)


def own_cost(expr: Expr) -> int:
    if expr.is_Add or expr.is_Mul:
        return len(expr.args) - 1
    if expr.is_Pow:
        return 1 if expr.exp.is_Integer else COSTLY
    return 0 if not expr.args else 1 if isinstance(expr, _CHEAP) else COSTLY


def parts(expr: Expr, terms: Container[Expr]) -> list[Expr]:
    """The distinct subexpressions, outermost first, without looking inside `terms`."""
    found: dict[Expr, None] = {}
    pending = [expr]
    while pending:
        part = pending.pop()
        if part not in found:
            found[part] = None
            if part not in terms:
                pending.extend(reversed(part.args))
    return list(found)


def cost(expr: Expr, terms: Container[Expr] = ()) -> int:
    return sum(own_cost(part) for part in parts(expr, terms) if part not in terms)


def leaves(expr: Expr, terms: Iterable[Expr]) -> list[Expr]:
    """Those of the terms that `expr` reads, in their own order."""
    terms = dict.fromkeys(terms)
    present = set(parts(expr, terms))
    return [term for term in terms if term in present]
