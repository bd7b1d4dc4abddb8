"""Part of benchmarks/checker.py: known mistakes are located and named, and right forms pass."""

import runpy
from pathlib import Path

import pytest

import showgrad as sg

BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/checker.py"))
CASES, CODE, CLAIMS = BENCHMARK["CASES"], BENCHMARK["CODE"], BENCHMARK["CLAIMS"]
WORKS = {f"{name} code": work for name, work in CODE.items()} | {f"{k} claims": v for k, v in CLAIMS.items()}


def checked(name, old, new, model=None):
    return sg.check(model or CODE[name].model, backward=BENCHMARK["function"](CODE[name].edited(old, new)))


@pytest.mark.parametrize("name", WORKS)
def test_right_forms_are_accepted(name):
    work = WORKS[name]
    for old, new in work.rearrangements[:2]:
        assert BENCHMARK["accepted"](work, work.edited(old, new)), new


@pytest.mark.parametrize("name", [each for each in WORKS if each not in ("lstm code", "gru code")])
def test_one_mistake_of_each_kind_is_located_and_named(name):
    for mistake in {each[2]: each for each in reversed(WORKS[name].mistakes) if each[2:]}.values():
        located, diagnosed, named = BENCHMARK["outcome"](WORKS[name], *mistake)
        assert located and diagnosed, (mistake, named)


def test_an_lstm_without_carries_first_goes_wrong_at_two_steps():
    result = checked("lstm", *CASES["NO_CARRY"])
    assert result.wrong == list(sg.catalog["lstm"].specs)
    assert {(each.shortest_T, each.diagnosis.kind) for each in result.findings} == {(2, "carry")}


def test_a_gate_with_the_function_for_its_derivative():
    gate = checked("lstm", "f * (1 - f)", "sigmoid(f)").findings[8]
    assert (gate.subject, gate.shortest_T, gate.diagnosis.kind) == ("b_f", 1, "activation derivative")


def test_p_minus_y_needs_labels_that_are_declared_to_sum_to_one():
    edit = ("p * y.sum(-1, keepdims=True)", "p")
    assert "simplex" in checked("cross_entropy", *edit).findings[0].diagnosis.text
    assert checked("cross_entropy", *edit, sg.catalog["softmax_cross_entropy"]).ok


def test_rounded_constants_are_wrong_and_said_to_be_close():
    result = checked("gelu", CASES["GELU_SLOPE"], CASES["SIX_DIGITS"])
    assert result.wrong == ["x"] and "within 1e-6" in str(result.findings[0].diagnosis)
