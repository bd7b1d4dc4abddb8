"""Formulas as textbooks print them, at the extremes, against mpmath."""

import mpmath
import numpy as np
import pytest

import showgrad as sg
from showgrad import exp, log, sqrt, where
from showgrad.numeric.kernel import BACKENDS

pytestmark = pytest.mark.filterwarnings("error")

IN_MPMATH = {
    **{
        name: getattr(mpmath, name)
        for name in ("exp", "log", "tanh", "sqrt", "sinh", "cosh", "log1p", "sign", "pi", "erf")
    },
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "relu": lambda x: max(x, 0),
    "maximum": max,
    "clip": max,
    "where": lambda condition, a, b: a if condition else b,
}
POINTS = np.array([0, 1e-10, -1e-10, 0.7, -1.3, 20, -20, 40, -40, 400, -400, 800, -800])
FORMULAS = [
    "1 / (1 + exp(-x))",
    "exp(x) / (1 + exp(x))",
    "exp(x) / (exp(x) + 1) ** 2",
    "1 - 1 / (1 + exp(x))",
    "(1 + exp(-x)) ** (-1)",
    "(exp(x) - exp(-x)) / (exp(x) + exp(-x))",
    "(exp(2 * x) - 1) / (exp(2 * x) + 1)",
    "(1 - exp(-2 * x)) / (1 + exp(-2 * x))",
    "2 / (1 + exp(-2 * x)) - 1",
    "1 - 2 / (exp(2 * x) + 1)",
    "sinh(x) / cosh(x)",
    "log(1 + exp(x))",
    "log(exp(x) + 1) / 2",
    "log1p(exp(-x))",
    "log(1 + exp(3 * x)) / 3",
    "x + log(1 + exp(-x))",
    "-log(1 / (1 + exp(-x)))",
    "log(sigmoid(x))",
    "log(1 - sigmoid(x))",
    "log(1 - 1 / (1 + exp(-x)))",
    "log(exp(x) / (1 + exp(x)))",
    "x / (1 + exp(-x))",
    "x * exp(x) / (1 + exp(x))",
    "x * tanh(log(1 + exp(x)))",
    "log(exp(x) + exp(-x))",
    "log(cosh(x))",
    "log(1 - tanh(x) ** 2)",
    "1 / cosh(x)",
    "1 / cosh(x) ** 2",
    "2 / (exp(x) + exp(-x))",
    "0.5 * (1 + tanh(x / 2))",
    "0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))",
    "1 / (1 + 2 * exp(-x))",
    "3 / (1 + exp(-2 * (x - 1)))",
    "exp(x) / (exp(x) + exp(2 * x))",
    "exp(x) / (exp(x) + exp(1) + exp(-x))",
    "log(exp(x) + exp(1 - x) + exp(2 * x))",
    "log(2 + exp(x))",
    "relu(x) + log1p(exp(-abs(x)))",
    "maximum(x, 0) + log(1 + exp(-abs(x)))",
    "clip(x, 0) - 0.3 * x + log1p(exp(-abs(x)))",
    "relu(x) - relu(-x)",
    "sign(x) * log1p(abs(x))",
    "x / (1 + abs(x))",
    "x / sqrt(1 + x ** 2)",
    "where(x > 30, x, log1p(exp(x)))",
    "where(x > 0, x, exp(x) - 1)",
    "where(x >= 0, 1 / (1 + exp(-x)), exp(x) / (1 + exp(x)))",
    "exp(-x ** 2 / 2)",
    "exp(-x) / (1 + exp(-x)) ** 2",
    "sigmoid(x) * (1 - sigmoid(x))",
    "log(1 - exp(-abs(x) - 1e-30))",
    "log(exp(abs(x) + 1e-30) - 1)",
    "log(1 + x ** 2)",
    "exp(-abs(x)) - 1",
    "x * sigmoid(1.702 * x)",
    "log(1 + exp(x)) - x",
    "log(sigmoid(x) / (1 - sigmoid(x)))",
    "log((1 + tanh(x)) / 2)",
    "1 / (1 + exp(x)) + 1 / (1 + exp(-2 * x))",
    "x * ((1 + exp(x)) ** 2 - 1) / ((1 + exp(x)) ** 2 + 1)",
    "0.5 * x * (1 + erf(x / sqrt(2)))",
    "1 - erf(x)",
    "log(log(1 + exp(x)))",
    "exp(-x - exp(-x))",
    "(1 + exp(-x)) ** -0.5",
    "sqrt(1 - sigmoid(x)) * log(sigmoid(x))",
    "log(x + sqrt(x ** 2 + 1))",
    "log(1 - tanh(x) ** 2 + 1e-6) - 1",
    "1 / (1 - sigmoid(x) + 1e-8)",
    "log(exp(abs(x)) - 1 + 1e-8)",
    "1 / (exp(x) + 1e-8)",
    "(x * exp(x) + 2 * exp(1 - x)) / (exp(x) + exp(1 - x))",
    "exp(x) / sqrt(1 + exp(2 * x))",
    "1 / (1 + 10 ** (-x / 4))",
    "log(exp(x) / (2 + x ** 2 + exp(x))) - 1",
    "log(sqrt(4 * x ** 2 + 1) - 2 * x)",
    "9 * (sqrt(1 + (x / 3) ** 2) - 1)",
    "relu(sinh(x / 9)) + log1p(exp(-abs(sinh(x / 9))))",
    "relu(x + x ** 3) - relu(-x - x ** 3)",
    "log(exp(where(x > 0.5, x, x / 2)) + exp(tanh(relu(x + 0.25))))",
]


def assert_exact(model, function, backend="numpy"):
    """Value and derivative agree with `function` at 1,200 digits, which is enough to outlast any
    cancellation.
    """
    values, gradients = sg.kernel(model, backend=backend).value_and_vjp(np.ones(len(POINTS)), POINTS)
    with mpmath.workdps(1200):
        step, points = mpmath.mpf(10) ** -300, [mpmath.mpf(each) for each in POINTS]
        expected = [float(function(x)) for x in points]
        slopes = [float((function(x + step) - function(x - step)) / (2 * step)) for x in points]
    np.testing.assert_allclose(values, expected, rtol=1e-11, atol=1e-280)
    np.testing.assert_allclose(gradients["x"], slopes, rtol=1e-11, atol=1e-280)


@pytest.mark.parametrize("text", FORMULAS)
def test_a_rewritten_formula_equals_the_one_written(text):
    assert_exact(sg.formula(text, x="..."), lambda x: eval(text, {**IN_MPMATH, "x": x}))


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_back_end_keeps_the_tails(backend):
    text = "log(1 + exp(x)) * (1 / (1 + exp(-x))) + where(x > 900, sqrt(x), 0)"
    assert_exact(sg.formula(text, x="..."), lambda x: eval(text, {**IN_MPMATH, "x": x}), backend)


def named_sigmoid(x):
    e = exp(-x)
    d = 1 + e
    return 1 / d


def named_softplus(x):
    e = exp(x)
    s = 1 + e
    return log(s)


def named_tanh(x):
    up, down = exp(x), exp(-x)
    above = up - down
    below = up + down
    return above / below


def named_cross_entropy(x):
    p = 1 / (1 + exp(-x))
    q = 1 - p
    return -(0.25 * log(p) + 0.75 * log(q))


def named_silu(x):
    e = exp(x)
    gate = e / (1 + e)
    return x * gate


def named_complement(x):
    e = exp(-x)
    s = 1 / (1 + e)
    return e * s


def named_root(x):
    r = sqrt(x * x + x**4)
    return r**2


@pytest.mark.parametrize(
    "function",
    [
        named_sigmoid,
        named_softplus,
        named_tanh,
        named_cross_entropy,
        named_silu,
        named_complement,
        named_root,
    ],
)
def test_rewriting_looks_through_names(function):
    in_mpmath = type(function)(function.__code__, IN_MPMATH)
    model = sg.model(x="...")(function)
    assert_exact(model, in_mpmath)
    assert sg.differentiate(model).rewrites


def gradient(function, x, **shapes):
    model = sg.formula(function, x="n") if isinstance(function, str) else sg.model(x="n", **shapes)(function)
    value, pullback = sg.kernel(model, backend="numpy").vjp(np.array(x, float))
    return value, pullback(np.ones_like(value))["x"]


def softmax_in_steps(x):
    e = exp(x)
    total = sg.sum(e)
    p = e / total
    return -log(p[0])


def shifted_softmax(x):
    e = np.exp(x - np.max(x))
    p = e / e.sum(axis=-1, keepdims=True)
    return -np.log(p)[0]


def picked_exponential(x):
    e = exp(x)
    return -log(e[0] / e.sum())


@pytest.mark.parametrize(
    "function",
    [
        "-log((exp(x) / sum(exp(x)))[0])",
        "-log(exp(x[0]) / sum(exp(x)))",
        "-log(exp(x) * (1 / sum(exp(x))))[0]",
        "-log(softmax(x)[0])",
        "log(sum(exp(x))) - x[0]",
        "log(mean(exp(x))) + log(3) - x[0]",
        "max(x) + log(sum(exp(x - max(x)))) - x[0]",
        softmax_in_steps,
        shifted_softmax,
        picked_exponential,
    ],
)
def test_cross_entropy_of_huge_scores(function):
    value, slope = gradient(function, [-1000, 0, 1000])
    np.testing.assert_allclose(value, 2000)
    np.testing.assert_allclose(slope, [-1, 0, 1], atol=1e-15)


@pytest.mark.parametrize(
    "text",
    [
        "logsumexp(x)",
        "log(sum(exp(x)))",
        "logaddexp(logsumexp(x[:2]), x[2])",
        "logsumexp(stack([logsumexp(x[:2]), x[2]]))",
        "logaddexp(logaddexp(x[0], x[1]), x[2])",
        "logaddexp(-inf, x[2])",
        "x[2] + softplus(x[2] - inf)",
        "log(exp(x[0]) + exp(x[1]) + exp(x[2]))",
        "log(sum(exp(x[:2])) + exp(x[2]))",
    ],
)
def test_masked_scores_add_nothing(text):
    value, slope = gradient(text, [-np.inf, -np.inf, 1])
    assert (value, list(slope)) == (1, [0, 0, 1])


def unselected(x):
    root = sqrt(x)
    scaled = root * log(x)
    return where(x > 0, scaled * x, 0)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        ("where(x > 0, sqrt(x), 0)", [-1, 0, 4], [0, 0, 0.25]),
        ("where(x != 0, 1 / x, 0)", [0, 2], [0, -0.25]),
        ("sqrt(relu(x))", [-1, 4], [0, 0.25]),
        (unselected, [-1, 0, 1], [0, 0, 1]),
        ("3 * x", [1, 2, 3], [3, 3, 3]),
        ("relu(x)", [0], [0]),
        ("abs(x) + relu(x)", [0], [0]),
        ("maximum(x, 0) + clip(x, 0, 1)", [0], [1.5]),
        ("norm(x)", [0, 0], [0, 0]),
        ("sqrt(sum(x**2))**2", [0, 0], [0, 0]),
        ("max(x)", [2, 1, 2], [0.5, 0, 0.5]),
    ],
)
def test_kinks_and_branches_not_taken(function, x, expected):
    assert list(gradient(function, x)[1]) == expected


def test_a_constant_power_has_a_slope_at_zero():
    def cube(x, p=3.0):
        return x**p

    assert list(gradient(cube, [0, 2])[1]) == [0, 12]


def test_zero_labels_ignore_masked_scores():
    kernel = sg.kernel(
        sg.formula("-sum(y * log(softmax(z / tau)))", z="C", y="C: constant", tau=""), backend="numpy"
    )
    loss, gradients = kernel.value_and_grad(z=[0, 0, -np.inf], y=[1.0, 0, 0], tau=1.0)
    np.testing.assert_allclose([loss, *gradients["z"], gradients["tau"]], [np.log(2), -0.5, 0.5, 0, 0])


def test_a_softmax_masked_by_multiplication():
    def masked(z, m):
        e = exp(z) * m
        return e / sg.sum(e, axis=1)[:, None]

    kernel = sg.kernel(sg.model(z="N C", m="N C: mask")(masked), backend="numpy")
    p, gradients = kernel.value_and_vjp([[1.0, 0, 0]], [[1000.0, 1000, 2000]], [[True, True, False]])
    np.testing.assert_allclose([p, gradients["z"]], [[[0.5, 0.5, 0]], [[0.25, -0.25, 0]]])
    np.testing.assert_allclose(kernel([[1000.0, 1000, 2000]], [[1, 0.25, 0]]), [[0.8, 0.2, 0]])


def test_two_scores_written_out():
    kernel = sg.kernel(sg.formula("-log(exp(a) / (exp(a) + exp(b)))", a="", b=""), backend="numpy")
    assert kernel.value_and_grad(a=1000.0, b=3000.0) == (2000, {"a": -1, "b": 1})


def test_names_that_sympy_reserves_are_plain_variables():
    names = ["lambda_", "gamma", "beta", "N", "E", "I", "S", "pi"]
    kernel = sg.kernel(sg.formula(" * ".join(names), **dict.fromkeys(names, "")), backend="numpy")
    assert kernel.value_and_grad(*[2.0] * 8) == (256, dict.fromkeys(names, 128))


@pytest.mark.parametrize(
    "text",
    [
        "tanh(logsumexp(x - x, 1) + b[:, 0])",
        "b - logsumexp(b + zeros_like(x), 1, keepdims=True)",
        "exp(b) / sum(exp(b + zeros_like(x)), 1, keepdims=True) + b",
    ],
)
def test_a_broadcast_is_not_taken_for_its_source(text, verified):
    verified(sg.formula(text, x="n c", b="n 1"))
