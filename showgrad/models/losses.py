"""Softmax and loss functions."""

import showgrad as sg
from showgrad.models import entry
from showgrad.numeric.eager import Array


@entry(z="... C")
def softmax(z: Array) -> Array:
    """Scores turned into probabilities along the last axis."""
    p = sg.softmax(z)
    return p


@entry(y_hat="...", y="...")
def mse(y_hat: Array, y: Array) -> Array:
    """The mean squared error of predictions against targets."""
    L = sg.mean((y_hat - y) ** 2)
    return L


@entry(z="N C", y="N C: simplex")
def softmax_cross_entropy(z: Array, y: Array) -> Array:
    """The cross-entropy of softmax probabilities against soft labels, averaged over the batch."""
    p = sg.softmax(z)
    L = -sg.sum(y * sg.log(p)) / len(z)
    return L
