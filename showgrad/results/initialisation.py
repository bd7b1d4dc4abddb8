"""How large initial weights should be, and why they must differ."""

from collections.abc import Callable

import numpy as np
import sympy

import showgrad as sg
from showgrad.derive import scalars
from showgrad.derive.scalar_view import in_sympy
from showgrad.derive.sizes import Expr
from showgrad.optimisers import SGD
from showgrad.reports import maths, plots
from showgrad.reports.document import Code, Display, Figure, Section
from showgrad.reports.plots import Series
from showgrad.results.evidence import (
    agree,
    prove,
    random_inputs,
    require,
    solved,
    symbol_array,
    symbolic_gradients,
)
from showgrad.results.writing import equal, expected, line, math, product, say, shown, table, text, variance

N_IN, N_OUT, VARIANCE, ALPHA = sympy.symbols("n_in n_out v alpha", positive=True)
_FANS = {N_IN: 800, N_OUT: 1200}
_DEPTH, _WIDTH = 20, 256


def power_ratio(activation: Callable[[Expr], Expr]) -> Expr:
    """E[f(a)²] / E[a²] for a normal pre-activation of mean zero."""
    u, s = sympy.symbols("u s", positive=True)
    density = sympy.exp(-(u**2) / (2 * s**2)) / (s * sympy.sqrt(2 * sympy.pi))
    halves = (in_sympy(activation(side * u)) ** 2 * density for side in (-1, 1))
    return sympy.factor(sum(sympy.integrate(each, (u, 0, sympy.oo)) for each in halves) / s**2)


def gain(fan: Expr, ratio: Expr = sympy.S.One) -> Expr:
    """The factor by which a layer multiplies a variance: a sum of `fan` independent terms of mean zero."""
    return sympy.summation(VARIANCE * ratio, (sympy.Symbol("i", integer=True), 1, fan))


def xavier() -> Expr:
    return solved((gain(N_IN) + gain(N_OUT)) / 2, 1, VARIANCE)


def kaiming(activation: Callable[[Expr], Expr] = scalars.relu) -> Expr:
    return solved(gain(N_IN, power_ratio(activation)), 1, VARIANCE)


def uniform_bound(wanted: Expr) -> Expr:
    """The b for which a number drawn evenly from (−b, b) has this variance."""
    w, b = sympy.symbols("w b", positive=True)
    return sympy.sqrt(solved(sympy.integrate(w**2 / (2 * b), (w, -b, b)).subs(b, sympy.sqrt(w)), wanted, w))


def _sampled(name: str, **options: float) -> float:
    import torch

    weights = torch.empty(_FANS[N_OUT], _FANS[N_IN], dtype=torch.float64)
    generator = torch.Generator().manual_seed(0)
    return float(getattr(torch.nn.init, name)(weights, **options, generator=generator).var())


def _depth_curve(name: str, weight_variance: float) -> Series:
    rng = np.random.default_rng(0)
    x, powers = rng.standard_normal((64, _WIDTH)), []
    for _ in range(_DEPTH):
        x = sg.relu(x) @ rng.normal(0, weight_variance**0.5, (_WIDTH, _WIDTH))
        powers.append(float(np.mean(x**2)))
    return Series(name, range(1, _DEPTH + 1), powers)


def variances() -> Section:
    def leaky(x: Expr) -> Expr:
        return scalars.leaky_relu(x, ALPHA)

    cases: list[tuple[str, Expr, dict[str, float]]] = [
        ("xavier_normal_", xavier(), {}),
        ("xavier_uniform_", xavier(), {}),
        ("kaiming_normal_", kaiming(), {}),
        ("kaiming_normal_", kaiming(leaky), {"a": 0.2}),
    ]
    rows = []
    for name, formula, options in cases:
        derived, drawn = float(formula.subs({**_FANS, ALPHA: options.get("a", 0)})), _sampled(name, **options)
        agree(drawn, derived, name, 0.01)
        rows.append(
            [
                Code(name + "".join(f", {key}={value}" for key, value in options.items())),
                formula,
                f"{derived:.6f}",
                f"{drawn:.6f}",
            ]
        )
    square = {N_IN: _WIDTH, N_OUT: _WIDTH}
    curves = [
        _depth_curve("Kaiming", float(kaiming().subs(square))),
        _depth_curve("Xavier", float(xavier().subs(square))),
        _depth_curve("variance 0.02", 0.02),
    ]
    w_i, x_i, a, x = sympy.symbols("w_i x_i a x")
    unit = maths.over("Σ", equal("i", 1), math(w_i * x_i), math(N_IN))
    return Section(
        "Xavier’s and Kaiming’s variances",
        [
            say(
                "Draw the weights independently, with mean zero and variance {v}. A unit adds up {n_in} "
                "uncorrelated terms, so"
            ),
            shown(variance(a), variance(unit), product(gain(N_IN), expected(x**2))),
            say(
                "If the activation is close to the identity, as tanh is near zero, each layer multiplies "
                "the variance of the signal by {}. On the way back, it multiplies that of the gradient by "
                "{}. Both cannot be 1, so Xavier initialisation makes their mean 1:",
                gain(N_IN),
                gain(N_OUT),
            ),
            shown(VARIANCE, xavier()),
            say(
                "Uniform weights have that variance if they reach to {} on each side. A rectifier passes "
                "only part of a normal pre-activation's power:",
                maths.root(math(uniform_bound(xavier()) ** 2)),
            ),
            Display(
                [
                    line(
                        expected(maths.power(math(function(a)), math(2))),
                        product(power_ratio(function), variance(a)),
                    )
                    for function in (scalars.relu, leaky)
                ]
            ),
            say(
                "Kaiming initialisation makes up for that, and keeps the variance of the signal. For the "
                "rectifier,"
            ),
            shown(VARIANCE, kaiming()),
            say(
                "The table compares these with weights that PyTorch drew for {} and {}.",
                *(equal(*each) for each in _FANS.items()),
            ),
            table(["torch.nn.init", "Variance", "Derived", "Drawn"], rows),
            Figure(
                plots.curves(curves, "layer", log=True),
                text(
                    "The mean square of the pre-activations in a stack of rectifier layers of width {}.",
                    _WIDTH,
                ),
            ),
        ],
    )


def symmetry() -> Section:
    model = sg.substitute(sg.catalog["mlp"], h="sigmoid(x @ W_xh + b_h)")
    derivation = sg.differentiate(model, wrt=["W_xh", "b_h", "W_hq", "b_q"])
    twins = {
        "x": symbol_array("x", 1, 2),
        "W_xh": symbol_array("w", 2, 1).repeat(2, 1),
        "b_h": symbol_array("b", 1).repeat(2),
        "W_hq": symbol_array("u", 1, 2).repeat(2, 0),
        "b_q": symbol_array("c", 2),
    }
    found = symbolic_gradients(derivation, symbol_array("g", 1, 2), **twins)
    for gradient in (found["W_xh"].T, found["b_h"], found["W_hq"]):
        prove(gradient[0], gradient[1], "equal units get equal gradients")

    kernel, start = sg.kernel(derivation, "numpy"), random_inputs(model, B=32, D=4, H=8, Q=2)
    x, steps = start.pop("x"), 500
    target = np.sin(2 * x[:, :2])
    rows = []
    for title, scale in (("All zero", 0.0), ("Random", 1.0)):
        optimiser = SGD({name: scale * value for name, value in start.items()}, lr=0.3, momentum=0.9)
        for _ in range(steps):
            y, pullback = kernel.vjp(x, **optimiser.parameters)
            optimiser.step(pullback((y - target) / len(x)))
        distinct = np.linalg.matrix_rank(
            optimiser.parameters["W_xh"] - optimiser.parameters["W_xh"][:, :1], 1e-6
        )
        require((distinct == 0) == (scale == 0), "units that start equal stay equal")
        rows.append([title, "different" if distinct else "all the same", f"{np.mean((y - target) ** 2):.2f}"])
    return Section(
        "Why equal weights never separate",
        [
            say(
                "Give two hidden units of a perceptron the same incoming weights, bias and outgoing "
                "weights. They compute the same value, and the backward equations, run on symbols, give "
                "them the same gradients. So they are still equal after a step, and after any number of "
                "steps. All-zero weights make every unit such a twin, and the layer acts as a single unit."
            ),
            say("Here eight sigmoid units are trained for {} steps to fit the sines of two inputs.", steps),
            table(["Initial weights", "Hidden units afterwards", "Mean squared error"], rows),
        ],
    )
