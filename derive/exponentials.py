"""Algebra on exponentials: equal forms of a scalar expression that neither overflow nor cancel.

Sigmoids, hyperbolic functions and `expm1` are all rational functions of one exponential E. Such a function is
factored, and its factors E, E + 1 and E - 1 are put together again as bounded functions. Nothing here matches
one particular way of writing a formula.
"""

import functools
import math
from collections.abc import Iterable, Sequence

import sympy

from showgrad.derive import guards
from showgrad.derive.scalars import (
    Greater,
    Where,
    erfc,
    expm1,
    log1mexp,
    log1p,
    logaddexp,
    logcosh,
    sigmoid,
    softplus,
    times,
    transform,
)
from showgrad.derive.sizes import ONE, ZERO, Expr

HIGHEST_DEGREE = 12
_E = sympy.Dummy("E", positive=True)
_IN_E = {
    sympy.exp: lambda e: e,
    expm1: lambda e: e - 1,
    sigmoid: lambda e: e / (1 + e),
    sympy.tanh: lambda e: (e**2 - 1) / (e**2 + 1),
    sympy.sinh: lambda e: (e - 1 / e) / 2,
    sympy.cosh: lambda e: (e + 1 / e) / 2,
}
EXPONENTIALS = tuple(_IN_E)
UNBOUNDED = (sympy.exp, expm1, sympy.sinh, sympy.cosh)


def _functions(expr: Expr) -> list[Expr] | None:
    """The exponential functions of which `expr` is a rational function, or None if it holds anything else."""
    if expr.func in _IN_E and not expr.is_number:
        return [expr]
    if expr.is_Rational:
        return []
    if not (expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer)):
        return None
    parts = [_functions(each) for each in expr.args]
    return None if None in parts else [each for part in parts for each in part or ()]


def _split(exponent: Expr) -> tuple[Expr, Expr]:
    """An exponent as a rational number times a direction, which its multiples share."""
    number, direction = exponent.as_content_primitive()
    signs = [
        (-1, -each) if each.could_extract_minus_sign() else (1, each)
        for each in sympy.Mul.make_args(direction)
    ]
    return number * math.prod(sign for sign, _ in signs), sympy.Mul(*(each for _, each in signs))


def _direction(expr: Expr) -> Expr | None:
    """The one direction of all exponents in a rational function of exponentials."""
    directions = {_split(each.args[0])[1] for each in _functions(expr) or ()}
    return directions.pop() if len(directions) == 1 else None


@functools.cache
def _powers(function: Expr) -> tuple[Expr, Expr, int, int, int] | None:
    """(c, k, g, m, n) such that the function is c E^k (E^g + 1)^m (E^g - 1)^n."""
    shift, sides = 0, []
    for sign, side in zip((1, -1), sympy.fraction(sympy.cancel(sympy.together(function))), strict=True):
        if side == 0:
            return ZERO, 0, 1, 0, 0
        (lowest,), rest = sympy.Poly(side, _E).terms_gcd()
        shift += sign * lowest
        sides.append((sign, rest))
    stride = math.gcd(*(degree for _, side in sides for (degree,) in side.monoms())) or 1
    number, exponents = ONE, {_E + 1: 0, _E - 1: 0}
    for sign, side in sides:
        content, factors = sympy.factor_list(side.as_expr().subs(_E, _E ** sympy.Rational(1, stride)), _E)
        number *= content**sign
        for factor, count in factors:
            if factor not in exponents:
                return None
            exponents[factor] += sign * count
    return number, sympy.Rational(shift, stride), stride, exponents[_E + 1], exponents[_E - 1]


def _factored(expr: Expr) -> tuple[Expr, Expr, Expr, int, int] | None:
    """(c, d, k, m, n) such that `expr` is c exp(k d) (exp(d) + 1)^m (exp(d) - 1)^n."""
    functions = _functions(expr)
    if not functions or _direction(expr) is None:
        return None
    numbers = {each: _split(each.args[0])[0] for each in functions}
    unit = functools.reduce(sympy.gcd, map(abs, numbers.values()))
    if max(map(abs, numbers.values())) > HIGHEST_DEGREE * unit or any(
        abs(each.exp) > HIGHEST_DEGREE for each in expr.atoms(sympy.Pow) if each.exp.is_Integer
    ):
        return None
    found = _powers(
        expr.xreplace({each: _IN_E[each.func](_E ** (number / unit)) for each, number in numbers.items()})
    )
    if found is None:
        return None
    number, k, stride, m, n = found
    return number, times(stride * unit / numbers[functions[0]], functions[0].args[0]), k, m, n


def _product(expr: Expr) -> Expr | None:
    """A rational function of one exponential as a product in which nothing large meets anything small."""
    if (found := _factored(expr)) is None:
        return None
    number, d, k, m, n = found
    tangents = int(math.copysign(min(abs(m), abs(n)), n)) if m * n < 0 else 0
    m, n, half = m + tangents, n - tangents, times(sympy.S.Half, d)
    front = number * sympy.tanh(half) ** tangents
    if not m and not n:
        return front * sympy.exp(times(k, d))
    if m and n:
        return None
    count = m + n
    if not 0 <= -k / count <= 1:  # It grows or decays without bound at one end: only that factor is left raw.
        inside = 0 if -k / count < 0 else -count
        front, k = front * sympy.exp(times(k - inside, d)), inside
        if count > 0 or n:
            return None
    if k != int(k):
        if 2 * k != int(2 * k):
            return None
        side = int(math.copysign(1, count))
        front *= (2 * (sympy.cosh if m else sympy.sinh)(half)) ** side
        k, count = k + sympy.Rational(side, 2), count - side
    if m:
        return front * sigmoid(d) ** k * sigmoid(-d) ** (-count - k)
    return front * (-expm1(-d)) ** -k * expm1(d) ** (count + k)


def _exponents(expr: Expr) -> list[Expr] | None:
    """The logarithms of the terms, if `expr` is a sum of exponentials and positive numbers."""
    logs = []
    for term in sympy.Add.make_args(expr):
        number = sympy.Mul(*(each for each in sympy.Mul.make_args(term) if each.is_number))
        rest = term / number
        if not number.is_positive or not (rest == 1 or rest.func is sympy.exp):
            return None
        logs.append(sympy.log(number) + (rest.args[0] if rest != 1 else ZERO))
    return logs if len(logs) > 1 and not expr.is_number else None


def _is_guard(logarithm: Expr) -> bool:
    """Whether this is the logarithm of a small number. A sum taken relative to that would lose digits."""
    return bool(logarithm.is_number) and guards.is_small(sympy.exp(logarithm))


def _logarithm_of_sum(logs: list[Expr]) -> Expr:
    first, *rest = sorted(logs, key=lambda each: not each.is_number)
    if first.is_number and len(rest) == 1 and not _is_guard(first):
        return first + softplus(rest[0] - first)
    return functools.reduce(logaddexp, rest, first)


def _grouped(parts: Iterable[Expr], keys: Iterable[object]) -> dict[object, list[Expr]]:
    groups: dict[object, list[Expr]] = {}
    for part, key in zip(parts, keys, strict=True):
        groups.setdefault(key, []).append(part)
    return groups


def _with_one_exponential(factors: Sequence[Expr]) -> list[Expr]:
    raw = [each for each in factors if each.func is sympy.exp and not each.is_number]
    joined = [sympy.exp(sympy.Add(*(each.args[0] for each in raw)))] if raw else []
    return [*(each for each in factors if each not in raw), *joined]


def _is_weighted_sum(expr: Expr) -> bool:
    """Whether this is a sum of exponentials that is not a function of them alone."""
    factors = [each for term in expr.args for each in sympy.Mul.make_args(term)] if expr.is_Add else []
    return any(each.func is sympy.exp and not each.is_number for each in factors) and _functions(expr) is None


def _quotient(part: Expr) -> Expr:
    """A numerator shows how its denominator is best written, so the two are taken together first."""
    if not part.is_Mul:
        return part
    below = sympy.Tuple(*(a.base for a in part.args if a.is_Pow and a.exp == -1 and _exponents(a.base)))
    for above in filter(_is_weighted_sum, part.args):
        if below and above.atoms(sympy.exp) <= below.atoms(sympy.exp):
            return sympy.Add(*(_stable_product(times(each, part / above)) for each in above.args))
    return _stable_product(part) if any(each.func is sympy.exp for each in part.args) else part


def _stable_product(expr: Expr) -> Expr:
    factors: list[Expr] = []
    for factor in sympy.Mul.make_args(expr):
        base, exponent = factor.as_base_exp()
        logs = _exponents(base) if exponent.is_negative and exponent.is_number else None
        above = sympy.Add(*(each.args[0] for each in sympy.Mul.make_args(expr) if each.func is sympy.exp))
        is_foreign = not above.free_symbols <= base.free_symbols
        if logs is None or (not is_foreign and exponent.is_Integer and _factored(base)):
            factors.append(factor)
            continue
        # The sum is taken relative to the term that also stands above it, or else to its constant.
        first, *rest = sorted(logs, key=lambda each: (not (each - above).is_number, not each.is_number))
        if is_foreign or _is_guard(first):
            factors.append(sympy.exp(times(exponent, _logarithm_of_sum(logs))))
            continue
        factors += [
            sympy.exp(times(exponent, first)),
            sigmoid(first - functools.reduce(logaddexp, rest)) ** -exponent,
        ]
    factors = _with_one_exponential(factors)
    result = []
    for direction, group in _grouped(factors, map(_direction, factors)).items():
        product = sympy.Mul(*group) if direction is not None else None
        divides = any(each.is_Pow and each.exp.is_negative for each in group)
        risky = product is not None and (
            divides or (len(group) > 1 and any(each.func in UNBOUNDED for each in group))
        )
        better = _product(product) if risky else None
        result += group if better is None else [better]
    return expr if set(result) == set(sympy.Mul.make_args(expr)) else times(*result)


def _limits(expr: Expr) -> list[Expr]:
    """What a function of one sigmoid or tanh tends to at either end."""
    functions = set(_functions(expr) or ())
    if len(functions) != 1 or (function := functions.pop()).func in UNBOUNDED:
        return []
    ends = (expr.xreplace({function: end}) for end in (ONE, ZERO if function.func is sigmoid else -ONE))
    return [each for each in ends if each.is_Rational]


def _beside_its_limit(expr: Expr) -> Expr | None:
    """A sum that tends to much less than its constant, as that limit and products: 101 - 100 tanh²."""
    constant, terms = expr.as_coeff_add()
    limit, parts = constant, list[Expr]()
    for group in _grouped(terms, (frozenset(_functions(each) or ()) for each in terms)).values():
        part = sympy.Add(*group)
        end = min([ZERO, *_limits(part)], key=lambda each: abs(limit + each))
        rest = _product(part - end) if end else None
        limit, parts = (limit, [*parts, part]) if rest is None else (limit + end, [*parts, rest])
    return sympy.Add(limit, *parts) if 4 * abs(limit) < abs(constant) else None


def _stable_sum(expr: Expr, complements: bool) -> Expr:
    """Terms that share all their other factors may cancel as functions of one exponential."""
    terms, cofactors = [], []
    for term in guards.terms(expr):
        factors = () if guards.is_small(term) else sympy.Mul.make_args(term)
        terms.append(sympy.Mul(*(each for each in factors if _functions(each) is not None)))
        cofactors.append(times(*(each for each in factors if _functions(each) is None)) if factors else term)
    result, changed = [], False
    for cofactor, group in _grouped(terms, cofactors).items():
        part = sympy.Add(*group)
        functions = _functions(part) or []
        mixed = len({each.could_extract_minus_sign() for each in group}) > 1
        cancels = len(group) > 1 and (mixed or any(each.func in (sympy.tanh, expm1) for each in functions))
        wanted = complements or any(each.func in UNBOUNDED for each in functions)
        better = _product(part) if cancels and wanted else None
        if better is None and cancels and complements:
            better = _beside_its_limit(part)
        changed |= better is not None
        result += [times(cofactor, each) for each in (group if better is None else [better])]
    return sympy.Add(*result) if changed else expr


def _without_linear_part(expr: Expr) -> Expr:
    """softplus(u) - u is softplus(-u), and logaddexp(a, b) - a is softplus(b - a)."""
    for term in expr.args:
        number, call = term.as_coeff_Mul()
        pair = (call.args[0], ZERO) if call.func is softplus else call.args if call.func is logaddexp else ()
        for taken, other in zip(pair, reversed(pair), strict=True):
            rest = expr - term + times(number, taken)
            if taken != 0 and set(sympy.Add.make_args(rest)) - {0} < set(expr.args) - {term}:
                return rest + number * softplus(other - taken)
    return expr


def _logarithm(factor: Expr) -> Expr | None:
    """The logarithm of a positive function of exponentials, without computing the function."""
    base, exponent = factor.as_base_exp()
    if factor.func is sympy.exp:
        return factor.args[0]
    if exponent != 1 and (inner := _logarithm(base)) is not None:
        return times(exponent, inner)
    if (found := _factored(factor)) and found[0].is_positive and not found[4]:
        number, d, k, m, _ = found
        if 2 * k == -m:
            return sympy.log(number * sympy.Integer(2) ** m) + m * logcosh(times(sympy.S.Half, d))
        if 0 <= -k * sympy.sign(m) <= abs(m):
            return sympy.log(number) - k * softplus(-d) + (m + k) * softplus(d)
        return sympy.log(number) + times(k, d) + m * softplus(d)
    return _logarithm_of_sum(logs) if (logs := _exponents(factor)) else None


def _stable_log(expr: Expr) -> Expr:
    argument = expr.args[0] + (1 if expr.func is log1p else 0)
    if (found := _factored(argument)) and found[3:] == (0, 1) and found[2] in (0, -1):
        number, d, k = found[:3]
        negative = -d if number > 0 else d  # The argument is positive, which gives the exponent's sign.
        return sympy.log(abs(number)) + times(k + int(bool(number > 0)), d) + log1mexp(negative)
    for term in argument.args if argument.is_Add else ():
        if term.is_Pow and term.exp == sympy.S.Half and term.base == (argument - term) ** 2 + 1:
            return sympy.asinh(argument - term)
    logs, others = [], []
    for factor in sympy.Mul.make_args(argument):
        found_log = None if factor.is_number else _logarithm(factor)
        logs += [] if found_log is None else [found_log]
        others += [factor] if found_log is None else []
    if logs:
        return sympy.Add(*logs, sympy.log(times(*others)))
    is_near_one = argument.is_Add and ONE in argument.args and not guards.may_be_guarded(argument - 1)
    return log1p(argument - 1) if is_near_one else expr


def _complementary(expr: Expr) -> Expr:
    """c + c erf(u) is c erfc(-u), which keeps its digits where it is small."""
    constant, rest = expr.as_coeff_Add()
    number, call = rest.as_coeff_Mul()
    if call.func is sympy.erf and abs(constant / number) == 1:
        return constant * erfc(times(-number / constant, call.args[0]))
    return expr


def _near_one(expr: Expr) -> Expr | None:
    """c √(1 + u) - c, without the cancellation where u is small."""
    constant, rest = expr.as_coeff_Add()
    number, root = rest.as_coeff_Mul()
    if number != -constant or not root.is_Pow or root.exp != sympy.S.Half or ONE not in root.base.args:
        return None
    u = root.base - 1
    return Where(Greater(ONE, u), times(number, u / (1 + root)), expr) if root.base.is_Add else None


def in_the_tails(part: Expr) -> Expr:
    """Forms that only a kernel needs, because something undoes an underflow or a rounding."""
    if part.is_Pow and not part.exp.is_Integer and part.base.has(*EXPONENTIALS):
        logarithm = _logarithm(part.base)
        return part if logarithm is None else sympy.exp(times(part.exp, logarithm))
    if part.is_Mul and sum(each.func is sympy.exp for each in part.args) > 1:
        return times(*_with_one_exponential(part.args))
    if part.is_Add and (better := _near_one(part)) is not None:
        return better
    if part.func is sympy.log and part.args[0].func is softplus:
        (u,) = part.args[0].args
        return Where(Greater(-80, u), u - sympy.exp(u) / 2, part)  # The series' next term is below 1e-70.
    return part


def _in_base_e(part: Expr) -> Expr:
    """10^u as exp(u log 10)."""
    if part.is_Pow and part.base.is_number and part.base.is_positive and not part.exp.is_number:
        return sympy.exp(times(part.exp, sympy.log(part.base)))
    return part


def stable_form(expr: Expr, complements: bool = False) -> Expr:
    """`expr` with its exponentials rearranged. With `complements`, 1 - σ(x) becomes σ(-x), and so on."""

    def improved(part: Expr) -> Expr:
        if part.func in (sympy.log, log1p) and not part.is_number:
            return _stable_log(part)
        if part.is_Add and part.has(softplus, logaddexp):
            part = _without_linear_part(part)
        if part.is_Add and part.has(sympy.erf):
            part = _complementary(part)
        if not part.has(*EXPONENTIALS):
            return part
        if part.is_Add:
            return _stable_sum(part, complements)
        return _stable_product(part) if part.is_Mul or part.is_Pow else part

    natural = transform(expr, _in_base_e)
    better = transform(transform(natural, _quotient), improved)
    return expr if better == natural else better
