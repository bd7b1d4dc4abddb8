"""The Triton back end: its values under the interpreter, and its kernels compiled for an H100."""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import showgrad as sg

triton = pytest.importorskip("triton", "3.6")
launches = pytest.importorskip("showgrad.numeric.backends.triton.launches")

AGREEMENT = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "test_agreement.py")))
CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=CUDA)]


def every_function(x):
    return (
        *(
            torch.exp(x),
            torch.log(x),
            torch.tanh(x),
            torch.sinh(x),
            torch.cosh(x),
            torch.sin(x),
            torch.cos(x),
        ),
        *(torch.tan(x), torch.atan(x), torch.erf(x), torch.erfc(x), torch.sigmoid(x), torch.log1p(x)),
        *(torch.expm1(x), torch.abs(x), torch.sqrt(x), torch.clamp(x, 0.1, 0.7), torch.relu(x), x**3, 1.1**x),
        *(torch.where((x > 0.1) & ~(x >= 2), x, math.inf), x / x.shape[1], torch.minimum(x, x * x)),
    )


def rows(x):
    return x.sum(-1), x.amax(-1), x.amin(-1), torch.softmax(x, -1)


EVERY_FUNCTION, ROWS = sg.model(every_function, x="N D"), sg.model(rows, x="A B C D")


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(launches, "_runners", {})
    monkeypatch.setattr(launches, "_tiling", lambda *_: launches.Tiling(2, 4, 4))


@pytest.fixture
def launched(monkeypatch):
    """The name of each kernel that runs."""
    names, runner = [], launches.runner

    def counting(kernel, *others):
        run = runner(kernel, *others)
        return lambda *arguments: (names.append(kernel.__name__), run(*arguments))

    monkeypatch.setattr(launches, "_runners", {})
    monkeypatch.setattr(launches, "runner", counting)
    return names


@pytest.mark.parametrize("name", AGREEMENT.MODELS)
def test_matches_autograd(name):
    AGREEMENT.check(name, "triton", AGREEMENT.SIZES[1:2], np.float64)


@pytest.mark.parametrize(
    "name", ["chunked_lstm", "columns_both_ways", "normalised_cell", "batch_norm", "ridge"]
)
def test_matches_autograd_in_many_tiles_and_step_by_step(name, small_tiles, monkeypatch):
    monkeypatch.setattr(launches, "MOST_SWEPT", 0)
    AGREEMENT.check(name, "triton", AGREEMENT.SIZES[1:2], np.float64)


@pytest.mark.parametrize("name", ["chunked_lstm", "normalised_cell", "weighted_loss"])
def test_matches_autograd_at_sizes_of_one_and_in_single_precision(name):
    AGREEMENT.check(name, "triton", AGREEMENT.SIZES[:2], np.float32)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_function_in_the_tails_and_at_thresholds(device, dtype):
    points = [0, 1e-20, 0.1, 0.1 + 1e-12, 0.7, 1, 2, 30, 1000, math.inf, math.nan]
    x = torch.tensor([points, [-each for each in points]], dtype=dtype)
    found = [each.cpu() for each in sg.kernel(EVERY_FUNCTION, "triton")(x.to(device))]
    assert_close(found, list(every_function(x)), rtol=8 * torch.finfo(dtype).eps, atol=0, equal_nan=True)


@pytest.mark.parametrize("device", DEVICES)
def test_gradients_keep_nan_and_underflow_gradually(device):
    x = torch.tensor([-90.0, 1.0, math.nan], device=device)
    for model in (sg.catalog["silu"], sg.catalog["relu"]):
        found = sg.kernel(model, "triton").value_and_vjp(torch.ones_like(x), x)[1]["x"]
        exact = x[:2].double().requires_grad_()
        assert_close(found[:2], torch.autograd.grad(model(exact).sum(), exact)[0].float(), rtol=1e-5, atol=0)
        assert found[2].isnan()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("width", [3, 4, 11])
def test_rows_that_are_cut_into_tiles(device, width, small_tiles):
    x = torch.randn(width, 1, 3, 3, generator=torch.Generator().manual_seed(0)).to(device).permute(3, 2, 1, 0)
    x[0, 0, 0] -= 10
    x[0, 1, 0, -1], x[1, 0, 0, 0], x[1, 1, 0, 1] = math.nan, math.nan, -math.inf
    assert_close(sg.kernel(ROWS, "triton")(x), rows(x), equal_nan=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_single(device, dtype):
    x = torch.tensor([[300, 301, 304]], dtype=dtype, device=device)
    found = sg.kernel(sg.formula("sum(x * x + 1, axis=1) - sum(x * x, axis=1)", x="N D"), "triton")(x)
    assert (found.item(), found.dtype) == (3, dtype)


@pytest.mark.parametrize(("name", "count"), [("lstm", 4), ("layer_norm", 2), ("gelu", 2)])
def test_the_kernels_of_both_passes_are_few(name, count, launched):
    inputs = AGREEMENT.sample(sg.catalog[name], AGREEMENT.SIZES[1], np.float32)
    value, pullback = sg.kernel(sg.catalog[name], "triton").vjp(**inputs)
    pullback(value)
    assert len(launched) == count


def test_a_pullback_outlives_changes_to_its_inputs_and_result():
    x = torch.tensor([0.5, -1.0])
    expected = torch.exp(x) * (1 + x)
    value, pullback = sg.kernel(sg.formula("x * exp(x)", x="N"), "triton").vjp(x)
    x.zero_(), value.zero_()
    assert_close(pullback(torch.ones(2))["x"], expected)


def test_inputs_named_like_the_generated_code():
    text = "sum(tl * library + row * ROWS_1 + launches / columns, axis=1)"
    names = ("tl", "library", "row", "ROWS_1", "launches", "columns")
    x = np.arange(1.0, 7).reshape(2, 3)
    kernel = sg.kernel(sg.formula(text, **dict.fromkeys(names, "rows block")), "triton")
    np.testing.assert_allclose(kernel(*[x] * 6), (2 * x * x + 1).sum(1))


def test_verify_runs_it_only_when_asked():
    model = sg.formula("x * tanh(x)", x="3")
    verdict = sg.verify(model, backend="triton", dtype="float32")
    assert (verdict.status, verdict.versions["triton"]) == ("passed", triton.__version__)
    assert "triton" not in sg.verify(model, dtype="float32").backends


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Each launch also takes Triton's own way to machine code, as far as that goes without a device."""
    from triton.backends.compiler import GPUTarget

    hopper = SimpleNamespace(
        get_current_device=lambda: "sm_90",
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", hopper)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    found, runner = [], launches.runner

    def both(*arguments):
        found.append(launches.compiled(*arguments))
        return runner(*arguments)

    monkeypatch.setattr(launches, "_runners", {})
    monkeypatch.setattr(launches, "runner", both)
    return found


@pytest.mark.parametrize(("name", "size"), [("coupled_rows", 1), ("separate_gates", 1), ("weighted_loss", 0)])
def test_models_compile_for_sm_90(name, size, compiled):
    AGREEMENT.check(name, "triton", [AGREEMENT.SIZES[size]], np.float32)
    assert compiled
    assert all(each.asm["cubin"] and ".target sm_90" in each.asm["ptx"] for each in compiled)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_function_compiles_for_sm_90_in_its_own_precision(dtype, compiled, small_tiles):
    sg.kernel(EVERY_FUNCTION, "triton")(torch.ones(2, 3, dtype=dtype))
    sg.kernel(ROWS, "triton")(torch.ones(2, 1, 2, 3, dtype=dtype))
    assert all(each.asm["cubin"] for each in compiled)
    code = "".join(each.asm["ttir"] for each in compiled)
    assert ("f32" in code, "f64" in code) == (dtype == torch.float32, dtype == torch.float64)
