"""The losses of `torch.nn.functional`."""

from collections.abc import Callable

import sympy

from showgrad.derive import build, indexing, sizes
from showgrad.derive.errors import ShapeError
from showgrad.derive.nodes import Node
from showgrad.derive.reading.reductions import vector_norm
from showgrad.derive.reading.registry import spelled
from showgrad.derive.reading.values import Value, integer, known, named_axes, operand, require, tensor, truth
from showgrad.derive.scalars import Equal, Greater, Not, Where, absolute, clamp, softplus, times
from showgrad.derive.sizes import ONE, ZERO, Expr


def _reduced(losses: Node, reduction: Value, weights: Node | None = None) -> Node:
    """A mean divides by the number of losses, or by the sum of their `weights`."""
    require(reduction in ("mean", "sum", "none"), f"{reduction!r} is not a reduction; use mean, sum or none")
    everything = range(losses.ndim)
    if reduction == "none":
        return losses
    if reduction == "mean" and weights is not None:
        return build.divide(build.reduce("sum", losses, everything), build.reduce("sum", weights, everything))
    return build.reduce("mean" if reduction == "mean" else "sum", losses, everything)


def _compared(loss: Callable[..., Expr], x: Value, target: Value, reduction: Value, *options: Value) -> Node:
    losses = build.apply(
        loss, tensor(x), tensor(target), *(1 if each is None else operand(each) for each in options)
    )
    if losses.shape != tensor(x).shape or losses.shape != tensor(target).shape:
        raise ShapeError("the input and the target must have the same shape")
    return _reduced(losses, reduction)


@spelled("mse_loss", "sg F")
def mse_loss(x: Value, /, target: Value, *, reduction: Value = "mean") -> Node:
    return _compared(lambda a, b: (a - b) ** 2, x, target, reduction)


@spelled("l1_loss", "F")
def l1_loss(x: Value, /, target: Value, *, reduction: Value = "mean") -> Node:
    return _compared(lambda a, b: absolute(a - b), x, target, reduction)


def _huber(a: Expr, b: Expr, delta: Expr) -> Expr:
    return Where(Greater(delta, absolute(a - b)), (a - b) ** 2 / 2, times(delta, absolute(a - b) - delta / 2))


@spelled("huber_loss", "F")
def huber_loss(x: Value, /, target: Value, reduction: Value = "mean", delta: Value = 1) -> Node:
    require(known(delta) > 0, "delta must be positive")
    return _compared(_huber, x, target, reduction, delta)


@spelled("smooth_l1_loss", "F")
def smooth_l1_loss(x: Value, /, target: Value, *, reduction: Value = "mean", beta: Value = 1) -> Node:
    require(known(beta) >= 0, "beta must not be negative")
    if known(beta) == 0:
        return l1_loss(x, target, reduction=reduction)
    return _compared(lambda a, b, width: _huber(a, b, width) / width, x, target, reduction, beta)


@spelled("binary_cross_entropy", "F")
def binary_cross_entropy(
    x: Value, /, target: Value, weight: Value = None, *, reduction: Value = "mean"
) -> Node:
    """Like PyTorch's, it keeps each logarithm above -100."""

    def loss(p: Expr, y: Expr, w: Expr) -> Expr:
        floor = (sympy.Integer(-100), sympy.oo)
        return -w * (y * clamp(sympy.log(p), *floor) + (1 - y) * clamp(sympy.log(1 - p), *floor))

    return _compared(loss, x, target, reduction, weight)


@spelled("binary_cross_entropy_with_logits", "F")
def binary_cross_entropy_with_logits(
    x: Value, /, target: Value, weight: Value = None, *, reduction: Value = "mean", pos_weight: Value = None
) -> Node:
    def loss(z: Expr, y: Expr, w: Expr, positive: Expr) -> Expr:
        return times(w, positive * y * softplus(-z) + (1 - y) * softplus(z))

    return _compared(loss, x, target, reduction, weight, pos_weight)


@spelled("kl_div", "F")
def kl_div(x: Value, /, target: Value, *, reduction: Value = "mean", log_target: Value = False) -> Node:
    def loss(log_q: Expr, p: Expr) -> Expr:
        return sympy.exp(p) * (p - log_q) if truth(log_target) else p * (sympy.log(p) - log_q)

    if reduction != "batchmean":
        return _compared(loss, x, target, reduction)
    return build.divide(_compared(loss, x, target, "sum"), (*named_axes(tensor(x)).shape, ONE)[0])


@spelled("soft_margin_loss", "F")
def soft_margin_loss(x: Value, /, target: Value, *, reduction: Value = "mean") -> Node:
    return _compared(lambda z, y: softplus(-y * z), x, target, reduction)


@spelled("poisson_nll_loss", "F")
def poisson_nll_loss(
    x: Value,
    /,
    target: Value,
    log_input: Value = True,
    *,
    eps: Value = ONE / 10**8,
    reduction: Value = "mean",
) -> Node:
    def loss(u: Expr, y: Expr, guard: Expr) -> Expr:
        return sympy.exp(u) - y * u if truth(log_input) else u - y * sympy.log(u + guard)

    return _compared(loss, x, target, reduction, eps)


def _hinge(x: Expr) -> Expr:
    return clamp(x, ZERO, sympy.oo)


@spelled("margin_ranking_loss", "F")
def margin_ranking_loss(
    a: Value, b: Value, /, target: Value, margin: Value = 0, *, reduction: Value = "mean"
) -> Node:
    return _compared(lambda u, v, y, least: _hinge(least - y * (u - v)), a, b, reduction, target, margin)


@spelled("pairwise_distance", "F")
def pairwise_distance(
    a: Value, b: Value, /, p: Value = 2, eps: Value = ONE / 10**6, keepdim: Value = False
) -> Node:
    return vector_norm(build.add(build.subtract(tensor(a), tensor(b)), operand(eps)), p, -1, keepdim)


@spelled("triplet_margin_loss", "F")
def triplet_margin_loss(
    anchor: Value,
    positive: Value,
    negative: Value,
    margin: Value = 1,
    p: Value = 2,
    *,
    reduction: Value = "mean",
) -> Node:
    near, far = (pairwise_distance(anchor, each, p) for each in (positive, negative))
    return _compared(lambda a, b, least: _hinge(least + a - b), near, far, reduction, margin)


def _classes_last(x: Value) -> Node:
    x = named_axes(named_axes(tensor(x)), 1)
    return indexing.move_axis(x, min(1, x.ndim - 1), x.ndim - 1)


def _weighted(log_p: Node, weight: Value) -> Node:
    if weight is not None and tensor(weight).shape != log_p.shape[-1:]:
        raise ShapeError("there must be one weight for each class")
    return log_p if weight is None else build.multiply(weight, log_p)


def _by_index(
    log_p: Node, index: Node, weight: Value, ignored: Value, reduction: Value, smoothing: Expr
) -> Node:
    last, skip = log_p.ndim - 1, None if ignored is None else integer(ignored)
    if index.shape != log_p.shape[:last]:
        raise ShapeError(f"the target must have shape {sizes.shape_text(log_p.shape[:last])}")
    counted = None if skip is None else build.apply(lambda y: Not(Equal(y, skip)), index)
    shares = counted if weight is None else indexing.gather(tensor(weight), index, 0, skip)
    losses = build.multiply(-1, indexing.gather(log_p, index, last, skip))
    everywhere = build.reduce("mean", _weighted(log_p, weight), [last])
    if weight is not None:
        losses = build.multiply(shares, losses)
    if smoothing != 0:
        uniform = (
            everywhere if counted is None else build.apply(lambda c, u: Where(c, u, 0), counted, everywhere)
        )
        losses = build.subtract(build.multiply(1 - smoothing, losses), build.multiply(smoothing, uniform))
    return _reduced(losses, reduction, shares)


@spelled("nll_loss", "F")
def nll_loss(
    x: Value, /, target: Value, weight: Value = None, *, ignore_index: Value = None, reduction: Value = "mean"
) -> Node:
    return _by_index(_classes_last(x), tensor(target), weight, ignore_index, reduction, ZERO)


@spelled("cross_entropy", "sg F")
def cross_entropy(
    x: Value,
    /,
    target: Value,
    weight: Value = None,
    *,
    ignore_index: Value = None,
    reduction: Value = "mean",
    label_smoothing: Value = 0,
) -> Node:
    require(0 <= known(label_smoothing) <= 1, "label_smoothing must be between 0 and 1")
    smoothing: Expr = operand(label_smoothing) if known(label_smoothing) else ZERO
    logits, target = _classes_last(x), tensor(target)
    log_p = build.softmax(logits, [logits.ndim - 1], log=True)
    if target.classes is not None:
        return _by_index(log_p, target, weight, ignore_index, reduction, smoothing)
    if target.shape != tensor(x).shape:
        raise ShapeError('the target must have the input\'s shape, or be declared like "N: index C"')
    require(
        ignore_index is None or integer(ignore_index) < 0, "ignore_index needs class indices as the target"
    )
    labels = build.add(build.multiply(1 - smoothing, _classes_last(target)), smoothing / logits.shape[-1])
    scores = build.reduce("sum", build.multiply(labels, _weighted(log_p, weight)), [logits.ndim - 1])
    return _reduced(build.multiply(-1, scores), reduction)
