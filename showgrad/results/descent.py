"""Gradient descent and momentum, derived by running the optimiser's own rules on symbols."""

from typing import Any

import numpy as np
import sympy

import showgrad as sg
from showgrad.derive.sizes import Expr
from showgrad.numeric.eager import Array
from showgrad.optimisers import SGD, descent, heavy_ball, moving_average, penalised
from showgrad.reports import maths, plots
from showgrad.reports.definitions import pseudocode
from showgrad.reports.document import Block, Code, Figure, Section
from showgrad.reports.expressions import expression
from showgrad.reports.plots import Series
from showgrad.results.evidence import agree, prove, solved
from showgrad.results.writing import equal, math, product, related, say, shown, table, text, total

THETA, G, V, DELTA = sympy.symbols("theta g v Delta", real=True)
ETA, MU = sympy.symbols("eta mu", positive=True)
STEPS = 60
_CURVATURES = np.array([1.0, 100.0])
_LR = 0.015


def path(**settings: Any) -> Array:
    """The points that our optimiser visits in a narrow quadratic valley."""
    valley = sg.formula("sum(c * theta**2) / 2", c="n: constant", theta="n")
    kernel, optimiser = sg.kernel(valley, "numpy"), SGD({"theta": np.ones(2)}, **settings)
    steps = (
        optimiser.step(kernel.value_and_grad(_CURVATURES, **optimiser.parameters)[1]) for _ in range(STEPS)
    )
    return np.array([each["theta"] for each in steps])


def path_in_pytorch(**settings: Any) -> Array:
    import torch

    theta = torch.ones(2, dtype=torch.float64, requires_grad=True)
    optimiser, points = torch.optim.SGD([theta], **settings), []
    for _ in range(STEPS):
        (theta.grad,) = torch.autograd.grad((torch.tensor(_CURVATURES) * theta**2).sum() / 2, theta)
        optimiser.step()
        points.append(theta.detach().numpy().copy())
    return np.array(points)


def valley_loss(points: Array) -> Array:
    return (_CURVATURES * points**2).sum(-1) / 2


def velocity(rule: Any, step: Expr) -> Expr:
    """A momentum rule's velocity after some steps with a constant gradient, starting from rest."""
    v = sympy.Function("v")
    return sympy.factor(sympy.rsolve(v(step + 1) - rule(THETA, v(step), G, ETA, MU)[1], v(step), {v(0): 0}))


def plain_descent() -> Section:
    local = G * DELTA + DELTA**2 / (2 * ETA)
    best = solved(local.diff(DELTA), 0, DELTA)
    prove(descent(THETA, G, ETA), THETA + best, "a step minimises the local model")
    return Section(
        "Gradient descent",
        [
            say(
                "Let {g} be the gradient of the loss, averaged over a batch, in one parameter {theta}. A "
                "change {Delta} alters the loss by about {}, but only while it is small. Charge for its "
                "size, with the learning rate {eta} setting the price, and take the best change:",
                expression(G * DELTA, [G, DELTA]),
            ),
            shown(
                product(
                    maths.partial(maths.NOTHING, math(DELTA)),
                    maths.fenced(total(expression(G * DELTA, [G, DELTA]), local - G * DELTA)),
                ),
                local.diff(DELTA),
                0,
            ),
            say(
                "So {}. Each algorithm of this chapter is typeset from the function that the optimiser runs.",
                equal(DELTA, best),
            ),
            pseudocode(descent, "A step of gradient descent."),
        ],
    )


def momentum() -> Section:
    k = sympy.Symbol("k", integer=True, nonnegative=True)
    summed, averaged = velocity(heavy_ball, k), velocity(moving_average, k)
    ratio = sympy.cancel(averaged / summed)
    for rule in (heavy_ball, moving_average):
        prove(rule(THETA, V, G, ETA, 0)[0], descent(THETA, G, ETA), "momentum 0 is plain descent")
    scaled = heavy_ball(THETA, V, G, ETA * ratio, MU)
    prove(
        moving_average(THETA, V * ratio, G, ETA, MU),
        (scaled[0], scaled[1] * ratio),
        "the two forms of momentum",
    )
    built_up = sympy.cancel(summed * ratio / G)
    curves = [
        Series(equal(MU, each), range(1, STEPS + 1), valley_loss(path(lr=_LR, momentum=each)).tolist())
        for each in (0.0, 0.5, 0.78)
    ]
    blocks: list[Block] = [
        say(
            "In a narrow valley, the gradient mostly points across it, and changes sign at every step. A "
            "velocity {v} that adds up the gradients, starting from zero, cancels that part and builds up "
            "the rest."
        ),
        pseudocode(heavy_ball, "A step with momentum, as PyTorch takes it."),
        say("If the gradient stays the same, then after {k} steps"),
        shown("v", product(maths.fraction(math(built_up), math(ratio)), G)),
        say(
            "which for {} grows to {} times the plain step. The other common form keeps a moving average "
            "instead.",
            equal(MU, 0.9),
            1 / ratio.subs(MU, sympy.Rational(9, 10)),
        ),
        pseudocode(moving_average, "A step with momentum, as a moving average."),
        say(
            "Its velocity is always {} times the first form's, so it is the first form with learning rate "
            "{}. With {}, both reduce to {}, which is plain gradient descent.",
            ratio,
            ETA * ratio,
            equal(MU, 0),
            related(THETA, "←", expression(heavy_ball(THETA, V, G, ETA, 0)[0], [THETA, G])),
        ),
        Figure(
            plots.curves(curves, "step", log=True),
            text(
                "The loss in a quadratic valley whose curvatures are {} and {}, by the first form, with {}.",
                *map(int, _CURVATURES),
                equal(ETA, _LR),
            ),
        ),
    ]
    return Section("Momentum", blocks)


def against_pytorch() -> Section:
    cases: list[tuple[dict[str, Any], dict[str, Any]]] = [
        ({"lr": 0.01}, {}),
        ({"lr": 0.01, "momentum": 0.9}, {}),
        ({"lr": 0.01, "momentum": 0.9, "average": True}, {"lr": 0.001, "momentum": 0.9}),
        ({"lr": 0.01, "weight_decay": 0.1}, {}),
        ({"lr": 0.01, "momentum": 0.9, "weight_decay": 0.1}, {}),
    ]

    def written(settings: dict[str, Any]) -> Code:
        return Code(", ".join(f"{name}={value}" for name, value in settings.items()))

    rows = []
    for ours, theirs in cases:
        tolerance = agree(path(**ours), path_in_pytorch(**theirs or ours), f"SGD with {ours}")
        rows.append([written(ours), written(theirs) if theirs else "the same"])
    return Section(
        "Weight decay, and a comparison with PyTorch",
        [
            say(
                "Weight decay adds the gradient of the L2 penalty before either rule is applied, so it "
                "passes through the velocity too."
            ),
            pseudocode(penalised, "The gradient with weight decay."),
            say(
                "In the valley above, each of these pairs takes the same {} steps, to a relative error "
                "below {}.",
                STEPS,
                tolerance,
            ),
            table(["showgrad.SGD", "torch.optim.SGD"], rows),
        ],
    )
