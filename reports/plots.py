"""Plots of curves and of errors, as drawings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby

import sympy

from showgrad.reports import maths
from showgrad.reports.drawing import (
    COLOURS,
    GRID,
    WIDTH,
    Dot,
    Drawing,
    Label,
    Mark,
    Stroke,
    frame,
    label_width,
)
from showgrad.reports.expressions import expression
from showgrad.reports.maths import Math, atom

_ROW = 12.0


@dataclass(frozen=True)
class Series:
    """A curve. It has a gap wherever a value is not finite."""

    name: str | Math
    xs: Sequence[float]
    ys: Sequence[float]


@dataclass(frozen=True)
class _Axis:
    """Round ticks that cover some values, laid between two positions. A `log` axis takes exponents."""

    ticks: Sequence[float]
    start: float
    stop: float
    log: bool

    @classmethod
    def covering(cls, values: Sequence[float], start: float, stop: float, log: bool = False) -> "_Axis":
        low, high = min(values, default=0), max(values, default=1)
        if high - low <= 1e-9 * max(abs(low), 1):
            low, high = low - 1, high + 1
        unit = 10 ** math.floor(math.log10((high - low) / 6))
        step = max(next(each * unit for each in (1, 2, 5, 10) if each * unit * 6 >= high - low), log)
        counts = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
        return cls([each * step for each in counts], start, stop, log)

    def __call__(self, value: float) -> float:
        return self.start + (self.stop - self.start) * (value - self.ticks[0]) / (
            self.ticks[-1] - self.ticks[0]
        )

    def label(self, tick: float) -> Math:
        value = expression(sympy.Float(f"{tick:.6g}"))
        return maths.power(atom("10"), value) if self.log else value

    def vertical_grid(self, bottom: float, top: float) -> list[Mark]:
        lines: list[Mark] = [Stroke([(self(each), bottom), (self(each), top)], GRID) for each in self.ticks]
        return lines + [Label((self(each), bottom - 8), self.label(each)) for each in self.ticks]


def _logarithm(value: float) -> float:
    return math.log10(value) if value > 0 else math.nan


def _legend(
    names: Sequence[str | Math], left: float, bottom: float, curves: bool
) -> tuple[list[Mark], float]:
    """Names with their colours, in as many rows as they need, and the height that those reach."""
    marks: list[Mark] = []
    x, y = left, bottom + 9
    for name, colour in zip(names, cycle(COLOURS)):
        if x > left and x + 16 + label_width(name) > WIDTH:
            x, y = left, y + _ROW
        marks.append(Stroke([(x, y), (x + 12, y)], colour, 1.2) if curves else Dot((x + 8, y), colour))
        marks.append(Label((x + 16, y), name, "left"))
        x += 28 + label_width(name)
    return marks, y + 8


def curves(series: Sequence[Series], x_label: str | Math, log: bool = False, height: float = 125) -> Drawing:
    """Curves on one pair of axes. With `log`, the vertical axis is logarithmic."""
    left, right, bottom, top = 42, WIDTH - 12, 28, 28 + height
    points = [
        [(x, _logarithm(y) if log else y) for x, y in zip(each.xs, each.ys, strict=True)] for each in series
    ]
    finite = [point for each in points for point in each if math.isfinite(point[1])]
    across = _Axis.covering([x for x, _ in finite], left, right)
    up = _Axis.covering([y for _, y in finite], bottom, top, log)
    marks = across.vertical_grid(bottom, top)
    for tick in up.ticks:
        marks += [
            Stroke([(left, up(tick)), (right, up(tick))], GRID),
            Label((left - 4, up(tick)), up.label(tick), "right"),
        ]
    marks += [frame(left, bottom, right, top), Label(((left + right) / 2, 6), x_label)]
    for curve, colour in zip(points, cycle(COLOURS)):
        for drawn, run in groupby(curve, key=lambda point: math.isfinite(point[1])):
            if drawn and len(path := [(across(x), up(y)) for x, y in run]) > 1:
                marks.append(Stroke(path, colour, 1.2))
    legend, total = _legend([each.name for each in series], left, top, curves=True)
    return Drawing(WIDTH, total, marks + legend)


def dots(names: Sequence[str | Math], series: Mapping[str, Sequence[float]], x_label: str) -> Drawing:
    """A row for each name, with a dot for each series on a logarithmic axis. Values must be positive."""
    left, right, bottom = min(max(map(label_width, names)) + 8, WIDTH / 2), WIDTH - 14, 28
    row = max([_ROW, *(10 * each.height for each in names if isinstance(each, Math))])
    top = bottom + row * len(names)
    exponents = [[_logarithm(each) for each in values] for values in series.values()]
    across = _Axis.covering(
        [each for values in exponents for each in values if math.isfinite(each)], left, right, True
    )
    marks = [
        *across.vertical_grid(bottom, top),
        frame(left, bottom, right, top),
        Label(((left + right) / 2, 6), x_label),
    ]
    heights = [top - row * (position + 0.5) for position in range(len(names))]
    marks += [Label((left - 4, y), name, "right") for name, y in zip(names, heights, strict=True)]
    for values, colour in zip(exponents, cycle(COLOURS)):
        marks += [
            Dot((across(x), y), colour) for x, y in zip(values, heights, strict=True) if math.isfinite(x)
        ]
    legend, total = _legend(list(series), left, top, curves=False)
    return Drawing(WIDTH, total, marks + legend)
