"""The Numba functions that factor, solve and take determinants. `factoring` describes their memory.

A is scaled by powers of two to S = R A C, and stored row by row. LAPACK reads columns, so what is factored
is Sᵀ. Small matrices are done in plain loops, in LAPACK's format: a `lapack` address of 0 asks for those.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from showgrad.numeric.backends.compiled.factoring import ARGUMENT_BYTES, PROBES
from showgrad.numeric.backends.compiled.factors import HEADER
from showgrad.numeric.backends.compiled.pointers import WORDS, Words, call, compiled, standalone, words

_VALUE, _SIGN, _LOG, _SINGULAR = range(len(HEADER))
_SCALES = 8 * len(HEADER)
_BIAS, _MANTISSA_BITS, _NOT_FINITE = 1023, 52, 2047
_MARGIN = 30.0
"""How far the probes may underestimate the norm of an inverse."""


def _pointers_to(kind: Any) -> Any:
    def typed(context: Any, address: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(types.int64), write

    return intrinsic(typed)


doubles, integers = _pointers_to(types.float64), _pointers_to(types.int32)


@compiled
def _exponent(x: float) -> int:
    """The exponent's bits. Unlike maxima of floats, maxima of these vectorise and keep NaN."""
    return (np.float64(x).view(np.int64) >> _MANTISSA_BITS) & _NOT_FINITE  # type: ignore[return-value]


@compiled
def _two_to(exponent: int) -> float:
    bits = (min(max(exponent, 1 - _BIAS), _BIAS) + _BIAS) << _MANTISSA_BITS
    return np.int64(bits).view(np.float64)


@cache
def _routines(dtype: str) -> dict[str, Any]:
    reals, size = _pointers_to(getattr(types, dtype)), np.dtype(dtype).itemsize
    limit = 1 / float(np.finfo(dtype).eps)

    @compiled
    def parts(factors: int, n: int) -> tuple[int, int, int, int]:
        """Where R, C, the pivots and the matrix lie."""
        rows = factors + _SCALES
        return rows, rows + 8 * n, rows + 16 * n, rows + 24 * n

    @compiled
    def scale(source: int, row_step: int, step: int, factors: int, n: int) -> bool:
        """Store S, R and C. False if an entry is not finite."""
        at = parts(factors, n)
        a, rows, columns, tops = reals(source), doubles(at[0]), doubles(at[1]), words(at[2])
        for j in range(n):
            tops[j] = 0
        for i in range(n):
            row, top = reals(at[3] + size * n * i), 0
            for j in range(n):
                row[j] = a[i * row_step + j * step]
            for j in range(n):
                top = max(top, _exponent(row[j]))
            if top == _NOT_FINITE:
                return False
            rows[i] = factor = _two_to(_BIAS - top)
            for j in range(n):
                tops[j] = max(tops[j], _exponent(row[j] * factor))
        for j in range(n):
            columns[j] = _two_to(_BIAS - tops[j])
        for i in range(n):
            row, factor = reals(at[3] + size * n * i), rows[i]
            for j in range(n):
                row[j] = row[j] * factor * columns[j]
        return True

    @compiled
    def eliminate(factors: int, n: int, work: int, lapack: int) -> None:
        at = parts(factors, n)
        if lapack:
            integers(work)[0] = n
            call(lapack, (work, work, at[3], work, at[2], work + 4))
            return
        pivots, lu = integers(at[2]), reals(at[3])
        for k in range(n):
            best = k
            for i in range(k + 1, n):
                best = i if abs(lu[k * n + i]) > abs(lu[k * n + best]) else best
            pivots[k] = best + 1
            for j in range(n):
                lu[j * n + k], lu[j * n + best] = lu[j * n + best], lu[j * n + k]
            pivot = lu[k * n + k]
            if pivot != 0:
                for i in range(k + 1, n):
                    lu[k * n + i] /= pivot
                for j in range(k + 1, n):
                    above = lu[j * n + k]
                    for i in range(k + 1, n):
                        lu[j * n + i] -= lu[k * n + i] * above

    @compiled
    def substitute(factors: int, n: int, count: int, transposed: int, work: int, lapack: int) -> None:
        """Solve with S or Sᵀ, in place, for the `count` vectors that follow the arguments in `work`."""
        at = parts(factors, n)
        if lapack:
            given = integers(work)
            given[0], given[1], given[2] = n, count, (ord("N") if transposed else ord("T")) * 0x01010101
            call(
                lapack, (work + 8, work, work + 4, at[3], work, at[2], work + ARGUMENT_BYTES, work, work + 12)
            )
            return
        pivots, lu = integers(at[2]), reals(at[3])
        down, across = (1, n) if transposed else (n, 1)
        for column in range(count):
            x = reals(work + ARGUMENT_BYTES + size * n * column)
            for i in range(n if transposed else 0):
                x[i], x[pivots[i] - 1] = x[pivots[i] - 1], x[i]
            for i in range(n):
                rest = x[i]
                for j in range(i):
                    rest -= lu[i * down + j * across] * x[j]
                x[i] = rest if transposed else rest / lu[i * n + i]
            for i in range(n - 1, -1, -1):
                rest = x[i]
                for j in range(i + 1, n):
                    rest -= lu[i * down + j * across] * x[j]
                x[i] = rest / lu[i * n + i] if transposed else rest
            for i in range(-1 if transposed else n - 1, -1, -1):
                x[i], x[pivots[i] - 1] = x[pivots[i] - 1], x[i]

    @compiled
    def determinants(factors: int, n: int) -> None:
        """The product of the pivots, with its exponent kept apart so that it cannot overflow."""
        at, header = parts(factors, n), doubles(factors)
        product, exponent = 1.0, 0
        for i in range(n):
            product *= reals(at[3])[i * n + i] * (1 if integers(at[2])[i] == i + 1 else -1)
            shift = _exponent(product) - _BIAS
            product *= _two_to(-shift)
            exponent += shift + 2 * _BIAS - _exponent(doubles(at[0])[i]) - _exponent(doubles(at[1])[i])
        header[_VALUE] = product * _two_to(exponent // 2) * _two_to(exponent - exponent // 2)
        header[_SIGN] = (product > 0) - (product < 0)
        header[_LOG] = math.log(abs(product)) + exponent * math.log(2)

    @compiled
    def is_doubtful(factors: int, n: int, work: int, lapack: int) -> bool:
        """Whether ‖S‖ ‖S⁻¹‖ may reach the limit. No entry of S is beyond 2."""
        x, state, squares = reals(work + ARGUMENT_BYTES), 1, 0.0
        for i in range(PROBES * n):
            state = state * 48271 % 0x7FFFFFFF
            x[i] = state / 2**29 - 2
        substitute(factors, n, PROBES, 0, work, lapack)
        for i in range(PROBES * n):
            squares += x[i] * x[i]
        return not (_MARGIN * n) ** 2 * squares < PROBES * limit * limit

    @compiled
    def is_singular(source: int, p: Words, factors: int, work: int) -> bool:
        n, row_step, step, lapack = p[0], p[1], p[2], p[5]
        if n > PROBES and not is_doubtful(factors, n, work, lapack):
            return False
        at, x, total = parts(factors, n), reals(work + ARGUMENT_BYTES), 0.0
        for i in range(n * n):
            x[i] = 0
        for i in range(n):
            x[i * n + i] = 1
        substitute(factors, n, n, 0, work, lapack)
        for i in range(n):
            for j in range(n):
                entry = reals(source)[i * row_step + j * step] * doubles(at[0])[i] * doubles(at[1])[j]
                total += abs(entry * x[i * n + j])
        return not total < limit

    def factor(addresses: Words, p: Words) -> None:
        """Operands: A, its factors, work. Parameters: n, A's steps, whether it is inverted, getrf, getrs."""
        source, factors, work, n = addresses[0], addresses[1], addresses[2], p[0]
        header = doubles(factors)
        if not scale(source, p[1], p[2], factors, n):
            header[_VALUE] = header[_SIGN] = header[_LOG] = header[_SINGULAR] = math.nan
            return
        eliminate(factors, n, work, p[4])
        determinants(factors, n)
        header[_SINGULAR] = p[3] != 0 and (header[_SIGN] == 0 or is_singular(source, p, factors, work))

    def solve(addresses: Words, p: Words) -> None:
        """Operands: factors, B, X, work, status. Parameters: n, k, B's and X's steps, transposed, getrs."""
        factors, b, x, work = addresses[0], reals(addresses[1]), reals(addresses[2]), addresses[3]
        n, count, transposed, singular = p[0], p[1], p[6], doubles(factors)[_SINGULAR]
        b_row, b_step, x_row, x_step = p[2], p[3], p[4], p[5]
        at, y = parts(factors, n), reals(work + ARGUMENT_BYTES)
        before, after = doubles(at[1] if transposed else at[0]), doubles(at[0] if transposed else at[1])
        if singular == 1:
            words(addresses[4])[0] = 1
        if singular == 0:
            for i in range(n):
                for j in range(count):
                    y[j * n + i] = b[i * b_row + j * b_step] * before[i]
            substitute(factors, n, count, transposed, work, p[7])
        for i in range(n):
            for j in range(count):
                x[i * x_row + j * x_step] = y[j * n + i] * after[i] if singular == 0 else math.nan

    def determinant(addresses: Words, p: Words) -> None:
        """Operands: factors, result. Parameter: a position in the header."""
        reals(addresses[1])[0] = doubles(addresses[0])[p[0]]

    return {"factor": factor, "solve": solve, "determinant": determinant}


def intermediate_code(name: str, dtype: str) -> str:
    """The LLVM IR of `factor`, `solve` or `determinant`."""
    return standalone(_routines(dtype)[name], types.void(WORDS, WORDS))
