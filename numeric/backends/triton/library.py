"""What a generated module calls: the launcher, and functions that Triton lacks or that would lose a NaN."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from showgrad.derive.errors import InputError

TILE = 1024
"""The elements that one program holds at a time."""
OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False}
"""Products and sums round one by one, and underflow is gradual, as on the CPU."""

_jit: Callable[[Callable[..., Any]], Any] = triton.jit


def launch(
    kernel: Any, shape: Sequence[int], *tensors: Tensor, sizes: Sequence[int] = (), reduces: bool = False
) -> None:
    """Run a kernel over `shape`, as rows of its last axis. To reduce a row, one program walks all of it."""
    rows, columns = math.prod(shape[:-1]), shape[-1]
    across = min(1 << (columns - 1).bit_length(), TILE)
    down = TILE // across
    grid = (-(-rows // down) * (1 if reduces else -(-columns // across)),)
    strided = [each for tensor in tensors for each in (tensor, *tensor.stride())]
    run(kernel, grid, [*strided, *sizes, *shape[1:-1], rows, columns, down, across])


def run(kernel: Any, grid: tuple[int], arguments: list[Any]) -> None:
    device = arguments[0].device
    if device.type == "cuda":
        with torch.cuda.device(device):  # Triton launches on the current device, wherever the tensors are.
            kernel[grid](*arguments, **OPTIONS)
    elif device.type == "cpu":
        from showgrad.numeric.backends.triton.interpreter import interpret

        interpret(kernel, grid, arguments)
    else:
        raise InputError(f"the triton back end does not run on {device}; use the torch back end")


@_jit
def positions(block: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    return block.to(tl.int64) * COUNT + tl.arange(0, COUNT)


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
