"""What a kernel promises about its arguments and results, on every back end."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import showgrad as sg
from showgrad.numeric.kernel import BACKENDS

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


@sg.model(x="T B D", h="B D", W="D D")
def cell(x, h, W):
    hs = []
    for x_t in x:
        h = sg.tanh(x_t * h @ W)
        hs.append(h)
    return sg.stack(hs), h


@sg.model(a="... n", b="... n")
def passing(a, b):
    total = a + b
    return a, total, total


@sg.model(z="N C", y="N: index C")
def loss(z, y):
    return F.cross_entropy(z, y, ignore_index=-100)


scaled = sg.formula("sum(lam * w * v * m)", lam="", w="n", v="n", m="n: mask")


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def test_names_that_the_generated_code_also_uses(backend):
    def clashing(self, np, dy, t, range, sigmoid, T, pullback):
        for a in self:
            t = sg.sigmoid(a * np + t) * dy + range * sigmoid
        return t * T + pullback

    names = ["np", "dy", "t", "range", "sigmoid", "T", "pullback"]
    model = sg.model(clashing, self="T n", **dict.fromkeys(names, "n"))
    inputs = dict(zip(model.specs, normal((3, 2), *[2] * 7), strict=True))
    tensors = {name: torch.tensor(each, requires_grad=True) for name, each in inputs.items()}
    clashing(**tensors).sum().backward()
    _, gradients = sg.kernel(model, backend).value_and_vjp(np.ones(2), **inputs)
    for name, tensor in tensors.items():
        np.testing.assert_allclose(gradients[name], tensor.grad, rtol=1e-12)


@pytest.mark.parametrize(
    ("w", "v", "result"),
    [("float32", "float32", "float32"), ("float32", "float64", "float64"), ("float16", "float16", "float16"),
     ("int32", "float32", "float64"), (">f4", "float32", "float32")],
)  # fmt: skip
def test_types_promote_and_gradients_keep_their_inputs(backend, w, v, result):
    arrays = np.array([1, 2, 3], w), np.array([4, 5, 6], v)
    value, gradients = sg.kernel(scaled, backend).value_and_grad(0.5, *arrays, np.array([True, False, True]))
    assert (value, value.dtype) == (11, result)
    assert gradients["w"].dtype == {"int32": "float64", ">f4": "float32"}.get(w, w)
    assert (gradients["v"].dtype, gradients["v"].tolist()) == (v, [0.5, 0, 1.5])


def test_lists_are_double(backend):
    value = sg.kernel(scaled, backend)(2, [1, 2], v=[0.1, 0.2], m=[1, 1])
    assert (value, value.dtype) == (1, np.float64)


@pytest.mark.parametrize(
    ("arguments", "named", "message"),
    [
        ((1, [1j], [1], [1]), {}, "w has type complex128"),
        ((1, ["a"], [1], [1]), {}, "w has type"),
        ((1, [[1], [1, 2]], [1], [1]), {}, "w cannot be read as an array"),
        ((1, [1], [1, 2], [1]), {}, r"v has shape \(2,\)"),
        ((1, [1]), {"v": [1]}, "also needs m"),
        ((1, [1], [1]), {"mm": [1]}, "no input mm; did you mean m"),
        ((1, [1], [1]), {"w": [1]}, "w is given twice"),
        ((1, [1], [1], [1], [1]), {}, "takes 4 inputs"),
        ((1, np.ma.array([1.0], mask=True), [1], [1]), {}, "masked array"),
    ],
)
def test_bad_arguments_are_named(backend, arguments, named, message):
    with pytest.raises(sg.Error, match=message):
        sg.kernel(scaled, backend)(*arguments, **named)


def test_incoming_gradients_must_match_the_result(backend):
    kernel, inputs = sg.kernel(cell, backend), normal((3, 2, 4), (2, 4), (4, 4))
    (steps, last), pullback = kernel.vjp(*inputs)
    with pytest.raises(sg.Error, match="tuple of 2"):
        pullback(steps)
    with pytest.raises(sg.Error, match=r"dy\[1\] has shape \(4,\)"):
        pullback((steps, last[0]))
    with pytest.raises(sg.Error, match="needs a scalar result"):
        kernel.value_and_grad(*inputs)
    np.testing.assert_array_equal(pullback((steps, None))["W"], pullback((steps, 0 * last))["W"])


def test_indices_are_checked_on_every_call(backend):
    kernel, (z,) = sg.kernel(loss, backend), normal((2, 3))
    for y in np.array([2, 0]), np.array([2, -100]), np.array([1, 1], np.uint8):
        assert kernel(z, y) == pytest.approx(F.cross_entropy(torch.tensor(z), torch.tensor(y).long()).item())
    for y in np.array([0, 3]), np.array([-1, 0]), np.array([0, 2**64 - 100], np.uint64):
        with pytest.raises(sg.Error, match=r"outside range\(3\)"):
            kernel(z, y)
    with pytest.raises(sg.Error, match="must hold integers"):
        kernel(z, [0.0, 1.0])


@pytest.mark.parametrize("shape", [(3,), (4, 3), (2, 1, 4, 3)])
def test_results_share_memory_with_nothing(backend, shape):
    kernel, inputs, dy = sg.kernel(passing, backend), normal(shape, shape), tuple(normal(shape, shape, shape))
    for _ in range(2):
        outputs, gradients = kernel.value_and_vjp(dy, *inputs)
        results = [*outputs, *gradients.values(), *kernel(*inputs)]
        assert all(each.shape == shape and each.flags.writeable for each in results)
        assert not any(
            np.may_share_memory(*pair) for pair in itertools.combinations([*results, *inputs, *dy], 2)
        )
        np.testing.assert_allclose(gradients["a"], sum(dy))


def test_a_pullback_owns_what_it_reads(backend):
    kernel, inputs = sg.kernel(cell, backend), normal((3, 2, 9), (2, 9), (9, 9))
    dy = tuple(normal((3, 2, 9), (2, 9)))
    expected = kernel.value_and_vjp(dy, *inputs)[1]
    outputs, pullback = kernel.vjp(*inputs)
    for each in (*inputs, *outputs, *pullback(dy).values()):
        each.fill(np.nan)
    kernel.vjp(*inputs)
    with ThreadPoolExecutor(4) as pool:
        for gradients in pool.map(pullback, [dy] * 16):
            for name, each in expected.items():
                np.testing.assert_allclose(gradients[name], each, rtol=1e-13)


def test_any_strides(backend):
    kernel, (x, h, W) = sg.kernel(cell, backend), normal((3, 1, 9), (2, 18), (9, 9))
    unaligned = np.frombuffer(b"\0" + W.tobytes(), offset=1).reshape(9, 9)
    awkward = [np.broadcast_to(x, (3, 2, 9)), h[::-1, ::2], unaligned]
    for inputs in awkward, [*awkward[:2], W.T]:
        np.testing.assert_allclose(kernel(*inputs)[0], cell(*inputs)[0], rtol=1e-12)


def test_tensors(backend):
    inputs = [torch.tensor(each).float() for each in normal((3, 2, 4), (2, 4), (4, 4))]
    with torch.autocast("cpu"):
        result = sg.kernel(cell, backend)(*inputs)[1]
    assert isinstance(result, torch.Tensor if backend == "torch" else np.ndarray)
    np.testing.assert_allclose(result, cell(*inputs)[1], atol=1e-6)


def test_only_the_torch_back_end_imports_torch(backend):
    script = (
        "import sys, showgrad as sg, showgrad.numeric.kernel\n"
        "assert not {'torch', 'numba', 'llvmlite'} & set(sys.modules)\n"
        f"sg.kernel(sg.formula('x * x', x='n'), '{backend}')([1.0])\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(
        backend == "torch"
    )
