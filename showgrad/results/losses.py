"""The softmax Jacobian, the gradient p − y, and the identity between the three entropies."""

import itertools

import numpy as np
import sympy

import showgrad as sg
from showgrad.derive.sizes import Expr
from showgrad.reports import maths
from showgrad.reports.document import Block, Display, Section
from showgrad.reports.expressions import indicator
from showgrad.reports.maths import Math, atom
from showgrad.reports.sections import working
from showgrad.reports.sections.context import Context
from showgrad.results import result
from showgrad.results.evidence import agree, by_pytorch, prove, random_inputs, symbol_array, symbolic_value
from showgrad.results.writing import (
    applied,
    difference,
    equal,
    line,
    math,
    product,
    related,
    say,
    shown,
    total,
)

_CLASSES = 3
P_I, P_J, Y_I, Y_J, LABEL_SUM, Q_I = sympy.symbols("p_i p_j y_i y_j Y q_i", positive=True)


def softmax_slope(same: bool) -> Expr:
    """∂p_i/∂z_j in the probabilities, for j = i or j ≠ i. The third class stands for all the others."""
    z = symbol_array("z", _CLASSES)
    slope = symbolic_value(sg.catalog["softmax"], z=z)[0].diff(z[0 if same else 1])
    logs = map(sympy.log, (P_I, P_J, 1 - P_I - P_J))
    return sympy.expand(slope.subs(dict(zip(z, logs, strict=True))))


def score_gradient() -> Expr:
    """∂L/∂z_j for one example, where Y is the sum of its labels."""
    z = symbol_array("z", 1, 2)
    loss = symbolic_value(sg.catalog["softmax_cross_entropy"], z=z, y=[[Y_J, LABEL_SUM - Y_J]])
    slope = loss.diff(z[0, 0]).subs({z[0, 0]: sympy.log(P_J), z[0, 1]: sympy.log(1 - P_J)})
    return sympy.expand(sympy.cancel(slope))


def _summed(body: Expr) -> Math:
    minus = body.could_extract_minus_sign() and not body.is_Add
    whole = maths.over("Σ", atom("i"), math(-body if minus else body))
    return maths.negated(whole) if minus else whole


@result("softmax")
def _jacobian(context: Context) -> Section:
    model = context.derivation.model
    inputs = {"z": np.random.default_rng(0).standard_normal(5)}
    p = model(**inputs)
    slopes = {same: sympy.lambdify((P_I, P_J), softmax_slope(same)) for same in (True, False)}
    derived = np.reshape(
        [slopes[i == j](p[i], p[j]) for i, j in itertools.product(range(5), repeat=2)], (5, 5)
    )
    tolerance = agree(
        derived, [by_pytorch(model, inputs, row)[1]["z"] for row in np.eye(5)], "softmax Jacobian"
    )
    blocks: list[Block] = []
    if context.style.detail != "full":  # A full report has this working already.
        blocks += [block for section in working.section(context) for block in section.blocks]
    blocks.append(
        say("For five random scores, the two cases agree with PyTorch's Jacobian to {}.", tolerance)
    )
    return Section("The Jacobian by cases", blocks)


@result("softmax_cross_entropy")
def _labels(context: Context) -> Section:
    import torch

    general = score_gradient()
    soft, gradient = general.subs(LABEL_SUM, 1), sympy.lambdify((P_J, Y_J, LABEL_SUM), general)
    z_j, model = math("z_j"), context.derivation.model
    own, others = (
        -Y_J / P_J * softmax_slope(True).subs(P_I, P_J),
        sympy.expand(-Y_I / P_I * softmax_slope(False)),
    )
    prove(own + others.subs(Y_I, LABEL_SUM - Y_J), general, "the two cases add up to the gradient")

    inputs = random_inputs(model, N=1, C=5)
    p, classes = sg.softmax(inputs["z"]), np.array([3])
    for y in (inputs["y"], 2 * inputs["y"]):
        agree(gradient(p, y, y.sum()), by_pytorch(model, inputs | {"y": y})[1]["z"], "soft labels")
    z = torch.tensor(inputs["z"], requires_grad=True)
    (theirs,) = torch.autograd.grad(torch.nn.functional.cross_entropy(z, torch.tensor(classes)), z)
    tolerance = agree(gradient(p, sg.one_hot(classes, 5), 1), theirs.numpy(), "class indices")

    slope, unequal = maths.partial(math("L"), z_j), related("i", "≠", "j")
    chain = maths.over("Σ", atom("i"), product(Y_I / P_I, maths.partial(math(P_I), z_j)))
    return Section(
        "Soft labels and class indices",
        [
            say(
                "Take one example, with loss {}. The softmax Jacobian has two cases:",
                equal("L", _summed(-Y_I * sympy.log(P_I))),
            ),
            Display(
                [
                    line(maths.partial(math(P_J), z_j), softmax_slope(True).subs(P_I, P_J)),
                    line(maths.partial(math(P_I), z_j), softmax_slope(False), note=unequal),
                ]
            ),
            say(
                "A score {z_j} reaches the loss through every probability. With {},",
                equal(LABEL_SUM, _summed(Y_I)),
            ),
            shown(
                slope,
                maths.negated(chain),
                total(sympy.expand(own), maths.over("Σ", unequal, math(others))),
                general,
            ),
            say(
                "Soft labels sum to 1, and a class index {c} stands for the labels {}. So",
                equal(Y_J, indicator(equal("j", "c"))),
            ),
            Display(
                [
                    line(slope, soft, note=maths.words("for soft labels")),
                    line(
                        slope,
                        difference(soft.subs(Y_J, 0), indicator(equal("j", "c"))),
                        note=maths.words("for a class index"),
                    ),
                ]
            ),
            say(
                "A batch of {N} divides these by {N}. They agree with PyTorch's cross-entropy to {}, and so "
                "does the form with {Y} for labels that do not sum to 1, which PyTorch does not normalise "
                "either.",
                tolerance,
            ),
        ],
    )


@result("kl_divergence", "cross_entropy", "entropy", shared=True)
def _three_entropies(context: Context) -> Section:
    cross, entropy, divergence = (sg.catalog[each] for each in ("cross_entropy", "entropy", "kl_divergence"))
    terms = [
        symbolic_value(cross, p=[[P_I]], q=[[Q_I]]),
        symbolic_value(entropy, p=[[P_I]]),
        symbolic_value(divergence, p=[[P_I]], q=[[Q_I]]),
    ]
    prove(terms[0], terms[1] + terms[2], "H(p, q) = H(p) + KL(p, q)")
    inputs = random_inputs(divergence)
    parts = by_pytorch(entropy, {"p": inputs["p"]})[0] + by_pytorch(divergence, inputs)[0]
    tolerance = agree(cross(**inputs), parts, "H(p, q) = H(p) + KL(p, q)")
    bars = maths.glue(math("p"), atom(r"\,\Vert\,", "‖", 0.9), math("q"))
    names = [applied("H", "p", "q"), applied("H", "p"), maths.call("KL", bars)]
    return Section(
        "Cross-entropy, entropy and divergence",
        [
            say("For one example, the three quantities are"),
            Display([line(name, _summed(term)) for name, term in zip(names, terms, strict=True)]),
            say("Class by class, the last two add up to the first:"),
            shown(total(*names[1:]), _summed(sympy.expand(terms[1] + terms[2])), names[0]),
            say(
                "The entropy {} does not depend on {q}, so cross-entropy and divergence have the same "
                "gradient in {q}, and training on either gives the same model. On random distributions, "
                "PyTorch's entropy and divergence add up to the cross-entropy to {}.",
                names[1],
                tolerance,
            ),
        ],
    )
