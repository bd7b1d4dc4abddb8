"""Derived results against their published forms. Writing a section also runs its own checks."""

import math

import numpy as np
import pytest
import sympy

import showgrad as sg
from showgrad import optimisers
from showgrad.derive import scalars
from showgrad.results import (
    activations,
    descent,
    evidence,
    initialisation,
    learning,
    losses,
    networks,
    recurrent,
    regularisation,
)

INF = math.inf


@pytest.mark.parametrize(
    ("name", "constants", "brackets", "low", "high", "slope", "at_zero"),
    [
        ("sigmoid", {}, "()", 0, 1, 0.25, 0.25),
        ("tanh", {}, "()", -1, 1, 1, 1),
        ("relu", {}, "[)", 0, INF, 1, 0),
        ("leaky_relu", {"alpha": 0.1}, "()", -INF, INF, 1, 0.1),
        ("leaky_relu", {"alpha": 0}, "[)", 0, INF, 1, 0),
        ("leaky_relu", {"alpha": -2}, "[)", 0, INF, 1, -2),
        ("softplus", {}, "()", 0, INF, 1, 0.5),
        ("silu", {}, "[)", -0.27846, INF, 1.09984, 0.5),
        ("gelu", {}, "[)", -0.16997, INF, 1.12890, 0.5),
        ("gelu", {"approximate": "tanh"}, "[)", -0.17004, INF, 1.12899, 0.5),
        ("elu", {"alpha": 2.0}, "()", -2, INF, 2, 2),
    ],
)
def test_activations(name, constants, brackets, low, high, slope, at_zero):
    found = activations.checked(sg.catalog[name].bind(**constants))
    values = [found.lowest.value, found.highest.value, found.steepest.value, found.chosen_slope]
    assert [*map(float, values)] == pytest.approx([low, high, slope, at_zero], abs=1e-5)
    interval = activations.interval(found).text
    assert interval[0] + interval[-1] == brackets


def test_softmax_and_its_loss():
    p_i, p_j, y_j, total = losses.P_I, losses.P_J, losses.Y_J, losses.LABEL_SUM
    assert losses.softmax_slope(same=True).equals(p_i * (1 - p_i))
    assert losses.softmax_slope(same=False) == -p_i * p_j
    assert losses.score_gradient() == p_j * total - y_j


def test_weight_decay_and_dropout():
    r = regularisation
    assert r.decay_step().equals((1 - r.ETA * r.LAMBDA) * r.W - r.ETA * r.G)
    assert r.over_masks(r.dropped(sg.catalog["dropout"])) == r.X
    assert r.factor_at_test_time() == 1 - r.P


def test_output_size():
    n = networks
    assert n.output_size().subs({n.F: 227, n.K: 11, n.P: 0, n.S: 4, n.D: 1}) == 55
    assert n.output_size().subs({n.F: 224, n.K: 7, n.P: 3, n.S: 2, n.D: 1}) == 112


def test_initial_variances():
    i = initialisation
    assert i.xavier() == 2 / (i.N_IN + i.N_OUT)
    assert i.kaiming() == 2 / i.N_IN
    assert i.kaiming(lambda x: scalars.leaky_relu(x, i.ALPHA)).equals(2 / ((1 + i.ALPHA**2) * i.N_IN))
    assert i.uniform_bound(i.xavier()).equals(sympy.sqrt(6 / (i.N_IN + i.N_OUT)))


def test_momentum_is_a_geometric_series():
    k = sympy.Symbol("k", integer=True, nonnegative=True)
    expected = descent.G * (1 - descent.MU**k) / (1 - descent.MU)
    assert descent.velocity(optimisers.heavy_ball, k).equals(expected)


def test_bias_and_variance():
    e = learning
    assert e.expected_square_error().equals((e.F - e.MEAN) ** 2 + e.SPREAD**2 + e.SIGMA**2)
    # Least squares with d parameters on n points has a mean variance of σ² d / n.
    assert e.polynomial_errors(3)[1] == pytest.approx(0.25 * 4 / 12, rel=0.02)


def test_a_linear_recurrence_scales_its_gradient_geometrically():
    norms = recurrent.gradient_growth(sg.catalog["rnn_linear"], 1.5)
    np.testing.assert_allclose(norms, 1.5 ** np.arange(1, 31), rtol=1e-10)


SHOWN = {
    "sigmoid": "1/4, at x = 0",
    "leaky_relu": "the backward pass uses 0.01",
    "softmax": "p_i (1 − p_i)",
    "softmax_cross_entropy": "p_j − y_j",
    "entropy": "H(p) + KL(p‖q)",
    "cross_entropy": "H(p) + KL(p‖q)",
    "l2_weight_decay": "(1 − η λ) w − η g",
    "dropout": "(1 − p) x",
    "mlp": "W = W_xh W_hq",
    "avg_pool2d": "⌊(F − k + 2 p)/s⌋ + 1",
    "lenet5": "61,706",
    "rnn_linear": "(W_hhᵀ)^{s−t} W_qhᵀ ∂L/∂o_s",
    "gru": "h̃_t = tanh(x_t W_xh + b_h)",
    "lstm": "c_t = c_{t−1}",
    "rnn_language_model": "perplexity",
}


def written(model, folder, **options):
    path = sg.report(model, folder / "report.txt", verdict=False, figures=False, **options)
    return " ".join(path.read_text("utf-8").split())


@pytest.mark.parametrize("name", SHOWN)
def test_an_entrys_report_shows_its_results(name, tmp_path):
    assert SHOWN[name] in written(sg.catalog[name], tmp_path)


def test_results_follow_the_reports_options(tmp_path):
    assert "h̃^(t) = tanh(x^(t) U + b_h)" in written(
        sg.catalog["gru"], tmp_path, wrt=["x"], names={"W_xh": "U"}, time="superscript"
    )
    assert written(sg.catalog["softmax"], tmp_path, detail="full").count("there are two cases") == 1


def test_a_namesake_gets_no_results(tmp_path):
    def sigmoid(x):
        return 2 * sg.sigmoid(x)

    assert "Largest slope" not in written(sg.model(sigmoid, x="..."), tmp_path)


def test_a_result_that_fails_its_check_is_not_printed(monkeypatch, tmp_path):
    monkeypatch.setattr(regularisation, "descent", lambda theta, g, eta: theta + eta * g)
    with pytest.raises(evidence.ResultError, match="weight decay"):
        written(sg.catalog["l2_weight_decay"], tmp_path)
    assert not list(tmp_path.iterdir())


def test_checks_are_relative_and_refuse_nan():
    for got, expected in ((2e-30, 1e-30), (math.nan, 1.0), ([1.0], 1.0)):
        with pytest.raises(evidence.ResultError):
            evidence.agree(got, expected, "claim")
