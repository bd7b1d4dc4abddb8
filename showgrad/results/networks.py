"""Why layers need activations, how large a window's output is, and LeNet's shapes and parameters."""

import itertools
from functools import cache

import sympy

import showgrad as sg
from showgrad.derive import sizes
from showgrad.derive.model import Model
from showgrad.derive.nodes import Contract, Convolution, Pool, Var, walk
from showgrad.derive.sizes import Expr
from showgrad.reports import maths
from showgrad.reports.document import Code, Display, Section, series
from showgrad.reports.sections.context import Context
from showgrad.results import result
from showgrad.results.evidence import agree, random_inputs, require, solved
from showgrad.results.writing import (
    bold,
    difference,
    equal,
    extent,
    line,
    math,
    matrices,
    say,
    shown,
    table,
    total,
)

F, K, S, D, J = sympy.symbols("F k s d j", integer=True, positive=True)
P = sympy.Symbol("p", integer=True, nonnegative=True)
_KINDS = {Convolution: "convolution", Pool: "max pooling", Contract: "fully connected"}


@result("mlp")
def _collapse(context: Context) -> Section:
    linear = sg.substitute(context.derivation.model, h="x @ W_xh + b_h")
    x, W_xh, b_h, W_hq, b_q = sympy.symbols("x W_xh b_h W_hq b_q", commutative=False)
    output = sympy.expand((x * W_xh + b_h) * W_hq + b_q)
    bias = output.subs(x, 0)
    weight = sympy.expand(output - bias).subs(x, 1)

    inputs = random_inputs(linear, B=5, D=3, H=7, Q=2)
    values = [
        sum(
            sg.formula(str(term).replace("*", "@"), **linear.shapes)(**inputs)
            for term in sympy.Add.make_args(each)
        )
        for each in (weight, bias)
    ]
    tolerance = agree(inputs["x"] @ values[0] + values[1], linear(**inputs), "two linear layers are one")
    return Section(
        "Without the activation",
        [
            say("Leave the activation out, and the model is"),
            Display([context.equation(each.target, each.value) for each in linear.program.equations]),
            say(
                "Multiplied out, that is a single layer, {}, with",
                equal(bold("o"), total(maths.juxtaposed([bold("x"), bold("W")]), bold("b"))),
            ),
            Display([line(bold("W"), matrices(weight)), line(bold("b"), matrices(bias))]),
            say(
                "The same step joins any number of layers, so depth adds nothing without an activation. On "
                "random inputs, the two layers and the single one agree to {}.",
                tolerance,
            ),
        ],
    )


def _window_end() -> Expr:
    """How many positions of the padded axis lie up to the end of window j, counting windows from 0."""
    return J * S + D * (K - 1) + 1


def last_window() -> Expr:
    return sympy.together(solved(_window_end(), F + 2 * P, J))


@cache
def output_size() -> Expr:
    """The number of windows along an axis, checked against PyTorch and against the shapes that models get."""
    import torch

    size = sympy.floor(last_window(), evaluate=False) + 1
    count = sympy.lambdify((F, K, P, S, D), size, "math")
    for length, kernel, padding, stride, dilation in itertools.product(
        (7, 8), (1, 2, 3), (0, 1), (1, 2, 3), (1, 2)
    ):
        signal, weights = torch.zeros(1, 1, length), torch.zeros(1, 1, kernel)
        theirs = torch.nn.functional.conv1d(signal, weights, None, stride, padding, dilation).shape[-1]
        ours = sizes.window_count(sympy.S(length + 2 * padding), kernel, stride, dilation)
        require(count(length, kernel, padding, stride, dilation) == theirs == ours, "the output size")
    return size


def size_math(dilated: bool) -> maths.Math:
    top, bottom = sympy.fraction(last_window() if dilated else last_window().subs(D, 1))
    fixed, spread = top.as_independent(D)
    numerator = difference(fixed, sympy.factor(-spread)) if dilated else math(top)
    return total(maths.fenced(maths.fraction(numerator, math(bottom)), "⌊⌋"), 1)


@result("conv2d", "max_pool2d", "avg_pool2d", shared=True)
def _output_size(context: Context) -> Section:
    output_size()
    return Section(
        "The size of the output",
        [
            say(
                "Take an axis of length {F}, with padding {p} at each end, and a window of {k} entries that "
                "moves by {s}. Count the windows from 0. Window {j} fits if"
            ),
            shown(_window_end().subs(D, 1), F + 2 * P, relation="≤"),
            say(
                "Solving for the largest whole {j}, and counting window 0 too, gives the length of the "
                "output:"
            ),
            shown("F_out", size_math(dilated=False)),
            say("With dilation {d}, the entries of a window are {d} apart, so"),
            shown("F_out", size_math(dilated=True)),
            say(
                "This holds for convolution and pooling alike, along each axis. PyTorch gives the same "
                "length for every combination of small values that was tried."
            ),
        ],
    )


def layers(model: Model) -> list[tuple[Var, str, list[Var]]]:
    """Each named value of a feed-forward model, with its kind and the parameters that it reads."""
    program = model.program
    return [
        (
            each.target,
            next((_KINDS[type(node)] for node in walk(each.value) if type(node) in _KINDS), "flattening"),
            [var for var in program.reads[each.target] if var in program.inputs[1:]],
        )
        for each in program.equations
    ]


@result("lenet5")
def _layers(context: Context) -> Section:
    import torch

    from showgrad.models.references.layers import lenet5_module

    found = layers(context.derivation.model)
    counts = [sum(sizes.product(each.shape) for each in parameters) for _, _, parameters in found]
    value, theirs = torch.empty(1, 1, 28, 28, device="meta"), []
    for layer in lenet5_module():
        value = layer(value)
        if not isinstance(layer, torch.nn.ReLU):
            theirs.append((tuple(value.shape[1:]), sum(each.numel() for each in layer.parameters())))
    require(
        [(var.shape[1:], count) for (var, _, _), count in zip(found, counts, strict=True)] == theirs,
        "LeNet's table",
    )
    rows = [
        [
            context.symbol(var),
            kind,
            extent(var.shape[1:]),
            series([context.symbol(each) for each in parameters], ", "),
            f"{int(count):,}",
        ]
        for (var, kind, parameters), count in zip(found, counts, strict=True)
    ]
    dense = sum(count for (_, kind, _), count in zip(found, counts, strict=True) if kind == _KINDS[Contract])
    return Section(
        "Shapes and parameters",
        [
            table(["Value", "Layer", "Shape for one image", "Parameters", "Count"], rows),
            say(
                "There are {} parameters, and {} of them are in the fully connected layers. The same "
                "network made of the layers of {} has the same shapes and counts.",
                f"{int(sum(counts)):,}",
                f"{float(dense / sum(counts)):.0%}",
                Code("torch.nn"),
            ),
        ],
    )
