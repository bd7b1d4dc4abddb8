"""Kernels that are right on ordinary inputs, and on a first call, must fail all the same."""

import numpy as np
import pytest
import torch.nn.functional as F

import showgrad as sg
from showgrad.numeric.kernel import Kernel
from showgrad.numeric.verification.verify import verify


def status(name, change, seed=0):
    """The verdict on a kernel whose gradients pass through `change(gradients, dy, inputs, memory)`."""

    class Changed(Kernel):
        def vjp(self, **inputs):
            value, pullback = super().vjp(**inputs)
            memory = {}
            return value, lambda dy: change(pullback(dy), dy, inputs, memory)

    return verify(sg.differentiate(sg.catalog[name]), backend="numpy", seed=seed, kernel_of=Changed).status


def unshifted_softmax(gradients, dy, inputs, memory):
    p = np.exp(inputs["z"]) / np.exp(inputs["z"]).sum(-1, keepdims=True)
    return {"z": gradients["z"] + 0 * p}


def cut_off(gradients, dy, inputs, memory):
    return {"x": gradients["x"] * (inputs["x"] < 25)}


def nan_at_zero(gradients, dy, inputs, memory):
    return {"x": gradients["x"] * (inputs["x"] / inputs["x"])}


def stale(gradients, dy, inputs, memory):
    return memory.setdefault("first", gradients)


def one_buffer(gradients, dy, inputs, memory):
    buffer = memory.setdefault("buffer", np.array(gradients["x"]))
    buffer[...] = gradients["x"]
    return {"x": buffer}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("softmax", unshifted_softmax),
        ("softplus", cut_off),
        ("silu", nan_at_zero),
        ("tanh", stale),
        ("tanh", one_buffer),
    ],
)
def test_it_fails(name, change):
    assert status(name, change) == "failed"


@pytest.mark.parametrize("seed", range(3))
def test_a_kink_behind_a_product_is_held_to_pytorchs_side(seed):
    def other_side(gradients, dy, inputs, memory):
        on_kink = inputs["x"] @ inputs["W_xh"] + inputs["b_h"] == 0
        return gradients | {"b_h": gradients["b_h"] + (dy @ inputs["W_hq"].T * on_kink).sum(0)}

    assert status("mlp", other_side, seed) == "failed"


def test_an_unchanged_kernel_passes():
    assert status("silu", lambda gradients, *_: gradients) == "passed"


def test_sizes_that_would_exhaust_memory_are_refused():
    with pytest.raises(sg.InputError, match="the limit is"):
        sg.verify(sg.catalog["rnn"], sizes={"B": 10**9})


@pytest.mark.parametrize("text", ["tanh(exp(x @ W))", "sigmoid(x) ** exp(x @ W)", "sin(x @ W * x)"])
def test_a_function_that_overflows_or_oscillates_far_out_still_passes(text):
    assert sg.verify(sg.formula(text, x="n", W="n n"), backend="numpy").ok


@sg.model(x="B D", W="D C", q="B C: simplex")
def logistic(x, W, q):
    return F.binary_cross_entropy((x @ W).sigmoid(), q)


@pytest.mark.parametrize("seed", range(3))
def test_a_tail_that_pytorch_loses_fails_no_kernel(seed):
    assert sg.verify(logistic, backend="numpy", seed=seed).ok


def test_a_derivation_that_is_wrong_only_on_a_distant_branch_fails():
    derivation = sg.differentiate(sg.formula("where(x > 50, 2 * x, x)", x="n"))
    derivation.program = sg.differentiate(sg.formula("where(x > 50, 2 * detach(x), x)", x="n")).program
    assert sg.verify(derivation, backend="numpy").status == "failed"
