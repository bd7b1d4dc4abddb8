"""Mistakes that are often made in writing these models down, each with a computed counterexample."""

from collections.abc import Callable

import numpy as np
import sympy

import showgrad as sg
from showgrad.derive.errors import ShapeError
from showgrad.numeric.eager import Array
from showgrad.optimisers import descent
from showgrad.reports import maths
from showgrad.reports.document import Block, Inline, Paragraph, Section, Strong
from showgrad.reports.formats.layout import whole
from showgrad.reports.sections.context import Context
from showgrad.results import descent as optimising
from showgrad.results import networks, recurrent
from showgrad.results import regularisation as penalties
from showgrad.results.evidence import (
    agree,
    by_pytorch,
    distance,
    random_inputs,
    require,
    solved,
    symbolic_value,
)
from showgrad.results.writing import (
    bold,
    difference,
    equal,
    extent,
    product,
    related,
    table,
    text,
)


def _slip(
    title: str, slip: list[Inline], right: list[Inline], example: list[Inline], *more: Block
) -> Section:
    parts = (("The slip.", slip), ("What is right.", right), ("Counterexample.", example))
    return Section(title, [*(Paragraph([Strong(head), " ", *body]) for head, body in parts), *more])


def _off(wrong: Array, right: Array) -> str:
    """How far a slip is from the truth, which must be far."""
    require((gap := distance(wrong, right)) > 0.01, "the slip makes a difference")
    return f"{gap:.0%}"


def _context(name: str) -> Context:
    return Context(sg.differentiate(sg.catalog[name]))


def _forward(context: Context, name: str) -> maths.Math:
    """The equation of a named value, on one line."""
    found = next(
        each for each in context.forward.equations if (each.target.name, each.target.role) == (name, "value")
    )
    return whole(context.equation(found.target, found.value))


def activation_derivative() -> Section:
    context, a = _context("rnn"), "(x_t @ W_xh + h @ W_hh + b_h)"
    rnn = context.derivation.model
    careless = sg.substitute(rnn, h=f"{a} + detach(tanh({a}) - {a})")
    inputs = random_inputs(rnn, T=10, B=4, D=3, H=5)
    dy = np.random.default_rng(1).standard_normal((10, 4, 5))
    truth = by_pytorch(rnn, inputs, dy)[1]["W_hh"]
    right, wrong = (
        sg.kernel(each, "numpy").value_and_vjp(dy, **inputs)[1]["W_hh"] for each in (rnn, careless)
    )
    step = next(
        each for each in context.derivation.steps if each.target.of and each.target.of.role == "preactivation"
    )
    return _slip(
        "Backpropagation through time without the activation",
        text(
            "The recurrence of the linear network, in which a state's gradient goes back through {} alone, "
            "is used for a network with tanh.",
            bold("W_hh"),
        ),
        text(
            "At every step, the gradient passes through the activation first: {}.",
            whole(context.equation(step.target, step.value)),
        ),
        text(
            "Over 10 steps with 5 units and random weights, leaving that factor out puts the gradient of {} "
            "off by {} of its norm. With the factor, it agrees with PyTorch to {}.",
            bold("W_hh"),
            _off(wrong, truth),
            agree(right, truth, "backpropagation through time"),
        ),
    )


def stalled_velocity() -> Section:
    theta, vartheta, g, v, eta = sympy.symbols("theta vartheta g v eta")
    stalled = np.ones(2)
    for _ in range(optimising.STEPS):
        stalled = descent(stalled, np.zeros(2), 0.01)
    moving = optimising.path(lr=0.01)
    agree(moving, optimising.path_in_pytorch(lr=0.01), "gradient descent")
    losses = [float(optimising.valley_loss(each)) for each in (np.ones(2), stalled, moving[-1])]
    updates = [related(theta, "←", difference(theta, eta * each)) for each in (vartheta, g, v)]
    return _slip(
        "A step along a velocity that never changes",
        text(
            "The update is written {}, where {vartheta} was set to zero and is never assigned again.",
            updates[0],
        ),
        text(
            "Plain descent steps along the gradient, {}, and momentum along the velocity that it has just "
            "updated, {}.",
            *updates[1:],
        ),
        text(
            "In a quadratic valley, the loss starts at {}. After {} steps it is {} with the slip, and {} "
            "with plain descent, here as in PyTorch.",
            losses[0],
            optimising.STEPS,
            *losses[1:],
        ),
    )


def decay_without_rate() -> Section:
    w, g, eta, decay = penalties.W, penalties.G, penalties.ETA, penalties.LAMBDA
    right, wrong = penalties.decay_step(), w * (1 - decay) - g
    point = {w: 1, g: sympy.Rational(1, 2), eta: sympy.Rational(1, 10), decay: sympy.Rational(1, 10)}
    return _slip(
        "Weight decay without the learning rate",
        text("The update with an L2 penalty is written {}.", related(w, "←", penalties.decay_math(wrong))),
        text(
            "It is {}. The two are the same only for {}.",
            related(w, "←", penalties.decay_math(right)),
            equal(eta, solved(right, wrong, eta)),
        ),
        text(
            "With {}, {}, {} and {}, the new weight is {}, and the slip gives {}.",
            *(equal(name, float(value)) for name, value in point.items()),
            *(float(each.subs(point)) for each in (right, wrong)),
        ),
    )


def dropout_scale() -> Section:
    p, factor = penalties.P, penalties.factor_at_test_time()
    rate = 0.2
    mean = float(np.mean(np.random.default_rng(0).random(10**6) >= rate))
    agree(mean, float(factor.subs(p, rate)), "the share of units that are kept", 0.01)
    return _slip(
        "Scaling by the drop probability",
        text("Units are dropped with probability {p} in training, and multiplied by {p} at test time."),
        text(
            "The factor is the probability of being kept, {}. The usual choice, {}, is the one value that "
            "hides the slip.",
            factor,
            equal(p, solved(factor, p, p)),
        ),
        text(
            "With {}, a unit of value 1 averages {} over a million masks. The slip would make it {} at test "
            "time.",
            equal(p, rate),
            f"{mean:.3f}",
            rate,
        ),
    )


def lenet_padding() -> Section:
    shapes = {
        var.name: var.shape
        for var in (*sg.catalog["lenet5"].program.inputs, *sg.catalog["lenet5"].program.definitions)
    }
    rows = []
    for title, before, kernel, after in (("C1", "x", "K_1", "c_1"), ("C3", "s_2", "K_3", "c_3")):
        given = {networks.F: shapes[before][-1], networks.K: shapes[kernel][-1], networks.S: 1, networks.D: 1}
        size, wanted = networks.output_size().subs(given), shapes[after][-1]
        rows.append(
            [
                title,
                *(extent([each] * 2) for each in (shapes[before][-1], wanted, size.subs(networks.P, 1))),
                solved(size, wanted, networks.P),
            ]
        )
    return _slip(
        "LeNet’s padding",
        text("Both convolutions of LeNet-5, with their 5 × 5 kernels, are said to have padding 1."),
        text(
            "On a 28 × 28 image, the usual sizes need padding {} in the first, and {} in the second.",
            *(row[-1] for row in rows),
        ),
        text("The length of the output is {}, which gives these sizes.", networks.size_math(dilated=False)),
        table(["Layer", "Input", "Usual output", "With padding 1", "Padding needed"], rows),
    )


def zero_entropy() -> Section:
    classes, share = 10, sympy.Symbol("epsilon", positive=True)
    smoothed = [1 - share + share / classes, *[share / classes] * (classes - 1)]
    entropy = symbolic_value(sg.catalog["entropy"], p=[smoothed])
    inputs = random_inputs(sg.catalog["kl_divergence"], N=1, C=classes)
    inputs["p"] = np.array([[float(each.subs(share, 0.1)) for each in smoothed]])
    value = float(entropy.subs(share, 0.1))
    agree(value, by_pytorch(sg.catalog["entropy"], {"p": inputs["p"]})[0], "the entropy of smoothed labels")
    gradients = (by_pytorch(sg.catalog[each], inputs)[1]["q"] for each in ("cross_entropy", "kl_divergence"))
    return _slip(
        "An entropy that is usually zero",
        text(
            "Cross-entropy may stand in for the divergence because the entropy of the labels is usually zero."
        ),
        text(
            "The entropy is {} for one-hot labels only. What matters is that it does not depend on the "
            "parameters.",
            sympy.limit(entropy, share, 0),
        ),
        text(
            "Labels over {} classes that are smoothed by 0.1 have an entropy of {} nats. The gradients of "
            "cross-entropy and divergence in the prediction still agree, to {}.",
            classes,
            f"{value:.2f}",
            agree(next(gradients), next(gradients), "both losses have one gradient"),
        ),
    )


def missing_hadamard() -> Section:
    context, wrong = _context("lstm"), "f * c + i @ c_tilde"
    shapes = dict.fromkeys(("f", "c", "i", "c_tilde"), "B H")
    try:
        sg.formula(wrong, **shapes)
    except ShapeError:
        pass
    else:
        require(False, "a matrix product of two gates is refused")
    square = sg.formula(wrong, **dict.fromkeys(shapes, "H H"))
    rng = np.random.default_rng(0)
    f, i = sg.sigmoid(rng.standard_normal((2, 4, 4)))
    c, c_tilde = sg.tanh(rng.standard_normal((2, 4, 4)))
    return _slip(
        "A missing entrywise product",
        text(
            "The LSTM's input gate is written next to the candidate, {}, as in a matrix product.",
            product(bold("i_t"), bold("c_tilde_t")),
        ),
        text("A gate scales entry by entry: {}.", _forward(context, "c")),
        text(
            "Both factors are {}, so their matrix product does not exist. If the two sizes happen to be "
            "equal, it mixes the examples of a batch: with both 4, and random values, the cell is off by {}.",
            extent("BH"),
            _off(square(f=f, c=c, i=i, c_tilde=c_tilde), f * c + i * c_tilde),
        ),
    )


def wrong_step() -> Section:
    gru = sg.catalog["gru"]
    stuck, inputs = (
        sg.substitute(gru, h_tilde="tanh(x[0] @ W_xh + (r * h) @ W_hh + b_h)"),
        random_inputs(gru, T=10),
    )
    return _slip(
        "The input of another step",
        text("The GRU's candidate reads {}, with an index that is not the step's.", bold("x_i")),
        text("It reads the input of its own step, {}, as the gates do.", bold("x_t")),
        text(
            "With {} over 10 random steps, the states are off by {}.",
            equal("i", 1),
            _off(stuck(**inputs), gru(**inputs)),
        ),
    )


def reset_at_copy() -> Section:
    context = _context("gru")
    gru, inputs = context.derivation.model, random_inputs(context.derivation.model)
    shut, opened = (gru(**recurrent.saturated(inputs, {"z": 1, "r": r})) for r in (0, 1))
    free = (gru(**recurrent.saturated(inputs, {"z": 0, "r": r})) for r in (0, 1))
    return _slip(
        "The reset gate when the state is copied",
        text(
            "With {}, the reset gate is said to decide how much of the old state a GRU accepts.",
            recurrent.setting(context, {"z": 1}),
        ),
        text(
            "The reset gate acts on the candidate alone, which is not used then. The whole step is {}.",
            whole(recurrent.held(context, {"z": 1}).equations[0]),
        ),
        text(
            "With random weights, turning the reset gate from 1 to 0 changes the states by {} when {}, and "
            "by {} when {}.",
            f"{distance(shut, opened):.0%}",
            recurrent.setting(context, {"z": 1}),
            _off(next(free), next(free)),
            recurrent.setting(context, {"z": 0}),
        ),
    )


def one_gate_alone() -> Section:
    context = _context("lstm")
    lstm, inputs = context.derivation.model, random_inputs(context.derivation.model, T=1)
    cases = [
        ({"f": 0}, {"f": 0, "i": 1}),
        ({"i": 1}, {"f": 0, "i": 1}),
        ({"f": 1}, {"f": 1, "i": 0}),
        ({"i": 0}, {"f": 1, "i": 0}),
    ]

    def cell(gates: dict[str, int]) -> Array:
        return np.arctanh(sg.substitute(lstm, **gates, o=1)(**inputs))

    def written(gates: dict[str, int]) -> maths.Math:
        return recurrent.held(context, gates, ["c"]).equations[0].rights[0]

    rows = [
        [recurrent.setting(context, alone), written(both), written(alone), _off(cell(alone), cell(both))]
        for alone, both in cases
    ]
    return _slip(
        "One gate of an LSTM alone",
        text("The limit of the forget gate alone, or of the input gate alone, is said to fix the new cell."),
        text("It takes both gates. The term of the other one stays."),
        text(
            "The table gives the new cell for each limit, and how far the claim is from it for random "
            "weights."
        ),
        table(["Limit", "Said to be", "It is", "Off by"], rows),
    )


def closed_output_gate() -> Section:
    context = _context("lstm")
    inputs = random_inputs(context.derivation.model, T=1)
    after = context.derivation.model(**recurrent.saturated(inputs, {"o": 0}))
    return _slip(
        "A closed output gate",
        text("With {}, the LSTM's state is said to stay as it was.", recurrent.setting(context, {"o": 0})),
        text(
            "The state is computed afresh, {}, so it becomes zero. Only the cell remembers.",
            _forward(context, "h"),
        ),
        text(
            "A state of norm {} has norm {} after one such step.",
            *(float(np.linalg.norm(each)) for each in (inputs["h"], after)),
        ),
    )


SLIPS: tuple[Callable[[], Section], ...] = (
    stalled_velocity,
    zero_entropy,
    decay_without_rate,
    dropout_scale,
    lenet_padding,
    activation_derivative,
    wrong_step,
    reset_at_copy,
    missing_hadamard,
    one_gate_alone,
    closed_output_gate,
)
