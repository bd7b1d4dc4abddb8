"""Vector drawings with typeset labels. They are written into the report itself, so a report is one file.

Lengths are in points, from the lower left corner.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from showgrad.reports.maths import Math

Point: TypeAlias = tuple[float, float]
Anchor: TypeAlias = Literal["left", "centre", "right"]

WIDTH = 340.0
"""The widest drawing: it fits the text of any common page."""
LABEL_SIZE = 9.0
INK, GRID = "222222", "DDDDDD"
COLOURS = ("0072B2", "D55E00", "009E73", "CC79A7", "E69F00", "56B4E9")
"""Okabe and Ito's colours, which colour-blind readers can tell apart."""


@dataclass(frozen=True)
class Stroke:
    """Straight lines through the points."""

    points: Sequence[Point]
    colour: str = INK
    thickness: float = 0.5


@dataclass(frozen=True)
class Dot:
    at: Point
    colour: str = INK


@dataclass(frozen=True)
class Label:
    """Text or mathematics, centred vertically on a point."""

    at: Point
    content: str | Math
    anchor: Anchor = "centre"


Mark: TypeAlias = Stroke | Dot | Label


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    marks: Sequence[Mark]


def label_width(content: str | Math) -> float:
    return LABEL_SIZE * (0.52 * len(content) if isinstance(content, str) else content.width)


def arrow(points: Sequence[Point], colour: str = INK) -> list[Mark]:
    (x0, y0), (x1, y1) = points[-2:]
    angle = math.atan2(y0 - y1, x0 - x1)
    left, right = ((x1 + 4 * math.cos(angle + turn), y1 + 4 * math.sin(angle + turn)) for turn in (0.4, -0.4))
    return [Stroke(points, colour), Stroke([left, (x1, y1), right], colour)]


def frame(left: float, bottom: float, right: float, top: float, colour: str = INK) -> Stroke:
    return Stroke([(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)], colour)
