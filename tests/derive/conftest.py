import numpy as np
import pytest
import torch

import showgrad as sg


@pytest.fixture
def verified():
    """Assert that a model's printed equations and NumPy kernel pass against PyTorch and mpmath."""

    def check(model, **options):
        verdict = sg.verify(model, **{"backend": "numpy", "dtype": "float64", **options})
        assert verdict.ok, str(verdict)

    return check


@pytest.fixture
def accurate():
    """Assert that a formula in x and y has, in float32, the value and gradients of autograd in float64."""

    def check(text, x, y, backend, rtol):
        model, given = sg.formula(text, x="n", y="n"), [np.full(3, each, np.float32) for each in (x, y)]
        leaves = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in given]
        expected = [result := model(*leaves), *torch.autograd.grad(result.sum(), leaves)]
        value, gradients = sg.kernel(model, backend).value_and_vjp(np.ones(3, np.float32), *given)
        for ours, theirs in zip([value, *gradients.values()], expected, strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), rtol=rtol)

    return check
