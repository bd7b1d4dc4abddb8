"""Solves and determinants for the interpreter, in each kind of number. What is undefined is NaN."""

import contextlib
import math

import numpy as np
import sympy

from showgrad.numeric.eager import Array
from showgrad.numeric.verification.arithmetic import Arithmetic, Floats, Symbols


def _eliminated(a: Array, b: Array) -> tuple[Array, Array]:
    """det A and A⁻¹ B by Gauss and Jordan, in mpmath's numbers. With no inverse, the second is None."""
    table, n, det = np.concatenate([a, b], 1), len(a), a[0, 0] ** 0
    for k in range(n):
        best = k + int(np.argmax(np.abs(table[k:, k])))
        table[[k, best]] = table[[best, k]]
        det *= table[k, k] if best == k else -table[k, k]
        if table[k, k] == 0:
            return det, None
        row = table[k] / table[k, k]
        table = table - np.outer(table[:, k], row)
        table[k] = row
    return det, table[:, n:]


def _expanded(a: Array) -> Array:
    """A determinant by cofactors, which keeps SymPy's expressions free of quotients."""
    return sympy.Add(*(a[0, j] * _cofactor(a, 0, j) for j in range(len(a)))) if len(a) else sympy.S.One


def _cofactor(a: Array, i: int, j: int) -> Array:
    return (-1) ** (i + j) * _expanded(np.delete(np.delete(a, i, 0), j, 1))


def _solved(numbers: Arithmetic, a: Array, b: Array) -> Array:
    if isinstance(numbers, Symbols):
        adjugate = np.array([[_cofactor(a, j, i) for j in range(len(a))] for i in range(len(a))], object)
        return adjugate @ b / _expanded(a)
    if not isinstance(numbers, Floats):
        return _eliminated(a, b)[1]
    with contextlib.suppress(np.linalg.LinAlgError):
        return np.linalg.solve(a, b)
    return None


def _as_factored(numbers: Arithmetic, a: Array) -> Array:
    """A matrix as rounding in its factors may leave it: the error of each entry is relative to its row."""
    if not isinstance(numbers, Floats):
        return a
    rows = np.broadcast_to(np.sqrt(np.mean(a * a, -1, keepdims=True)), a.shape)
    return numbers.rounded(a, a.shape[-1]) + np.nan_to_num(numbers.rounded(rows, a.shape[-1]) - rows)


def solve(numbers: Arithmetic, a: Array, b: Array) -> Array:
    """The X of A X = B, over equal leading axes."""
    a, b = _as_factored(numbers, a), numbers.rounded(b, a.shape[-1])
    x = np.empty(b.shape, numbers.dtype)
    for index in np.ndindex(a.shape[:-2]):
        found = _solved(numbers, a[index], b[index])
        x[index] = numbers.number(sympy.nan) if found is None else found
    return numbers.rounded(x, a.shape[-1])


def determinant(numbers: Arithmetic, a: Array, kind: str) -> Array:
    """A determinant of one of the kinds that a `Determinant` node has."""
    if isinstance(numbers, Floats):
        signs, logarithms = np.linalg.slogdet(_as_factored(numbers, a))
        logarithms = numbers.rounded(logarithms, a.shape[-1])
        return {
            "value": signs * np.exp(logarithms),
            "sign": signs,
            "log_abs": logarithms,
            "log": np.where(signs < 0, math.nan, logarithms),
        }[kind]
    values = np.empty(a.shape[:-2], object)
    for index in np.ndindex(values.shape):
        one = a[index]
        values[index] = _expanded(one) if isinstance(numbers, Symbols) else _eliminated(one, one[:, :0])[0]
    compared = numbers.comparable(values)
    signs = np.where(compared == compared, 1.0 * (compared > 0) - 1.0 * (compared < 0), math.nan)
    if kind in ("value", "sign"):
        return values if kind == "value" else numbers.array(signs)
    return numbers.function(sympy.log, values if kind == "log" else values * numbers.array(signs))
