"""The oracle against the untouched function on real NumPy: values directly, gradients by differences."""

import functools
import threading
import types

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from numpy import tanh
from scipy.special import expit

import showgrad as sg
from showgrad.numeric.oracle import Oracle, OracleError, torch_function_of

rng = np.random.default_rng(0)
INPUTS = {"x": rng.standard_normal((3, 4, 2)), "W": rng.standard_normal((2, 2)), "i": np.array([1, 0, 1])}
SHIFT = np.array([0.1, 0.2])
ACTIVATIONS = {"squash": np.tanh}


def unread(function, library="numpy"):
    """What the oracle needs of a model. It must not depend on the reader's understanding of the function."""
    specs = {name: types.SimpleNamespace(properties=set(), differentiable=name != "i") for name in INPUTS}
    return types.SimpleNamespace(
        function=function, library=library, returns_tuple=False, name="f", specs=specs
    )


def helper(a, W, activation=np.sinh):
    return activation(a @ W).var(0)


def recurrence(x, W, i):
    h = np.zeros((4, 2))
    out = np.empty((len(x), 4, 2), dtype=x.dtype)
    for t in range(x.shape[0]):
        h += 1
        h = tanh(x[t] + h @ W) + (out[t - 1] @ W if t else 0)
        out[t] = h
    return out[::-1]


def imports_inside(x, W, i):
    import numpy
    from numpy.linalg import norm

    return norm(x, axis=1) + numpy.ones(2)


IDIOMS = [
    *(
        "x.var()",
        "x.std(1, ddof=1)",
        "x.max(1)",
        "x.min(axis=(0, 2), keepdims=True)",
        "x.T",
        "W.transpose(1, 0)",
    ),
    *(
        "x.transpose((2, 0, 1))",
        "x.transpose()",
        "x.dot(W)",
        "x.cumsum()",
        "x.repeat(2, 1)",
        "x.sum() / x.size",
    ),
    *(
        "x.take(i, 2)",
        "x.clip(-0.5, 0.5)",
        "x.swapaxes(0, 1).reshape(4, -1)",
        "x.flatten()",
        "x[:1].squeeze(0)",
    ),
    *("x[::-1, None, 3:0:-2]", "x[..., ::-1]", "x[np.arange(3), i]", "x[i]", "x.diagonal()", "W.trace()"),
    *("0.1 * (x > 0) * x", "(1 - (x > 0)) * x", "(x > 0).astype(np.float64) @ W", "(x > 0) @ W", "2**x"),
    *("np.where(x > 0, 1.0, 0.1) * x", "np.where((x > 0) & ~(x > 1), x, 0)", "x * (x > 0).mean()", "abs(x)"),
    *("SHIFT - x", "SHIFT @ W", "np.float64(0.3) * x / np.sqrt(x.shape[-1])", "np.eye(2)[i] @ W"),
    *(
        "np.split(x, 2, axis=1)[1]",
        "np.split(x, [1])[1]",
        "np.hstack([W, np.ones((2, 1))])",
        "np.vstack([W, W])",
    ),
    *(
        "np.array([a @ W for a in x])",
        "np.array([x.sum(), 1.0])",
        "np.stack([W, W.T], axis=-1)",
        "np.var(x, 1)",
    ),
    *("np.maximum(0, x)", "np.clip(x, a_min=None, a_max=0.2)", "np.linalg.norm(x, 1, 1)", "np.linalg.inv(W)"),
    *(
        "np.tensordot(x, W, axes=([2], [0]))",
        "np.einsum('tbd,de->te', x, W, optimize=True)",
        "np.outer(W, W)",
    ),
    *("np.moveaxis(x, 0, -1)", "np.broadcast_to(W, (3, 2, 2))", "np.tile(W, 2)", "np.roll(x, 1, 0)"),
    *(
        "np.pad(x, ((1, 0), (0, 2), (0, 0)))",
        "np.diff(x, axis=0)",
        "np.average(x, 2, W[0] ** 2)",
        "np.flip(x)",
    ),
    *("np.take_along_axis(x, x.argmax(1, keepdims=True), 1)", "np.full_like(x, 2) * x + np.zeros_like(x)"),
    *("np.tril(np.ones((2, 2), dtype=bool)) * W", "np.power(x, 2) + np.subtract(1, x)", "sum(a for a in x)"),
    *("expit(x)", "scipy.special.softmax(x)", "scipy.special.log_softmax(x, axis=1)", "scipy.special.erf(x)"),
    *(
        "np.mean([x, x**2], axis=0)",
        "scipy.special.logsumexp(x, axis=0)",
        "helper(x, W)",
        "ACTIVATIONS['squash'](x)",
        "bound(x)",
    ),
    *("sg.var(x, 0) + sg.zeros(2)", "sg.where(sg.tril(sg.ones((2, 2))), W, -1.5)", "sg.one_hot(i, 2) @ W"),
]
bound = functools.partial(np.sum, axis=1)
FUNCTIONS = {text: eval(f"lambda x, W, i: {text}") for text in IDIOMS}
FUNCTIONS |= {"recurrence": recurrence, "imports_inside": imports_inside}
assert scipy.special.expit is expit


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_spelling(name):
    function = FUNCTIONS[name]
    expected = np.asarray(function(**INPUTS))
    seed = np.random.default_rng(1).standard_normal(expected.shape)
    (value,), gradients = Oracle(unread(function))(INPUTS, [seed], ["x", "W"])
    np.testing.assert_allclose(value, expected, rtol=1e-12, atol=1e-14, strict=True)
    for key, gradient in gradients.items():
        step = 1e-6 * np.random.default_rng(2).standard_normal(gradient.shape)
        after, before = (function(**INPUTS | {key: INPUTS[key] + sign * step}) for sign in (1, -1))
        assert (gradient * step).sum() == pytest.approx(
            (seed * (after - before)).sum() / 2, rel=1e-5, abs=1e-13
        )
    tensors = {key: torch.tensor(each) for key, each in INPUTS.items()}
    np.testing.assert_allclose(
        torch_function_of(unread(function))(**tensors), expected, rtol=1e-12, atol=1e-14
    )


def test_torch_spelling_keeps_torchs_meaning_in_the_working_dtype():
    def function(x, W, i):
        h = torch.zeros(4, 2, dtype=torch.float32) + x.var(0) + x.max(0).values.float()
        return F.relu(h @ W.transpose(0, 1), inplace=True) * torch.where(h > 1, 0.1, 0.3) + 0.1 * (h > 1)

    x, W = INPUTS["x"], INPUTS["W"]
    h = x.var(0, ddof=1) + x.max(0)
    expected = np.maximum(h @ W.T, 0) * np.where(h > 1, 0.1, 0.3) + 0.1 * (h > 1)
    np.testing.assert_allclose(Oracle(unread(function, "torch"))(INPUTS)[0][0], expected, rtol=1e-14)
    assert torch.get_default_dtype() == torch.float32


def test_a_model_within_a_model_keeps_its_own_library():
    inner = sg.model(lambda a: np.tanh(a).var(0), a="T B D")
    outer = unread(lambda x, W, i: torch.exp(inner(x)).var(0), "torch")
    expected = np.exp(np.tanh(INPUTS["x"]).var(0)).var(0, ddof=1)
    np.testing.assert_allclose(Oracle(outer)(INPUTS)[0][0], expected)


def test_no_module_is_changed_while_the_function_runs():
    seen = []

    def look():
        seen.append(type(np.zeros(1)))

    other = threading.Thread(target=look)
    Oracle(unread(lambda x, W, i: (other.start(), other.join(), x + np.zeros(2))[2]))(INPUTS)
    assert seen == [np.ndarray]


def test_gradients_come_even_under_no_grad():
    with torch.inference_mode():
        _, gradients = Oracle(unread(lambda x, W, i: 3 * W))(INPUTS, [np.ones((2, 2))], ["W", "x"])
    assert (gradients["W"] == 3).all()
    assert not gradients["x"].any()


def test_what_has_no_translation_is_named():
    with pytest.raises(OracleError, match="sinc"):
        Oracle(unread(lambda x, W, i: np.sinc(x)))(INPUTS)


def test_a_departure_from_real_numpy_is_noticed():
    def writes_through_a_view(x, W, i):
        out = np.zeros((2, 2))
        row = out[0]
        row[:] = W[0]
        return out

    assert "another value" in Oracle(unread(writes_through_a_view)).departure(INPUTS)
    assert Oracle(unread(recurrence)).departure(INPUTS) == ""
