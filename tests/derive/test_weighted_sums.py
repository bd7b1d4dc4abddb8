"""Sums of exponentials whose weights are inputs, at the extremes, against mpmath."""

import inspect
import re

import mpmath
import numpy as np
import pytest

import showgrad as sg
from showgrad import exp, log
from showgrad.numeric.kernel import BACKENDS

pytestmark = pytest.mark.filterwarnings("error")

IN_MPMATH = {name: np.vectorize(getattr(mpmath, name), otypes="O") for name in ("exp", "log", "tanh")}
IN_MPMATH |= {"sum": np.sum, "mean": np.mean, "cumsum": np.cumsum, "sg": np, "np": np}
SHAPES = {"x": "N C", "w": "N C", "v": "C", "V": "C D", "u": "M", "k": "M"}
INPUTS = {
    "x": np.array([[1000, 1001, 998], [-1000, -1002, -999], [0.1, 0.5, -1], [1000, 1001, 1100]]),
    "w": np.array([[0.2, 0.3, 0.5], [1, 2, -0.01], [1, 0, 2], [1, 1, 0]]),
    "v": np.array([0.2, 0.3, 0.5]),
    "V": np.array([[1, 2], [0.5, 0.1], [0.3, 1]]),
    "u": np.array([-800, -400, -40, -1.3, 0, 0.7, 40, 400, 800]),
    "k": np.array([0.3, 0.6, 0.9, 0.2, 0.4, 0.1, 0.5, 0.7, 0.8]),
}


def responsibilities(x, w):
    e = exp(x)
    joint = w * e
    evidence = sg.sum(joint, axis=1)
    return joint / evidence[:, None]


def attention_normalised_last(x, V):
    e = exp(x)
    above = e @ V
    below = sg.sum(e, axis=1, keepdims=True)
    return above / below


def growth_curve(u, k):
    e = exp(-u)
    d = 1 + k * e
    return 1 / d


def leak(u, k):
    alpha = exp(-1e-20 * k)
    return (1 - alpha) * u


def contrastive(x):
    e = exp(x[:3])
    return -log(np.diagonal(e) / sg.sum(e, axis=1))


def model_of(written):
    if isinstance(written, str):
        shapes = {name: SHAPES[name] for name in SHAPES if re.search(rf"\b{name}\b", written)}
        return sg.formula(written, **shapes), lambda **inputs: eval(written, IN_MPMATH | inputs)
    shapes = {name: SHAPES[name] for name in inspect.signature(written).parameters}
    shapes |= {"x": "4 3"} if written is contrastive else {}
    return sg.model(**shapes)(written), type(written)(written.__code__, IN_MPMATH)


def assert_exact(written, backend="numpy", atol=1e-9):
    model, function = model_of(written)
    inputs = {name: INPUTS[name] for name in model.specs}
    with mpmath.workdps(900):
        exact = {name: np.vectorize(mpmath.mpf, otypes="O")(each) for name, each in inputs.items()}
        expected, step = np.array(function(**exact)), mpmath.mpf(10) ** -400
        dy = np.random.default_rng(0).normal(size=expected.shape)
        value, gradients = sg.kernel(model, backend).value_and_vjp(dy, **inputs)
        np.testing.assert_allclose(value, expected.astype(float), rtol=1e-10, atol=1e-280)
        for name, gradient in gradients.items():
            for place in np.ndindex(gradient.shape):
                moved = exact[name].copy()
                moved[place] += step
                slope = np.sum((function(**exact | {name: moved}) - expected) * dy) / step
                assert gradient[place] == pytest.approx(float(slope), rel=1e-9, abs=atol), (name, place)


@pytest.mark.parametrize(
    "written",
    [
        "1 / (1 + k * exp(-u))",
        "1 / (1 - k * exp(-u))",
        "exp(u) / (k + exp(u))",
        "k * exp(u) / (k * exp(u) + 1 - k)",
        "log(1 + k * exp(u))",
        "log(k + exp(u))",
        "log(k * exp(-u**2 / 2) + (1 - k) * exp(-(u - 3)**2 / 2))",
        "(1 + exp(-u)) ** -k",
        growth_curve,
        leak,
    ],
)
def test_sums_written_out_keep_their_tails(written):
    assert_exact(written, atol=1e-280)


@pytest.mark.parametrize(
    "written",
    [
        "log(sum(w * exp(x), axis=1))",
        "-sum(log(mean(v * exp(x), axis=1)))",
        "sum(x * exp(x), axis=1) / sum(exp(x), axis=1)",
        "sum(x * w * exp(x), axis=1) / sum(w * exp(x), axis=1)",
        "log(exp(x) @ v)",
        "log(V.T @ exp(x).T)",
        "log(cumsum(exp(x), axis=1))",
        "log(1 + sum(exp(x), axis=1))",
        "log(1 + sum(w * exp(x), axis=1))",
        "exp(x) / (1 + sum(exp(x), axis=1, keepdims=True))",
        "exp(x) / (1e-9 + sum(exp(x), axis=1, keepdims=True))",
        responsibilities,
        attention_normalised_last,
        contrastive,
    ],
)
def test_sums_along_an_axis(written):
    assert_exact(written)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("written", [responsibilities, growth_curve])
def test_on_every_back_end(written, backend):
    assert_exact(written, backend)


def test_a_weight_of_zero_hides_a_huge_score():
    kernel = sg.kernel(model_of(responsibilities)[0], "numpy", wrt=["x"])
    p, gradients = kernel.value_and_vjp([[1.0, 0, 0]], [[1000.0, 1000, 2000]], [[1, 1, 0]])
    np.testing.assert_allclose([p, gradients["x"]], [[[0.5, 0.5, 0]], [[0.25, -0.25, 0]]])


def test_a_shift_that_is_not_needed_loses_no_small_term():
    kernel = sg.kernel(sg.formula("log(cumsum(exp(x)))", x="n"), "numpy")
    np.testing.assert_allclose(kernel([-400.0, 400]), [-400, 400])


def test_second_derivatives_are_shifted_too():
    kernel = sg.kernel(sg.formula("log(sum(w * exp(x)))", x="n", w="n: constant"), "numpy")
    found = kernel.hvp({"x": [1.0, 0]}, x=[1000.0, 1000], w=[1.0, 3])["x"]
    np.testing.assert_allclose(found, [3 / 16, -3 / 16])


@pytest.mark.parametrize("written", [responsibilities, leak])
def test_the_equations_to_read_stay_as_written(written):
    model = model_of(written)[0]
    assert not sg.differentiate(model).rewrites
    assert sg.verify(model, backend="numpy", dtype="float64").ok


def test_the_report_says_which_equation_is_shifted():
    text = " ".join(str(sg.differentiate(model_of(growth_curve)[0])).split())
    assert "The kernels evaluate (3) with the largest exponent taken out" in text
