"""The scalar functions that generated groups call, written on vectors. They keep NaN, and reach 0 and inf."""

import math
from collections.abc import Sequence

from llvmlite import ir

from showgrad.numeric.backends.compiled.emitter import INT32
from showgrad.numeric.backends.compiled.vectors import Operand, Trace, Vector, by_lane, by_lane_if
from showgrad.numeric.backends.numpy_helpers import ERF_SERIES, ERFC_SERIES

# Chebyshev fits, highest power first. This one is of (exp(r) - 1 - r) / r² for |r| ≤ log(2) / 2.
EXP_SERIES = (
    2.0914685161418067e-09, 2.5105214474751413e-08, 2.7557273647451087e-07, 2.7557255406285044e-06,
    2.480158732554432e-05, 0.00019841269874815834, 0.001388888888888375, 0.008333333333326136,
    0.04166666666666667, 0.1666666666666667, 0.5,
)  # fmt: skip
EXP_SERIES_SINGLE = (
    0.0013926181810489343,
    0.008363177629994445,
    0.041666554627878084,
    0.16666576998242924,
    0.5,
)
ERF_SERIES_SINGLE = (
    7.875875062685488e-05, -0.000801686428716587, 0.005189087423433974, -0.026854212010626412,
    0.11283594715160218, -0.37612626666720334, 0.12837916584835093,
)  # fmt: skip
ERFC_SERIES_SINGLE = (
    -0.00027359599926303436, -0.0007881207530374105, 0.0020017712255442632, 0.002576856516801767,
    -0.02379466453419944, 0.06829302905525306, -0.11927191933722657, 0.12964671485294685,
    -0.047562318168041816, -0.13562114905995368, 0.25300805813703753,
)  # fmt: skip


def _format(trace: Trace) -> tuple[int, int]:
    """The number of fraction bits, and the exponent's bias."""
    return (23, 127) if trace.single else (52, 1023)


def _log_2(trace: Trace) -> tuple[float, float]:
    """log 2 in two parts, the first short enough for its multiples to be exact."""
    return (
        (0.693359375, -2.1219444005469057e-4)
        if trace.single
        else (0.6931471803691238, 1.9082149292705877e-10)
    )


def where(condition: Vector, chosen: Operand, otherwise: Operand) -> Vector:
    trace = condition.trace
    return trace.apply("select", condition, trace.lift(chosen), trace.lift(otherwise))


def fused(a: Vector, b: Operand, c: Operand) -> Vector:
    return a.trace.apply("intrinsic", "fmuladd", a, a.trace.lift(b), a.trace.lift(c))


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = x.trace.lift(coefficients[0])
    for coefficient in coefficients[1:]:
        result = fused(result, x, coefficient)
    return result


def _at_most(x: Vector, limit: float) -> Vector:
    return where(x > limit, limit, x)


def _at_least(x: Vector, limit: float) -> Vector:
    return where(x < limit, limit, x)


def with_sign(size: Vector, x: Vector) -> Vector:
    return x.trace.apply("intrinsic", "copysign", size, x.trace.lift(x))


def _reduced(x: Vector, offset: int, correction: Vector | None = None) -> tuple[Vector, Vector]:
    """n and p such that exp(x + correction) = 2ⁿ (1 + p). The low bits of the first hold n + offset."""
    trace = x.trace
    rounder = 1.5 * 2.0 ** _format(trace)[0] + offset
    shifted = (
        fused(x, 1 / math.log(2), rounder)
        if correction is None
        else fused(x + correction, 1 / math.log(2), rounder)
    )
    n, (high, low) = shifted - rounder, _log_2(trace)
    r = fused(n, -high, x)
    r = fused(n, -low, r) if correction is None else r + fused(n, -low, correction)
    return shifted, fused(polynomial(r, EXP_SERIES_SINGLE if trace.single else EXP_SERIES), r * r, r)


def _power_of_two(biased: Vector) -> Vector:
    return biased.integer("shl", _format(biased.trace)[0]).as_real()


def exp(x: Vector, halved: bool = False) -> Vector:
    trace = x.trace
    limit = 105 if trace.single else 747
    shifted, p = _reduced(_at_most(_at_least(x, -limit), limit), 2 * _format(trace)[1] - halved)
    half = shifted.integer("lshr", 1)  # 2ⁿ itself may be out of range, so it comes in two factors.
    first = _power_of_two(half)
    return fused(first, p, first) * _power_of_two(shifted.integer("sub", half))


def _decay(x: Vector) -> tuple[Vector, Vector]:
    """s and p such that exp(-|x|) = s (1 + p)."""
    trace = x.trace
    shifted, p = _reduced(_at_least(-abs(x), -105 if trace.single else -747), _format(trace)[1] + 64)
    return _power_of_two(shifted) * 2.0**-64, p


def expm1(x: Vector) -> Vector:
    trace = x.trace
    shifted, p = _reduced(_at_most(_at_least(x, -40), 89 if trace.single else 710), _format(trace)[1] - 1)
    half = _power_of_two(shifted)
    return where(abs(x) < 1e-20, x, 2 * fused(half, p, half - 0.5))


def _odds(x: Vector) -> tuple[Vector, Vector]:
    """exp(-|x|) and σ(|x|)."""
    s, p = _decay(x)
    small = fused(s, p, s)
    return small, 1 / (1 + small)


def sigmoid_slope(x: Vector) -> Vector:
    small, large = _odds(x)
    return small * large * large


def sigmoid(x: Vector) -> Vector:
    small, large = _odds(x)
    if x.negative_of is not None:
        return where(x.negative_of < 0, large, small * large)
    return where(x < 0, small * large, large)


def tanh(x: Vector) -> Vector:
    s, p = _decay(2 * x)
    return with_sign(fused(s, p, s - 1) * _odds(2 * x)[1], x)


def log(x: Vector) -> Vector:
    trace = x.trace
    x, (fraction, bias), (high, low) = trace.lift(x), _format(trace), _log_2(trace)
    tiny = x < 2.0 ** (1 - bias)
    scaled = where(tiny, x * 2.0**fraction, x)
    exponent = scaled.integer("sub", trace.bits_of(math.sqrt(0.5))).integer("ashr", fraction)
    f = scaled.integer("sub", exponent.integer("shl", fraction)).as_real() - 1
    k = trace.lift(trace.apply("trunc", exponent, ir.VectorType(INT32, trace.width))) - where(
        tiny, fraction, 0
    )
    s, half_square = f / (2 + f), 0.5 * f * f  # log(1 + f) = 2 atanh(s)
    series = s * s * polynomial(s * s, [2 / (2 * n + 1) for n in range(4 if trace.single else 10, 0, -1)])
    result = fused(k, high, f - (half_square - fused(s, half_square + series, k * low)))
    return where(x > 0, where(x < math.inf, result, x), where(x == 0, -math.inf, math.nan))


def log1p(x: Vector) -> Vector:
    rounded = 1 + x
    return log(rounded) + where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)


def power(base: Vector, exponent: Vector) -> Vector:
    """In single precision, exp(y log x) is taken in double. Signs and infinities go to the C library."""
    if not base.trace.single:
        return by_lane("pow", base, exponent)
    x, y = base.converted("float64"), exponent.converted("float64")
    usual = where(exponent == 0, 1, exp(y * log(x)).converted("float32"))
    return by_lane_if((base.as_bits() < 0) | ~(abs(exponent) < math.inf), usual, "pow", base, exponent)


def _erfc_of_size(x: Vector, gaussian: Vector | None = None) -> Vector:
    trace = x.trace
    a = _at_most(abs(x), 10.5 if trace.single else 27.3)
    series = polynomial((a - 3) / (a + 3), ERFC_SERIES_SINGLE if trace.single else ERFC_SERIES)
    scaled = (1 + series) / fused(a, 2, 1)
    if gaussian is not None:
        return scaled * gaussian
    head = a.integer("and_", -(1 << (12 if trace.single else 27))).as_real()  # Its square is exact.
    shifted, p = _reduced(-(head * head), _format(trace)[1] + 64, (head - a) * (head + a))
    return fused(scaled, p, scaled) * (_power_of_two(shifted) * 2.0**-64)


def erfc(x: Vector, gaussian: Vector | None = None) -> Vector:
    """`gaussian` is exp(-x²). Its rounding error is like that of a product as the argument."""
    tail = _erfc_of_size(x, gaussian)
    return where(x < 0, 2 - tail, tail)


def erf(x: Vector) -> Vector:
    a = abs(x)
    near = fused(a, polynomial(a * a, ERF_SERIES_SINGLE if x.trace.single else ERF_SERIES), a)
    return with_sign(where(a < 1, near, 1 - _erfc_of_size(x)), x)


def _keeping_nan(result: Vector, a: Vector) -> Vector:
    return result.integer("or_", a != a).as_real()  # With every bit set, a float is NaN.


def maximum(a: Vector, b: Vector) -> Vector:
    return _keeping_nan(where(a > b, a, b), a)


def minimum(a: Vector, b: Vector) -> Vector:
    return _keeping_nan(where(a < b, a, b), a)


def sign(x: Vector) -> Vector:
    return where(x > 0, 1, where(x < 0, -1, x))


def isnan(x: Vector) -> Vector:
    return x != x


def sqrt(x: Vector) -> Vector:
    return x**0.5


def root(x: Vector) -> Vector:
    """A value that is known to be a square root."""
    x.has_reciprocal = x.scalar is not None
    return x


def position(value: Vector, best: Vector, place: Vector) -> Vector:
    """`place` where `value` is the best or NaN, and the largest integer elsewhere."""
    nowhere = place.trace.constant(2**63 - 1, place.value.type)
    return place.trace.apply("select", (value == best) | (value != value), place, nowhere)
