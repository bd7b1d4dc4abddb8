"""Penalties and noise that keep a model from overfitting."""

import showgrad as sg
from showgrad.models import entry
from showgrad.numeric.eager import Array


@entry(w="...", lambda_="")
def l1_penalty(w: Array, lambda_: Array) -> Array:
    """The L1 penalty, whose gradient pulls each weight towards zero by the same amount."""
    L = lambda_ * sg.sum(sg.abs(w))
    return L


@entry(w="...", lambda_="")
def l2_weight_decay(w: Array, lambda_: Array) -> Array:
    """The L2 penalty, whose gradient shrinks each weight in proportion to its size."""
    L = lambda_ / 2 * sg.sum(w**2)
    return L


@entry(x="...", mask="...: mask")
def dropout(x: Array, mask: Array, p: float = 0.5) -> Array:
    """Inverted dropout: units whose mask is 0, each with probability p, are dropped; the rest scale up."""
    y = mask * x / (1 - p)
    return y
