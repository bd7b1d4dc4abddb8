import numpy as np
import pytest
import torch

import showgrad as sg
from showgrad.results.evidence import by_pytorch, random_inputs

LEAK = 0.25


def gates(x_t, h, W):
    keep, write = sg.split(sg.sigmoid(sg.concatenate([x_t, h], 1) @ W), 2, 1)
    return keep, write


@sg.model(x="T B H", h="B H", W="2*H 2*H")
def invented(x, h, W, gain=2.0):
    states = []
    for x_t in x:
        old, new = gates(x_t, h, W)
        drive = gain * x_t
        drive = sg.tanh(drive)
        h = old * h + new * drive * LEAK
        states.append(h)
    return sg.stack(states)


def names(model):
    return [each.target.name for each in model.program.equations]


def test_a_gru_with_open_gates_has_the_values_and_gradients_of_pytorchs_rnn():
    plain = sg.substitute(sg.catalog["gru"], z=0, r=1)
    inputs = random_inputs(plain, T=5, B=2, D=3, H=4)
    dy = np.random.default_rng(1).standard_normal((5, 2, 4))
    value, gradients = by_pytorch(
        sg.catalog["rnn"], {key: inputs[key] for key in sg.catalog["rnn"].specs}, dy
    )
    y, found = sg.kernel(plain, "numpy").value_and_vjp(dy, **inputs)
    np.testing.assert_allclose(y, value, atol=1e-13)
    np.testing.assert_allclose(plain(**inputs), value, atol=1e-13)
    for name, each in found.items():
        np.testing.assert_allclose(each, gradients.get(name, 0 * inputs[name]), atol=1e-12)
    assert "tanh" in str(sg.differentiate(plain))
    assert "σ" not in str(sg.differentiate(plain))


def test_what_no_longer_matters_is_dropped():
    assert names(sg.substitute(sg.catalog["gru"], z=1)) == ["h", "y"]
    assert "z" in names(sg.catalog["gru"])


@pytest.mark.parametrize("values", [{"old": 1}, {"keep": 1}, {"keep": np.float32(1)}, {"old": "new / new"}])
def test_unpacked_names_and_helpers_names_are_reached(values):
    held = sg.substitute(sg.substitute(invented, **values), new=0.5)
    p = random_inputs(invented)
    expected = p["h"] + np.cumsum(0.5 * np.tanh(2 * p["x"]) * LEAK, 0)
    np.testing.assert_allclose(held(**p), expected, atol=1e-13)
    np.testing.assert_allclose(sg.kernel(held, "numpy")(**p), expected, atol=1e-13)


def test_constants_can_be_bound_before_or_after():
    p = random_inputs(invented)
    expected = np.tanh(3 * p["x"]) * LEAK
    for held in (
        sg.substitute(invented.bind(gain=3.0), old=0, new=1),
        sg.substitute(invented, old=0, new=1).bind(gain=3.0),
    ):
        np.testing.assert_allclose(sg.kernel(held, "numpy")(**p), expected, atol=1e-13)
        assert "old" not in names(held)


def test_a_name_that_is_assigned_twice_is_held_both_times():
    p = random_inputs(invented)
    np.testing.assert_allclose(sg.substitute(invented, old=0, new=1, drive=4)(**p), np.ones_like(p["x"]))


def test_a_formula_may_read_earlier_values_and_call_functions():
    coupled = sg.substitute(sg.catalog["lstm"], f="1 - i", o="sigmoid(c)")
    assert sg.verify(coupled, backend="numpy").ok
    assert (
        not sg.kernel(coupled, "numpy")
        .value_and_vjp(np.ones((4, 4, 4)), **random_inputs(coupled))[1]["W_xf"]
        .any()
    )


def test_inputs_of_formulas_and_lambdas():
    ridge = sg.formula("sum((X @ w - y)**2) + lam * sum(w**2)", X="n d", w="d", y="n", lam="")
    p = random_inputs(ridge)
    _, found = sg.kernel(sg.substitute(ridge, lam=0), "numpy").value_and_grad(**p)
    np.testing.assert_allclose(found["w"], 2 * p["X"].T @ (p["X"] @ p["w"] - p["y"]))
    assert found["lam"] == 0
    scaled = sg.model(lambda a, b: a * b, a="n", b="n")
    np.testing.assert_allclose(sg.substitute(scaled, b=-2)(np.ones(2), np.ones(2)), [-2, -2])


def test_a_model_that_calls_another_and_one_in_pytorch():
    @sg.model(x="B D", W="D D")
    def inner(x, W):
        gate = torch.sigmoid(x @ W)
        return gate * x.transpose(0, 1).transpose(0, 1)

    @sg.model(x="B D", W="D D")
    def outer(x, W):
        return inner(x, W) + x

    held = sg.substitute(outer, gate=0.5)
    x = torch.ones(2, 3, dtype=torch.float64)
    assert (held(x, torch.eye(3).double()) == 1.5).all()
    assert sg.verify(held, backend="numpy").ok


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "say what to substitute"),
        ({"drve": 0}, "no value named drve; did you mean drive"),
        ({"gain": 1}, r"model.bind\(gain="),
        ({"old": float("nan")}, "finite number"),
        ({"old": [1, 2]}, "finite number"),
        ({"old": "1 - nwe"}, "nwe is not defined"),
        ({"old": "W"}, "different sizes"),
        ({"old": "lambda: 0"}, "not part of the formula language"),
        ({"old": "print(1)"}, "print"),
    ],
)
def test_refusals(values, message):
    with pytest.raises(sg.Error, match=message):
        sg.substitute(invented, **values)


def test_a_formula_may_not_change_the_shape():
    @sg.model(x="B D", b="D")
    def shifted(x, b):
        offset = 2 * b
        return sg.sum(offset) + x

    with pytest.raises(sg.Error, match="offset"):
        sg.substitute(shifted, offset="x")
