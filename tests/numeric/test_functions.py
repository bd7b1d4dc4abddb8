"""Each function against NumPy, SciPy or torch.nn.functional, on arrays and on tensors."""

import re

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F

import showgrad as sg
from showgrad.numeric.functions import FUNCTIONS

rng = np.random.default_rng(0)
ARRAYS = {
    "x": rng.standard_normal((2, 3, 4)),
    "y": rng.standard_normal((2, 3, 4)),
    "p": rng.uniform(0.5, 2, (3, 4)),
    "m": rng.standard_normal((4, 5)),
    "w": rng.standard_normal((5, 3, 2)),
    "v": rng.standard_normal(4),
    "i": np.array([2, 0, 2]),
    "j": rng.integers(4, size=(2, 3, 2)),
}
AS_NUMPY = [
    *(
        f"{name}(x)"
        for name in ["exp", "expm1", "square", "abs", "sign", "sin", "cos", "tan", "sinh", "cosh"]
    ),
    *(f"{name}(x)" for name in ["tanh", "arctan", "erf", "erfc", "zeros_like", "ones_like", "tril", "flip"]),
    *(f"{name}(p / (1 + p))" for name in ["arcsin", "arccos", "arcsinh", "arctanh"]),
    "arccosh(2 + p)",
    *(f"{name}(p)" for name in ["log", "log1p", "log2", "log10", "sqrt", "diag", "trace"]),
    *(
        f"{name}(x{options})"
        for name in ["sum", "mean", "max", "min", "var", "std", "logsumexp"]
        for options in ["", ", 1", ", (0, -1), keepdims=True", ", keepdims=True"]
    ),
    *("sum(x, ())", "var(x, 1, ddof=1)", "softmax(x, 1)", "softmax(x, (0, 2))", "log_softmax(x, -1)"),
    *("power(p, v)", "power(2.0, x)", "logaddexp(x, 0.1)", "maximum(x, y)", "minimum(0.1, x)"),
    *("clip(x, -0.5, p)", "clip(x, None, 0.1)", "where(x > 0, x, 0.1)", "where(x > 0, 1, v)"),
    *("cumsum(x)", "cumsum(x, 1)", "reshape(x, (6, -1))", "transpose(x)", "transpose(x, (1, 0, 2))"),
    *("swapaxes(x, 0, -1)", "squeeze(x[:1, :, :1])", "squeeze(x[:1, :, :1], 0)", "expand_dims(x, (0, -1))"),
    *("concatenate([x, y], 1)", "concatenate([x, v], None)", "stack([x, y], -1)", "flip(x, 1)"),
    *("split(x, 2, -1)[1]", "split(x, [1, 3], 2)[1]", "diagonal(x)", "diagonal(x, 1, 1, 2)", "diag(v)"),
    *("trace(x)", "triu(x, 1)", "take(x, i)", "take(x, j, -1)", "take_along_axis(x, j, -1)"),
    *("matmul(x, m)", "dot(x, m)", "dot(p.T, w)", "dot(2.0, v)", "outer(p, v)", "einsum('abc,cd->da', x, m)"),
    *("zeros((2, 3))", "ones(3)", "full((2,), 0.5)", "arange(4)", "arange(1, 7, 2)", "eye(2, 3)"),
]
AS_TORCH = {
    "rsqrt(p)": "p.rsqrt()",
    "clamp(x, max=0.2)": "x.clamp(max=0.2)",
    "detach(x)": "x",
    "stop_gradient(x)": "x",
    "sigmoid(x)": "x.sigmoid()",
    "log_sigmoid(x)": "F.logsigmoid(x)",
    "softplus(x)": "F.softplus(x)",
    "relu(x)": "F.relu(x)",
    "leaky_relu(x)": "F.leaky_relu(x)",
    "leaky_relu(x, v)": "F.prelu(x.mT, v).mT",
    "elu(x, 0.5)": "F.elu(x, 0.5)",
    "silu(x)": "F.silu(x)",
    "gelu(x)": "F.gelu(x)",
    "gelu(x, approximate='tanh')": "F.gelu(x, approximate='tanh')",
    "norm(x)": "x.norm()",
    "norm(x, 1, True)": "x.norm(dim=1, keepdim=True)",
    "normalize(x)": "F.normalize(x, dim=-1)",
    "flatten(x)": "x.flatten()",
    "flatten(x, 0, 1)": "x.flatten(0, 1)",
    "flatten(x, 1)": "x.flatten(1)",
    "chunk(m, 3, 1)[2]": "m.chunk(3, 1)[2]",
    "masked_fill(x, y > 0, -1.5)": "x.masked_fill(y > 0, -1.5)",
    "tr(p)": "p.trace()",
    "inv(m[:, :4])": "m[:, :4].inverse()",
    "det(m[:, :4])": "m[:, :4].det()",
    "slogdet(m[:, :4])[1]": "m[:, :4].slogdet()[1]",
    "logdet(p @ p.T)": "(p @ p.T).logdet()",
    "matrix_power(p[:, :3], 3)": "p[:, :3].matrix_power(3)",
    "solve(m[:, :4], v)": "m[:, :4].inverse() @ v",
    "one_hot(i, 4)": "F.one_hot(i, 4)",
    **{
        call: f"F.{call}"
        for call in [
            *("conv1d(x, w, stride=2, padding=1)", "conv2d(x[..., None], w[..., None])", "mse_loss(x, y)"),
            *("max_pool1d(x, 2)", "max_pool2d(x, 2, 1)", "avg_pool1d(x, 2)", "avg_pool2d(x, 2, padding=1)"),
            *(
                "layer_norm(x, (4,), v)",
                "rms_norm(x, (4,), eps=0.1)",
                "cross_entropy(p, i, label_smoothing=0.1)",
            ),
        ]
    },
}


def evaluate(text, names, on_tensors):
    arrays = {name: torch.tensor(value) if on_tensors else value for name, value in ARRAYS.items()}
    return np.asarray(eval(text, {**names, **arrays}))


@pytest.mark.parametrize("on_tensors", [False, True])
def test_functions_mean_what_numpy_means(on_tensors):
    libraries = {name: getattr(np, name, getattr(scipy.special, name, None)) for name in FUNCTIONS}
    for call in AS_NUMPY:
        got, expected = evaluate(call, FUNCTIONS, on_tensors), evaluate(call, libraries, False)
        np.testing.assert_allclose(got, expected, rtol=1e-12, err_msg=call, strict=True)


@pytest.mark.parametrize("on_tensors", [False, True])
def test_functions_that_numpy_lacks_mean_what_torch_means(on_tensors):
    for call, spelling in AS_TORCH.items():
        got, expected = evaluate(call, FUNCTIONS, on_tensors), evaluate(spelling, {"F": F}, True)
        assert got.shape == expected.shape, call
        np.testing.assert_allclose(got, expected, rtol=1e-12, err_msg=call)


def test_every_function_is_tried_and_has_its_own_name():
    assert {re.match(r"\w+", call)[0] for call in [*AS_NUMPY, *AS_TORCH]} == set(FUNCTIONS)
    for name, function in FUNCTIONS.items():
        assert (function.__module__, function.__name__) == ("showgrad.numeric.functions", name)
        assert getattr(sg, name) is function


@pytest.mark.parametrize(
    ("call", "slopes"),
    [
        ("relu(x)", [0, 0]),
        ("abs(x)", [0, 0]),
        ("leaky_relu(x, 0.1)", [0.1, 0.1]),
        ("elu(x, 0.5)", [0.5, 0.5]),
        ("clip(x, 0, 1)", [1, 1]),
        ("maximum(x, 0)", [0.5, 0.5]),
        ("max(x)", [0.5, 0.5]),
        ("norm(x)", [0, 0]),
        ("softplus(x)", [0.5, 0.5]),
        ("x + detach(x)", [1, 1]),
    ],
)
def test_kinks_have_torchs_slopes(call, slopes):
    x = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    eval(call, {**FUNCTIONS, "x": x}).sum().backward()
    assert x.grad.tolist() == slopes


@pytest.mark.filterwarnings("error")
def test_activations_keep_float32_and_do_not_overflow():
    x = np.array([-800, 800], np.float32)
    limits = {
        "sigmoid": [0, 1],
        "softplus": [0, 800],
        "log_sigmoid": [-800, 0],
        "elu": [-1, 800],
        "gelu": [0, 800],
    }
    for name, expected in limits.items():
        np.testing.assert_array_equal(FUNCTIONS[name](x), np.array(expected, np.float32), strict=True)
