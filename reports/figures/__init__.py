"""The figures of a report. Each is computed from the derivation or from the verdict."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import sympy

from showgrad.derive import scalars
from showgrad.derive.sizes import Expr
from showgrad.reports import maths, plots
from showgrad.reports.document import Figure
from showgrad.reports.expressions import Expressions
from showgrad.reports.figures import graph
from showgrad.reports.maths import Math
from showgrad.reports.plots import Series
from showgrad.reports.sections.context import Context

if TYPE_CHECKING:
    from showgrad.numeric.verification.verdict import Verdict

_X = sympy.Symbol("x", real=True)
_MOST_ROWS = 36
_NOT_ACTIVATIONS = (
    scalars.log1p,
    scalars.expm1,
    scalars.log1mexp,
    scalars.logcosh,
    scalars.erfc,
    scalars.sign,
)


def computation_graph(context: Context) -> Iterator[Figure]:
    if drawing := graph.drawing(context.derivation, context.printer):
        looped = any(each.target.steps is not None for each in context.forward.equations)
        caption = f"The computation graph{', with one step of the loop' * looped}."
        yield Figure(
            drawing, [f"{caption} Values flow up the black arrows, and gradients flow down the orange ones."]
        )


def _sampled(name: Math, expr: Expr, low: int, high: int) -> Series:
    """A curve that is broken where it jumps."""
    step = sympy.Rational(high - low, 64)
    expr = scalars.by_value(expr)
    near = sympy.Rational(1, 10**6)
    kinks = {root for test in expr.atoms(scalars.Greater) for root in _roots(test) if low < root < high}
    xs = sorted(
        {low + step * count for count in range(65)} - kinks
        | {each + side for each in kinks for side in (-near, near)}
    )
    points = [(float(x), float(expr.xreplace({_X: sympy.Float(x)}).evalf())) for x in xs]
    jumps = [(float(each), math.nan) for each in kinks]
    return Series(name, *zip(*sorted(points + jumps), strict=True))


def _roots(test: Expr) -> list[Expr]:
    difference = test.args[0] - test.args[1]
    slope = difference.diff(_X)
    return [-difference.subs(_X, 0) / slope] if slope.is_number and slope != 0 else []


def activation(function: Expr, show: Expressions | None = None, low: int = -4, high: int = 4) -> Figure:
    """A function of one real symbol, with the derivative that SymPy finds for it."""
    show = show or Expressions()
    (variable,) = (each for each in function.free_symbols if not isinstance(each, scalars.Constant))
    name, curve = show(function), function.xreplace({variable: _X})
    series = [
        _sampled(name, curve, low, high),
        _sampled(maths.words("derivative"), curve.diff(_X), low, high),
    ]
    return Figure(plots.curves(series, show(variable), height=90), [name, " and its derivative."])


def activations(context: Context, applications: Sequence[Any]) -> Iterator[Figure]:
    curves = [
        each.func(_X, *each.args[1:])
        for each in applications
        if isinstance(each, scalars.Defined | sympy.tanh)
        and not isinstance(each, _NOT_ACTIVATIONS)
        and all(scalars.by_value(argument).is_number for argument in each.args[1:])
    ]
    yield from (activation(each, context.notation.expressions()) for each in dict.fromkeys(curves))


def errors(context: Context, verdict: "Verdict") -> Iterator[Figure]:
    """The largest relative error of each result against PyTorch, in each precision."""
    worst: dict[str, dict[str, float]] = {}
    for check in verdict.checks:
        if check.evidence == "pytorch" and check.backend and check.dtype:
            found = worst.setdefault(check.dtype, {})
            for quantity, error in check.errors.items():
                found[quantity] = max(found.get(quantity, 0), error if math.isfinite(error) else math.inf)
    quantities = list(dict.fromkeys(name for each in worst.values() for name in each))
    visible = any(0 < error < math.inf for each in worst.values() for error in each.values())
    if not visible or len(quantities) > _MOST_ROWS:
        return
    inputs: Mapping[str, Math] = {f"d{each.name}": context.symbol(each) for each in context.forward.inputs}
    names = [inputs.get(each) or each.replace("out", "result ").strip() for each in quantities]
    series = {dtype: [each.get(name, math.nan) for name in quantities] for dtype, each in worst.items()}
    yield Figure(
        plots.dots(names, series, "relative error"),
        [
            "The largest relative error against PyTorch of the result and of each input’s gradient, over all "
            "samples and back ends. An error that is zero or not finite has no dot."
        ],
    )
