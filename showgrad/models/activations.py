"""Activation functions, applied element by element."""

import showgrad as sg
from showgrad.models import entry
from showgrad.numeric.eager import Array


@entry(x="...")
def sigmoid(x: Array) -> Array:
    """The logistic function, which squeezes the real line into (0, 1)."""
    y = sg.sigmoid(x)
    return y


@entry(x="...")
def tanh(x: Array) -> Array:
    """The hyperbolic tangent, which squeezes the real line into (−1, 1)."""
    y = sg.tanh(x)
    return y


@entry(x="...")
def relu(x: Array) -> Array:
    """The rectifier: the input where it is positive, and zero elsewhere."""
    y = sg.relu(x)
    return y


@entry(x="...")
def leaky_relu(x: Array, alpha: float = 0.01) -> Array:
    """A rectifier that keeps a small slope for negative inputs."""
    y = sg.leaky_relu(x, alpha)
    return y


@entry(x="...")
def softplus(x: Array) -> Array:
    """A smooth rectifier, whose slope is the sigmoid."""
    y = sg.softplus(x)
    return y


@entry(x="...")
def silu(x: Array) -> Array:
    """The input weighted by its own sigmoid, also called swish."""
    y = sg.silu(x)
    return y


@entry(x="...")
def gelu(x: Array, approximate: str = "none") -> Array:
    """The input weighted by the chance that a standard normal variable lies below it."""
    y = sg.gelu(x, approximate)
    return y


@entry(x="...")
def elu(x: Array, alpha: float = 1.0) -> Array:
    """The input where it is positive, and an exponential that levels off elsewhere."""
    y = sg.elu(x, alpha)
    return y
