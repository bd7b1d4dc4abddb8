"""The interpreter against the function itself, and against autograd, in each kind of number."""

import mpmath
import numpy as np
import pytest

import showgrad as sg
from showgrad.numeric.oracle import Oracle
from showgrad.numeric.verification.arithmetic import Floats
from showgrad.numeric.verification.differences import PRECISE, Differences
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.sampling import draw_seeds, sample_inputs


def point_of(model, **sizes):
    rng = np.random.default_rng(0)
    inputs = sample_inputs(model, sizes, rng)
    binding = model.signature.bind({name: value.shape for name, value in inputs.items()})
    return Point(model, binding, inputs, draw_seeds(model, binding, rng))


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("softmax(x, 0) + log_softmax(x) + logsumexp(x, 1, keepdims=True)", {"x": "3 4"}),
        ("var(x, 1, ddof=1) * norm(x, 1) + max(x, 1) - min(x) * mean(x)", {"x": "3 4"}),
        ("concatenate([cumsum(x, 1)[::-1, 1::2], x.T[:3]], 1)", {"x": "3 4"}),
        ("gelu(x) + softplus(x) * elu(x) + arctan(x) * erf(x) + abs(x)**1.5 + clip(x, 0, 1)", {"x": "3 4"}),
        ("diag(diagonal(x)) @ tril(x) + trace(x)", {"x": "3 3"}),
        ("E[i] * take_along_axis(E, j, 1)[0]", {"E": "3 4", "i": "2 5: index 3", "j": "3 4: index 4"}),
        ("cross_entropy(z, y)", {"z": "9 3", "y": "9: index 3"}),
        ("max_pool2d(conv2d(x, w, padding=1, dilation=2), 2, 1)", {"x": "2 2 5 4", "w": "3 2 2 2"}),
        ("avg_pool1d(x, 3, 2, 1)", {"x": "1 2 7"}),
    ],
)
def test_both_forms_of_a_derivation_give_what_autograd_gives(text, shapes):
    derivation = sg.differentiate(sg.formula(text, **shapes))
    point = point_of(derivation.model)
    if derivation.scalar:
        point.seeds[0] = np.ones(())
    values, gradients = Oracle(derivation.model)(point.inputs, point.seeds, derivation.wrt)
    for program in (derivation.printed, derivation.program):
        for numbers in (Floats(), PRECISE):
            results = point.results(point.interpret(program, numbers))
            for got, expected in zip(results, (*values, *gradients.values()), strict=True):
                np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-13)


def test_a_long_loop_needs_no_recursion():
    model = sg.catalog["rnn"]
    point = point_of(model, T=1200, B=1, D=1, H=1)
    (states,) = point.results(point.interpret(model.program, Floats()))
    np.testing.assert_allclose(states, model(**point.inputs), rtol=1e-9)


def test_differences_are_good_to_50_digits_and_hold_what_is_detached():
    point = point_of(sg.formula("sin(x) * detach(x)", x="1"))
    with mpmath.workdps(80):
        x, seed = mpmath.mpf(point.inputs["x"][0]), mpmath.mpf(point.seeds[0][0])
        assert abs(mpmath.mpf(Differences(point).partial("x", (0,))) - seed * x * mpmath.cos(x)) < 1e-55
