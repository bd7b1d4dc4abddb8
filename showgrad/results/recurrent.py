"""Vanishing and exploding gradients, the limits of gates, and the likelihood of a sequence."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import sympy

import showgrad as sg
from showgrad.derive.model import Model
from showgrad.numeric.eager import Array
from showgrad.reports import maths, plots
from showgrad.reports.document import Block, Display, Figure, Inline, Section, Strong, series
from showgrad.reports.maths import Math, atom
from showgrad.reports.plots import Series
from showgrad.reports.sections.context import Context
from showgrad.results import result
from showgrad.results.evidence import TOLERANCE, agree, numeric_value, prove, random_inputs, require
from showgrad.results.writing import applied, equal, line, math, product, related, say, shown

_RADII = (0.7, 1.0, 1.3)
_LAGS = range(1, 31)
_WIDTH = 16
_SATURATING = 1000.0
"""A bias that leaves a sigmoid at 0 or 1 to every digit."""


def gradient_growth(model: Model, radius: float) -> list[float]:
    """The norm of the initial state's gradient for a unit gradient that many steps later.

    The recurrent matrix is `radius` times an orthogonal one, and an output layer is the identity.
    """
    kernel = sg.kernel(model, "numpy", wrt=["h"])
    inputs = random_inputs(model, T=_LAGS[-1], B=1, D=_WIDTH, H=_WIDTH, Q=_WIDTH)
    inputs["W_hh"] = radius * np.linalg.qr(inputs["W_hh"])[0]
    if "W_qh" in inputs:
        inputs["W_qh"] = np.eye(_WIDTH)
    norms = []
    for lag in _LAGS:
        y, pullback = kernel.vjp(**inputs | {"x": inputs["x"][:lag]})
        dy = np.zeros_like(y)
        dy[-1] = _WIDTH**-0.5
        norms.append(float(np.linalg.norm(pullback(dy)["h"])))
    return norms


def _norm(value: Math) -> Math:
    return maths.fenced(value, "‖‖")


@result("rnn_linear", "rnn")
def _vanishing(context: Context) -> Section:
    from showgrad.results.activations import properties

    model, linear = context.derivation.model, context.derivation.model.name == "rnn_linear"
    slope = sympy.S.One if linear else properties(sg.catalog["tanh"]).steepest.value
    rho, k, excess = sympy.symbols("rho k epsilon", positive=True)
    bound = (slope * rho) ** k
    below, above = (
        sympy.limit(bound.subs(rho, each), k, sympy.oo) for each in (1 / (1 + excess), 1 + excess)
    )
    curves = []
    for radius in _RADII:
        norms = gradient_growth(model, radius)
        bounds = np.array([float(bound.subs({rho: radius, k: lag})) for lag in _LAGS])
        require(np.all(norms <= bounds * (1 + TOLERANCE)), "the bound on the gradient's norm")
        if linear:
            agree(norms / bounds, np.ones(len(norms)), "an orthogonal matrix meets the bound")
        curves.append(Series(equal(rho, radius), _LAGS, norms))

    state = next(each for each in context.forward.definitions if (each.name, each.role) == ("h", "value"))
    matrix = context.symbol(next(each for each in context.forward.inputs if each.name == "W_hh"))
    last, earlier = (_norm(context.notation.gradient(state, when)) for when in (state.steps, state.steps - k))
    also: list[Inline] = [] if linear else [", and by the slope of tanh, which is at most ", math(slope)]
    ending = (
        "an orthogonal matrix times {rho} meets it at every step, so the gradient can explode"
        if linear
        else "the gradient can explode, unless saturated units damp it"
    )
    blocks: list[Block] = [
        say(
            "Let the loss depend on the last step alone, and let {rho} be the largest singular value of {}. "
            "Each step back multiplies the state's gradient by that matrix{}. After {k} steps,",
            matrix,
            also,
        ),
        shown(earlier, product(bound, last), relation="≤"),
        say(
            "For {} the factor tends to {}, so the gradient vanishes, and distant inputs are not learned "
            f"from. For {{}} the bound tends to {{}}, and {ending}.",
            related(rho, "<", 1),
            below,
            related(rho, ">", 1),
            above,
        ),
    ]
    if context.style.figures:
        caption = say("The norm of the gradient, where {} is {rho} times a random orthogonal matrix.", matrix)
        blocks.append(Figure(plots.curves(curves, "steps before the end", log=True), caption.text))
    return Section("Vanishing and exploding gradients", blocks)


def saturated(inputs: Mapping[str, Array], gates: Mapping[str, int]) -> dict[str, Array]:
    """Inputs whose biases hold these gates at 0 or 1."""
    biases = {
        f"b_{gate}": np.full_like(inputs[f"b_{gate}"], _SATURATING * (2 * value - 1))
        for gate, value in gates.items()
    }
    return {**inputs, **biases}


def held(context: Context, gates: Mapping[str, int], names: Sequence[str] | None = None) -> Display:
    """The equations of a step with some gates held, checked against the model with those gates saturated."""
    model = context.derivation.model
    limit, inputs = sg.substitute(model, **gates), random_inputs(model)
    agree(
        numeric_value(limit, inputs),
        model(**saturated(inputs, gates)),
        f"{model.name} with {gates}",
    )
    equations = [each for each in limit.program.equations if each.target.steps is not None]
    return Display(
        [
            context.equation(each.target, each.value)
            for each in equations
            if names is None or each.target.name in names
        ]
    )


def setting(context: Context, gates: Mapping[str, int]) -> list[Inline]:
    """Such as z_t = 0 and r_t = 1."""
    values = {each.name: each for each in context.forward.definitions if each.role == "value"}
    return series([equal(context.symbol(values[name]), value) for name, value in gates.items()])


def _limits(
    context: Context, cases: Sequence[tuple[str, dict[str, int], str]], names: Sequence[str] | None = None
) -> Iterator[Block]:
    yield say(
        "A gate lies between 0 and 1. Putting those ends into the forward pass shows what each gate is for."
    )
    for title, gates, meaning in cases:
        yield say(f"{{}} With {{}}, {meaning}:", Strong(f"{title}."), setting(context, gates))
        yield held(context, gates, names)
    yield say(
        "Each case agrees to {} with the whole model, run with biases that saturate those gates.", TOLERANCE
    )


@result("gru", "gru_torch")
def _gru_limits(context: Context) -> Section:
    model, rnn = context.derivation.model, sg.catalog["rnn"]
    inputs = random_inputs(model)
    if model.name == "gru_torch":
        inputs_of_rnn = {
            "W_xh": inputs["W_xn"],
            "W_hh": inputs["W_hn"],
            "b_h": inputs["b_xn"] + inputs["b_hn"],
        }
    else:
        inputs_of_rnn = {name: inputs[name] for name in ("W_xh", "W_hh", "b_h")}
    plain = rnn(inputs["x"], inputs["h"], **inputs_of_rnn)
    agree(sg.substitute(model, z=0, r=1)(**inputs), plain, "a GRU with z = 0 and r = 1 is the plain RNN")
    cases = [
        (
            "The plain recurrent network",
            {"z": 0, "r": 1},
            "the new state is the candidate, which sees all of the old state",
        ),
        (
            "A feed-forward layer",
            {"z": 0, "r": 0},
            "the old state is gone, and each step sees its own input alone",
        ),
        ("A copy", {"z": 1}, "the step is skipped, whatever the input and the reset gate are"),
    ]
    return Section("The gates at their limits", list(_limits(context, cases)))


@result("lstm")
def _lstm_limits(context: Context) -> Section:
    cases = [
        (
            "Keeping the cell",
            {"f": 1, "i": 0},
            "the cell is carried over, and so its gradient goes back undiminished",
        ),
        ("Overwriting the cell", {"f": 0, "i": 1}, "the cell forgets its past, and takes the candidate"),
        ("Showing the cell", {"o": 1}, "the state is the whole of the squashed cell"),
        ("Hiding the cell", {"o": 0}, "the state is zero, whatever the cell holds"),
    ]
    return Section("The gates at their limits", list(_limits(context, cases, ("c", "h"))))


def sequence_probabilities(model: Model, tokens: int, length: int) -> list[float]:
    """The probability that a language model with random weights gives to each sequence after token 0."""
    inputs = random_inputs(model, T=length, B=1, V=tokens)
    sequences = (np.array([0, *each])[:, None] for each in itertools.product(range(tokens), repeat=length))
    return [float(np.exp(-length * model(**inputs | {"x": each[:-1], "y": each[1:]}))) for each in sequences]


@result("rnn_language_model")
def _likelihood(context: Context) -> Section:
    t, steps = sympy.symbols("t T", integer=True, positive=True)
    prefix = sympy.Function("P", positive=True)
    for length in range(1, 6):
        prove(
            sympy.Product(prefix(t) / prefix(t - 1), (t, 1, length)).doit(),
            prefix(length) / prefix(0),
            "the chain rule",
        )
    probabilities = sequence_probabilities(context.derivation.model, 3, 4)
    tolerance = agree(sum(probabilities), 1.0, "the probabilities of all sequences add up to 1")

    def token(step: object) -> Math:
        return maths.scripts(atom("y"), math(step))

    def first(count: object) -> Math:
        return maths.listed([token(1), maths.DOTS, token(count)])

    def over_steps(sign: str, body: Math) -> Math:
        return maths.over(sign, equal(t, 1), body, math(steps))

    conditional = applied("P", maths.glue(token(t), atom(r"\mid ", " | ", 0.9), first(t - 1)))
    ratio = maths.fraction(applied("P", first(t)), applied("P", first(t - 1)))
    whole = applied("P", first(steps))
    average = maths.negated(product(1 / steps, over_steps("Σ", maths.logarithm(conditional))))
    return Section(
        "The likelihood of a sequence",
        [
            say(
                "A conditional probability is a ratio of two joint ones. In their product, everything "
                "cancels but the probability of the whole sequence:"
            ),
            shown(over_steps("Π", conditional), over_steps("Π", ratio), whole),
            say(
                "Feed the network each token in turn, so that {}. Its state sums up the tokens so far, and "
                "the softmax of its scores is the conditional probability of the next. For one sequence, "
                "the loss is",
                equal("x_t", token(t - 1)),
            ),
            Display([line("L", average, maths.negated(product(1 / steps, maths.logarithm(whole))))]),
            say(
                "So {} is the probability of the sequence, and {} is the perplexity. With random weights, "
                "the probabilities of all {} sequences of 4 tokens out of 3 add up to 1 to within {}.",
                sympy.exp(-steps * sympy.Symbol("L")),
                sympy.exp(sympy.Symbol("L")),
                len(probabilities),
                tolerance,
            ),
        ],
    )
