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


@entry(p="N C: simplex", q="N C: positive simplex")
def cross_entropy(p: Array, q: Array) -> Array:
    """The cross-entropy of a predicted distribution q against the true one p, averaged over the batch."""
    L = -sg.sum(p * sg.log(q)) / len(p)
    return L


@entry(z="N C", y="N C: simplex")
def softmax_cross_entropy(z: Array, y: Array) -> Array:
    """The cross-entropy of softmax probabilities against soft labels, averaged over the batch."""
    p = sg.softmax(z)
    L = -sg.sum(y * sg.log(p)) / len(z)
    return L


@entry(p="N C: positive simplex", q="N C: positive simplex")
def kl_divergence(p: Array, q: Array) -> Array:
    """The relative entropy of the true distribution p to a predicted one q, averaged over the batch."""
    L = sg.sum(p * (sg.log(p) - sg.log(q))) / len(p)
    return L


@entry(p="N C: positive simplex")
def entropy(p: Array) -> Array:
    """The entropy of a distribution in nats, averaged over the batch."""
    L = -sg.sum(p * sg.log(p)) / len(p)
    return L
