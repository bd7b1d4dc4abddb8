"""Gradients against those of K. B. Petersen and M. S. Pedersen, The Matrix Cookbook (2012).

Each test is named by its equation's number there. The table is in benchmarks/cookbook.py.
"""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest

import showgrad as sg
from showgrad.derive.closed import operation_count
from showgrad.derive.signature import Binding
from showgrad.numeric.verification.arithmetic import Floats
from showgrad.numeric.verification.point import Point

IDENTITIES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "cookbook.py"))["IDENTITIES"]
SIZES = {"m": 5, "n": 3, "p": 4, "q": 2, "1": 1}
NUMPY = {"det": np.linalg.det, "inv": np.linalg.inv, "tr": np.trace, "sqrt": np.sqrt, "I": np.eye(SIZES["n"])}
CASES = [
    pytest.param(each, columns, id=f"{each.number}-{'columns' if columns else 'vectors'}")
    for each in IDENTITIES
    for columns in (True, False)
    if columns or each.shapes(True) != each.shapes(False)
]


@functools.cache
def derived(identity, columns):
    formula = identity.formula
    if not columns:  # A product of two vectors is a number already, and has no trace.
        formula = formula.replace("tr(", "(")
    return sg.differentiate(sg.formula(formula, **identity.shapes(columns)), [identity.wrt])


def drawn(identity):
    rng, inputs = np.random.default_rng(identity.number), {}
    for name, shape in identity.shapes().items():
        value = rng.standard_normal([SIZES[each] for each in shape.partition(":")[0].split()])
        inputs[name] = value + value.T if "symmetric" in shape else value
    return inputs


@pytest.mark.parametrize(("identity", "columns"), CASES)
def test_kernels_and_closed_form_give_the_published_gradient(identity, columns):
    derivation, inputs = derived(identity, columns), drawn(identity)
    expected = eval(identity.gradient, NUMPY | inputs)
    if not columns:
        inputs = {name: value[:, 0] if name.islower() else value for name, value in inputs.items()}
    point = Point(derivation.model, Binding(SIZES), inputs, ())
    results = [point.interpret(derivation.forward, Floats()).at(derivation.closed_forms[identity.wrt].value)]
    for backend in ("numpy", "compiled" if columns else "torch"):
        results.append(sg.kernel(derivation, backend).value_and_grad(**inputs)[1][identity.wrt])
    for got in results:
        assert got.shape == inputs[identity.wrt].shape
        np.testing.assert_allclose(got.reshape(expected.shape), expected, 0, 1e-10 * np.abs(expected).max())


@pytest.mark.parametrize("columns", [True, False])
def test_closed_forms_are_as_short_as_the_published_ones(columns):
    longer = []
    for each in IDENTITIES:
        derivation = derived(each, columns or each.shapes(True) == each.shapes(False))
        if operation_count(derivation.closed_forms[each.wrt].value) > each.operations:
            longer.append(each.number)
    assert len(IDENTITIES) == 40
    assert len(longer) <= 5, longer
