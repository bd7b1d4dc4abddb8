import sys

import numpy as np
import pytest
import sympy

import showgrad as sg
from showgrad.derive import scalars
from showgrad.reports import definitions, figures, memory, plots
from showgrad.reports.drawing import COLOURS, Label, Stroke
from showgrad.reports.figures import graph
from showgrad.reports.formats import layout
from showgrad.reports.sections.context import Context


def curves(drawing, colour):
    """The points of each stroke of a colour, but for the legend's."""
    strokes = [each for each in drawing.marks if isinstance(each, Stroke) and each.colour == colour]
    return [np.array(each.points) for each in strokes[:-1]]


def scale(drawing, axis, anchor):
    """From a position on the page to the value that the tick labels give it."""
    ticks = [
        (each.at[axis], float(each.content.text.replace("−", "-")))
        for each in drawing.marks
        if isinstance(each, Label) and each.anchor == anchor and str(each.content)[-1].isdigit()
    ]
    return np.poly1d(np.polyfit(*zip(*ticks, strict=True), 1))


def test_an_activation_and_its_derivative_lie_where_the_axes_say():
    drawing = figures.activation(sympy.tanh(sympy.Symbol("u", real=True))).drawing
    across, up = scale(drawing, 0, "centre"), scale(drawing, 1, "right")
    for colour, expected in zip(COLOURS, (np.tanh, lambda x: np.cosh(x) ** -2), strict=False):
        (points,) = curves(drawing, colour)
        np.testing.assert_allclose(up(points[:, 1]), expected(across(points[:, 0])), atol=1e-9)


def test_a_derivative_is_not_joined_across_a_jump():
    drawing = figures.activation(scalars.relu(sympy.Symbol("x", real=True))).drawing
    assert [np.ptp(each[:, 1]) for each in curves(drawing, COLOURS[1])] == [0, 0]


def test_values_that_a_logarithmic_axis_cannot_show_leave_a_gap():
    drawing = plots.curves([plots.Series("a", range(6), [1, 10, 0, np.inf, 1e-300, 1e300])], "x", log=True)
    assert [len(each) for each in curves(drawing, COLOURS[0])] == [2, 2]


def test_a_state_that_halves_loses_half_its_gradient_at_each_step():
    @sg.model(x="T D", h="D")
    def leaky(x, h):
        hs = []
        for x_t in reversed(x):
            h = h / 2 + x_t
            hs.insert(0, h)
        return sg.stack(hs)

    (norms,) = memory.gradient_norms(sg.differentiate(leaky)).values()
    np.testing.assert_allclose(np.divide(norms, norms[0]), 0.5 ** np.arange(len(norms)))


def test_recurrent_models_are_compared_in_one_figure(derivation_of):
    drawing = memory.comparison(map(derivation_of, ("rnn", "gru", "lstm"))).drawing
    assert [len(curves(drawing, each)) for each in COLOURS[:4]] == [1, 1, 1, 0]
    with pytest.raises(sg.Error, match="mlp does not return"):
        memory.comparison([derivation_of("mlp")])


@pytest.mark.parametrize(("wrt", "edges"), [(None, 5), (["W_hq"], 1)])
def test_the_graph_shows_gradients_only_where_they_flow(wrt, edges):
    derivation = sg.differentiate(sg.catalog["mlp"], wrt=wrt)
    drawing = graph.drawing(derivation, Context(derivation).printer)
    backward = [each for each in drawing.marks if isinstance(each, Stroke) and each.colour == COLOURS[1]]
    assert len(backward) == 2 * edges


def momentum(theta, v, g, eta, mu):
    """One step."""
    v = mu * v + g
    if eta > 0:
        theta -= eta * v
    return theta, v


def test_pseudocode_comes_from_the_function_s_source():
    pytest.importorskip("latexify")
    lines = definitions.pseudocode(momentum).lines
    assert [(layout.plain(each.text), each.depth) for each in lines] == [
        ("given θ, v, g, η, μ", 0),
        ("v ← μ v + g", 0),
        ("if η > 0", 0),
        ("θ ← θ − η v", 1),
        ("return θ, v", 0),
    ]
    assert lines[3].text[-1].tex.replace(r"\,", " ") == r"\theta - \eta v"


def test_without_latexify_sympy_sets_a_definition_and_pseudocode_is_code(monkeypatch):
    monkeypatch.setitem(sys.modules, "latexify.codegen", None)
    assert definitions.definition(scalars.sigmoid).tex == r"\frac{1}{1 + e^{-x}}"
    assert layout.plain(definitions.pseudocode(momentum).lines[1].text) == "v ← mu * v + g"


def test_a_model_too_large_to_run_quickly_has_no_lag_figure():
    @sg.model(x="T 20000", h="20000", W="20000 20000")
    def wide(x, h, W):
        for x_t in x:
            h = sg.tanh(x_t + h @ W)
        return h

    assert memory.gradient_norms(sg.differentiate(wide)) == {}
