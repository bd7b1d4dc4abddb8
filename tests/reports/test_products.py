"""Every contraction that is printed as a matrix product must equal NumPy's einsum when read as one."""

import itertools
from functools import reduce

import numpy as np
import pytest
import sympy

from showgrad.derive import build
from showgrad.derive.nodes import Var
from showgrad.derive.program import Program
from showgrad.reports.notation.names import Notation
from showgrad.reports.notation.printer import Printer

SIZE = 3
"""All axes are alike, so a wrong transpose shows in the values and not in the shapes."""
RNG = np.random.default_rng(0)


def var(name, ndim):
    return Var((sympy.Integer(SIZE),) * ndim, None, (), name, "input")


def printed(node, rows):
    notation = Notation(Program((), (), ()))
    notation.rows = rows
    return Printer(notation).equation(var("Z", node.ndim), node)


def multiplied(text, arrays, rows):
    if text.startswith("tr("):
        return np.trace(multiplied(text[3:-1], arrays, rows))
    factors = []
    for word in text.split():
        array = arrays[word[0]]
        matrix = array if array.ndim > 1 else array[None] if rows else array[:, None]
        factors.append(matrix.swapaxes(-1, -2) if word.endswith("ᵀ") else matrix)
    return reduce(np.matmul, factors)


def patterns():
    for left in ("i", "ij", "ijk"):
        for right in itertools.chain(*(itertools.permutations("ijkl", count) for count in (1, 2, 3))):
            needed = set(left) ^ set(right)
            for count in range(4):
                for out in itertools.permutations(sorted({*left, *right}), count):
                    if needed <= set(out):
                        yield left, "".join(right), "".join(out)


@pytest.mark.parametrize("rows", [False, True])
def test_matrix_notation_is_right_wherever_it_is_used(rows):
    read = 0
    for left, right, out in patterns():
        arrays = {"A": RNG.normal(size=(SIZE,) * len(left)), "B": RNG.normal(size=(SIZE,) * len(right))}
        node = build.contract(var("A", len(left)), left, var("B", len(right)), right, out)
        text = printed(node, rows)[1].text
        if "_" not in text:
            expected = np.einsum(f"{left},{right}->{out}", arrays["A"], arrays["B"])
            np.testing.assert_allclose(multiplied(text, arrays, rows).squeeze(), expected, err_msg=text)
            read += 1
    assert read > 25


@pytest.mark.parametrize("rows", [False, True])
def test_a_chain_of_products_loses_its_brackets(rows):
    arrays = {
        "A": RNG.normal(size=(SIZE, SIZE)),
        "B": RNG.normal(size=(SIZE, SIZE)),
        "x": RNG.normal(size=SIZE),
    }
    for first, second in itertools.product(("ik", "ki"), ("ij", "ji")):
        matrix = build.contract(var("A", 2), first, var("B", 2), "kj", "ij")
        vector = build.contract(matrix, second, var("x", 1), "j", "i")
        text = printed(build.contract(vector, "i", var("x", 1), "i", ""), rows)[1].text
        product = np.einsum(f"{first},kj->ij", arrays["A"], arrays["B"])
        expected = np.einsum(f"{second},j,i", product, arrays["x"], arrays["x"])
        np.testing.assert_allclose(multiplied(text, arrays, rows).item(), expected, err_msg=text)
