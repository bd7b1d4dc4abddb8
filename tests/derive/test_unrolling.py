import numpy as np
import pytest
import torch

import showgrad as sg
from showgrad.derive.unrolling import linear_recurrences
from showgrad.results.closed_forms import unrolled
from showgrad.results.evidence import random_inputs


@sg.model(x="T B H", s="B H", A="H H")
def rows(x, s, A):
    out = []
    for x_t in x:
        s = s @ A + sg.tanh(x_t)
        out.append(s)
    return sg.stack(out)


@sg.model(x="T H B", s="H B", A="H H")
def backwards(x, s, A):
    out = []
    for x_t in reversed(x):
        s = A.T @ s + sg.tanh(x_t)
        out.append(s)
    return sg.stack(out[::-1])


@sg.model(x="T H", s="H", A="H H")
def row_vector(x, s, A):
    out = []
    for x_t in x:
        s = sg.tanh(x_t) + s @ A.T
        out.append(s)
    return sg.stack(out)


@pytest.mark.parametrize("model", [rows, backwards, row_vector])
def test_closed_forms_give_pytorchs_states_and_gradients(model, tmp_path):
    p = random_inputs(model, T=7, B=2, H=3)
    dy = np.random.default_rng(1).standard_normal(p["x"].shape)
    x = torch.tensor(p["x"], requires_grad=True)
    states = model(x, torch.tensor(p["s"]), torch.tensor(p["A"]))
    states.backward(torch.tensor(dy))
    forward, backward = linear_recurrences(sg.differentiate(model).printed)

    np.testing.assert_allclose(
        unrolled(forward, p["A"], np.tanh(p["x"]), p["s"]), states.detach(), atol=1e-12
    )
    found = unrolled(backward, p["A"], dy, 0 * p["s"])
    np.testing.assert_allclose(found * (1 - np.tanh(p["x"]) ** 2), x.grad, atol=1e-12)
    assert "Unrolling the recurrence" in sg.report(model, tmp_path / "r.md", verdict=False).read_text("utf-8")


@pytest.mark.parametrize("step", ["tanh(s @ A) + x_t", "s @ A + s * x_t", "(s @ A) * x_t", "2 * (s @ A)"])
def test_other_recurrences_have_none(step):
    assert linear_recurrences(sg.substitute(rows, s=step).program) == []


@pytest.mark.parametrize("name", ["rnn", "gru", "lstm"])
def test_a_nonlinear_network_has_none(name):
    assert linear_recurrences(sg.differentiate(sg.catalog[name]).printed) == []
