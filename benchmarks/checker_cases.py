"""Backward passes and derivations as people write them, with mistakes to plant and right rearrangements.

An edit is (old text, new text). A mistake also lists the kinds of slip that describe it.
"""

from dataclasses import dataclass, field

import showgrad as sg

C = sg.catalog
ACTIVATION, OFF, TERM, FACTOR = "activation derivative", "off by one", "dropped term", "dropped factor"
VALUE, GRADIENT, MEAN = "other value", "other gradient", "mean for sum"


@dataclass
class Work:
    model: sg.Model
    text: str
    mistakes: list = field(default_factory=list)
    rearrangements: list = field(default_factory=list)

    def edited(self, old, new):
        assert old in self.text, old
        return self.text.replace(old, new)


LSTM = """
def backward(dy, x, h, c, W_xi, W_hi, b_i, W_xf, W_hf, b_f, W_xo, W_ho, b_o, W_xc, W_hc, b_c):
    hs, cs, gates = [h], [c], []
    for x_t in x:
        a_f = x_t @ W_xf + hs[-1] @ W_hf + b_f
        i, f = sigmoid(x_t @ W_xi + hs[-1] @ W_hi + b_i), sigmoid(a_f)
        o, g = sigmoid(x_t @ W_xo + hs[-1] @ W_ho + b_o), np.tanh(x_t @ W_xc + hs[-1] @ W_hc + b_c)
        cs.append(f * cs[-1] + i * g)
        hs.append(o * np.tanh(cs[-1]))
        gates.append((i, f, o, g, a_f))
    W = {"i": (W_xi, W_hi), "f": (W_xf, W_hf), "o": (W_xo, W_ho), "c": (W_xc, W_hc)}
    grads = {name + k: 0 for k in W for name in ("W_x", "W_h", "b_")}
    dx, dh_next, dc_next = np.zeros_like(x), np.zeros_like(h), np.zeros_like(c)
    for t in reversed(range(len(x))):
        i, f, o, g, a_f = gates[t]
        dh = dy[t] + dh_next
        dc = dc_next + dh * o * (1 - np.tanh(cs[t + 1]) ** 2)
        da = {
            "i": dc * g * i * (1 - i),
            "f": dc * cs[t] * f * (1 - f),
            "o": dh * np.tanh(cs[t + 1]) * o * (1 - o),
            "c": dc * i * (1 - g**2),
        }
        for k in W:
            grads["W_x" + k] += x[t].T @ da[k]
            grads["W_h" + k] += hs[t].T @ da[k]
            grads["b_" + k] += da[k].sum(0)
        dx[t] = sum(da[k] @ W[k][0].T for k in W)
        dh_next = sum(da[k] @ W[k][1].T for k in W)
        dc_next = dc * f
    return {"x": dx, "h": dh_next, "c": dc_next, **grads}
"""
NO_CARRY = ("dh = dy[t] + dh_next\n        dc = dc_next + dh", "dh = dy[t]\n        dc = dh")

RNN = """
def backward(dy, x, h, W_xh, W_hh, b_h):
    hs = [h]
    for x_t in x:
        hs.append(np.tanh(x_t @ W_xh + hs[-1] @ W_hh + b_h))
    dx, dW_xh, dW_hh, db, carry = np.zeros_like(x), 0, 0, 0, 0
    for t in reversed(range(len(x))):
        dh = dy[t] + carry
        da = dh * (1 - hs[t + 1] ** 2)
        dx[t] = da @ W_xh.T
        dW_xh += x[t].T @ da
        dW_hh += hs[t].T @ da
        db += da.sum(0)
        carry = da @ W_hh.T
    return {"x": dx, "h": carry, "W_xh": dW_xh, "W_hh": dW_hh, "b_h": db}
"""

GRU = """
def backward(dy, x, h, W_xr, W_hr, b_r, W_xz, W_hz, b_z, W_xh, W_hh, b_h):
    saved = []
    for x_t in x:
        r, z = sigmoid(x_t @ W_xr + h @ W_hr + b_r), sigmoid(x_t @ W_xz + h @ W_hz + b_z)
        n = np.tanh(x_t @ W_xh + (r * h) @ W_hh + b_h)
        saved.append((h, r, z, n))
        h = z * h + (1 - z) * n
    g = dict.fromkeys(["W_xr", "W_hr", "b_r", "W_xz", "W_hz", "b_z", "W_xh", "W_hh", "b_h"], 0)
    dx, carry = np.zeros_like(x), 0
    for t in reversed(range(len(x))):
        prev, r, z, n = saved[t]
        dh = dy[t] + carry
        dn = dh * (1 - z) * (1 - n**2)
        dz = dh * (prev - n) * z * (1 - z)
        dr = (dn @ W_hh.T) * prev * r * (1 - r)
        for k, d, read in (("r", dr, prev), ("z", dz, prev), ("h", dn, r * prev)):
            g["W_x" + k] += x[t].T @ d
            g["W_h" + k] += read.T @ d
            g["b_" + k] += d.sum(0)
        dx[t] = dr @ W_xr.T + dz @ W_xz.T + dn @ W_xh.T
        carry = dh * z + (dn @ W_hh.T) * r + dz @ W_hz.T + dr @ W_hr.T
    return {"x": dx, "h": carry, **g}
"""

MLP = """
def backward(dy, x, W_xh, b_h, W_hq, b_q):
    a = x @ W_xh + b_h
    h = np.maximum(a, 0)
    dh = dy @ W_hq.T
    da = dh * (a > 0)
    return {"x": da @ W_xh.T, "W_xh": x.T @ da, "b_h": da.sum(0), "W_hq": h.T @ dy, "b_q": dy.sum(0)}
"""

BATCH_NORM = """
def backward(dy, x, gamma, beta):
    s = np.sqrt(x.var(0) + 1e-5)
    x_hat = (x - x.mean(0)) / s
    g = dy * gamma
    dx = (g - g.mean(0) - x_hat * (g * x_hat).mean(0)) / s
    return {"x": dx, "gamma": (dy * x_hat).sum(0), "beta": dy.sum(0)}
"""
CENTRED_LAST = (
    "dx = (g - g.mean(0) - x_hat * (g * x_hat).mean(0)) / s",
    "u = (g - x_hat * (g * x_hat).mean(0)) / s; dx = u - u.mean(0)",
)

SOFTMAX = """
def backward(dy, z):
    p = softmax(z)
    return {"z": p * (dy - (dy * p).sum(-1, keepdims=True))}
"""

CROSS_ENTROPY = """
def backward(dy, z, y):
    p = softmax(z)
    return {"z": dy * (p * y.sum(-1, keepdims=True) - y) / len(z), "y": -dy * np.log(p) / len(z)}
"""

ATTENTION = """
def backward(dy, Q, K, V):
    scale = Q.shape[-1] ** -0.5
    A = softmax(Q @ K.swapaxes(1, 2) * scale)
    dA = dy @ V.swapaxes(1, 2)
    dS = A * (dA - (dA * A).sum(-1, keepdims=True))
    return {"Q": scale * dS @ K, "K": scale * dS.swapaxes(1, 2) @ Q, "V": A.swapaxes(1, 2) @ dy}
"""

GELU = """
def backward(dy, x):
    k = (2 / np.pi) ** 0.5
    u = np.tanh(k * (x + 0.044715 * x**3))
    return {"x": dy * (0.5 * (1 + u) + 0.5 * x * (1 - u**2) * k * (1 + 3 * 0.044715 * x**2))}
"""
GELU_SLOPE = "(0.5 * (1 + u) + 0.5 * x * (1 - u**2) * k * (1 + 3 * 0.044715 * x**2))"
ERF_SLOPE = "(0.5 * (1 + erf(x / 2**0.5)) + x * np.exp(-x**2 / 2) / (2 * np.pi) ** 0.5)"
SIX_DIGITS = (
    "(0.5 * np.tanh(0.0356774 * x**3 + 0.797885 * x) + 0.5"
    " + (0.0535161 * x**3 + 0.398942 * x) / np.cosh(0.0356774 * x**3 + 0.797885 * x) ** 2)"
)

RIDGE = """
def backward(dy, X, w, y, lam):
    r = X @ w - y
    dw = 2 * X.T @ r + lam * w
    return {"X": dy * 2 * np.outer(r, w), "w": dy * dw, "y": -2 * dy * r, "lam": dy * (w @ w) / 2}
"""

ridge = sg.formula("sum((X @ w - y)**2) + lam / 2 * sum(w**2)", X="n d", w="d", y="n", lam="")
soft_labels = sg.formula("-sum(y * log(softmax(z))) / z.shape[0]", z="N C", y="N C")
quadratic = sg.formula("x @ A @ x + b @ x", x="n", A="n n", b="n")

# fmt: off
CODE = {
    "lstm": Work(C["lstm"], LSTM, [
        (*NO_CARRY, "carry"),
        ("dy[t] + dh_next", "dy[t]", "carry"),
        ("dc_next + dh * o", "dh * o", "carry"),
        ("f * (1 - f)", "sigmoid(f)", ACTIVATION),
        ("f * (1 - f)", "sigmoid(a_f)", ACTIVATION),
        ("f * (1 - f)", "sigmoid(f) * (1 - sigmoid(f))", ACTIVATION),
        (" * (1 - g**2)", "", ACTIVATION),
        (" * (1 - np.tanh(cs[t + 1]) ** 2)", "", ACTIVATION),
        ("(1 - np.tanh(cs[t + 1]) ** 2)", "(1 - cs[t + 1] ** 2)", ACTIVATION),
        ("(1 - g**2)", "g * (1 - g)", ACTIVATION),
        ("dc * cs[t] *", "dc * cs[t + 1] *", OFF),
        ("hs[t].T", "hs[t + 1].T", OFF),
        ("dc_next = dc * f", "dc_next = dc", FACTOR),
        ("dc_next = dc * f", "dc_next = dc * i", VALUE),
        ("W[k][1].T", "W[k][1]", "transpose"),
        ("da[k].sum(0)", "da[k].mean(0)", MEAN),
        ('"h": dh_next, "c": dc_next', '"h": dc_next, "c": dh_next', GRADIENT),
        ("dc * g * i", "dh * g * i", GRADIENT),
    ], [
        ("f * (1 - f)", "sigmoid(a_f) * sigmoid(-a_f)"),
        ("(1 - np.tanh(cs[t + 1]) ** 2)", "np.cosh(cs[t + 1]) ** -2.0"),
        ("dh * np.tanh(cs[t + 1]) * o * (1 - o)", "dh * hs[t + 1] * (1 - o)"),
        ("x[t].T @ da[k]", "np.einsum('bd,bh->dh', x[t], da[k])"),
    ]),
    "rnn": Work(C["rnn"], RNN, [
        (" * (1 - hs[t + 1] ** 2)", "", ACTIVATION),
        ("(1 - hs[t + 1] ** 2)", "(1 - hs[t] ** 2)", OFF),
        ("(1 - hs[t + 1] ** 2)", "(1 - hs[t + 1])", ACTIVATION),
        ("(1 - hs[t + 1] ** 2)", "(1 + hs[t + 1] ** 2)", "sign"),
        ("(1 - hs[t + 1] ** 2)", "(1 - np.tanh(hs[t + 1]) ** 2)", ACTIVATION),
        ("dy[t] + carry", "dy[t]", "carry"),
        ("hs[t].T", "hs[t + 1].T", OFF),
        ("x[t].T", "x[t - 1].T", OFF),
        ("da @ W_hh.T", "da @ W_hh", "transpose"),
        ("hs[t].T @ da", "da.T @ hs[t]", "transpose"),
        ("dW_hh +=", "dW_hh =", TERM),
        ("db += da.sum(0)", "db += dh.sum(0)", ACTIVATION, GRADIENT),
        ('"W_xh": dW_xh', '"W_xh": dW_xh / len(x)', MEAN),
        ('"W_xh": dW_xh', '"W_xh": dW_xh.T', "transpose"),
        ('"b_h": db', '"b_h": db * 1.000001', "factor"),
        ('"W_hh": dW_hh', '"W_hh": np.clip(dW_hh, -5, 5)'),
    ], [
        ("(1 - hs[t + 1] ** 2)", "(1 - hs[t + 1]) * (1 + hs[t + 1])"),
        ("hs[t].T @ da", "(da.T @ hs[t]).T"),
        ("da.sum(0)", "np.ones(len(da)) @ da"),
    ]),
    "gru": Work(C["gru"], GRU, [
        ("carry = dh * z + ", "carry = ", TERM),
        (" + dr @ W_hr.T", "", TERM),
        ("(dn @ W_hh.T) * r + ", "(dn @ W_hh.T) + ", FACTOR),
        ("(prev - n)", "(n - prev)", "sign"),
        ("(prev - n)", "prev", TERM),
        ("dh * (1 - z) * (1 - n", "dh * z * (1 - n", VALUE),
        ("dn, r * prev)", "dn, prev)", FACTOR),
        ("dz @ W_xz.T", "dz @ W_xr.T", VALUE),
        (" * r * (1 - r)", "", ACTIVATION),
    ], [
        ("dh * (1 - z) * (1 - n**2)", "(dh - dh * z) * (1 - n * n)"),
        ("dz @ W_hz.T + dr @ W_hr.T", "np.hstack([dz, dr]) @ np.hstack([W_hz, W_hr]).T"),
    ]),
    "mlp": Work(C["mlp"], MLP, [
        (" * (a > 0)", "", ACTIVATION),
        ("(a > 0)", "h", ACTIVATION),
        ("(a > 0)", "(dh > 0)"),
        ("dy.sum(0)", "dy.mean(0)", MEAN),
        ("da.sum(0)", "da", "shape"),
        ("da.sum(0)", "da.sum(0, keepdims=True)", "shape"),
        ("h.T @ dy", "a.T @ dy", VALUE),
        ("x.T @ da", "-x.T @ da", "sign"),
        ("x.T @ da", "x.T @ dh", ACTIVATION, GRADIENT),
        ("h.T @ dy", "1.0002 * h.T @ dy", "factor"),
    ], [("dh * (a > 0)", "np.where(h > 0, dh, 0)"), ("(a > 0)", "np.sign(h)")]),
    "batch_norm": Work(C["batch_norm"], BATCH_NORM, [
        ("g = dy * gamma", "g = dy", FACTOR),
        (" - g.mean(0)", "", TERM),
        (" - x_hat * (g * x_hat).mean(0)", "", TERM),
        ("g.mean(0) -", "g.sum(0) -", MEAN),
        ("(dy * x_hat)", "(dy * x)", VALUE),
        ("x.var(0) + 1e-5", "x.var(0) + 1e-6"),
    ], [
        CENTRED_LAST,
        ("(g - g.mean(0) - x_hat * (g * x_hat).mean(0)) / s",
         "(len(x) * g - g.sum(0) - x_hat * (g * x_hat).sum(0)) / (len(x) * s)"),
    ]),
    "softmax": Work(C["softmax"], SOFTMAX, [
        ("p * (dy - (dy * p).sum(-1, keepdims=True))", "dy * p * (1 - p)", "diagonal"),
        ("p * (dy - (dy * p).sum(-1, keepdims=True))", "np.zeros_like(z)", TERM),
        ("(dy - (dy * p).sum(-1, keepdims=True))", "dy", TERM),
        ("dy - (", "dy + (", "sign"),
        (".sum(-1, keep", ".mean(-1, keep", MEAN),
    ], [("p * (dy - (dy * p).sum(-1, keepdims=True))",
         "np.einsum('...i,...ij->...j', dy, p[..., None] * (np.eye(z.shape[-1]) - p[..., None, :]))")]),
    "cross_entropy": Work(soft_labels, CROSS_ENTROPY, [
        ("p * y.sum(-1, keepdims=True)", "p", "assumption"),
        ("- y) / len(z)", "- y)", MEAN),
        ('"z": dy * ', '"z": ', FACTOR),
        ("-dy * np.log", "dy * np.log", "sign"),
    ], [("np.log(p)", "(z - np.log(np.exp(z).sum(-1, keepdims=True)))")]),
    "attention": Work(C["attention"], ATTENTION, [
        ('"Q": scale * ', '"Q": ', "factor"),
        ("A * (dA - (dA * A).sum(-1, keepdims=True))", "A * (1 - A) * dA", "diagonal"),
        ("A * (dA - (dA * A).sum(-1, keepdims=True))", "dA", GRADIENT),
    ], [("(dA * A).sum(-1, keepdims=True)", "(dy * (A @ V)).sum(-1, keepdims=True)")]),
    "gelu": Work(C["gelu"].bind(approximate="tanh"), GELU, [
        (GELU_SLOPE, ERF_SLOPE, ACTIVATION),
        (GELU_SLOPE, SIX_DIGITS, "rounding"),
        ("3 * 0.044715", "0.044715", "factor"),
    ], [("(1 - u**2)", "(1 - u) * (1 + u)")]),
    "ridge": Work(ridge, RIDGE, [
        (" + lam * w", "", TERM),
        ("lam * w", "2 * lam * w", "factor"),
        ("2 * X.T @ r", "X.T @ r", "factor"),
        ("2 * X.T @ r", "2 * X.T @ r / len(y)", MEAN),
        ("-2 * dy * r", "2 * dy * r", "sign"),
    ], [("2 * X.T @ r + lam * w", "(2 * X.T @ X + lam * np.eye(len(w))) @ w - 2 * X.T @ y")]),
}

CLAIMS = {
    "lstm": Work(C["lstm"], """\
c[t] = f[t] * c[t-1] + i[t] * c_tilde[t]
dh[t] = dout[t] + da_i[t+1] @ W_hi.T + da_f[t+1] @ W_hf.T + da_o[t+1] @ W_ho.T + da_c_tilde[t+1] @ W_hc.T
dc[t] = dh[t] * o[t] * (1 - tanh(c[t])**2) + dc[t+1] * f[t+1]
do[t] = dh[t] * tanh(c[t])
df[t] = dc[t] * c[t-1]
da_f[t] = df[t] * f[t] * (1 - f[t])
dW_hf = sum_t(h[t-1].T @ da_f[t])
db_f = sum_t(sum(da_f[t], axis=0))
dc[0] = dc[1] * f[1]""", [
        ("dc[t+1] * f[t+1]", "dc[t+1] * f[t]", OFF),
        (" + dc[t+1] * f[t+1]", "", "carry"),
        (" * (1 - tanh(c[t])**2)", "", ACTIVATION),
        ("dh[t] * tanh(c[t])", "dh[t] * c[t]", VALUE, ACTIVATION),
        ("dc[t] * c[t-1]", "dc[t] * c[t]", OFF),
        ("f[t] * (1 - f[t])", "sigmoid(f[t])", ACTIVATION),
        (" + da_o[t+1] @ W_ho.T", "", TERM),
        ("W_hi.T", "W_hi", "transpose"),
        ("h[t-1].T @ da_f", "h[t-1].T @ da_i", GRADIENT),
        ("sum(da_f[t], axis=0)", "mean(da_f[t], axis=0)", MEAN),
        ("i[t] * c_tilde[t]", "o[t] * c_tilde[t]", VALUE),
    ], [
        ("f[t] * (1 - f[t])", "(f[t] - f[t]**2)"),
        ("dh[t] * tanh(c[t])", "dh[t] * h[t] / o[t]"),
        ("o[t] * (1 - tanh(c[t])**2)", "(o[t] - h[t] * tanh(c[t]))"),
        ("sum_t(sum(da_f[t], axis=0))", "sum_t(da_f[t]).sum(0)"),
    ]),
    "rnn": Work(C["rnn"], """\
delta[t] = (dout[t] + delta[t+1] @ W_hh.T) * (1 - h[t]**2)
dx[t] = delta[t] @ W_xh.T
dW_xh = sum_t(x[t].T @ delta[t])
dW_hh = sum_t(h[t-1].T @ delta[t])
db_h = sum_t(delta[t].sum(0))
dh = delta[1] @ W_hh.T""", [
        (" * (1 - h[t]**2)", "", ACTIVATION),
        ("delta[t+1] @ W_hh.T", "delta[t+1] @ W_hh", "transpose"),
        ("h[t-1].T", "h[t].T", OFF),
        ("delta[t] @ W_xh.T", "delta[t] @ W_xh", "transpose"),
        ("sum_t(x[t].T @ delta[t])", "sum_t(x[t].T @ delta[t]) / T", MEAN),
        ("delta[1] @", "delta[T] @", OFF),
    ], [
        ("(dout[t] + delta[t+1] @ W_hh.T)", "dh[t]"),
        ("sum_t(h[t-1].T @ delta[t])", "h.T @ delta[1] + sum_t(h[t].T @ delta[t+1], 1, T - 1)"),
        ("x[t].T @ delta[t]", "einsum('bd,bh->dh', x[t], delta[t])"),
    ]),
    "rnn_linear": Work(C["rnn_linear"], """\
dW_qh = sum_t(outer(dout[t], h[t]))
dh[T] = W_qh.T @ dout[T]
dh[t] = W_hh.T @ dh[t+1] + W_qh.T @ dout[t]
dW_hh = sum_t(outer(dh[t], h[t-1]))""", [
        ("outer(dh[t], h[t-1])", "outer(h[t-1], dh[t])", "transpose"),
        ("W_hh.T @ dh[t+1] + ", "", "carry"),
        ("W_qh.T @ dout[T]", "W_qh.T @ dout[1]", OFF),
        (" + W_qh.T @ dout[t]", "", TERM),
    ], [
        ("W_hh.T @ dh[t+1] + W_qh.T @ dout[t]",
         "sum_i(matrix_power(W_hh.T, T-i) @ W_qh.T @ dout[T+t-i], t, T)"),
        ("W_qh.T @ dout[T]", "dout[T] @ W_qh"),
    ]),
    "quadratic": Work(quadratic, "dx = (A + A.T) @ x + b\ndA = outer(x, x)\ndb = x", [
        ("(A + A.T)", "2 * A", "assumption"),
        ("(A + A.T)", "A", TERM),
        (" + b", " - b", "sign"),
        ("outer(x, x)", "2 * outer(x, x)", "factor"),
    ], [("(A + A.T) @ x", "A @ x + x @ A"), ("outer(x, x)", "x[:, None] * x")]),
    "cross_entropy": Work(C["softmax_cross_entropy"], "dp = -y / p / N\ndz = (p - y) / N\ndy = -log(p) / N", [
        ("(p - y) / N", "p - y", MEAN),
        ("(p - y)", "(y - p)", "sign"),
        ("-y / p / N", "-y * p / N", "operator"),
        ("(p - y) / N", "dp * p * (1 - p)", "diagonal"),
    ], [("(p - y) / N", "p * (dp - sum(dp * p, axis=1, keepdims=True))"), ("-log(p)", "log(1 / p)")]),
}
# fmt: on
