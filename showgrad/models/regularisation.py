"""Penalties and noise that keep a model from overfitting."""

import showgrad as sg
from showgrad.models import entry
from showgrad.numeric.eager import Array


@entry(w="...", lambda_="")
def l2_weight_decay(w: Array, lambda_: Array) -> Array:
    """The L2 penalty, whose gradient shrinks each weight in proportion to its size."""
    L = lambda_ / 2 * sg.sum(w**2)
    return L
