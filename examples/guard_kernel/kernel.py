"""A project's own kernel: a gated linear recurrence, with a backward pass written by hand."""

import numpy as np


def _states(x, h, gate):
    keep = 1 / (1 + np.exp(-gate))
    states = [h]
    for keep_t, x_t in zip(keep, x, strict=True):
        states.append(keep_t * states[-1] + (1 - keep_t) * x_t)
    return keep, np.stack(states)


def forward(x, h, gate):
    return _states(x, h, gate)[1][1:]


def backward(dy, x, h, gate):
    keep, states = _states(x, h, gate)
    dh = np.empty_like(x)
    carry = np.zeros_like(h)
    for t in reversed(range(len(x))):
        dh[t] = dy[t] + carry
        carry = dh[t] * keep[t]
    return {"x": dh * (1 - keep), "h": carry, "gate": dh * (states[:-1] - x) * keep * (1 - keep)}
