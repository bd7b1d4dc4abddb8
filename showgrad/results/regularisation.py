"""What penalties do to a step of gradient descent, and what dropout does to an expectation."""

import numpy as np
import sympy

import showgrad as sg
from showgrad.derive import scalars
from showgrad.derive.model import Model
from showgrad.derive.scalar_view import scalar_expression
from showgrad.derive.sizes import Expr
from showgrad.optimisers import descent, penalised
from showgrad.reports import maths
from showgrad.reports.document import Code, Display, Section
from showgrad.reports.expressions import expression
from showgrad.reports.maths import Math
from showgrad.reports.sections.context import Context
from showgrad.results import result
from showgrad.results.evidence import agree, by_pytorch, prove, solved, symbolic_gradients
from showgrad.results.writing import equal, expected, line, math, product, say, shown, variance

W, G, ETA, LAMBDA, P, X, MASK = sympy.symbols("w g eta lambda_ p x m", real=True)
_SAMPLES = 10**6
_STEP = (
    "Add the penalty to a loss whose gradient in {w} is {g}. A step of gradient descent with learning rate "
    "{eta} is then"
)


def decay_step() -> Expr:
    """A weight after one step on a loss of gradient g plus the L2 penalty."""
    derivation = sg.differentiate(sg.catalog["l2_weight_decay"])
    (slope,) = symbolic_gradients(derivation, 1, w=[W], lambda_=LAMBDA)["w"]
    prove(penalised(G, W, LAMBDA), G + slope, "the optimiser adds the penalty's gradient")
    return sympy.collect(sympy.expand(descent(W, G + slope, ETA)), W)


def decay_math(step: Expr) -> Math:
    """A step as a multiple of the weight, less a multiple of the gradient."""
    kept, moved = step.coeff(W), step.subs(W, 0)
    return maths.added([(False, product(kept, W)), (True, math(-moved))])


@result("l2_weight_decay")
def _weight_decay(context: Context) -> Section:
    import torch

    step = decay_step()
    w, g = np.random.default_rng(0).standard_normal((2, 8))
    theirs = torch.tensor(w, requires_grad=True)
    theirs.grad = torch.tensor(g)
    torch.optim.SGD([theirs], lr=0.1, weight_decay=0.3).step()
    ours = sympy.lambdify((W, G, ETA, LAMBDA), step)(w, g, 0.1, 0.3)
    tolerance = agree(ours, theirs.detach().numpy(), "weight decay")
    return Section(
        "Why it is called weight decay",
        [
            say(_STEP),
            Display(
                [
                    line(W, expression(descent(W, penalised(G, W, LAMBDA), ETA), [W, G]), relation="←"),
                    line(maths.NOTHING, decay_math(step)),
                ]
            ),
            say(
                "Each step shrinks the weight by the factor {} before it follows the loss. This agrees with "
                "{} and its {} to {}.",
                step.coeff(W),
                Code("torch.optim.SGD"),
                Code("weight_decay"),
                tolerance,
            ),
        ],
    )


@result("l1_penalty")
def _shrinkage(context: Context) -> Section:
    model = context.derivation.model
    step = sympy.expand(descent(W, G + (LAMBDA * sympy.Abs(W)).diff(W), ETA))
    w, g = np.array([-2.0, -0.01, 0.0, 0.01, 2.0]), np.linspace(-1, 1, 5)
    slope = by_pytorch(model, {"w": w, "lambda_": np.array(0.3)})[1]["w"]
    tolerance = agree(
        sympy.lambdify((W, G, ETA, LAMBDA), step)(w, g, 0.1, 0.3), descent(w, g + slope, 0.1), "L1 step"
    )
    moves = step.coeff(G) * G, step.subs(G, 0) - W
    return Section(
        "A step with the penalty",
        [
            say(_STEP),
            shown(W, maths.added([(False, math(W)), *((True, math(-each)) for each in moves)]), relation="←"),
            say(
                "The pull towards zero is {} however small the weight is, where that of the L2 penalty "
                "fades with the weight. At the kink, {}, it is taken as {}. This agrees with PyTorch to {}.",
                ETA * LAMBDA,
                equal(W, 0),
                step.subs({W: 0, G: 0}),
                tolerance,
            ),
        ],
    )


def over_masks(value: Expr) -> Expr:
    """The expectation over a mask that is 0 with probability p, and otherwise 1."""
    return sympy.factor(P * value.subs(MASK, 0) + (1 - P) * value.subs(MASK, 1))


def dropped(model: Model) -> Expr:
    """One output of the dropout entry, with p as a symbol."""
    value = scalar_expression(model.program, model.program.outputs[0])
    named = dict.fromkeys(value.atoms(scalars.Constant), P)
    return value.xreplace(named | {sympy.Symbol("mask", real=True): MASK})


def factor_at_test_time() -> Expr:
    """What must multiply a unit at test time, if training only multiplied it by the mask."""
    factor = sympy.Symbol("c")
    return solved(factor * X, over_masks(MASK * X), factor)


@result("dropout")
def _expectation(context: Context) -> Section:
    import torch

    inverted, plain = dropped(sg.catalog["dropout"]), MASK * X
    mean, factor = over_masks(inverted), factor_at_test_time()
    spread = sympy.cancel(over_masks(inverted**2) - mean**2)
    point = {P: sympy.Rational(1, 5), X: 1}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        sample = torch.nn.functional.dropout(
            torch.ones(_SAMPLES, dtype=torch.float64), float(point[P])
        ).numpy()
    agree(
        [float(each.subs(point)) for each in (mean, spread)], [sample.mean(), sample.var()], "dropout", 0.01
    )
    ratio = sympy.cancel(spread / X**2)
    return Section(
        "The expectation, and the two scalings",
        [
            say(
                "A unit's mask {m} is 0 with probability {p}, and otherwise 1. Multiplying by it alone "
                "shrinks a unit on average:"
            ),
            shown(expected(plain), product(factor, X)),
            say(
                "There are two remedies. The original one trains with {}, and multiplies by {} at test time. "
                "Inverted dropout, which is this model, divides while training, and leaves test time alone:",
                plain,
                factor,
            ),
            Display(
                [
                    line(expected("y"), mean),
                    line(
                        variance("y"),
                        product(maths.fraction(math(sympy.cancel(ratio * factor)), math(factor)), X**2),
                    ),
                ]
            ),
            say(
                "A million samples of PyTorch's dropout, at {} and {}, have mean {} and variance {}. The "
                "formulas give {} and {}.",
                equal(P, point[P]),
                equal(X, 1),
                f"{sample.mean():.3f}",
                f"{sample.var():.3f}",
                mean.subs(point),
                spread.subs(point),
            ),
        ],
    )
