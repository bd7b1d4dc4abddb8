"""showgrad.testing itself, and the example that uses it."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import find, given, settings

import showgrad as sg
from showgrad import testing

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
EXAMPLE = Path(__file__).parents[2] / "examples/guard_kernel"


@sg.model(
    p="N C: simplex", s="N: positive", A="C C: spd", S="C C: symmetric", m="N: mask", y="N: index C", v="2*N"
)
def everything(p, s, A, S, m, y, v):
    return sg.cross_entropy(p @ A @ S, y) + sg.sum(m * sg.log(s)) + sg.sum(v)


@quick
@given(testing.inputs(everything))
def test_inputs_have_their_declared_properties(x):
    count, classes = x["p"].shape
    assert np.allclose(x["p"].sum(-1), 1) and (x["p"] >= 0).all() and (x["s"] > 0).all()
    assert (
        (np.linalg.eigvalsh(x["A"]) > 0).all() and (x["A"] == x["A"].T).all() and (x["S"] == x["S"].T).all()
    )
    assert set(x["m"]) <= {0, 1} and set(x["y"]) <= set(range(classes)) and x["v"].shape == (2 * count,)


@quick
@given(testing.cases(sg.catalog["max_pool2d"], sizes={"N": 2}, dtype=np.float32))
def test_sizes_fit_the_model_and_the_options(case):
    assert len(case.inputs["x"]) == 2 and case.inputs["x"].dtype == case.dy.dtype == np.float32
    assert sg.catalog["max_pool2d"](**case.inputs).shape == case.dy.shape


def test_examples_shrink_to_the_smallest_sizes():
    smallest = find(testing.inputs(sg.catalog["rnn"]), lambda x: len(x["x"]) > 1, settings=quick)
    assert smallest["x"].shape == (2, 1, 1) and smallest["W_hh"].tolist() == [[0]]


def test_failures_say_what_is_wrong():
    square = sg.formula("sum(w**2)", w="d")
    case = testing.Case({"w": np.array([1.0, 3.0])}, np.array(1.0))
    with pytest.raises(AssertionError, match=r"dw\[1\] is 3, and should be 6\nwith the shapes w \(2,\)"):
        testing.assert_gradients(square, lambda dy, w: {"w": dy * w}, case)
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        testing.assert_gradients(square, lambda dy, w: 1 / 0, case)
    with pytest.raises(AssertionError, match="L is 4, and should be 10"):
        testing.assert_forward(square, lambda w: w.sum(), case.inputs)
    with pytest.raises(AssertionError, match="1/2 times the right value"):
        testing.assert_backward(square, lambda dy, w: {"w": dy * w})
    with pytest.raises(AssertionError, match=r"Right: dw = 2 \* w"):
        testing.assert_claims(square, "dw = w")
    testing.assert_verified(square, backend="numpy")


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        ([0.0], [1e-30]),
        ([np.nan], [1.0]),
        ([1.0], [[1.0]]),
        ({"a": 1.0}, {"b": 1.0}),
        ((1.0, 2.0), (1.0, 2.1)),
    ],
)
def test_assert_close_is_relative_and_strict_about_structure(got, expected):
    testing.assert_close(expected, expected)
    with pytest.raises(AssertionError):
        testing.assert_close(got, expected)


def test_the_example_passes_and_fails_as_its_readme_says(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "project")

    def run(*arguments):
        command = [sys.executable, "-B", "-m", "pytest", "-q", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    assert run().returncode == 0
    (folder / "kernel.py").write_text((folder / "kernel.py").read_text().replace("states[:-1]", "states[1:]"))
    failed = run("test_kernel.py::test_backward")
    assert failed.returncode == 1 and "h[t] is used where h[t - 1] belongs" in " ".join(failed.stdout.split())


lookup = sg.formula("log(E[i])", E="V", i="N: index V")


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"E": [1j], "i": [0]}, "complex"),
        ({"E": [1], "i": [0.5]}, "integers"),
        ({"E": [1], "i": [1]}, "range"),
        ([1], "by name"),
    ],
)
def test_inputs_that_a_kernel_would_refuse(inputs, words):
    with pytest.raises(sg.Error, match=words):
        testing.assert_forward(lookup, lookup, inputs)


@pytest.mark.parametrize(
    "assertion",
    [
        lambda: testing.assert_close(1 + 1j, 1.0),
        lambda: testing.assert_close(None, 1.0),
        lambda: testing.assert_close(1.0, (1.0,)),
        lambda: testing.assert_forward(lookup, lambda E, i: np.log(E[i]) + 1j, {"E": [1], "i": [0]}),
        lambda: testing.assert_forward(lookup, lambda E, i: E[i], {"E": [-1], "i": [0]}),
        lambda: testing.assert_claims(sg.formula("x * w", x="n", w="n"), "dx = dout * w\ndw = duot"),
    ],
)
def test_what_cannot_be_compared_does_not_pass(assertion):
    with pytest.raises(AssertionError):
        assertion()


def test_bad_options():
    with pytest.raises(sg.Error, match="max_size"):
        testing.cases(lookup, max_size=2.5)
    with pytest.raises(sg.Error, match="tolerance"):
        testing.assert_close(1.0, 2.0, tolerance=np.nan)
    with pytest.raises(sg.Error, match="Case"):
        testing.assert_gradients(lookup, print, {"E": [1], "i": [0]})
