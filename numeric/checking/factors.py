"""Recognising a factor by which something is off: a simple number, or a count such as the batch size."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np
import sympy

from showgrad.derive import sizes
from showgrad.derive.sizes import LEADING, Expr
from showgrad.numeric.checking.result import Diagnosis
from showgrad.numeric.eager import Array


def fitted(got: Array, without: Array, whole: Array, close: float) -> float | None:
    """The c for which `got` is `without` + c (`whole` - `without`), wherever it is not NaN."""
    said = ~np.isnan(got)
    with np.errstate(all="ignore"):
        part, rest = np.asarray(whole - without)[said], np.asarray(got - without)[said]
        ratio = float(part @ rest / (part @ part))
        return ratio if np.abs(rest - ratio * part).max() <= close * np.abs(got[said]).max() else None


def like(ratio: float, samples: Sequence[Mapping[str, int]], close: float) -> Iterator[Expr]:
    """Factors that come to `ratio` at the first sample's sizes, and are finite at the others'."""
    simple = sympy.S(Fraction(ratio).limit_denominator(12))
    if is_simple := simple != 1 and math.isclose(simple, ratio, rel_tol=close):
        yield simple
    symbols = [sizes.size_symbol(name) for name in samples[0]][:8]
    counts = [sympy.Mul(*each) for n in (1, 2, 3) for each in itertools.combinations(symbols, n)]
    counts += [form for each in symbols for form in (sympy.sqrt(each), 1 - 1 / each, 2 * each, each / 2)]
    for factor in (form for each in counts for form in (each, 1 / each)):
        values = [sympy.S(sizes.evaluate(factor, each)) for each in samples]
        if all(each.is_finite for each in values) and math.isclose(values[0], ratio, rel_tol=10 * close):
            yield factor
    if not is_simple:
        yield sympy.Float(ratio, 15)


def exact(factor: Expr) -> Expr:
    return sympy.Rational(float(factor)) if factor.is_Float else factor


def scaling(what: str, factor: Expr) -> Diagnosis:
    if factor == -1:
        return Diagnosis("sign", f"{what} has the wrong sign")
    text = (
        f"{float(factor):.9g}" if factor.is_Float else str(factor).replace(LEADING.name, "(the size of ...)")
    )
    for count, how in ((factor, "a sum is taken for a mean"), (1 / factor, "a mean is taken for a sum")):
        if all(each.is_Symbol for each in sympy.Mul.make_args(count)):
            return Diagnosis("mean for sum", f"{what} is {text} times the right value, as if {how}")
    return Diagnosis("factor", f"{what} is {text} times the right value")
