"""Small terms that keep a sum from zero, as ε does in 1 - p + ε. Kernels add them last.

SymPy's sums have no order, and fold their numbers into one. As (1 + ε) - p, the guard would be rounded away.
"""

from collections.abc import Collection

import sympy

from showgrad.derive.scalars import Constant, by_value, plus
from showgrad.derive.sizes import ZERO, Expr

_SMALL = sympy.Rational(1, 1000)
_TINY = sympy.Rational(1, 10**6)


def _split(number: Expr) -> tuple[Expr, Expr]:
    """A round number and the guard that was folded into it, which may be zero."""
    main = sympy.floor(100 * number + sympy.S.Half) / 100
    guard = number - main
    is_guard = abs(guard) <= _SMALL and (main == 0 or abs(guard) < _TINY or abs(guard.p) < 10)
    return (main, guard) if is_guard else (number, ZERO)


def terms(expr: Expr) -> list[Expr]:
    """The terms of a sum, with 1.00000001 as two."""
    numbers = (_split(each) if each.is_Rational else [each] for each in sympy.Add.make_args(expr))
    return [each for parts in numbers for each in parts if each != 0]


def is_small(term: Expr) -> bool:
    return (term.is_Rational or isinstance(term, Constant)) and bool(abs(by_value(term)) <= _SMALL)


def _may_cancel(expr: Expr) -> bool:
    return bool(expr.is_Add) and any(each.is_Number or each.could_extract_minus_sign() for each in expr.args)


def may_be_guarded(expr: Expr) -> bool:
    """Whether a sum has a small term, or a name that stands apart from its other terms and may be one."""
    return bool(expr.is_Add) and any(
        is_small(each) or (each.is_Symbol and not (expr - each).has(each)) for each in expr.args
    )


def added_last(part: Expr, scalars: Collection[Expr]) -> Expr:
    """A sum with its guards kept apart. The `scalars` may be guards too."""
    if not part.is_Add:
        return part
    guard = sympy.Add(*(each for each in terms(part) if each in scalars or is_small(each)))
    return plus(part - guard, guard) if guard != 0 and _may_cancel(part - guard) else part
