"""What generated kernels call: a row's product, and functions that Triton lacks or that would lose a NaN."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from triton.language.extra import libdevice

_jit: Callable[[Callable[..., Any]], Any] = triton.jit


@_jit
def positions(block: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    return tl.cast(block, tl.int64) * COUNT + tl.arange(0, COUNT)


@_jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    decay = libdevice.exp(-tl.abs(x))
    return tl.where(x < 0, decay, 1) / (1 + decay)


@_jit
def isnan(x: tl.tensor) -> tl.tensor:
    return x != x


@_jit
def sign(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, 1, tl.where(x < 0, -1, x))


@_jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where((a > b) | (a != a), a, b)


@_jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where((a < b) | (a != a), a, b)


@_jit
def square(x: tl.tensor) -> tl.tensor:
    return x * x


@_jit
def power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    base, exponent = tl.broadcast(base, exponent)
    return libdevice.pow(base, exponent)


@_jit
def row_sum(x: tl.tensor) -> tl.tensor:
    return tl.sum(x, 1, keep_dims=True)


@_jit
def row_max(x: tl.tensor) -> tl.tensor:
    return tl.max(x, 1, keep_dims=True) + row_sum(tl.where(x != x, x, 0))


@_jit
def row_min(x: tl.tensor) -> tl.tensor:
    return tl.min(x, 1, keep_dims=True) + row_sum(tl.where(x != x, x, 0))


@_jit
def store_columns(shares: tl.tensor, x: tl.tensor, column: tl.tensor, columns: tl.tensor) -> None:
    row = tl.program_id(0).to(tl.int64)
    tl.store(shares + row * columns + column, tl.sum(x, 0, keep_dims=True), column < columns)


@_jit
def store_sum(shares: tl.tensor, x: tl.tensor, block: tl.tensor, blocks: tl.tensor) -> None:
    tl.store(shares + tl.program_id(0).to(tl.int64) * blocks + block, tl.sum(tl.sum(x, 1), 0))


@_jit
def product(
    t: tl.tensor,
    x_at: tl.tensor,
    w_at: tl.tensor,
    y_at: tl.tensor,
    x_step: tl.tensor,
    x_row: tl.tensor,
    y_step: tl.tensor,
    y_row: tl.tensor,
    x_column: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    blocks: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One row of `y[t] = x[t] @ w`. The contiguous `w` is `depth` tiles down and `blocks` across."""
    x_at += tl.cast(t, tl.int64) * x_step + tl.program_id(0).to(tl.int64) * x_row
    y_at += tl.cast(t, tl.int64) * y_step + tl.program_id(0).to(tl.int64) * y_row
    for block in range(blocks):
        column = block * COLUMNS + tl.arange(0, COLUMNS)
        total = tl.full((ROWS, COLUMNS), 0, y_at.dtype.element_ty)
        for level in range(depth):
            row = level * ROWS + tl.arange(0, ROWS)
            inside = (row < rows)[:, None] & (column < columns)[None, :]
            w = tl.load(w_at + row[:, None] * columns + column[None, :], inside, 0)
            x = tl.load(x_at + row * x_column, row < rows, 0)
            total = tl.fma(w, tl.broadcast_to(x[:, None], w.shape), total)
        tl.store(y_at + column, tl.sum(total, 0), column < columns)
