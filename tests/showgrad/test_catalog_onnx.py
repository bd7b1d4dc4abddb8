"""The recurrent entries against ONNX's reference implementation, on random weights."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import showgrad as sg
from showgrad.results.evidence import random_inputs

SIZES = {"T": 6, "B": 3, "D": 4, "H": 5}


def by_onnx(operator, p, gates, state_bias=None, **attributes):
    """ONNX packs the gates along axis 0 of (out, in) weights, after an axis for the direction."""

    def packed(prefix, letters=gates):
        return np.concatenate([p[prefix + gate].T for gate in letters])[None]

    bias = packed("b_")
    feeds = {
        "X": p["x"],
        "W": packed("W_x"),
        "R": packed("W_h"),
        "B": np.concatenate([bias, np.zeros_like(bias) if state_bias is None else state_bias[None]], 1),
        "": None,
        "initial_h": p["h"][None],
    }
    if "c" in p:
        feeds["initial_c"] = p["c"][None]
    if "p_i" in p:
        feeds["P"] = packed("p_", "iof")
    node = helper.make_node(operator, list(feeds), ["Y"], hidden_size=SIZES["H"], **attributes)
    return ReferenceEvaluator(node).run(None, {name: x for name, x in feeds.items() if name})[0][:, 0]


def gru_torch(p, gates):
    state_bias = np.concatenate([0 * p["b_z"], 0 * p["b_r"], p["b_hn"]])
    return by_onnx("GRU", p | {"b_n": p["b_xn"]}, gates, state_bias, linear_before_reset=1)


REFEREES = {
    "rnn": (lambda p, gates: by_onnx("RNN", p, gates, activations=["Tanh"]), "h"),
    "gru": (lambda p, gates: by_onnx("GRU", p, gates, linear_before_reset=0), "zrh"),
    "gru_torch": (gru_torch, "zrn"),
    "lstm": (lambda p, gates: by_onnx("LSTM", p, gates), "iofc"),
    "lstm_peephole": (lambda p, gates: by_onnx("LSTM", p, gates), "iofc"),
}


@pytest.mark.parametrize("name", REFEREES)
def test_forward_values_are_onnxs(name):
    model, (referee, gates) = sg.catalog[name], REFEREES[name]
    kernel = sg.kernel(model, "numpy")
    for seed in range(3):
        inputs = random_inputs(model, seed, **SIZES)
        expected = referee(inputs, gates)
        np.testing.assert_allclose(kernel(**inputs), expected, rtol=0, atol=1e-13)
        np.testing.assert_allclose(model(**inputs), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("name", list(REFEREES)[1:])
def test_gates_in_the_wrong_order_would_be_noticed(name):
    model, (referee, gates) = sg.catalog[name], REFEREES[name]
    inputs = random_inputs(model, **SIZES)
    assert np.abs(referee(inputs, gates[1] + gates[0] + gates[2:]) - model(**inputs)).max() > 0.01
