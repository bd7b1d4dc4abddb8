"""Recurrent networks. Rows are examples, except in `rnn_linear`, which is written for one column."""

from showgrad import cross_entropy, mean, sigmoid, sqrt, stack, tanh, var
from showgrad.models import entry
from showgrad.numeric.eager import Array


def _gates(letters: str) -> dict[str, str]:
    """The shapes of each gate's input weights, state weights and bias."""
    shapes = {"W_x": "D H", "W_h": "H H", "b_": "H"}
    return {prefix + letter: shape for letter in letters for prefix, shape in shapes.items()}


@entry(x="T B D", h="B H", **_gates("h"))
def rnn(x: Array, h: Array, W_xh: Array, W_hh: Array, b_h: Array) -> Array:
    """The plain recurrent network, with a tanh activation."""
    hs = []
    for x_t in x:
        h = tanh(x_t @ W_xh + h @ W_hh + b_h)
        hs.append(h)
    return stack(hs)


@entry(x="T D", h="H", W_hx="H D", W_hh="H H", W_qh="Q H")
def rnn_linear(x: Array, h: Array, W_hx: Array, W_hh: Array, W_qh: Array) -> Array:
    """A recurrent network on column vectors, with no activation and a linear output layer."""
    os = []
    for x_t in x:
        h = W_hx @ x_t + W_hh @ h
        o = W_qh @ h
        os.append(o)
    return stack(os)


# fmt: off
@entry(x="T B D", h="B H", **_gates("rzh"))
def gru(
    x: Array, h: Array,
    W_xr: Array, W_hr: Array, b_r: Array,
    W_xz: Array, W_hz: Array, b_z: Array,
    W_xh: Array, W_hh: Array, b_h: Array,
) -> Array:
    """The gated recurrent unit, which resets the state before multiplying it."""
    hs = []
    for x_t in x:
        r = sigmoid(x_t @ W_xr + h @ W_hr + b_r)
        z = sigmoid(x_t @ W_xz + h @ W_hz + b_z)
        h_tilde = tanh(x_t @ W_xh + (r * h) @ W_hh + b_h)
        h = z * h + (1 - z) * h_tilde
        hs.append(h)
    return stack(hs)


@entry(x="T B D", h="B H", **_gates("rz"), W_xn="D H", W_hn="H H", b_xn="H", b_hn="H")
def gru_torch(
    x: Array, h: Array,
    W_xr: Array, W_hr: Array, b_r: Array,
    W_xz: Array, W_hz: Array, b_z: Array,
    W_xn: Array, W_hn: Array, b_xn: Array, b_hn: Array,
) -> Array:
    """The gated recurrent unit as torch.nn.GRU has it, which resets the state after multiplying it."""
    hs = []
    for x_t in x:
        r = sigmoid(x_t @ W_xr + h @ W_hr + b_r)
        z = sigmoid(x_t @ W_xz + h @ W_hz + b_z)
        m = h @ W_hn + b_hn
        n = tanh(x_t @ W_xn + b_xn + r * m)
        h = z * h + (1 - z) * n
        hs.append(h)
    return stack(hs)


@entry(x="T B D", h="B H", c="B H", **_gates("ifoc"))
def lstm(
    x: Array, h: Array, c: Array,
    W_xi: Array, W_hi: Array, b_i: Array,
    W_xf: Array, W_hf: Array, b_f: Array,
    W_xo: Array, W_ho: Array, b_o: Array,
    W_xc: Array, W_hc: Array, b_c: Array,
) -> Array:
    """Long short-term memory: a cell that input, forget and output gates write, keep and read."""
    hs = []
    for x_t in x:
        i = sigmoid(x_t @ W_xi + h @ W_hi + b_i)
        f = sigmoid(x_t @ W_xf + h @ W_hf + b_f)
        o = sigmoid(x_t @ W_xo + h @ W_ho + b_o)
        c_tilde = tanh(x_t @ W_xc + h @ W_hc + b_c)
        c = f * c + i * c_tilde
        h = o * tanh(c)
        hs.append(h)
    return stack(hs)


@entry(x="T B: index V", y="T B: index V", h="B H", W_xh="V H", W_hh="H H", b_h="H", W_hq="H V", b_q="V")
def rnn_language_model(
    x: Array, y: Array, h: Array,
    W_xh: Array, W_hh: Array, b_h: Array,
    W_hq: Array, b_q: Array,
) -> Array:
    """A recurrent network that reads tokens x and predicts the next ones y; the loss is in nats per token."""
    losses = []
    for x_t, y_t in zip(x, y, strict=True):
        h = tanh(W_xh[x_t] + h @ W_hh + b_h)
        o = h @ W_hq + b_q
        ell = cross_entropy(o, y_t)
        losses.append(ell)
    L = sum(losses) / len(x)
    return L


@entry(x="T B D", h="B H", c="B H", **_gates("ifoc"), p_i="H", p_f="H", p_o="H")
def lstm_peephole(
    x: Array, h: Array, c: Array,
    W_xi: Array, W_hi: Array, b_i: Array, p_i: Array,
    W_xf: Array, W_hf: Array, b_f: Array, p_f: Array,
    W_xo: Array, W_ho: Array, b_o: Array, p_o: Array,
    W_xc: Array, W_hc: Array, b_c: Array,
) -> Array:
    """An LSTM whose gates also see the cell: the old one for input and forgetting, the new one for output."""
    hs = []
    for x_t in x:
        i = sigmoid(x_t @ W_xi + h @ W_hi + p_i * c + b_i)
        f = sigmoid(x_t @ W_xf + h @ W_hf + p_f * c + b_f)
        c_tilde = tanh(x_t @ W_xc + h @ W_hc + b_c)
        c = f * c + i * c_tilde
        o = sigmoid(x_t @ W_xo + h @ W_ho + p_o * c + b_o)
        h = o * tanh(c)
        hs.append(h)
    return stack(hs)


@entry(x="T B D", h="B H", c="B H", **_gates("ifoc"), gamma="H", beta="H")
def lstm_layer_norm(
    x: Array, h: Array, c: Array,
    W_xi: Array, W_hi: Array, b_i: Array,
    W_xf: Array, W_hf: Array, b_f: Array,
    W_xo: Array, W_ho: Array, b_o: Array,
    W_xc: Array, W_hc: Array, b_c: Array,
    gamma: Array, beta: Array, eps: float = 1e-5,
) -> Array:
    """An LSTM that normalises its cell, across the units, before the output gate reads it."""
    hs = []
    for x_t in x:
        i = sigmoid(x_t @ W_xi + h @ W_hi + b_i)
        f = sigmoid(x_t @ W_xf + h @ W_hf + b_f)
        o = sigmoid(x_t @ W_xo + h @ W_ho + b_o)
        c_tilde = tanh(x_t @ W_xc + h @ W_hc + b_c)
        c = f * c + i * c_tilde
        mu = mean(c, axis=1, keepdims=True)
        s = sqrt(var(c, axis=1, keepdims=True) + eps)
        u = (c - mu) / s
        n = gamma * u + beta
        h = o * tanh(n)
        hs.append(h)
    return stack(hs)
# fmt: on
