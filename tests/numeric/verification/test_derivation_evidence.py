"""mpmath and SymPy must each notice a slip in what the report prints, with every kernel sound."""

from dataclasses import replace

import pytest
import sympy

import showgrad as sg
from showgrad.derive import build
from showgrad.numeric.verification.proofs import coefficients, reduces_to_zero


def statuses(name, part, wanted):
    """The outcomes after a part of the last step that has it is multiplied by 1 + 1e-12."""
    derivation = sg.differentiate(sg.catalog[name])
    steps = list(derivation.steps)
    place = max(number for number, step in enumerate(steps) if getattr(step, part))
    factor = 1 + sympy.Rational(1, 10**12)
    if part == "terms":
        first, *rest = steps[place].terms
        changed = (replace(first, value=build.multiply(factor, first.value)), *rest)
    else:
        changed = build.multiply(factor, getattr(steps[place], part))
    steps[place] = replace(steps[place], **{part: changed})
    derivation.steps = tuple(steps)
    verdict = sg.verify(derivation, backend="numpy", dtype="float64")
    assert verdict.status == "failed"
    assert wanted in str(verdict)
    return [each.status for each in verdict.checks[:4]]


def test_a_wrong_equation_fails_both():
    assert statuses("rnn", "value", "SymPy's derivative differs") == ["failed", "failed", "passed", "passed"]


@pytest.mark.parametrize(
    ("name", "part", "remark"),
    [
        ("rnn", "terminal", "terminal case"),
        ("rnn", "terms", "sum of its terms"),
        ("softmax_cross_entropy", "simplified", "simplified form"),
    ],
)
def test_the_other_printed_forms_are_checked(name, part, remark):
    assert statuses(name, part, remark) == ["passed", "failed", "passed", "passed"]


def test_a_model_too_large_for_both_has_its_printed_equations_run_in_floats():
    derivation = sg.differentiate(sg.formula("tanh(x @ W)", x="N 500", W="500 400"))
    *others, last = derivation.steps
    wrong = replace(last, value=build.multiply(sympy.Rational(10001, 10000), last.value), terms=())
    derivation.steps = (*others, wrong)
    verdict = sg.verify(derivation, backend="numpy", dtype="float64", sizes={"N": 2})
    assert [(each.evidence, each.subject) for each in verdict.checks if each.status == "failed"] == [
        ("pytorch", "equations as printed")
    ]


def test_a_proof_on_branches_says_so():
    finding = sg.verify(sg.catalog["relu"], backend="numpy").checks[0].finding
    assert "on the branches that one sample takes" in finding


def test_what_does_not_reduce_is_not_called_proved(monkeypatch):
    monkeypatch.setattr("showgrad.numeric.verification.symbolic.reduces_to_zero", lambda expr: False)
    finding = sg.verify(sg.catalog["tanh"], backend="numpy").checks[0].finding
    assert "proved" not in finding
    assert "did not reduce to zero" in finding


def test_only_identities_reduce_to_zero():
    x, y, g, h = sympy.symbols("x y g h")
    sigmoid = 1 / (1 + sympy.exp(-x))
    assert reduces_to_zero(sigmoid.diff(x) - sigmoid * (1 - sigmoid))
    assert reduces_to_zero(sympy.tanh(x / 2) - 2 * sigmoid + 1)
    assert not reduces_to_zero(sigmoid.diff(x) - sigmoid * (1 - sigmoid.subs(x, y)))
    assert not reduces_to_zero(sympy.sqrt(x**2) - x)
    assert set(coefficients(x * (g + y * h) - g + g * h, {g, h})) == {x - 1, x * y, g * h}
