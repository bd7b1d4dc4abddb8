"""The range, limits, saturation, largest slope and kink of an activation function."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import mpmath
import numpy as np
import sympy

from showgrad.derive.derivation import Derivation
from showgrad.derive.model import Model
from showgrad.derive.scalar_view import in_sympy, scalar_expression
from showgrad.derive.sizes import Expr
from showgrad.models import catalog
from showgrad.reports import maths
from showgrad.reports.document import Block, Inline, Section
from showgrad.reports.maths import Math, atom
from showgrad.reports.sections.context import Context
from showgrad.results import result
from showgrad.results.evidence import agree, by_pytorch, require
from showgrad.results.writing import equal, math, related, rounded, say, table, text

X = sympy.Symbol("x", real=True)
NAMES = tuple(name for name, each in catalog.entries.items() if each.group == "activations")
_DISTANCE = sympy.Symbol("u", positive=True)
_SIDES = (-1, 1)
_FAR = 10


@dataclass(frozen=True)
class Extreme:
    """A value that is taken at a point, approached at ±∞, or with `throughout` taken on that whole side."""

    value: Expr
    at: Expr
    throughout: bool = False

    @property
    def attained(self) -> bool:
        return self.throughout or bool(self.at.is_finite)


@dataclass(frozen=True)
class Properties:
    """Pairs hold the left side, then the right."""

    lowest: Extreme
    highest: Extreme
    limits: tuple[Expr, ...]
    slope_limits: tuple[Expr, ...]
    far_slopes: tuple[Expr, ...]
    steepest: Extreme
    slopes_at_zero: tuple[Expr, ...]
    chosen_slope: Expr


def _stationary(half: Expr) -> Iterator[Expr]:
    """Where a function's slope changes sign. A root is found numerically, then made exact if it can be."""
    slope = half.diff(_DISTANCE)
    numeric = sympy.lambdify(_DISTANCE, slope, "mpmath")
    grid = [mpmath.mpf(step) / 8 for step in range(1, 41)]
    for low, high in pairwise(grid):
        if numeric(low) * numeric(high) < 0:
            root = sympy.Float(mpmath.findroot(numeric, (low, high), solver="anderson"))
            guess = sympy.sqrt(sympy.Rational(round(root**2 * 12), 12))
            exact = abs(guess - root) < 1e-9 and sympy.simplify(slope.subs(_DISTANCE, guess)) == 0
            yield guess if exact else root


def _limits(halves: list[Expr], point: Expr) -> tuple[Expr, ...]:
    return tuple(sympy.limit(each, _DISTANCE, point) for each in halves)


def _candidates(halves: list[Expr], limits: tuple[Expr, ...]) -> list[Extreme]:
    """Every value that could be a function's least or greatest. Those that it takes come first."""
    found = []
    for side, half, limit in zip(_SIDES, halves, limits, strict=True):
        found.append(Extreme(limit, side * sympy.oo, throughout=not half.has(_DISTANCE)))
        found += [Extreme(half.subs(_DISTANCE, each), side * each) for each in (0, *_stationary(half))]
    found = [Extreme(each.value, sympy.S(each.at), each.throughout) for each in found]
    return sorted(found, key=lambda each: (not each.throughout, not each.attained))


@cache
def properties(model: Model) -> Properties:
    """Derived from a model of one input `x` that is smooth everywhere but perhaps at zero."""
    derivation = Derivation(model)
    function = in_sympy(scalar_expression(derivation.forward, derivation.forward.outputs[0]))
    # SymPy finds limits of the exponential form at once, and of nested tanh hardly at all.
    function = function.replace(sympy.tanh, lambda u: 2 / (1 + sympy.exp(-2 * u)) - 1)
    halves = [function.subs(X, side * _DISTANCE).doit() for side in _SIDES]
    slopes = [side * half.diff(_DISTANCE) for side, half in zip(_SIDES, halves, strict=True)]
    limits, slope_limits = _limits(halves, sympy.oo), _limits(slopes, sympy.oo)
    values = _candidates(halves, limits)
    return Properties(
        lowest=min(values, key=lambda each: float(each.value)),
        highest=max(values, key=lambda each: float(each.value)),
        limits=limits,
        slope_limits=slope_limits,
        far_slopes=tuple(each.subs(_DISTANCE, _FAR).evalf(30, maxn=500) for each in slopes),
        steepest=max(_candidates(slopes, slope_limits), key=lambda each: float(each.value)),
        slopes_at_zero=tuple(each.subs(_DISTANCE, 0) for each in slopes),
        chosen_slope=derivation.to_sympy("x").subs(sympy.Symbol("x"), 0),
    )


def checked(model: Model) -> Properties:
    """The properties, once PyTorch's function and its gradient on a fine grid have shown the same."""
    found = properties(model)
    x = np.arange(-40_000, 40_001) / 1000
    y, gradients = by_pytorch(model, {"x": x})
    slope = gradients["x"]
    pairs = [
        (found.lowest.value, y.min()),
        (found.highest.value, y.max()),
        (found.steepest.value, slope.max()),
        (found.chosen_slope, slope[x == 0][0]),
        *zip(found.limits, y[[0, -1]], strict=True),
        *zip(found.slope_limits, slope[[0, -1]], strict=True),
    ]
    for derived, measured in pairs:
        claim = f"{model.name} reaches {derived}"
        if derived.is_finite:
            agree(measured, float(derived), claim, 1e-5)
        else:
            require(np.sign(measured) == np.sign(float(derived)), claim)
    return found


def _number(value: Expr) -> Math:
    """An exact value as it is, and any other to three decimals."""
    if value.is_Rational or not value.is_finite:
        return math(value)
    digits = atom(f"{abs(float(value)):.3f}")
    return maths.negated(digits) if value < 0 else digits


def interval(found: Properties) -> Math:
    opening, closing = "(["[found.lowest.attained], ")]"[found.highest.attained]
    ends = [_number(each.value) for each in (found.lowest, found.highest)]
    return maths.glue(atom(opening), maths.listed(ends), atom(closing))


def steepest(found: Properties) -> list[Inline]:
    value, at = _number(found.steepest.value), found.steepest.at
    if found.steepest.throughout:
        return text("{}, for {}", value, related(X, ">" if at > 0 else "<", 0))
    if at.is_finite:
        return text("{}, at {}", value, equal(X, _number(at) if at.is_Float else at))
    return text("{}, as {}", value, related(X, "→", at))


def _saturation(found: Properties) -> Block:
    flat = [place for place, each in enumerate(found.slope_limits) if each == 0]
    if not flat:
        return say("The slope tends to zero on neither side, so the function does not saturate.")
    return say(
        "The function saturates {}: at {} its slope is {}, so {} gradient passes a unit that is driven that "
        "far.",
        "on both sides" if len(flat) == 2 else f"on the {('left', 'right')[flat[0]]}",
        equal(X, _FAR * _SIDES[flat[0]]),
        rounded(slope := found.far_slopes[flat[0]], 2),
        "almost no" if slope else "no",
    )


@result(*NAMES)
def _range_and_slope(context: Context) -> Section:
    found = checked(context.derivation.model)
    ends = [related(X, "→", side * sympy.oo) for side in _SIDES]
    rows: list[list[object]] = [["Range", interval(found)]]
    for end, value, slope in zip(ends, found.limits, found.slope_limits, strict=True):
        rows.append([text("As {}", end), text("the value tends to {}, and the slope to {}", value, slope)])
    rows.append(["Largest slope", steepest(found)])
    blocks: list[Block] = [table(["Property", "Value"], rows), _saturation(found)]
    left, right = found.slopes_at_zero
    if left != right:
        blocks.append(
            say(
                "At {} there is a kink, with slope {} to its left and {} to its right. No derivative exists "
                "there, and the backward pass uses {}, as PyTorch does.",
                equal(X, 0),
                left,
                right,
                found.chosen_slope,
            )
        )
    blocks.append(
        say("PyTorch's function and its gradient, sampled between {} and {}, give the same values.", -40, 40)
    )
    return Section("Range and slope", blocks)
