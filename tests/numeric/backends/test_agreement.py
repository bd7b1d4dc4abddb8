"""Every back end against autograd, on models that differ in structure."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import showgrad as sg
from showgrad.numeric.backends.compiled.backend import CompiledBackend
from showgrad.numeric.backends.compiled.layout import Tuning
from showgrad.numeric.kernel import BACKENDS
from showgrad.numeric.threads import set_threads

MODELS = {}


def case(**shapes):
    def register(function):
        MODELS[function.__name__] = (function, shapes)
        return function

    return register


@case(x="T B D", h="B H", c="B H", U="D 4*H", W="H 4*H", b="4*H")
def chunked_lstm(x, h, c, U, W, b):
    hs = []
    for x_t in x:
        i, f, g, o = (x_t @ U + h @ W + b).chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        hs.append(h)
    return torch.stack(hs), h, c


@case(x="T B D", h="B H", U_z="D H", W_z="H H", U_r="D H", W_r="H H", U_n="D H", W_n="H H", b="H")
def separate_gates(x, h, U_z, W_z, U_r, W_r, U_n, W_n, b):
    hs = []
    for x_t in x:
        z = torch.sigmoid(x_t @ U_z + h @ W_z + b)
        r = torch.sigmoid(x_t @ U_r + h @ W_r)
        h = z * h + (1 - z) * torch.tanh(x_t @ U_n + (r * h) @ W_n)
        hs.append(h)
    return torch.stack(hs)


@case(x="T B H", h="B H", s="B H", W="H H")
def stale_and_unused_states(x, h, s, W):
    hs = []
    for x_t in x:
        hs.append(h)
        s = s * x_t
        h = torch.tanh(h @ W + x_t @ W.T + (h * h) @ W)
    return torch.stack(hs)


@case(x="T B T", h="B T", s="T B")
def delayed_state_outside_the_cycle(x, h, s):
    delayed, loss = torch.cat([s, s**2], 1).narrow(1, 1, s.shape[1]), 0.0
    for x_t in reversed(torch.log(1 + torch.exp(x))):
        loss = loss + torch.relu(delayed + 0.0123).sum()
        h = torch.tanh(torch.sin(torch.where(x_t > 0.0213, h, x_t * 0.5)) + 0.5 * h)
        delayed = torch.tanh(s + h.mean())
    return loss


@case(x="T B H", h="B H", W="H H")
def coupled_rows(x, h, W):
    for x_t in x:
        a = h @ W + x_t
        h = torch.tanh(a - a.mean(0))
    return h


@case(x="T B: index V", y="T B: index V", h="B H", E="V H", W="H H", Q="H V")
def loss_in_loop(x, y, h, E, W, Q):
    loss = 0
    for x_t, y_t in zip(x, y):  # noqa: B905
        h = torch.tanh(E[x_t] + h @ W)
        loss = loss + F.cross_entropy(h @ Q, y_t)
    return loss


@case(x="T D", h="H", U="H D", W="H H", V="H H", Q="D H")
def columns_both_ways(x, h, U, W, V, Q):
    hs = []
    for x_t in x:
        h = torch.tanh(U @ x_t + W @ h) * torch.sigmoid(V @ h)
        hs.append(h)
    ys = []
    for h_t in reversed(hs):
        h = torch.sin(h + h_t)
        ys.append(Q @ h)
    return torch.stack(ys)


@case(x="T B H", a="B H", b="B H", g="H", m="T B: mask")
def swapped_states(x, a, b, g, m):
    ys = []
    for x_t, m_t in zip(x, m):  # noqa: B905
        a, b = b, torch.where(m_t[:, None] > 0, torch.tanh(a * torch.sigmoid(g) + x_t), b)
        ys.append(a)
    return torch.stack(ys), a


@case(x="T B D", h="B H", U="D H", W="H H", g="H", b="H")
def normalised_cell(x, h, U, W, g, b):
    hs = []
    for x_t in x:
        h = torch.tanh(F.layer_norm(torch.cat([x_t, h], 1) @ torch.cat([U, W], 0), h.shape[-1:], g, b, 0.1))
        hs.append(h)
    return torch.stack(hs)


@case(x="T B H", memory="B S H", h="B H")
def attending_cell(x, memory, h):
    hs = []
    for x_t in x:
        weights = torch.softmax(torch.einsum("bsh,bh->bs", memory, h) / 4, -1)
        h = torch.tanh(x_t + torch.einsum("bs,bsh->bh", weights, memory))
        hs.append(h)
    return torch.stack(hs)


@case(q="B T D", k="B S D", v="B S H")
def attention(q, k, v):
    return torch.softmax(q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5, -1) @ v


@case(x="B D", g="D", b="D")
def batch_norm(x, g, b):
    return (x - x.mean(0)) / torch.sqrt(x.var(0, unbiased=False) + 0.1) * g + b


@case(X="B D", w="D", y="B", lam="")
def ridge(X, w, y, lam):
    return ((X @ w - y) ** 2).sum() + lam / 2 * (w**2).sum()


@case(z="B H", y="B: index H", weight="H: constant")
def weighted_loss(z, y, weight):
    return F.cross_entropy(z, y, torch.exp(weight), reduction="sum")


@case(x="... H", y="... H")
def leading_axes(x, y):
    return F.gelu(x) * torch.log_softmax(y, -1), torch.logsumexp(x, -1), x


@case(x="B D H")
def rearranged(x):
    flat = x.permute(2, 0, 1).flip(1).reshape(x.shape[2], -1)
    return flat.cumsum(1), x[:, 0, ::2].amax(1), x.min(1).values, x.cumsum(0).sum((0, 2)), F.pad(x, (1, 2))


@case(x="B 2 7 9", w="H 2 3 2", b="H", g="4 1 2 2")
def convolution(x, w, b, g):
    a = F.conv2d(x, w, b, stride=(1, 2), padding=(1, 2), dilation=(2, 1))
    return F.max_pool2d(a, 3, 2, 1).flatten(1), F.avg_pool2d(F.conv2d(x, g, groups=2), 2)


@case(x="T B 1 12", h="B 2 12", u="2 1 3", w="2 2 3")
def convolving_cell(x, h, u, w):
    for x_t in x:
        h = torch.tanh(F.conv1d(x_t, u, padding=1) + F.conv1d(h, w, padding=1))
    return h


@case(a="B", b="H", unused="D")
def outer_and_unused(a, b, unused):
    return torch.outer(a, b) + 1, torch.ones_like(b)


SIZES = [
    {"T": 1, "B": 1, "D": 1, "H": 1, "S": 1, "V": 1},
    {"T": 2, "B": 3, "D": 4, "H": 5, "S": 2, "V": 6},
    {"T": 7, "B": 13, "D": 9, "H": 35, "S": 11, "V": 17},
]


def sample(model, sizes, dtype):
    rng = np.random.default_rng(0)
    inputs = {}
    for name, spec in model.specs.items():
        words = model.shapes[name].partition(":")[0].replace("...", "T B").split()
        shape = [eval(word, dict(sizes)) for word in words]
        if spec.classes is not None:
            inputs[name] = rng.integers(sizes[spec.classes.name], size=shape)
        elif "mask" in spec.properties:
            inputs[name] = rng.random(shape) < 0.7
        else:
            scale = max(shape) ** -0.5 if name[0].isupper() else 1
            inputs[name] = np.asarray(scale * rng.standard_normal(shape), dtype)
    return inputs


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def check(name, backend, sizes, dtype):
    function, shapes = MODELS[name]
    model = sg.model(function, **shapes)
    kernel, rng = sg.kernel(model, backend), np.random.default_rng(1)
    for each in sizes:
        inputs = sample(model, each, dtype)
        tensors = {k: torch.tensor(a.astype(float) if a.dtype == dtype else a) for k, a in inputs.items()}
        wrt = {k: tensors[k].requires_grad_() for k in kernel.derivation.wrt}
        outputs = listed(function(**tensors))
        seeds = [np.asarray(rng.standard_normal(y.shape), dtype) for y in outputs]
        sum((y * torch.tensor(seed)).sum() for y, seed in zip(outputs, seeds, strict=True)).backward()
        expected = [y.detach() for y in outputs] + [
            0 * a.detach() if a.grad is None else a.grad for a in wrt.values()
        ]
        dy = tuple(seeds) if model.returns_tuple else seeds[0]
        value, pullback = kernel.vjp(**inputs)
        for y, gradients in (value, pullback(dy)), kernel.value_and_vjp(dy, **inputs), (kernel(**inputs), {}):
            for found, wanted in zip(listed(y) + list(gradients.values()), expected, strict=False):
                assert (found.shape, found.dtype) == (wanted.shape, dtype)
                tolerance = (1e-11 if dtype == np.float64 else 5e-5) * (1 + wanted.abs().max().item())
                np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", MODELS)
def test_matches_autograd(name, backend):
    check(name, backend, SIZES, np.float64)
    check(name, backend, SIZES[-1:], np.float32)


@pytest.mark.parametrize(("threads", "room"), [(1, 1), (3, 2000)])
@pytest.mark.parametrize("name", MODELS)
def test_matches_autograd_when_cut_into_parts_chunks_and_blocks(name, threads, room, monkeypatch):
    monkeypatch.setattr(CompiledBackend, "tuning", Tuning(1, room, room, 3, 0, 0))
    set_threads(threads)
    try:
        check(name, "compiled", SIZES[1:], np.float64)
    finally:
        set_threads(None)


@pytest.mark.parametrize("name", MODELS)
def test_the_torch_back_end_stays_on_its_inputs_device(name):
    function, shapes = MODELS[name]
    model = sg.model(function, **shapes)
    inputs = {key: torch.tensor(each).to("meta") for key, each in sample(model, SIZES[1], np.float32).items()}
    value, pullback = sg.kernel(model, "torch").vjp(**inputs)
    for each in (*listed(value), *pullback(value).values()):
        assert (each.device.type, each.dtype) == ("meta", torch.float32)
