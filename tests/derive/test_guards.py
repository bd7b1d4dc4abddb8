"""Models at the very ends of their domains, where a small term or a zero decides the result."""

import numpy as np
import pytest
import torch

import showgrad as sg
from showgrad.derive import guards
from showgrad.numeric.kernel import BACKENDS


def cross_entropy(p, y, s):
    return -(y * torch.log(p + 1e-8) + (1 - y) * torch.log(1 - p + 1e-8)).mean()


def with_a_constant(p, y, s, eps=3e-12):
    return (y * torch.log(1 - p + eps)).sum()


def with_an_input(p, y, s):
    return (y * torch.log(1 - p + s) + 1 / (p - y + s)).sum()


def under_a_root(p, y, s):
    gap = 1 - p**2 + 1e-8
    return (y * gap.sqrt() + (p / (255 - 255 * p + 2.5e-5)).tanh()).sum()


def learnt_exponents(p, y, s):
    return (p ** (y + 1) + torch.relu(p - 0.75) ** (s + 3) + p ** (2 * y.detach())).sum()


def model_of(function):
    return sg.model(p="N", y="N", s="")(function)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "function", [cross_entropy, with_a_constant, with_an_input, under_a_root, learnt_exponents]
)
def test_matches_autograd_at_0_and_1(function, dtype, backend):
    values = [0, 0, 0.5, 1, 1], [0, 1, 0.25, 0, 1], 1e-9
    given = [torch.tensor(each, dtype=dtype, requires_grad=True) for each in values]
    expected = [loss := function(*given), *torch.autograd.grad(loss, given, materialize_grads=True)]
    value, gradients = sg.kernel(model_of(function), backend).value_and_grad(
        *(a.detach().numpy() for a in given)
    )
    for ours, theirs in zip([value, *gradients.values()], expected, strict=True):
        assert theirs.isfinite().all()
        np.testing.assert_allclose(ours, theirs.detach(), rtol=16 * torch.finfo(dtype).eps)


def test_a_kernel_that_loses_a_guard_fails_its_verdict(monkeypatch):
    assert sg.verify(model_of(cross_entropy), backend="numpy").ok
    monkeypatch.setattr(guards, "added_last", lambda part, scalars: part)
    assert sg.verify(model_of(cross_entropy), backend="numpy").status == "failed"


def test_a_report_shows_the_guard_apart():
    assert "10^{-8}" in sg.differentiate(sg.formula("log(1 - p + 1e-8)", p="n")).latex()


def entropy(x, z):
    p = x.softmax(0)
    return -(p * torch.log(p)).sum()


def jensen_shannon(x, z):
    p, q = x.softmax(0), z.softmax(0)
    m = (p + q) / 2
    return (p * torch.log(p / m) + q * (q.log() - m.log())).sum()


def guarded_softmax(x, z):
    e = torch.exp(z) * (x > -100)
    return (e / (e.sum() + 1e-9))[-1]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("function", "first"),
    [(entropy, [-np.inf, 0]), (jensen_shannon, [-np.inf, -900]), (guarded_softmax, [-np.inf, 3000])],
)
def test_a_masked_score_is_as_if_left_out(function, first, backend):
    kept = torch.tensor([[1, 2], [0, 0.3]], dtype=torch.float64, requires_grad=True)
    (loss := function(*kept)).backward()
    kernel = sg.kernel(sg.model(x="n", z="n")(function), backend)
    value, gradients = kernel.value_and_grad(*np.column_stack([first, kept.detach()]))
    np.testing.assert_allclose(value, loss.item())
    np.testing.assert_allclose([*gradients.values()], np.column_stack([[0, 0], kept.grad]), atol=1e-15)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "text",
    [
        "tanh(10000 * x) + 0.3 * x + y",
        "1e6 * tanh(20 * x) + x * 1.1 + y",
        "tanh(1e35 * x) + x + y",
        "tanh(1e4 * x) + tanh(x) + y",
        "tanh(50 * x) + 1e-5 * x * tanh(y)",
        "x - y + 1e-6 * x / y",
    ],
)
def test_a_small_term_survives_beside_large_ones_that_cancel(text, backend, accurate):
    accurate(text, 0.75, 0.75, backend, rtol=1e-6)
