"""A quick part of benchmarks/accuracy.py."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import showgrad as sg
from showgrad.numeric.kernel import BACKENDS

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/accuracy.py"))
COUNT = 60

pytestmark = [pytest.mark.filterwarnings("error")]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", BENCHMARK["TEXTBOOK"])
def test_activations_are_within_8_ulp_and_keep_nan(name, dtype):
    x = np.append(BENCHMARK["points"](dtype, COUNT), np.array([np.nan], dtype))
    for backend in BACKENDS:
        results = BENCHMARK["by_kernel"](backend)(name, x)
        assert np.isnan([results[0][-1], results[1][-1]]).all(), backend
        assert max(BENCHMARK["worst_ulps"](results, name, dtype, COUNT)) <= 8, backend


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_tanh_approximation_of_gelu_is_finite_everywhere(backend):
    x = BENCHMARK["points"]("float32", COUNT)
    kernel = sg.kernel(sg.catalog["gelu"].bind(approximate="tanh"), backend=backend)
    value, gradients = kernel.value_and_vjp(np.ones_like(x), x)
    far = np.abs(x) > 20
    assert np.array_equal([value[far], gradients["x"][far]], [np.maximum(x[far], 0), x[far] > 0])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", BENCHMARK["TENSOR_MODELS"])
def test_float32_error_is_at_most_twice_pytorch_s_or_a_few_ulp(name, backend):
    ours, theirs = BENCHMARK["float32_errors"](name, backend)
    assert ours <= max(2 * theirs, 8)
