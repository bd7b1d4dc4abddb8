"""What passes, what fails and what is inconclusive."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import showgrad as sg


def verdict_of(text, **shapes):
    return sg.verify(sg.formula(text, **shapes), backend="numpy")


def check(verdict, subject):
    return next(each for each in verdict.checks if each.subject == subject)


class Tampered(sg.Kernel):
    """A sound kernel whose gradients pass through `change(gradients, inputs)`."""

    def __init__(self, model, change):
        super().__init__(sg.differentiate(model), "numpy")
        self.change = change

    def value_and_vjp(self, dy, /, **inputs):
        value, gradients = super().value_and_vjp(dy, **inputs)
        self.change(gradients, inputs)
        return value, gradients


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        pytest.param("sum(log(x))", {"x": "n"}, id="a domain"),
        pytest.param("log(x - y) * sqrt(1 - w**2)", {"x": "n", "y": "n", "w": "n"}, id="several domains"),
        pytest.param("std(x, 0, ddof=1)", {"x": "n d"}, id="undefined at size 1"),
        pytest.param("softmax(x + b)", {"x": "n", "b": ""}, id="zero by cancellation"),
        pytest.param("1e-40 * x**2", {"x": "n"}, id="tiny"),
        pytest.param("where(x > 0, sqrt(x), 0)", {"x": "..."}, id="PyTorch gives NaN"),
        pytest.param("where(x > 30, x, log1p(exp(x)))", {"x": "..."}, id="a far branch"),
        pytest.param("normalize(x)", {"x": "n d"}, id="a branch near zero"),
        pytest.param("relu(x) + log1p(exp(-abs(x)))", {"x": "..."}, id="kinks that cancel"),
        pytest.param("abs(softmax(z) - y)", {"z": "n", "y": "n: simplex"}, id="on a kink at size 1"),
        pytest.param("std(x, 0)", {"x": "n d"}, id="printed as 0/0 at size 1"),
        pytest.param("max(x, 1) * min(x)", {"x": "n d"}, id="ties"),
        pytest.param("x * detach(tanh(x))", {"x": "n"}, id="detach"),
        pytest.param("x[3:] @ w[::2]", {"x": "n", "w": "2*n-6"}, id="sizes with requirements"),
        pytest.param(
            "cross_entropy(E[i], y)", {"E": "V C", "i": "N: index V", "y": "N: index C"}, id="indices"
        ),
    ],
)
def test_right_models_pass(text, shapes):
    verdict = verdict_of(text, **shapes)
    assert verdict.ok, verdict


@pytest.mark.parametrize("function", [lambda x: torch.tanh(x + 20), lambda x: F.hardsigmoid(x)])
def test_mpmath_says_when_pytorch_is_the_one_that_is_off(function):
    verdict = sg.verify(sg.model(function, x="n"), backend="numpy")
    assert verdict.ok, verdict
    assert "PyTorch itself is off" in check(verdict, "numpy, float64").finding


def test_large_fixed_sizes_pass_and_say_what_was_not_run():
    @sg.model(x="N 1 28 28", K="6 1 5 5", W="864 10")
    def network(x, K, W):
        return F.max_pool2d(F.relu(F.conv2d(x, K)), 2).flatten(1) @ W

    verdict = sg.verify(network, backend="numpy", sizes={"N": 2})
    assert verdict.ok, verdict
    assert {each.evidence for each in verdict.checks if each.status == "not run"} == {"symbolic", "mpmath"}


def test_a_verdict_holds_all_the_evidence():
    verdict = sg.verify(sg.catalog["rnn"])
    assert verdict.ok, verdict
    assert {each.evidence for each in verdict.checks} == {"symbolic", "mpmath", "pytorch"}
    assert "proved at these sizes" in verdict.checks[0].finding
    tried = {(each.backend, each.dtype) for each in verdict.checks if each.backend}
    assert tried == {(b, d) for b in ("numpy", "compiled", "torch") for d in ("float32", "float64")}
    assert max(check(verdict, "compiled, float64").errors.values()) <= 1e-10
    assert {1, 2, 40} <= {each.sizes["T"] for each in verdict.samples}
    assert any(len(set(each.sizes.values())) == 4 for each in verdict.samples)
    assert {each.layout for each in verdict.samples} == {"contiguous", "transposed", "strided", "reversed"}


def test_a_branch_never_taken_is_inconclusive():
    verdict = verdict_of("where(sin(x) > 2, x, x**2)", x="n")
    assert (verdict.status, verdict.ok) == ("inconclusive", False)
    assert "never true" in check(verdict, "branches").finding


def test_a_reference_that_is_never_finite_is_inconclusive():
    verdict = verdict_of("log(-1 - x**2)", x="n")
    assert verdict.status == "inconclusive"
    assert "not finite" in check(verdict, "reference").finding


def test_a_missing_device_is_inconclusive():
    verdict = sg.verify(sg.catalog["tanh"], device=f"cuda:{torch.cuda.device_count()}")
    assert verdict.status == "inconclusive"
    assert "no such device" in str(verdict)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_kernel_and_oracle_run_on_a_gpu():
    assert sg.verify(sg.catalog["lstm"], device="cuda").ok


def test_a_failure_names_the_element_both_values_and_the_seed():
    def change(gradients, inputs):
        gradients["x"].flat[-1] *= 1.5

    kernel = Tampered(sg.formula("x**3", x="n"), change)
    verdict = sg.verify(kernel, dtype="float64", sizes={"n": 5}, seed=7)
    (mismatch,) = check(verdict, "numpy, float64").mismatches
    assert (verdict.status, mismatch.quantity, mismatch.element) == ("failed", "dx", (4,))
    assert mismatch.got == pytest.approx(1.5 * mismatch.expected)
    for part in ("dx[4]", repr(mismatch.got), repr(mismatch.expected), "Seed 7", "sides with PyTorch"):
        assert part in str(verdict)
    assert sg.verify(kernel, dtype="float64", sizes={"n": 5}, seed=7) == verdict


@pytest.mark.parametrize(("dtype", "factor"), [("float64", 1 + 1e-9), ("float32", 1.0001)])
def test_a_small_factor_fails(dtype, factor):
    def change(gradients, inputs):
        gradients["W_hh"] *= factor

    verdict = sg.verify(Tampered(sg.catalog["rnn"], change), dtype=dtype)
    assert [each.quantity for each in check(verdict, f"numpy, {dtype}").mismatches] == ["dW_hh"]


@pytest.mark.parametrize("text", ["1e-30 * x**2", "sigmoid(x - 60)"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_zero_is_not_accepted_for_a_tiny_gradient(text, dtype):
    kernel = Tampered(sg.formula(text, x="n"), lambda gradients, inputs: gradients["x"].fill(0))
    assert sg.verify(kernel, dtype=dtype).status == "failed"


def test_each_time_step_is_judged_at_its_own_size():
    @sg.model(x="T D", h="D")
    def fading(x, h):
        for x_t in x:
            h = 0.1 * h + x_t
        return h

    def truncate(gradients, inputs):
        gradients["x"][:-20] = 0

    verdict = sg.verify(Tampered(fading, truncate), dtype="float64")
    assert check(verdict, "numpy, float64").mismatches[0].error == 1


@pytest.mark.parametrize(
    "broken",
    [
        pytest.param(lambda x: x.size > 50_000, id="large inputs"),
        pytest.param(lambda x: x.size == 1, id="one element"),
        pytest.param(lambda x: not x.flags.forc, id="strides"),
        pytest.param(lambda x: x.dtype == np.float32, id="float32"),
        pytest.param(lambda x: (x == 0).any(), id="the kink"),
        pytest.param(lambda x: (x > 500).any(), id="the far branch"),
    ],
)
def test_a_fault_that_shows_only_on_some_inputs_fails(broken):
    def change(gradients, inputs):
        gradients["x"] += 0.01 * broken(inputs["x"])

    assert sg.verify(Tampered(sg.formula("clip(x, 0, 500)", x="n"), change)).status == "failed"


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda gradients, inputs: inputs["x"].fill(0), "wrote to an input"),
        (lambda gradients, inputs: gradients.clear(), "gave gradients for []"),
        (lambda gradients, inputs: gradients.update(x=gradients["x"][None]), "gave dx as"),
        (lambda gradients, inputs: gradients.update(x=gradients["x"].astype(np.float64)), "not float32"),
        (lambda gradients, inputs: gradients["x"].fill(np.nan), "dx is wrong"),
        (lambda gradients, inputs: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_kernel_that_misbehaves_fails(change, finding):
    verdict = sg.verify(Tampered(sg.formula("x**2", x="n"), change), dtype="float32")
    assert verdict.status == "failed"
    assert finding in check(verdict, "numpy, float32").finding


def test_a_misread_model_cannot_vouch_for_itself():
    """The equations are sound in themselves, so mpmath agrees with them; but they are not the function's."""
    misread = sg.formula("x * tanh(x)", x="n")
    misread.function = sg.formula("x * detach(tanh(x))", x="n").function
    verdict = sg.verify(misread, backend="numpy")
    assert verdict.status == "failed"
    assert "not read as PyTorch runs it" in str(verdict)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "nunpy"}, "did you mean numpy"),
        ({"backend": []}, "no back end"),
        ({"dtype": "float16"}, "no dtype"),
        ({"device": "gpu"}, "not a device"),
        ({"device": "cuda", "backend": "numpy"}, "does not run on cuda"),
        ({"sizes": {"Z": 3}}, "no size Z"),
        ({"sizes": {"n": 0}}, "positive integer"),
        ({"sizes": {"n": 1}}, "at least 1"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(sg.InputError, match=message):
        sg.verify(sg.formula("x[1:]", x="n"), **options)


def test_verification_leaves_global_state_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    sg.verify(sg.catalog["rnn"], backend="torch", dtype=torch.float32)
    assert torch.equal(state, torch.get_rng_state())
    assert (torch.get_default_dtype(), torch.get_num_threads()) == (torch.float32, threads)
