"""An LSTM as a person would tune it in NumPy: gates packed, products hoisted, and results written in place.

It is the numpy back end's yardstick. Its slopes, such as σ (1 − σ), are the cheap ones that lose their tails.
"""

import numpy as np


def lstm(seed, x, h, c, U, W, b):
    (steps, rows, _), width = x.shape, h.shape[1]
    gates = (x.reshape(steps * rows, -1) @ U + b).reshape(steps, rows, -1)
    i, f, g, o = np.split(gates, 4, 2)
    hs, cs, tanh_c = (np.empty((steps + extra, rows, width), x.dtype) for extra in (1, 1, 0))
    hs[0], cs[0] = h, c
    for t in range(steps):
        a = gates[t]
        a += hs[t] @ W
        candidate = np.tanh(g[t])
        np.divide(1, 1 + np.exp(-a), out=a)
        g[t] = candidate
        cs[t + 1] = f[t] * cs[t] + i[t] * candidate
        hs[t + 1] = o[t] * np.tanh(cs[t + 1], out=tanh_c[t])

    slopes = g * i * (1 - i), cs[:-1] * f * (1 - f), i * (1 - g * g), tanh_c * o * (1 - o)
    to_cell, deltas = o * (1 - tanh_c * tanh_c), np.empty_like(gates)
    parts, dh, dc = np.split(deltas, 4, 2), 0, 0
    for t in reversed(range(steps)):
        dh = dh + seed[t]
        dc = dc + dh * to_cell[t]
        for incoming, slope, part in zip((dc, dc, dc, dh), slopes, parts, strict=True):
            np.multiply(incoming, slope[t], out=part[t])
        dh, dc = deltas[t] @ W.T, dc * f[t]
    deltas = deltas.reshape(steps * rows, -1)
    return hs[1:], {
        "x": (deltas @ U.T).reshape(x.shape),
        "h": dh,
        "c": dc,
        "U": x.reshape(steps * rows, -1).T @ deltas,
        "W": hs[:-1].reshape(steps * rows, -1).T @ deltas,
        "b": deltas.sum(0),
    }
