"""The machine code itself: memory bounds, threads, fork, and other processors."""

import ctypes
import mmap
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import showgrad as sg
from showgrad.numeric import threads
from showgrad.numeric.backends.compiled import backend
from showgrad.numeric.backends.compiled.layout import Tuning
from showgrad.numeric.verification.sampling import draw_seeds, sample_inputs
from showgrad.numeric.verification.sizing import fitted

posix = pytest.mark.skipif(os.name != "posix", reason="needs mprotect and fork")


@pytest.fixture(autouse=True)
def usual_threads():
    yield
    threads.set_threads(None)


def problem(model, sizes, dtype=np.float64):
    rng = np.random.default_rng(0)
    inputs = sample_inputs(model, sizes, rng)
    seeds = draw_seeds(model, model.signature.bind({name: a.shape for name, a in inputs.items()}), rng)
    return [each.astype(dtype) if each.dtype.kind == "f" else each for each in (*seeds, *inputs.values())]


def guarded(shape, dtype, at_end):
    """An array full of NaN, one end of which touches a page that cannot be read or written."""
    size, page = int(np.prod(shape)) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    inner = size + -size % page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    memory[:] = 255
    for start in 0, page + inner:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    return memory[page + (inner - size) * at_end :][:size].view(dtype).reshape(shape)


@posix
@pytest.mark.parametrize(
    "name", ["lstm", "rnn_linear", "rnn_language_model", "attention", "conv2d", "max_pool2d"]
)
def test_nothing_is_touched_outside_the_arrays(name, monkeypatch):
    model, rng = sg.catalog[name], np.random.default_rng(0)
    kernel, reference = sg.kernel(model), sg.kernel(model, "numpy")
    monkeypatch.setattr(backend.CompiledBackend, "tuning", Tuning(500, 4000, 4000, 7, 0, 0))
    monkeypatch.setattr(backend, "_KEPT_SCRATCH", 0)
    monkeypatch.setattr(backend._scratch, "memory", np.empty(0, np.uint8))
    threads.set_threads(2)
    for at_end in False, True, False, True:
        wanted = {size: int(rng.choice([1, 3, 7, 9, 17, 33])) for size in model.signature.size_names}
        arrays = problem(model, fitted(model, wanted, {}), np.float32)
        copies = [guarded(each.shape, each.dtype, at_end) for each in arrays]
        for copy, each in zip(copies, arrays, strict=True):
            copy[...] = each
        allocator = SimpleNamespace(**vars(np) | {"empty": lambda *a, end=at_end: guarded(*a, end)})
        monkeypatch.setattr(backend, "np", allocator)
        expected = reference.value_and_vjp(*arrays)[1]
        for gradients in kernel.value_and_vjp(*copies)[1], kernel.vjp(*copies[1:])[1](copies[0]):
            for key, each in expected.items():
                np.testing.assert_allclose(gradients[key], each, atol=1e-4 * (1 + np.abs(each).max()))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_every_shape_of_tile(dtype):
    kernel, rng = sg.kernel(sg.formula("a @ b", a="m k", b="k n")), np.random.default_rng(0)
    shapes = [
        (m, 19, n) for m in (1, 2, 3, 4, 5, 7, 13, 20) for n in (2, 8, 17, 24, 40, 50, 75, 90, 110, 128, 150)
    ]
    for m, k, n in [*shapes, (200, 530, 64), (97, 512, 130)]:
        a, b, dy = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((m, k), (k, n), (m, n)))
        value, gradients = kernel.value_and_vjp(dy, a, b)
        for found, wanted in (value, a @ b), (gradients["a"], dy @ b.T), (gradients["b"], a.T @ dy):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("shape", [(12_345, 1), (12_345, 16), (7, 48), (70, 1024), (70, 1001)])
def test_results_that_are_written_around_the_caches(shape, count, dtype, monkeypatch):
    def layer(x, w):
        return torch.tanh(x) * w, x - x.mean(-1, keepdim=True), (x * x).sum(-1)

    monkeypatch.setattr(backend.CompiledBackend, "tuning", Tuning(cycles_per_part=1, streamed_bytes=0))
    threads.set_threads(count)
    kernel = sg.kernel(sg.model(layer, x="N D", w="N D"))
    given = torch.randn(2, *shape, dtype=dtype, generator=torch.Generator().manual_seed(0)).requires_grad_()
    outputs = layer(*given)
    seeds = tuple(each.detach().cos() for each in outputs)
    values, gradients = kernel.value_and_vjp(tuple(a.numpy() for a in seeds), *given.detach().numpy())
    expected = [*outputs, *torch.autograd.grad(outputs, given, seeds)[0]]
    torch.testing.assert_close(list(map(torch.from_numpy, [*values, *gradients.values()])), expected)


def threaded_gru():
    threads.set_threads(3)
    kernel, arrays = (
        sg.kernel(sg.catalog["gru"]),
        problem(sg.catalog["gru"], {"T": 9, "B": 20, "D": 30, "H": 40}),
    )
    return lambda _=None: b"".join(each.tobytes() for each in kernel.value_and_vjp(*arrays)[1].values())


def test_the_same_bits_whichever_threads_do_the_work():
    run = threaded_gru()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run, range(40))) == {run()}


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_gets_the_same_bits():
    run = threaded_gru()
    expected = run()
    if (child := os.fork()) == 0:
        same = False
        try:
            same = run() == expected
        finally:
            os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("count", [0, 1.5, True, "2"])
def test_the_thread_count_must_be_a_positive_integer(count):
    with pytest.raises(sg.Error, match="number of threads"):
        threads.set_threads(count)


SCRIPT = """
import sys, numpy as np, showgrad as sg
model, rng = sg.catalog["gru"], np.random.default_rng(0)
sizes = {"T": 5, "B": 7, "D": 9, "H": 19}
shapes = [[sizes[each] for each in text.split()] for text in model.shapes.values()]
arrays = [rng.normal(0, 0.3, shape).astype("float32") for shape in [(5, 7, 19), *shapes]]
ours, plain = (sg.kernel(model, backend).value_and_vjp(*arrays)[1] for backend in ("compiled", "numpy"))
assert all(np.allclose(ours[name], plain[name], atol=1e-5) for name in plain)
print("numba" in sys.modules)
"""


def test_a_generic_processor_and_a_second_process_that_compiles_nothing(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "SHOWGRAD_CACHE_DIR": str(tmp_path)}

    def run(seed):
        command = [sys.executable, "-c", SCRIPT]
        compiled = subprocess.check_output(command, env=environment | {"PYTHONHASHSEED": seed}, text=True)
        return compiled.strip(), sorted((tmp_path / "kernels").iterdir())

    first, second = run("1"), run("2")
    assert (first[0], second) == ("True", ("False", first[1]))


def repeated(call):
    """The second call of a kind goes straight to machine code."""
    call()
    return call()


def test_a_repeated_call_checks_its_arguments_too():
    kernel = sg.kernel(sg.formula("sum(E[i] * k)", E="V D", i="N: index V", k=""))
    table, index = np.arange(6, dtype="float32").reshape(3, 2), np.array([0, 2])
    for call in (
        kernel,
        lambda *arrays: kernel.value_and_grad(*arrays)[0],
        lambda *arrays: kernel.vjp(*arrays)[0],
    ):
        for arrays, expected in [
            ((table, index, 0.1), np.float32(1)),
            ((table[::-1], index + 0, 2), np.float32(20)),
            ((np.asfortranarray(table), np.array([1, 1]), 1.0), np.float32(10)),
            ((table.astype(">f4"), index.astype("int32"), np.float32(1)), np.float32(10)),
            ((table.astype("float64"), index, 0.5), np.float64(5)),
            ((table.T.copy(), index // 2, 1.0), np.float32(15)),
        ]:
            repeated(lambda call=call: call(table, index, 1.0))
            found = call(*arrays)
            assert (found, found.dtype) == (pytest.approx(expected), expected.dtype)
        for wrong in (table, index + 1, 1.0), (table, -index, 1.0), (table, index), (table, index, table):
            repeated(lambda call=call: call(table, index, 1.0))
            with pytest.raises(sg.Error):
                call(*wrong)


def test_python_floats_alone_are_double_precision():
    kernel = sg.kernel(sg.formula("a * b", a="", b=""))
    repeated(lambda: kernel(np.array(2, "float32"), 3.0))
    assert kernel(0.1, 3.0) == 0.1 * 3.0


def test_repeated_calls_leak_no_references():
    kernel, x = sg.kernel(sg.formula("x * x", x="n")), np.ones(3)
    value, gradients = repeated(partial(kernel.value_and_vjp, x, x))
    references = [weakref.ref(each) for each in (value, gradients["x"], x)]
    del value, gradients, x
    assert [each() for each in references] == [None] * 3
