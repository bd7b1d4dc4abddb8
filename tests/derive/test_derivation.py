"""The form of the derived equations. Their values are judged by verification."""

import numpy as np
import pytest
import sympy
import torch

import showgrad as sg
from showgrad import reports
from showgrad.derive.nodes import Contract, Convolution, Join, Reduce, Unpool, walk

SCALE = 2.0


def step(derivation, name):
    return next(each for each in derivation.steps if each.target == derivation.gradients[name])


def text(derivation, node):
    return reports.printer_for(derivation).node(node).text


def test_cross_entropy_comes_out_as_p_minus_y_under_the_named_assumption():
    @sg.model(z="C", y="C: simplex")
    def loss(z, y):
        p = sg.exp(z) / sg.sum(sg.exp(z))
        return -sg.sum(y * sg.log(p))

    derivation = sg.differentiate(loss)
    assert text(derivation, step(derivation, "z").simplified) == "p − y"
    assert step(derivation, "z").assumptions == ("y sums to 1",)


def test_the_kernel_does_not_assume_that_labels_sum_to_1():
    kernel = sg.kernel(sg.catalog["softmax_cross_entropy"], backend="numpy")
    gradient = kernel.value_and_grad([[1.0, 2, 3]], [[0.5, 0.25, 0]])[1]["z"]
    np.testing.assert_allclose(gradient, [[-0.432477070122, -0.0664536467089, 0.498930716831]], rtol=1e-11)


def test_a_recurrence_has_its_terminal_case_and_a_term_for_each_use():
    derivation = sg.differentiate(sg.catalog["gru"])
    state = next(each for each in derivation.steps if each.target.name == "h" and each.target.steps)
    assert [term.lag for term in state.terms] == [0, -1, -1, -1, -1]
    assert text(derivation, state.terminal) == "∂L/∂y_t"
    assert all(term.rules for each in derivation.steps for term in each.terms)


def test_a_normalisation_has_three_terms_however_it_is_written():
    @sg.model(x="B D")
    def by_hand(x, eps=1e-5):
        mu = x.mean(axis=0)
        centred = x - mu
        variance = (centred**2).mean(axis=0)
        x_hat = centred / np.sqrt(variance + eps)
        return x_hat**3

    for model in (by_hand, sg.catalog["layer_norm"], sg.catalog["batch_norm"]):
        forms = [each.simplified for each in sg.differentiate(model).steps if each.simplified]
        assert any(isinstance(node, Reduce) and node.op == "mean" for node in walk(*forms))
    three = step(sg.differentiate(sg.catalog["layer_norm"]), "x").simplified
    assert [len(each.args) for each in three.expr.args if each.is_Add] == [3]


def test_convolution_and_pooling_stay_recognisable():
    assert isinstance(step(sg.differentiate(sg.catalog["conv2d"]), "x").value, Convolution)
    assert isinstance(step(sg.differentiate(sg.catalog["max_pool2d"]), "x").value, Unpool)


def test_chunks_share_one_product():
    @sg.model(x="B D", W="D 2*H")
    def gated(x, W):
        a, b = sg.split(x @ W, 2, axis=1)
        return a * sg.sigmoid(b)

    nodes = list(walk(*(each.value for each in sg.differentiate(gated).steps)))
    assert [sum(isinstance(each, kind) for each in nodes) for kind in (Join, Contract)] == [1, 2]


def test_wrt_drops_unneeded_steps():
    names = {each.target.name for each in sg.differentiate(sg.catalog["mlp"], wrt=["W_hq"]).steps}
    assert names == {"W_hq"}


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "relu", "leaky_relu", "softplus", "silu", "gelu", "elu"])
def test_a_scalar_derivative_is_ready_for_lambdify(name):
    x = torch.linspace(-3, 3, 13, dtype=torch.float64, requires_grad=True)
    sg.catalog[name](x).sum().backward()
    slope = sympy.lambdify(sympy.Symbol("x"), sg.differentiate(sg.catalog[name]).to_sympy("x"))
    np.testing.assert_allclose(slope(x.detach().numpy()), x.grad, rtol=1e-12)


def test_only_a_pointwise_model_has_a_scalar_derivative():
    with pytest.raises(sg.Error, match="element by element"):
        sg.differentiate(sg.catalog["mlp"]).to_sympy("x")


def test_outer_numbers_are_bound_when_the_model_is_read(monkeypatch):
    def scaled(x):
        return SCALE * x

    model = sg.model(x="n")(lambda x, shift=1.0: scaled(x) + shift)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert model(1.0) == sg.kernel(model, backend="numpy")([1.0])[0] == 3
    assert model.bind(shift=2.0)(1.0) == sg.kernel(model.bind(shift=2.0), backend="numpy")([1.0])[0] == 4


def test_a_helper_may_be_defined_after_the_model():
    @sg.model(x="n")
    def early(x):
        return later(x)

    def later(x):
        return x**2

    assert list(sg.kernel(early, backend="numpy")([3.0])) == [9]


def test_a_small_difference_is_scaled_after_it_is_taken():
    x = np.float32(1000.001)
    value = sg.kernel(sg.formula("(x - 1000) / 0.3", x="n"), backend="numpy")(np.array([x]))
    np.testing.assert_allclose(value, (float(x) - 1000) / 0.3, rtol=3e-7)


def test_padded_values_are_not_mistaken_for_gradients_of_slices(verified):
    @sg.model(a="n", b="n", w="2*n")
    def padded(a, b, w):
        first = torch.nn.functional.pad(a, (0, len(a)), value=0.5) @ w
        second = torch.nn.functional.pad(b, (len(a), 0), value=0.5) @ w
        return first + second

    verified(padded)
