"""Circular and hyperbolic functions on vectors, by Taylor's series on a short interval."""

import math

from showgrad.numeric.backends.compiled.primitives import exp, fused, polynomial, where, with_sign
from showgrad.numeric.backends.compiled.vectors import Vector, by_lane_if

_QUARTER_TURN = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
"""π/2 in three parts. The first two are short enough for their multiples up to `_MOST_TURNS` to be exact."""
_MOST_TURNS = 2.0**20
_ROUNDER = 1.5 * 2.0**52
_REST_OF_AN_EIGHTH = {True: -2.1855694143e-08, False: 3.061616997868383e-17}
"""What rounding takes from π/4, in single and in double precision."""


def _series(square: Vector, lowest: int) -> Vector:
    """The sum of square**k / (lowest + 2k)!, for a square of at most 1."""
    powers = range(lowest, 12 if square.trace.single else 20, 2)
    return polynomial(square, [1 / math.factorial(power) for power in reversed(powers)])


def _sine(x: Vector, quarters: int) -> Vector:
    """sin(x + quarters π/2). Whole quarter turns are taken off in double precision."""
    rest = x.trace.lift(x).converted("float64")
    shifted = fused(rest, 2 / math.pi, _ROUNDER)
    for part in _QUARTER_TURN:
        rest = fused(shifted - _ROUNDER, -part, rest)
    turns = x.trace.apply("trunc", shifted.as_bits(), x.trace.bits).integer("add", quarters)
    r = rest.converted(x.trace.dtype)
    square = -(r * r)
    sine, cosine = fused(r * square, _series(square, 3), r), fused(square, _series(square, 2), 1)
    chosen = where(turns.integer("and_", 1) == 0, sine, cosine)
    return where(turns.integer("and_", 2) == 0, chosen, -chosen)


def sin(x: Vector) -> Vector:
    return by_lane_if(abs(x) > _MOST_TURNS, _sine(x, 0), "sin", x)


def cos(x: Vector) -> Vector:
    return by_lane_if(abs(x) > _MOST_TURNS, _sine(x, 1), "cos", x)


def arctan(x: Vector) -> Vector:
    """An angle of 0, π/4 or π/2, and the rest, whose tangent is at most tan(π/8)."""
    a = abs(x)
    middle, far = a > math.sqrt(2) - 1, a > math.sqrt(2) + 1
    t = where(far, -1, where(middle, a - 1, a)) / where(far, a, where(middle, a + 1, 1))
    eighths, square = where(far, 2, middle), -(t * t)
    series = polynomial(square, [1 / power for power in range(19 if x.trace.single else 41, 1, -2)])
    rest = fused(t * square, series, eighths * _REST_OF_AN_EIGHTH[x.trace.single])
    return with_sign(fused(eighths, math.pi / 4, t) + rest, x)


def cosh(x: Vector) -> Vector:
    half = exp(abs(x), halved=True)
    return half + 0.25 / half


def sinh(x: Vector) -> Vector:
    a = abs(x)
    half = exp(a, halved=True)
    return with_sign(where(a < 1, fused(a * (a * a), _series(a * a, 3), a), half - 0.25 / half), x)
