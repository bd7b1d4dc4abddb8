"""The same work as an expert would write it for PyTorch and JAX: gates packed, input products hoisted.

Each function takes `ops`, which spells the few things that the two libraries spell differently.
"""

from functools import cache, partial
from types import SimpleNamespace


def lstm(ops, x, h, c, U, W, b):
    def step(state, u, W):
        h, c = state
        i, f, g, o = ops.split(u + h @ W, 4)
        c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
        return ops.sigmoid(o) * ops.tanh(c), c

    return ops.scan(step, (h, c), x @ U + b, W)


def gru(ops, x, h, U, W, W_hh, b):
    def step(state, u, W, W_hh):
        (h,), width = state, W.shape[1]
        r, z = ops.split(ops.sigmoid(u[:, :width] + h @ W), 2)
        return (z * h + (1 - z) * ops.tanh(u[:, width:] + (r * h) @ W_hh),)

    return ops.scan(step, (h,), x @ U + b, W, W_hh)


def peephole_lstm(ops, x, h, c, U, W, b, p_i, p_f, p_o):
    def step(state, u, W, p_i, p_f, p_o):
        h, c = state
        i, f, g, o = ops.split(u + h @ W, 4)
        c = ops.sigmoid(f + p_f * c) * c + ops.sigmoid(i + p_i * c) * ops.tanh(g)
        return ops.sigmoid(o + p_o * c) * ops.tanh(c), c

    return ops.scan(step, (h, c), x @ U + b, W, p_i, p_f, p_o)


def layer_norm_lstm(ops, x, h, c, U, W, b, g_x, g_h, g_c, b_c):
    def step(state, u, W, g_h, g_c, b_c):
        h, c = state
        i, f, g, o = ops.split(u + ops.layer_norm(h @ W, g_h, None), 4)
        c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
        return ops.sigmoid(o) * ops.tanh(ops.layer_norm(c, g_c, b_c)), c

    return ops.scan(step, (h, c), ops.layer_norm(x @ U, g_x, b), W, g_h, g_c, b_c)


def minimal_gated(ops, x, h, U, W_f, W_n, b):
    def step(state, u, W_f, W_n):
        (h,), (u_f, u_n) = state, ops.split(u, 2)
        f = ops.sigmoid(u_f + h @ W_f)
        return ((1 - f) * h + f * ops.tanh(u_n + (f * h) @ W_n),)

    return ops.scan(step, (h,), x @ U + b, W_f, W_n)


def multiplicative(ops, x, h, U, W, b, alpha):
    def step(state, u, W, b, alpha):
        (h,) = state
        v = h @ W
        z, n = ops.split(alpha * u * v + u + v + b, 2)
        return (h + ops.sigmoid(z) * (ops.tanh(n) - h),)

    return ops.scan(step, (h,), x @ U, W, b, alpha)


def cross_entropy(ops, z, y):
    return ops.cross_entropy(z, y)


def layer_norm(ops, x, g, b):
    return ops.layer_norm(x, g, b)


def silu(ops, x):
    return ops.silu(x)


def gelu(ops, x):
    return ops.gelu(x)


def tanh(ops, x):
    return ops.tanh(x)


def mlp(ops, x, y, W_1, b_1, W_2, b_2):
    return ops.cross_entropy(ops.relu(x @ W_1 + b_1) @ W_2 + b_2, y)


def attention(ops, q, k, v):
    return ops.softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5) @ v


def lenet(ops, x, y, K_1, b_1, K_2, b_2, W_3, b_3, W_4, b_4, W_5, b_5):
    first = ops.pool(ops.relu(ops.convolve(x, K_1, b_1, 2)))
    second = ops.pool(ops.relu(ops.convolve(first, K_2, b_2, 0)))
    third = ops.relu(second.reshape(len(x), -1) @ W_3 + b_3)
    return ops.cross_entropy(ops.relu(third @ W_4 + b_4) @ W_5 + b_5, y)


def torch_ops(compile_steps=False):
    """With `compile_steps`, torch.compile takes a loop's body: unrolling the loop takes minutes."""
    import torch
    import torch.nn.functional as F

    compiled = {}

    def scan(step, state, inputs, *weights):
        if compile_steps:
            if step.__code__ not in compiled:
                compiled[step.__code__] = torch.compile(step, dynamic=False)
            step = compiled[step.__code__]
        outputs = []
        for each in inputs.unbind():
            state = step(state, each, *weights)
            outputs.append(state[0])
        return torch.stack(outputs)

    return SimpleNamespace(
        **{name: getattr(F, name) for name in ("silu", "gelu", "relu", "cross_entropy")},
        sigmoid=torch.sigmoid,
        tanh=torch.tanh,
        scan=scan,
        split=lambda a, parts: a.chunk(parts, -1),
        softmax=lambda a: a.softmax(-1),
        layer_norm=lambda a, g, b: F.layer_norm(a, a.shape[-1:], g, b),
        convolve=lambda a, kernel, b, padding: F.conv2d(a, kernel, b, padding=padding),
        pool=lambda a: F.max_pool2d(a, 2),
    )


def jax_ops():
    import jax
    import jax.numpy as jnp

    def scan(step, state, inputs, *weights):
        def body(state, each):
            state = step(state, each, *weights)
            return state, state[0]

        return jax.lax.scan(body, state, inputs)[1]

    def layer_norm(a, g, b):
        scaled = g * jax.nn.standardize(a, epsilon=1e-5)
        return scaled if b is None else scaled + b

    def cross_entropy(z, y):
        return (jax.nn.logsumexp(z, -1) - jnp.take_along_axis(z, y[:, None], -1)[:, 0]).mean()

    def convolve(a, kernel, b, padding):
        return jax.lax.conv(a, kernel, (1, 1), "SAME" if padding else "VALID") + b[:, None, None]

    def pool(a):
        return jax.lax.reduce_window(a, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")

    return SimpleNamespace(
        **{name: getattr(jax.nn, name) for name in ("sigmoid", "silu", "relu", "softmax", "tanh")},
        **{each.__name__: each for each in (scan, layer_norm, cross_entropy, convolve, pool)},
        gelu=partial(jax.nn.gelu, approximate=False),
        split=lambda a, parts: jnp.split(a, parts, -1),
    )


@cache
def fused_in_torch():
    """Operators that PyTorch has for a whole workload: what nn.LSTM and nn.MultiheadAttention call."""
    import torch
    import torch.nn.functional as F

    def lstm(x, h, c, U, W, b):
        return torch.lstm(
            x, (h[None], c[None]), [U, W, b, torch.zeros_like(b)], True, 1, 0.0, True, False, False
        )[0]

    def attention(q, k, v):
        return F.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None])[:, 0]

    return {"lstm": lstm, "attention": attention}
