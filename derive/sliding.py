"""Convolution and pooling, and what they are in terms of windows and products."""

from typing import Literal

import sympy

from showgrad.derive import build, indexing, sizes
from showgrad.derive.nodes import Convolution, Node, Pool, Sliding
from showgrad.derive.sizes import ZERO, Expr, Shape, Size


def _counts(x: Node, how: Sliding) -> Shape:
    lengths = x.shape[x.ndim - len(how.kernel) :]
    return tuple(
        sizes.window_count(length + before + after, *window)
        for length, (before, after), *window in zip(
            lengths, how.padding, how.kernel, how.stride, how.dilation, strict=True
        )
    )


def convolution(x: Node, weight: Node, how: Sliding, groups: Size) -> Node:
    if (channels := sizes.size(weight.shape[1] * groups)) != x.shape[1]:
        raise sizes.clash(x.shape[1], channels)
    shape, operands = (x.shape[0], weight.shape[0], *_counts(x, how)), (build.real(x), build.real(weight))
    return Convolution(shape, build.common_steps(operands), operands, "output", how, groups)


def transposed_convolution(y: Node, weight: Node, how: Sliding, groups: Size, extra: Shape) -> Node:
    """What a convolution passes back to its input, which is `extra` longer than its windows reach."""
    if weight.shape[0] != y.shape[1]:
        raise sizes.clash(y.shape[1], weight.shape[0])
    lengths = [
        sizes.size((count - 1) * stride + dilation * (size - 1) + 1 + more - before - after)
        for count, more, (before, after), size, stride, dilation in zip(
            y.shape[2:], extra, how.padding, how.kernel, how.stride, how.dilation, strict=True
        )
    ]
    shape = (y.shape[0], sizes.size(weight.shape[1] * groups), *lengths)
    operands = (build.real(y), build.real(weight))
    return Convolution(shape, build.common_steps(operands), operands, "input", how, groups)


def pool(op: Literal["max", "mean"], x: Node, how: Sliding) -> Node:
    return Pool((*x.shape[: x.ndim - len(how.kernel)], *_counts(x, how)), x.steps, (build.real(x),), op, how)


def _windows(x: Node, how: Sliding, fill: Expr) -> Node:
    axes = range(x.ndim - len(how.kernel), x.ndim)
    for axis, (before, after) in zip(axes, how.padding, strict=True):
        x = indexing.pad(x, axis, before, after, fill)
    for axis, *window in zip(axes, how.kernel, how.stride, how.dilation, strict=True):
        x = indexing.window(x, axis, *window)
    return x


def convolved(x: Node, weight: Node, how: Sliding, groups: Size) -> Node:
    """A convolution as one product of the input's windows with the weights."""
    places, offsets = "pq"[: len(how.kernel)], "uv"[: len(how.kernel)]
    shape, group = (x.shape[0], weight.shape[0], *_counts(x, how)), "g" * (groups != 1)
    if group:
        x = indexing.reshape(x, indexing.resized(x.shape, 1, groups, weight.shape[1]))
        weight = indexing.reshape(weight, indexing.resized(weight.shape, 0, groups, weight.shape[0] / groups))
    windows = _windows(x, how, ZERO)
    product = build.contract(
        windows, f"n{group}c{places}{offsets}", weight, f"{group}oc{offsets}", f"n{group}o{places}"
    )
    return indexing.reshape(product, shape)


def pooled(op: Literal["max", "mean"], x: Node, how: Sliding) -> Node:
    """Pooling as a reduction over each window."""
    windows = _windows(x, how, -sympy.oo if op == "max" else ZERO)
    if op == "mean":
        return build.reduce("mean", windows, range(x.ndim, windows.ndim))
    flat = indexing.reshape(windows, (*windows.shape[: x.ndim], sizes.product(how.kernel)))
    return build.reduce("first_max", flat, [x.ndim])
