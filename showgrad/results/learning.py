"""What a perceptron cannot learn, and what a prediction's error is made of."""

import itertools

import numpy as np
import sympy

import showgrad as sg
from showgrad.derive.sizes import Expr
from showgrad.reports import maths, plots
from showgrad.reports.document import Display, Figure, Section
from showgrad.reports.expressions import expression
from showgrad.reports.plots import Series
from showgrad.results.evidence import agree, prove, require
from showgrad.results.writing import (
    applied,
    equal,
    expected,
    line,
    math,
    related,
    say,
    shown,
    table,
    text,
    total,
)

_CORNERS = tuple(itertools.product((0, 1), repeat=2))
_XOR = tuple(a ^ b for a, b in _CORNERS)
F, MEAN, DELTA, EPSILON, SPREAD, SIGMA = sympy.symbols("f m delta epsilon s sigma", real=True)
_NOISE, _POINTS, _TRIALS = 0.5, 12, 20_000


def xor() -> Section:
    from scipy.optimize import linprog

    w_1, w_2, b = unknowns = sympy.symbols("w_1 w_2 b")
    scores = [w_1 * x_1 + w_2 * x_2 + b for x_1, x_2 in _CORNERS]
    sums = [
        sum(each for each, label in zip(scores, _XOR, strict=True) if label == wanted) for wanted in (0, 1)
    ]
    prove(sums[0], sums[1], "both diagonals of the square have the same total score")
    signed = [
        [(1 - 2 * label) * each for each in (*corner, 1)]
        for corner, label in zip(_CORNERS, _XOR, strict=True)
    ]
    require(
        linprog(np.zeros(3), signed, -np.ones(4), bounds=(None, None)).status == 2, "no line separates XOR"
    )

    u_1, u_2, x_1, x_2 = sympy.symbols("u_1 u_2 x_1 x_2", real=True)
    hidden = [sympy.Max(0, x_1 + x_2), sympy.Max(0, x_1 + x_2 - 1)]
    output = u_1 * hidden[0] + u_2 * hidden[1]
    fit = sympy.solve(
        [output.subs({x_1: p, x_2: q}) - label for (p, q), label in zip(_CORNERS, _XOR, strict=True)]
    )
    weights = np.array([[float(fit[u_1])], [float(fit[u_2])]])
    found = sg.catalog["mlp"](
        np.array(_CORNERS, float), np.ones((2, 2)), np.array([0.0, -1.0]), weights, np.zeros(1)
    )
    agree(found[:, 0], _XOR, "two rectifiers compute XOR")

    rows = [
        [*corner, label, related(expression(score, unknowns), ">" if label else "≤", 0)]
        for corner, label, score in zip(_CORNERS, _XOR, scores, strict=True)
    ]
    both = expression(sums[0], unknowns)
    return Section(
        "Why a perceptron cannot fit XOR",
        [
            say(
                "A perceptron answers 1 where its score {} is positive, and 0 elsewhere. XOR asks four "
                "things of it.",
                total(w_1 * x_1, w_2 * x_2, b),
            ),
            table(["First input", "Second input", "XOR", "Condition"], rows),
            say("Add the two middle conditions, and then the two outer ones:"),
            Display([line(both, 0, relation=">"), line(both, 0, relation="≤")]),
            say(
                "No weights meet both, and a linear program finds none either. One hidden layer is enough, "
                "though. With two rectifiers, solving for the output weights gives"
            ),
            shown(applied(maths.operator("XOR"), x_1, x_2), output.subs(fit)),
        ],
    )


def expected_square_error() -> Expr:
    """E[(y − ŷ)²] for y = f + ε and ŷ = m + δ, with ε and δ independent and of mean zero."""
    moments = {EPSILON: (1, 0, SIGMA**2), DELTA: (1, 0, SPREAD**2)}
    square = sympy.Poly((F + EPSILON - MEAN - DELTA) ** 2, EPSILON, DELTA)
    return sympy.Add(
        *(sympy.factor(each) * moments[EPSILON][i] * moments[DELTA][j] for (i, j), each in square.terms())
    )


def polynomial_errors(degree: int) -> tuple[float, float, float]:
    """The squared bias, the variance and the measured test error of polynomials fitted to a noisy sine."""
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, _POINTS)
    truth, basis = np.sin(np.pi * x), np.polynomial.legendre.legvander(x, degree)
    train, test = truth + _NOISE * rng.standard_normal((2, _TRIALS, _POINTS))
    predictions = train @ (basis @ np.linalg.pinv(basis))
    bias = np.mean((predictions.mean(0) - truth) ** 2)
    return float(bias), float(predictions.var(0).mean()), float(np.mean((test - predictions) ** 2))


def bias_and_variance() -> Section:
    derived = expected_square_error()
    degrees = range(10)
    bias, spread, measured = np.array([polynomial_errors(each) for each in degrees]).T.tolist()
    formula = sympy.lambdify((F, MEAN, SPREAD, SIGMA), derived)
    agree(formula(np.sqrt(bias), 0, np.sqrt(spread), _NOISE), measured, "bias² + variance + noise", 0.01)
    curves = [
        Series("test error", degrees, measured),
        Series("squared bias", degrees, bias),
        Series("variance", degrees, spread),
        Series("noise", degrees, [_NOISE**2] * len(degrees)),
    ]
    y, y_hat = sympy.symbols("y y_hat")
    parts = sorted(derived.args, key=lambda each: (each.has(SIGMA), each.has(SPREAD)))
    return Section(
        "Bias, variance and noise",
        [
            say(
                "At one input, let the target be {}: the truth, and noise of mean zero and variance {}. A "
                "model's prediction depends on its training set, so write it as {}: its mean, and a "
                "deviation of variance {}. The noise and the deviation are independent, so when the square "
                "is multiplied out, every term that holds either just once has mean zero. That leaves",
                equal(y, total(F, EPSILON)),
                SIGMA**2,
                equal(y_hat, total(MEAN, DELTA)),
                SPREAD**2,
            ),
            shown(expected(math((y - y_hat) ** 2)), total(*parts)),
            say(
                "These are the squared bias, the variance and the noise. A more flexible model trades the "
                "first for the second, regularisation trades the second for the first, and nothing removes "
                "the third."
            ),
            Figure(
                plots.curves(curves, "degree of the polynomial"),
                text(
                    "Polynomials fitted to {} noisy points of a sine, over {} training sets. The three "
                    "parts add up to the error on fresh targets to within 1%.",
                    _POINTS,
                    f"{_TRIALS:,}",
                ),
            ),
        ],
    )
