"""Normalisation and attention."""

import showgrad as sg
from showgrad.models import entry
from showgrad.numeric.eager import Array


@entry(x="... D", gamma="D", beta="D")
def layer_norm(x: Array, gamma: Array, beta: Array, eps: float = 1e-5) -> Array:
    """Each example standardised across its features, then scaled and shifted."""
    y = sg.layer_norm(x, x.shape[-1:], gamma, beta, eps)
    return y


@entry(x="... D", gamma="D")
def rms_norm(x: Array, gamma: Array, eps: float = 1e-5) -> Array:
    """Each example divided by its root mean square, then scaled."""
    y = sg.rms_norm(x, x.shape[-1:], gamma, eps)
    return y


@entry(x="B D", gamma="D", beta="D")
def batch_norm(x: Array, gamma: Array, beta: Array, eps: float = 1e-5) -> Array:
    """Each feature standardised across the batch, as in training, then scaled and shifted."""
    mu = sg.mean(x, axis=0)
    sigma = sg.sqrt(sg.var(x, axis=0) + eps)
    x_hat = (x - mu) / sigma
    y = gamma * x_hat + beta
    return y


@entry(Q="B M D", K="B N D", V="B N E")
def attention(Q: Array, K: Array, V: Array) -> Array:
    """Scaled dot-product attention: each query averages the values, weighted by how their keys match it."""
    S = Q @ sg.swapaxes(K, -1, -2) / sg.sqrt(Q.shape[-1])
    A = sg.softmax(S)
    Y = A @ V
    return Y
