"""Mathematical properties of the catalog's kernels."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import showgrad as sg
from showgrad.testing import assert_close, assert_forward, assert_gradients, cases, inputs

C = sg.catalog
quick = settings(max_examples=20, deadline=None, derandomize=True, database=None)
numbers = st.floats(-5, 5)


@cache
def kernel(name):
    return sg.kernel(C[name], "numpy")


def backward(name):
    return lambda dy, **given: kernel(name).value_and_vjp(dy, **given)[1]


@pytest.mark.parametrize("name", ["mlp", "gru", "layer_norm", "attention", "conv2d"])
@quick
@given(data=st.data(), a=numbers, b=numbers)
def test_a_pullback_is_linear(name, data, a, b):
    case = data.draw(cases(C[name]))
    u, v = case.dy, np.cos(3 * np.flip(case.dy) + 1)
    pullback = kernel(name).vjp(**case.inputs)[1]
    first, second = pullback(u), pullback(v)
    assert_close(pullback(a * u + b * v), {key: a * first[key] + b * second[key] for key in first}, scale=1)


@quick
@given(cases(C["softmax"], magnitude=30), numbers)
def test_softmax_ignores_a_shift_and_its_gradient_sums_to_zero(case, shift):
    z = case.inputs["z"]
    assert_close(kernel("softmax")(z + shift), kernel("softmax")(z))
    assert_close(backward("softmax")(case.dy, z=z)["z"].sum(-1), np.zeros(z.shape[:-1]), scale=1)


@quick
@given(inputs(C["kl_divergence"]))
def test_kl_divergence_is_not_negative_and_vanishes_for_equal_distributions(x):
    assert kernel("kl_divergence")(**x) >= -1e-15
    assert_close(kernel("kl_divergence")(x["p"], x["p"]), 0.0, scale=1)


@pytest.mark.parametrize(("name", "batched"), [("mlp", {"x": 0}), ("lstm", {"x": 1, "h": 0, "c": 0})])
@quick
@given(data=st.data())
def test_batch_rows_are_independent(name, batched, data):
    case, axis = data.draw(cases(C[name])), batched["x"]
    row = [data.draw(st.integers(0, case.dy.shape[axis] - 1))]
    alone = {key: x.take(row, batched[key]) if key in batched else x for key, x in case.inputs.items()}
    y, grads = kernel(name).value_and_vjp(case.dy, **case.inputs)
    y_row, grads_row = kernel(name).value_and_vjp(case.dy.take(row, axis), **alone)
    assert_close(y_row, y.take(row, axis), scale=1)
    for key, along in batched.items():
        assert_close(grads_row[key], grads[key].take(row, along), scale=1)


@pytest.mark.parametrize("name", ["rnn", "gru"])
@quick
@given(data=st.data(), cut=st.integers(1, 4))
def test_two_chunks_of_bptt_equal_the_whole(name, data, cut):
    case = data.draw(cases(C[name], sizes={"T": 5}))
    x, dy = case.inputs["x"], case.dy
    states, first = kernel(name).vjp(**{**case.inputs, "x": x[:cut]})
    late = backward(name)(dy[cut:], **{**case.inputs, "x": x[cut:], "h": states[-1]})
    incoming = dy[:cut].copy()
    incoming[-1] += late["h"]
    early = first(incoming)
    joined = {key: early[key] + late[key] for key in early if key != "x"}
    joined |= {"x": np.concatenate([early["x"], late["x"]]), "h": early["h"]}
    assert_close(joined, backward(name)(dy, **case.inputs), scale=1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["lstm", "batch_norm", "max_pool2d", "softmax_cross_entropy"])
@quick
@given(data=st.data())
def test_kernels_pass_the_assertions_on_ties_and_zeros(name, dtype, data):
    case = data.draw(cases(C[name], dtype=dtype))
    assert_forward(C[name], kernel(name), case.inputs)
    assert_gradients(C[name], backward(name), case)
