import json
import math
from dataclasses import replace

import pytest

import showgrad as sg
from showgrad.numeric.verification.verdict import Check, Mismatch, Sample, Verdict

STORED = """{
  "version": 1, "status": "failed", "model": "cell", "wrt": ["W"],
  "backends": ["numpy"], "dtypes": ["float64"],
  "device": "cpu", "seed": 3, "versions": {"torch": "2.13.0"},
  "samples": [{"number": 1, "sizes": {"T": 2}, "leading": [2, 3], "scale": 1.0,
    "layout": "strided", "ties": false}],
  "checks": [{
    "evidence": "pytorch", "subject": "numpy, float64", "status": "failed", "finding": "dW is [wrong] <b>",
    "backend": "numpy", "dtype": "float64", "errors": {"out": 0.0, "dW": "inf"},
    "mismatches": [
      {"quantity": "dW", "element": [0, 1], "got": "-inf", "expected": 0.5, "error": "inf",
        "sample": 1, "remark": ""}
    ]
  }]
}"""
MISMATCH = Mismatch("dW", (0, 1), -math.inf, 0.5, math.inf, 1)
ERRORS = {"out": 0.0, "dW": math.inf}
CHECK = Check(
    "pytorch", "numpy, float64", "failed", "dW is [wrong] <b>", "numpy", "float64", ERRORS, (MISMATCH,)
)
SAMPLE = Sample(1, {"T": 2}, (2, 3), 1.0, "strided")
VERDICT = Verdict(
    "cell", ("W",), ("numpy",), ("float64",), "cpu", 3, {"torch": "2.13.0"}, (SAMPLE,), (CHECK,)
)


def test_version_1_is_written_and_read():
    assert json.loads(VERDICT.to_json()) == json.loads(STORED)
    assert Verdict.from_json(STORED) == VERDICT


def test_fields_added_later_are_skipped():
    assert Verdict.from_json(STORED.replace('"seed"', '"later": 1, "seed"')) == VERDICT


@pytest.mark.parametrize("text", ["", "[]", "{}", STORED.replace('"version": 1', '"version": 2')])
def test_other_text_is_refused(text):
    with pytest.raises(sg.InputError):
        Verdict.from_json(text)


@pytest.mark.parametrize(
    ("kernel", "other", "status"),
    [
        ("passed", "passed", "passed"),
        ("passed", "not run", "passed"),
        ("passed", "inconclusive", "inconclusive"),
        ("inconclusive", "failed", "failed"),
        ("not run", "passed", "inconclusive"),
    ],
)
def test_status(kernel, other, status):
    verdict = replace(VERDICT, checks=(replace(CHECK, status=kernel), Check("mpmath", "", other, "")))
    assert (verdict.status, verdict.ok, bool(verdict)) == (status, status == "passed", status == "passed")


def test_text_stays_text():
    assert "dW is [wrong] <b>" in str(VERDICT)
    assert "dW is [wrong] &lt;b&gt;" in VERDICT._repr_html_()
