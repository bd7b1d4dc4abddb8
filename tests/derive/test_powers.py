"""Powers of products whose factors are far from 1, as lengths in metres and concentrations in moles are."""

import numpy as np
import pytest
import torch

import showgrad as sg
from showgrad.numeric.kernel import BACKENDS


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("text", "x", "y"),
    [
        ("4 * ((x / y)**12 - (x / y)**6)", 3.4e-10, 3e-10),
        ("y * (3.4e-10 / x)**12", 3e-10, 1),
        ("(x / y)**6 / (1 + (x / y)**6)", 1e-9, 2e-9),
        ("1 / (1 + (x / y)**8)", 1e5, 2e5),
        ("exp(-(x / y)**2 / 2)", 1e-20, 2e-20),
        ("y * (x / 100)**20.5", 110, 1),
        ("((x - 1) / y**2)**6", 1e12, 1e6),
        ("(1e-9 / (x * y))**7", 1e-5, 1e-4),
        ("(x / y)**-5 * (y / (x + y))**3", -1e-9, 3e-9),
        ("(log(x / y) * y / x)**12", 3e-12, 1e-12),
        ("(x / sqrt(x**2 + y**2))**9 + (x / sqrt(x**2 + y**2))**12", 1e-9, 2e-9),
        ("y * (x / 1e10)**4.3", 2e10, 1),
        ("(1e-10 * x)**1.7 * (1e-10 * y)**3.3", 2e10, 1e10),
        ("(1e-30 * x) * (1e-20 * y)", 1e30, 1e20),
        ("(exp(x) / y)**10", 9, 8000),
        ("(x**2 / relu(x) / 1000)**2.3 + y", 0.5, 0.7),
        ("((x * y)**2)**y + (sin(y)**3 / x**2)**1.5", -0.5, 0.7),
        ("0.999**1000 * x + 0.9999**100000 * y", 1, 1),
    ],
)
def test_float32_matches_autograd_in_float64(text, x, y, backend, accurate):
    accurate(text, x, y, backend, rtol=5e-6)


def test_a_root_still_cancels_under_a_high_power():
    kernel = sg.kernel(sg.formula("sum(exp(-(sqrt(d) / h)**4))", d="n", h=""), "numpy")
    d, h = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in ([0, 0.5], 0.8))
    expected = torch.autograd.grad(torch.exp(-(d**2) / h**4).sum(), (d, h))
    gradients = kernel.value_and_grad([0, 0.5], 0.8)[1]
    for ours, theirs in zip(gradients.values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_second_derivatives_at_0():
    model = sg.formula("sum(x**2.5 * y**2 + (x * y)**2 + x**3 / (1 + y)**2)", x="n", y="n")
    x, y = torch.tensor([[0, 0.5], [0.7, 0]], dtype=torch.float64)
    expected = torch.func.hessian(model)(x, y)
    np.testing.assert_allclose(sg.kernel(model, "numpy").hessian("x", x=x.numpy(), y=y.numpy()), expected)


def test_regrouped_powers_are_verified():
    assert sg.verify(sg.formula("(x / y)**7 * (y / 1000)**5 + (x * y**2)**3 - x**2 / y**5", x="n", y="n")).ok


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "text", ["(x * y)**2.5", "tanh((x / (1 + y))**1.5)", "(x * y)**(2 + y)", "(x**3)**1.3 + (y**3 * x)**1.5"]
)
def test_a_fractional_power_of_a_product_has_a_slope_at_0(text, backend):
    model, given = sg.formula(f"sum({text})", x="n", y="n"), np.array([[0, 0.5, 0, 2], [0.7, 0, 0, 3]])
    leaves = [torch.tensor(each, requires_grad=True) for each in given]
    gradients = sg.kernel(model, backend).value_and_grad(*given)[1]
    np.testing.assert_allclose([*gradients.values()], torch.autograd.grad(model(*leaves), leaves))
