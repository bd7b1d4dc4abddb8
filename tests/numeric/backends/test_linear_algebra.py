"""Solves, inverses and determinants on every back end, against PyTorch and exact values."""

import functools
import itertools

import numpy as np
import pytest
import torch

import showgrad as sg
from showgrad.numeric.backends.compiled.backend import CompiledBackend
from showgrad.numeric.backends.compiled.layout import Tuning
from showgrad.numeric.oracle import Oracle

BACKENDS = ("numpy", "torch", "compiled")
DTYPES = ("float64", "float32")


def gaussian(A, b):
    return sg.logdet(A) + sg.sum(b * sg.solve(A, b), (-2, -1)) + sg.det(A / 2)


def shared(A, b):
    return sg.solve(A.T, b) + sg.inv(A) @ b


def summed(A, b):
    return sg.solve(sg.sum(A, 0), sg.sum(b, 0))


def implicit(A, b):
    h, states = b[0], []
    for b_t in b:
        h = sg.tanh(sg.solve(A + sg.diag(h[:, 0] ** 2), b_t + sg.solve(A, h)))
        states.append(h)
    return sg.stack(states)


def stepwise(A, b):
    total = 0.0
    for A_t in A:
        total = total + sg.slogdet(A_t)[1] * sg.solve(A_t, b)
    return total


MODELS = {
    "gaussian": sg.model(gaussian, A="... n n", b="... n k"),
    "shared": sg.model(shared, A="n n", b="B n k"),
    "summed": sg.model(summed, A="B n n", b="B n k"),
    "implicit": sg.model(implicit, A="n n", b="T n k"),
    "stepwise": sg.model(stepwise, A="T n n", b="B n k"),
}


@functools.cache
def kernel(text, backend, **shapes):
    return sg.kernel(sg.formula(text, **(shapes or {"A": "... n n"})), backend)


def agrees(name, backend, dtype, n):
    model, rng = MODELS[name], np.random.default_rng(n)
    lead = (5,) * (len(model.specs["A"].shape) - 2)
    cycle = np.roll(np.eye(n), 2, 0)  # It needs pivoting, and its determinant is 1.
    inputs = {
        "A": (2 * cycle + 0.3 * rng.standard_normal((*lead, n, n)) / n**0.5).astype(dtype),
        "b": rng.standard_normal((5, n, 2)).astype(dtype),
    }
    value, pullback = (made := sg.kernel(model, backend)).vjp(**inputs)
    dy = rng.standard_normal(value.shape).astype(dtype)
    (expected,), gradients = Oracle(model)(inputs, [dy], inputs)
    fused = made.value_and_vjp(dy, **inputs)
    for got, found in ((value, pullback(dy)), fused):
        for ours, theirs in ((got, expected), *((found[each], gradients[each]) for each in inputs)):
            assert ours.dtype == dtype
            assert np.abs(ours - theirs).max() <= 200 * np.finfo(dtype).eps * np.abs(theirs).max()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_autograd(name, backend):
    for dtype, n in (("float64", 1), ("float64", 5), ("float64", 21), ("float32", 3), ("float32", 16)):
        agrees(name, backend, dtype, n)


@pytest.mark.parametrize("name", MODELS)
def test_agrees_when_cut_into_parts_chunks_and_blocks(name, monkeypatch):
    monkeypatch.setattr(CompiledBackend, "tuning", Tuning(1, 1, 1, 2, 0))
    agrees(name, "compiled", "float64", 4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_second_derivatives_pass_through_solves(backend):
    rng, model = np.random.default_rng(0), sg.formula("logdet(A) + b @ solve(A, b)", A="n n", b="n")
    a, b, v = 4 * np.eye(3) + rng.standard_normal((3, 3)), rng.standard_normal(3), rng.standard_normal((3, 3))
    _, expected = torch.autograd.functional.vhp(
        lambda a: model.function(A=a, b=torch.tensor(b)), torch.tensor(a), torch.tensor(v)
    )
    made = sg.kernel(model, backend)
    np.testing.assert_allclose(made.hvp({"A": v}, a, b)["A"], expected, atol=1e-14)
    np.testing.assert_allclose(np.tensordot(made.hessian("A", a, b), v), expected, atol=1e-14)
    with pytest.raises(sg.Error, match="singular"):
        made.hvp({"A": v}, np.ones((3, 3)), b)


def singular_matrices():
    rng = np.random.default_rng(0)
    yield from (np.arange(1.0, 10).reshape(3, 3), np.zeros((2, 2)), np.array([[0.1, 0.3], [0.2, 0.6]]))
    for n in (2, 3, 5, 9, 40, 150):
        low = rng.standard_normal((n, n - 1)) @ rng.standard_normal((n - 1, n))
        yield from (low, low * 10.0 ** rng.integers(-9, 9, (n, 1)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_singular_matrix_is_refused(backend, dtype):
    for matrix in singular_matrices():
        batch = np.stack([np.eye(len(matrix)), matrix]).astype(dtype)
        with pytest.raises(sg.Error, match=f"(?s)singular to {dtype} precision.*inv\\(A\\)"):
            kernel("inv(A)", backend)(batch)
    assert kernel("inv(A)", backend)(np.eye(3, dtype=dtype) * 4)[0, 0] == 0.25


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_singular_matrix_has_a_determinant_but_no_gradient(backend):
    made = kernel("det(A)", backend)
    assert abs(made(np.arange(1.0, 10).reshape(3, 3))) < 1e-14
    value, pullback = made.vjp(np.ones((2, 2)))
    assert value == 0
    assert kernel("logdet(A)", backend)(np.ones((2, 2))) == -np.inf
    with pytest.raises(sg.Error, match="gradient of a determinant"):
        pullback(1.0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("dtype", "reach"), [("float64", 60), ("float32", 7)])
def test_bad_scaling_is_no_error(backend, dtype, reach):
    banded = 4 * np.eye(3) + np.eye(3, k=1) + np.eye(3, k=-1)
    dense = 20 * np.eye(20) + np.random.default_rng(0).uniform(0.5, 1, (20, 20))
    for plain, direction in itertools.product((banded, dense), (1, -1)):
        n = len(plain)
        scales = np.logspace(-reach, reach, n)[::direction]
        for rows, columns in ((scales, 1), (np.ones(n), scales), (scales, scales)):
            got = kernel("inv(A)", backend)((rows[:, None] * plain * columns).astype(dtype))
            unscaled = (got * rows).T * columns
            np.testing.assert_allclose(unscaled, np.linalg.inv(plain).T, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("text", ["inv(A)", "det(A)", "logdet(A)"])
def test_nan_stays_in_its_own_matrix(backend, text):
    got = kernel(text, backend)(np.array([[[0, np.nan], [0, 1]], [[2, 0], [0, 1]]]))
    assert np.isnan(got[0]).all()
    assert np.isfinite(got[1]).all()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_log_det_does_not_overflow(backend, dtype):
    for scale in (1e30, 1e-30):
        matrix = (scale * np.eye(60)).astype(dtype)
        for text in ("logdet(A)", "log(det(A))", "log(abs(det(A)))"):
            value, gradients = kernel(text, backend).value_and_grad(matrix)
            assert value == pytest.approx(60 * np.log(scale), rel=1e-6)
            np.testing.assert_allclose(gradients["A"], np.eye(60) / scale, rtol=1e-6)
    assert np.isnan(kernel("logdet(A)", backend)(np.diag([1, -1]).astype(dtype)))


def test_the_standalone_module_raises_what_numpy_does():
    module = {}
    exec(kernel("inv(A)", "numpy").source, module)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        module["forward"](np.arange(1.0, 10).reshape(3, 3))


def test_a_compiled_kernel_factors_a_matrix_once():
    assert (
        sg.kernel(sg.formula("logdet(A) + b @ solve(A, b)", A="n n", b="n")).source.count("LU factors") == 1
    )


def test_eager_functions_mean_the_same_on_arrays_and_tensors():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((3, 3, 3)), rng.standard_normal((3, 3))
    calls = [
        (lambda a, b: sg.solve(a, b), np.linalg.inv(a) @ b),
        (lambda a, b: sg.solve(a, b[0]), np.linalg.inv(a) @ b[0]),
        (lambda a, b: sg.matrix_power(a, -2), np.linalg.inv(a @ a)),
        (lambda a, b: sg.logdet(a), torch.logdet(torch.tensor(a))),
        (lambda a, b: sg.slogdet(a).logabsdet, np.log(abs(np.linalg.det(a)))),
        (lambda a, b: sg.tr(b) * sg.det(a), np.trace(b) * np.linalg.det(a)),
    ]
    for function, expected in calls:
        np.testing.assert_allclose(function(a, b), expected)
        np.testing.assert_allclose(function(torch.tensor(a), torch.tensor(b)), expected)
