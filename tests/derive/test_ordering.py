"""Chains of products, regrouped where that saves a loop."""

import pytest

import showgrad as sg
from showgrad.derive.nodes import Contract, walk

SHAPES = {"A": "m k", "B": "k n", "C": "n p", "u": "m", "v": "n", "w": "p", "S": "b m k"}


def loops(text):
    model = sg.formula(text, **{name: SHAPES[name] for name in SHAPES if name in text.split()})
    assert sg.verify(model, backend="numpy", dtype="float64").ok
    products = walk(*sg.differentiate(model).program.definitions.values())
    return max(len(set(each.left + each.right)) for each in products if isinstance(each, Contract))


@pytest.mark.parametrize("text", ["A @ B @ v", "u @ ( A @ B )", "A @ B @ C @ w", "B .T @ B @ v"])
def test_a_chain_that_ends_in_a_vector_multiplies_no_two_matrices(text):
    assert loops(text) == 2


def test_a_stack_of_matrices_keeps_its_own_loop():
    assert loops("S @ B @ v") == 3


def test_an_order_that_depends_on_the_sizes_stays_as_written():
    derivation = sg.differentiate(sg.formula("A @ B @ C", A="m k", B="k n", C="n p"))
    assert derivation.evaluated == derivation.forward
