"""The scalar functions of each back end, against mpmath."""

import mpmath
import numpy as np
import pytest
import torch

import showgrad as sg
from showgrad.numeric.kernel import BACKENDS

FUNCTIONS = {
    **{
        name: getattr(mpmath, name)
        for name in ("exp", "expm1", "log", "log1p", "tanh", "sinh", "cosh", "sqrt")
    },
    **{name: getattr(mpmath, name) for name in ("sin", "cos", "tan", "erf")},
    "erfc": lambda x: mpmath.erfc(min(max(x, -30), 30)),
    **{f"arc{name}": getattr(mpmath, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
}
MOST_ULPS = {
    "erfc": 5,
    "tanh": 3,
    "sigmoid": 3,
    "exp": 3,
    "log": 3,
    **dict.fromkeys(("arcsin", "arccos", "arcsinh", "arccosh", "arctanh"), 3),
}


def points(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    edge = float(np.log(limits.max))
    sizes = np.exp(rng.uniform(np.log(limits.smallest_subnormal), edge, 60))
    near = [*rng.normal(0, 2, 120), *rng.uniform(-30, 30, 60), *rng.uniform(-1.2 * edge, 1.2 * edge, 60)]
    return np.array([*sizes, *-sizes, *near, edge - 0.01, edge + 0.01, 0, 1, -1], dtype)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_a_few_ulps_over_the_whole_range(name, dtype, backend):
    if (name, backend) == ("log1p", "torch") and torch.__version__ < "2.11":
        pytest.skip("in older releases, PyTorch's log1p overflows near the largest float")
    x = points(dtype)
    found = sg.kernel(sg.formula(f"{name}(x)", x="n"), backend, wrt=[])(x)
    with mpmath.workdps(40), np.errstate(all="ignore"):
        exact = [FUNCTIONS[name](mpmath.mpf(float(each))) for each in x]
        wanted = np.array([np.nan if each.imag else float(each) for each in exact]).astype(dtype)
        finite = np.isfinite(wanted)
        np.testing.assert_array_equal(found[~finite], wanted[~finite])
        allowed = np.maximum(MOST_ULPS.get(name, 2) * np.spacing(np.abs(wanted)), np.finfo(dtype).tiny)
        assert (np.abs(found - wanted) <= allowed)[finite].all()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("count", [1, 11])
def test_limits_and_nan(backend, count):
    x, inf, nan = np.repeat([-np.inf, np.inf, np.nan], count), np.inf, np.nan
    limits = {
        "exp(x)": [0, inf], "expm1(x)": [-1, inf], "log(x)": [nan, inf], "log1p(x)": [nan, inf],
        "tanh(x)": [-1, 1], "sigmoid(x)": [0, 1], "erf(x)": [-1, 1], "erfc(x)": [2, 0], "sign(x)": [-1, 1],
        "maximum(x, 1)": [1, inf], "minimum(1, x)": [-inf, 1], "x**3": [-inf, inf], "2**x": [0, inf],
        "sin(x)": [nan, nan], "cos(x)": [nan, nan], "sinh(x)": [-inf, inf], "cosh(x)": [inf, inf],
        "arctan(x)": [-np.pi / 2, np.pi / 2], "arcsin(x)": [nan, nan], "arccos(x)": [nan, nan],
        "arcsinh(x)": [-inf, inf], "arccosh(x)": [nan, inf], "arctanh(x)": [nan, nan],
    }  # fmt: skip
    for text, ends in limits.items():
        found = sg.kernel(sg.formula(text, x="n"), backend, wrt=[])(x)
        np.testing.assert_array_equal(found, np.repeat([*ends, nan], count), text)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_powers_are_numpys_in_every_special_case(dtype):
    special = [0, -0.0, 1, -1, 2, -3, 0.5, -2.7, 1.0001, 37.3, 1e-40, 1e30, np.inf, -np.inf, np.nan]
    x, y = np.meshgrid(*[np.array(special, dtype)] * 2)
    with np.errstate(all="ignore"):
        expected = (x.astype(float) ** y.astype(float)).astype(dtype)
    found = sg.kernel(sg.formula("x ** y", x="...", y="..."), wrt=[])(x, y)
    np.testing.assert_allclose(found, expected, rtol=np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_compiled_waves_near_their_zeros_and_far_out(name, dtype):
    x = (np.pi / 2 * np.round(1.3 ** np.arange(80))).astype(dtype)
    with mpmath.workdps(60):
        expected = [float(FUNCTIONS[name](mpmath.mpf(float(each)))) for each in x]
    found = sg.kernel(sg.formula(f"{name}(x)", x="n"), wrt=[])(x)
    np.testing.assert_allclose(found, expected, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("backend", BACKENDS)
def test_reductions_keep_nan_wherever_it_stands(backend):
    x = np.where(np.eye(37), np.nan, 1.0)
    for text in "max(x, 0)", "max(x, 1)", "min(x, 0)", "min(x, 1)":
        assert np.isnan(sg.kernel(sg.formula(text, x="m n"), backend)(x)).all()


@pytest.mark.parametrize("backend", ["numpy", "compiled"])
def test_long_sums_lose_no_digits(backend):
    x = np.full((200_001, 3), 0.1, np.float32)
    for text, count in ("sum(x)", x.size), ("sum(x, 0)", len(x)):
        np.testing.assert_allclose(sg.kernel(sg.formula(text, x="m n"), backend)(x), 0.1 * count, rtol=3e-7)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.filterwarnings("error")
def test_a_branch_that_is_not_selected_has_no_effect(backend):
    kernel = sg.kernel(sg.formula("sum(where(x > 0, sqrt(x), 0))", x="n"), backend)
    with np.errstate(all="raise"):
        value, gradients = kernel.value_and_grad([-1.0, 0.0, 4.0])
    assert (value, gradients["x"].tolist()) == (2, [0, 0, 0.25])


@pytest.mark.parametrize("backend", BACKENDS)
def test_products_neither_overflow_nor_vanish_before_their_results_do(backend):
    largest = np.finfo(np.float32).max
    assert sg.kernel(sg.catalog["gelu"], backend)(largest) == largest
    faint = sg.kernel(sg.catalog["silu"], backend)(np.float32(-90))
    assert faint == pytest.approx(-90 * float(mpmath.exp(-90)), rel=1e-5, abs=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_sigmoids_of_numbers_are_plain_factors(backend):
    kernel = sg.kernel(sg.formula("logaddexp(x, x) + sigmoid(2) * sigmoid(-2) * x", x=""), backend)
    assert kernel.value_and_grad(0.3)[1]["x"] == pytest.approx(float(1 + mpmath.sech(1) ** 2 / 4))
