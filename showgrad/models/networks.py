"""Feed-forward networks."""

import showgrad as sg
from showgrad.models import entry
from showgrad.numeric.eager import Array


@entry(x="B D", W_xh="D H", b_h="H", W_hq="H Q", b_q="Q")
def mlp(x: Array, W_xh: Array, b_h: Array, W_hq: Array, b_q: Array) -> Array:
    """A perceptron with one hidden layer of rectifiers and a linear output layer."""
    h = sg.relu(x @ W_xh + b_h)
    o = h @ W_hq + b_q
    return o
