"""What is outside the language is refused, with the line and the cause."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import showgrad as sg

SHAPES = {"x": "T B D", "h": "B H", "W": "D H", "U": "H H", "e": "... D", "v": "H", "i": "B: index H"}
TABLE = np.ones(3)
REFUSED = []


def refused(cause):
    def register(function):
        REFUSED.append(pytest.param(function, cause, id=f"line{function.__code__.co_firstlineno}"))

    return register


def model_of(function):
    code = function.__code__
    return sg.model(**{name: SHAPES[name] for name in code.co_varnames[: code.co_argcount]})(function)


for function, cause in [
    (lambda h, W: h + W, "B and D are different sizes"),
    (lambda h: h.var(), "different things in NumPy and PyTorch"),
    (lambda h: h.max(1), "different things in NumPy and PyTorch"),
    (lambda h: h.transpose(0, 1), "different things in NumPy and PyTorch"),
    (lambda h: h.sum(2), "no axis 2"),
    (lambda h: h.sqeeze(0), "did you mean squeeze"),
    (lambda h: h.squeeze(), "happens to be 1"),
    (lambda h: h.relu_(), "in place"),
    (lambda h: np.sort(h), "sort is not a supported operation"),
    (lambda h: np.exp(h, out=h), "not supported"),
    (lambda h: h * TABLE, "make it an input"),
    (lambda h: h if h.sum() > 0 else -h, "use where"),
    (lambda h: h if h.shape[0] > 1 else -h, "known when the model is read"),
    (lambda h: h[h > 0], "to select by a mask"),
    (lambda h: (h > 0) + (h > 1), "two conditions"),
    (lambda h: max(h, 0), "sg.maximum"),
    (lambda h: h * float(h.sum()), "cut a tensor off"),
    (lambda h: h / 0, "divides by zero"),
    (lambda h: h * 9**9**9**9, "beyond the range"),
    (lambda h: h * np.exp(np.exp(np.exp(np.exp(20)))), "beyond the range"),
    (lambda h: (0.999 * h) ** 2000, "8,192 bits"),
    (lambda h: h**10**30, "exponent is limited"),
    (lambda h: torch.linalg.cholesky(h), "linalg.cholesky is not"),
    (lambda h: h.any(), r"not supported on tensors\n"),
    (lambda h: h.reshape(h.shape[0], 3), "do not fill"),
    (lambda h: [h, h], "stack a list first"),
    (lambda h: torch.as_tensor(h).to(torch.float16), "float16"),
    (lambda e: e.sum(0), "how many axes"),
    (lambda e: e.T, "how many axes"),
    (lambda e: e[0], "indexed from the end"),
    (lambda e: sg.stack([e, e]), "how many axes"),
    (lambda W, i: W[i], r"range\(H\) do not fit an axis of size D"),
    (lambda h: F.dropout(h), "not random"),
    (lambda x: F.max_pool2d(x, 2, ceil_mode=True), "ceil_mode"),
    (lambda h, i: F.cross_entropy(h, i, size_average=False), "size_average"),
    (lambda h, i: F.cross_entropy(h, i, reduction="avg"), "not a reduction"),
    (lambda h: F.pad(h, (1, 1), mode="reflect"), "constant"),
    (lambda h: F.relu(h, inplace=True), "inplace"),
    (lambda h: tahn(h), "tahn is not defined"),  # noqa: F821
]:
    refused(cause)(function)


@refused("changes the input h in place")
def _(h):
    h += 1
    return h


@refused("changes the input h in place")
def _(h):
    row = h[0]
    row *= 2
    return h


@refused("changes the input h in place")
def _(x, h, W):
    for x_t in x:
        h += x_t @ W
    return h


@refused("another name or a list holds it")
def _(h):
    a = 2 * h
    b = a
    a += 1
    return b


@refused("another name or a list holds it")
def _(x, h, W):
    h, hs = 2 * h, []
    for x_t in x:
        h += x_t @ W
        hs.append(h)
    return sg.stack(hs)


@refused("another name or a list holds it")
def _(h):
    def bump(a):
        a += 1
        return a

    b = 2 * h
    return bump(b) + b


@refused("only tensors can be carried")
def _(x, W):
    h = None
    for x_t in x:
        h = x_t @ W if h is None else h + x_t @ W
    return h


@refused("only tensors can be carried")
def _(x, h, W):
    first = True
    for x_t in x:
        if not first:
            h = h + x_t @ W
        first = False
    return h


@refused("must keep its shape")
def _(x, v, W):
    for x_t in x:
        v = x_t @ W + v.sum()
    return v


@refused("wraps around")
def _(x, h, W):
    for t in range(len(x)):
        h = h * (x[t - 1] @ W)
    return h


@refused("cannot stand inside another")
def _(x, v):
    for x_t in x:
        for row in x_t:
            v = v * row.sum()
    return v


@refused("still filling")
def _(x, h, W):
    hs = []
    for x_t in x:
        hs.append(x_t @ W)
        h = h * sg.stack(hs).sum(0)
    return h


@refused("once per step")
def _(x):
    hs = []
    for x_t in x:
        hs.append(x_t)
        hs.append(-x_t)
    return sg.stack(hs)


@refused("while is not part")
def _(h):
    while h.sum() > 1:
        h = h / 2
    return h


@refused("break is not part")
def _(x, h):
    for _x_t in x:
        break
    return h


@refused("cannot be assigned to")
def _(h):
    g = 2 * h
    g[0] = 0
    return g


@pytest.mark.parametrize(("function", "cause"), REFUSED)
def test_refusal_names_the_line_and_the_cause(function, cause):
    with pytest.raises(sg.Error, match=cause) as caught:
        sg.differentiate(model_of(function)).steps  # noqa: B018
    assert re.match(r"test_refusals\.py:\d+: ", str(caught.value))


def test_a_clash_reads_as_the_style_guide_has_it():
    def cell(h, W):
        return sg.tanh(h @ W)

    with pytest.raises(sg.Error) as caught:
        model_of(cell)
    assert str(caught.value) == (
        f"test_refusals.py:{cell.__code__.co_firstlineno + 1}: cannot multiply h @ W\n"
        "    h is (B, H) and W is (D, H); H and D are different sizes"
    )


def test_a_function_without_source_is_refused():
    with pytest.raises(sg.Error, match="cannot find the source"):
        sg.model(x="n")(eval("lambda x: x"))


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({}, "x has no shape"),
        ({"x": "n", "y": "n"}, "no parameter y"),
        ({"x": "n; m"}, "is not a size"),
        ({"x": "n ..."}, "must come first"),
        ({"x": "n: simplx"}, "did you mean simplex"),
        ({"x": "n m: spd"}, "square"),
        ({"x": "n*m"}, "settles the size"),
        ({"x": "0"}, "not a positive integer"),
        ({"x": (3, 4)}, "must be text"),
    ],
)
def test_bad_shapes(shapes, cause):
    with pytest.raises(sg.Error, match=cause):
        sg.model(**shapes)(lambda x: x)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x +", "cannot read the formula"),
        ("x^2", r"\*\*"),
        ("open('f')", "open is not defined"),
        ("__import__('os')", "not defined"),
        ("x.__class__", "not part of the formula language"),
        ("tanh.register", "not supported"),
        ("(lambda: x)()", "not part of the formula language"),
        ("[a for a in x]", "not part of the formula language"),
        ("x" + "+x" * 20_000, "limited to"),
        ("-" * 500 + "x", "nesting"),
    ],
    ids=lambda each: each[:20],
)
def test_a_formula_is_data(text, cause):
    with pytest.raises(sg.Error, match=cause):
        sg.formula(text, x="n")


def test_filters_must_split_into_their_groups():
    kernel = sg.kernel(sg.formula("conv1d(x, K, groups=2)", x="N C R", K="O C/2 U"), backend="numpy")
    with pytest.raises(sg.Error, match="O filters must split into 2 groups"):
        kernel(np.ones((1, 2, 4)), np.ones((3, 1, 2)))


def test_sizes_that_a_line_cannot_take_are_refused_with_that_line():
    kernel = sg.kernel(model_of(lambda h: torch.mul(*h.chunk(2, 1))), backend="numpy")
    with pytest.raises(sg.Error, match=r"(?s)chunk.*H/2 must be a whole number.*H = 3"):
        kernel(np.ones((2, 3)))


@pytest.mark.parametrize("shape", ["n, m", "(n, m)", "[n,m]", "(n, 2 * (m + 1) - m - 2)"])
def test_a_shape_may_be_typed_as_a_tuple(shape):
    assert sg.formula("x", x=shape).specs == sg.formula("x", x="n m").specs


def test_a_hint_ignores_case():
    with pytest.raises(sg.Error, match="did you mean W"):
        sg.kernel(sg.formula("W", W="n"), wrt=["w"])
