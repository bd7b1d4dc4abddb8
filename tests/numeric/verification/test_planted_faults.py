"""A quick seeded part of benchmarks/verifier_faults.py."""

import runpy
from pathlib import Path

import pytest

outcomes = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/verifier_faults.py"))["outcomes"]


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("rnn", {"dropped term", "sign", "transpose", "t for t-1", "missing carry", "factor of 1.0001"}),
        ("mse", {"sum for mean"}),
    ],
)
def test_every_planted_fault_fails(name, kinds):
    found = list(outcomes(name, per_kind=1))
    assert [(fault.place, fault.kind) for fault, outcome in found if outcome == "missed"] == []
    caught = [fault for fault, outcome in found if outcome == "caught"]
    assert {fault.kind for fault in caught} >= kinds
    places = {"printed equations", "evaluated equations", "generated code", "compiled code"}
    assert {fault.place for fault in caught} == places
