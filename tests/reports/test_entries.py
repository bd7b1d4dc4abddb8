"""What index notation says, read back as a sum, must be what NumPy and PyTorch compute."""

import itertools
import re

import numpy as np
import pytest
import sympy
import torch
import torch.nn.functional as F

from showgrad.derive import build, indexing, sliding
from showgrad.derive.nodes import Convolution, Sliding, Var
from showgrad.derive.program import Program
from showgrad.reports.notation.names import Notation
from showgrad.reports.notation.printer import Printer

RNG = np.random.default_rng(0)
LONGEST_AXIS = 6


def sizes(*shape):
    return tuple(map(sympy.Integer, shape))


def var(name, array, bound=None):
    return Var(sizes(*array.shape), None, (), name, "input", bound=bound and sympy.Integer(bound))


def read_back(node, **arrays):
    """Print a node's entries, and evaluate the text. An entry outside an array is zero."""
    printer = Printer(Notation(Program(tuple(var(name, each) for name, each in arrays.items()), (), ())))
    left, right = printer.equation(Var(node.shape, None, (), "Z"), node, entries=True)
    text, summed = right.text.replace("−", "-"), []
    if found := re.match(r"Σ_\{?([a-z,]+)\}? ", text):
        text, summed = text[found.end() :], found[1].split(",")
    text = re.sub(r"([A-Z])_([a-z0-9])", r"\1(\2)", text)
    for _ in range(2):
        text = re.sub(r"([A-Z])_\{([^{}]*)\}", r"\1(\2)", text)
    text = re.sub(r"𝕀\[(.*?)\]", r"(\1)", text).replace(" = ", "==").replace(" ≠ ", "!=")
    code = compile(re.sub(r"(\d) ?([a-z])", r"\1*\2", text).replace(") ", ")*"), right.text, "eval")

    def reader(array):
        return lambda *at: array[at] if all(0 <= i < n for i, n in zip(at, array.shape, strict=True)) else 0

    scope = {name: reader(each) for name, each in arrays.items()}
    letters = re.findall("[a-z]", left.text) + summed
    result = np.zeros([int(each) for each in node.shape])
    for index in np.ndindex(result.shape):
        for rest in itertools.product(range(LONGEST_AXIS), repeat=len(summed)):
            result[index] += eval(code, scope, dict(zip(letters, index + rest, strict=True)))
    return result


@pytest.mark.parametrize(
    "subscripts", ["ik,kj->ij", "ki,jk->ji", "abi,abj->ij", "ail,lbj->abij", "i,j->ji", "ij,ji->"]
)
def test_contraction(subscripts):
    left, right, out = re.split(",|->", subscripts)
    extent = dict(zip("abijkl", (2, 3, 4, 3, 5, 2), strict=True))
    A, B = (RNG.normal(size=[extent[k] for k in labels]) for labels in (left, right))
    node = build.contract(var("A", A), left, var("B", B), right, out)
    np.testing.assert_allclose(read_back(node, A=A, B=B), np.einsum(subscripts, A, B))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda a: indexing.transpose(a, (1, 2, 0)), lambda a: a.transpose(1, 2, 0)),
        (lambda a: indexing.slice_(a, 2, 1, 2, 3), lambda a: a[:, :, 1::3]),
        (lambda a: indexing.slice_(a, 1, 2, None), lambda a: a[:, 2]),
        (lambda a: indexing.flip(a, 2), lambda a: a[:, :, ::-1]),
        (lambda a: indexing.expand_dims(a, [1]), lambda a: a[:, None]),
        (lambda a: build.reduce("sum", a, [0, 2]), lambda a: a.sum((0, 2))),
        (lambda a: build.reduce("sum", a, [1], keepdims=True), lambda a: a.sum(1, keepdims=True)),
        (lambda a: indexing.diagonal(indexing.slice_(a, 2, 0, 3)), lambda a: a.diagonal(0, 1, 2)),
        (indexing.diagonal_matrix, lambda a: a[..., None] * np.eye(5)),
        (
            lambda a: indexing.window(a, 2, *sizes(2, 2, 2)),
            lambda a: np.lib.stride_tricks.sliding_window_view(a, 3, 2)[:, :, ::2, ::2],
        ),
    ],
)
def test_rearrangement(make, expected):
    A = RNG.normal(size=(2, 3, 5))
    np.testing.assert_allclose(read_back(make(var("A", A)), A=A), expected(A))


def test_overlapping_windows_add():
    A = RNG.normal(size=(2, 3))
    node = indexing.fold(var("A", A), sizes(5), 0, *sizes(2, 1))
    np.testing.assert_allclose(read_back(node, A=A), np.pad(A[0], (0, 2)) + np.pad(A[1], (2, 0)))


def test_lookups_and_their_transposes():
    A, G, Y = RNG.normal(size=(4, 3)), RNG.normal(size=(4, 3)), np.array([2, 0, 2, 1])
    table, labels = var("A", A), var("Y", Y, bound=3)
    np.testing.assert_allclose(read_back(indexing.gather(table, labels), A=A, Y=Y), A[Y])
    picked = indexing.gather(table, labels, batch=1, skip=0)
    np.testing.assert_allclose(read_back(picked, A=A, Y=Y), A[range(4), Y] * (Y != 0))
    added = np.zeros((4, 3))
    np.add.at(added, Y, G)
    np.testing.assert_allclose(
        read_back(indexing.scatter(var("G", G), labels, sizes(4, 3), 0, None), G=G, Y=Y), added
    )


def test_the_three_faces_of_a_convolution():
    X, W = RNG.normal(size=(2, 2, 6)), RNG.normal(size=(3, 2, 2))
    x, w = torch.tensor(X, requires_grad=True), torch.tensor(W, requires_grad=True)
    y = F.conv1d(x, w, stride=2, padding=1, dilation=3)
    G = RNG.normal(size=y.shape)
    y.backward(torch.tensor(G))
    how = Sliding(sizes(2), sizes(2), (sizes(1, 1),), sizes(3))
    output = sliding.convolution(var("X", X), var("W", W), how, 1)
    np.testing.assert_allclose(read_back(output, X=X, W=W), y.detach())
    by_input = Convolution(sizes(*X.shape), None, (var("G", G), var("W", W)), "input", how, 1)
    np.testing.assert_allclose(read_back(by_input, G=G, W=W), x.grad)
    by_weight = Convolution(sizes(*W.shape), None, (var("X", X), var("G", G)), "weight", how, 1)
    np.testing.assert_allclose(read_back(by_weight, X=X, G=G), w.grad)
