"""The back ends on a GPU."""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import showgrad as sg

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA device")
pytest.importorskip("triton", "3.6")

AGREEMENT = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "test_agreement.py")))
SMALL = AGREEMENT.SIZES[2]
LARGE = {"T": 5, "B": 150, "D": 64, "H": 272, "S": 33, "V": 1001}
CALLS = range(2)


def cell(x, h, U, W):
    hs = []
    for x_t in x:
        z, n = (x_t @ U + h @ W).chunk(2, 1)
        h = h + torch.sigmoid(z) * (torch.tanh(n) - h)
        hs.append(h)
    return torch.stack(hs)


def masked_loss(z, y, keep, scale):
    return F.cross_entropy(torch.where(keep > 0, scale * z, -math.inf), y, ignore_index=-100)


def gaussian(A, x):
    return x @ torch.linalg.solve(A, x) + torch.linalg.slogdet(A)[1]


CELL = sg.model(cell, x="T B D", h="B H", U="D 2*H", W="H 2*H")
LOSS = sg.model(masked_loss, z="N C", y="N: index C", keep="N C: mask", scale="")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def layer():
    return sg.torch_function(CELL, "triton")


def inputs(T=6, B=3, D=5, H=4, dtype=torch.float64):
    shapes = (T, B, D), (B, H), (D, 2 * H), (H, 2 * H)
    return [(torch.randn(a, dtype=dtype, device="cuda") / a[0] ** 0.5).requires_grad_() for a in shapes]


def results(function, given):
    y = function(*given)
    return y.detach(), *grad(y.sin().sum(), [each for each in given if each.requires_grad])


def agrees(function, given, reference=cell, **tolerances):
    assert_close(results(function, given), results(reference, given), **tolerances)


@pytest.mark.parametrize(("backend", "sizes"), [("torch", SMALL), ("triton", SMALL), ("triton", LARGE)])
@pytest.mark.parametrize("name", AGREEMENT.MODELS)
def test_matches_autograd(name, backend, sizes):
    function, shapes = AGREEMENT.MODELS[name]
    model = sg.model(function, **shapes)
    kernel = sg.kernel(model, backend)
    for call in CALLS:
        given = {k: torch.tensor(a).cuda() for k, a in AGREEMENT.sample(model, sizes, np.float64).items()}
        wrt = [given[each].mul_(1 - call / 8).requires_grad_() for each in kernel.derivation.wrt]
        outputs = AGREEMENT.listed(function(**given))
        seeds = tuple(map(torch.randn_like, outputs))
        total = sum((y * seed).sum() for y, seed in zip(outputs, seeds, strict=True))
        expected = [*outputs, *grad(total, wrt, materialize_grads=True), *outputs]
        value, gradients = kernel.value_and_vjp(seeds if model.returns_tuple else seeds[0], **given)
        found = [*AGREEMENT.listed(value), *gradients.values(), *AGREEMENT.listed(kernel(**given))]
        for ours, theirs in zip(found, expected, strict=True):
            assert_close(ours, theirs, rtol=0, atol=1e-11 * (1 + theirs.abs().max().item()))


@pytest.mark.parametrize("name", ["gelu", "softmax_cross_entropy", "layer_norm", "lstm"])
def test_verify(name):
    verdict = sg.verify(sg.catalog[name], device="cuda")
    assert (verdict.status, verdict.backends) == ("passed", ("torch", "triton"))


@pytest.mark.parametrize("sizes", [(1, 1, 8, 8), (40, 33, 7, 64), (9, 300, 16, 50), (9, 5, 3, 300)])
def test_a_cell_in_single_precision(sizes):
    layer = sg.torch_function(CELL)
    for _ in CALLS:
        given = inputs(*sizes, dtype=torch.float32)
        exact = results(cell, [each.double() for each in given])
        for ours, theirs in zip(results(layer, given), exact, strict=True):
            assert (ours - theirs).norm() < 16 * torch.finfo(torch.float32).eps * theirs.norm()


@pytest.mark.parametrize("width", [5, 1000, 8192, 20001])
def test_masks_of_minus_infinity_skipped_labels_and_numbers(width):
    layer = sg.torch_function(LOSS)
    for call in CALLS:
        z = torch.randn(37, width, dtype=torch.float64, device="cuda", requires_grad=True)
        y, keep = torch.randint(width, (37,), device="cuda"), torch.rand_like(z) < 0.5
        keep[torch.arange(37), y], y[call] = True, -100
        agrees(layer, [z, y, keep, torch.tensor(300.0 * call, dtype=torch.float64)], masked_loss)
        assert_close(layer(z, y, keep, 0.5 + call), masked_loss(z, y, keep, 0.5 + call))


@pytest.mark.parametrize("count", [4, 100_000])
def test_an_index_out_of_range_is_refused_at_every_call(count):
    layer = sg.torch_function(sg.model(lambda z, y: F.cross_entropy(z, y), z="N C", y="N: index C"))
    z, y = torch.randn(count, 3, device="cuda"), torch.zeros(count, dtype=torch.int64, device="cuda")
    for wrong in (3, -1, 3, -1):
        assert_close(layer(z, y.fill_(2)), F.cross_entropy(z, y))
        with pytest.raises(sg.InputError, match="outside range"):
            layer(z, y.fill_(wrong))


def test_linear_algebra():
    layer = sg.torch_function(sg.model(gaussian, A="N N", x="N"))
    for _ in CALLS:
        A, x = (
            torch.randn(a, dtype=torch.float64, device="cuda", requires_grad=True) for a in [(9, 9), (9,)]
        )
        agrees(layer, [A, x], gaussian)
    with pytest.raises(sg.InputError, match="singular"):
        layer(torch.ones_like(A), x)


def test_nan_stays_in_its_row(layer):
    x, *others = inputs()
    x = x.detach().clone()
    x[2, 1, 0] = math.nan
    agrees(layer, [x.requires_grad_(), *others], equal_nan=True)


def test_strides_and_odd_addresses():
    layer = sg.torch_function(sg.catalog["layer_norm"])
    memory, g, b = (torch.randn(a, device="cuda", requires_grad=True) for a in (80_000, 128, 128))
    for x in (memory[:32768], memory[1:32769], memory[:65536:2], memory[:1].expand(32768)):
        for rows in (x.view(256, 128), x.view(128, 256).T):
            given = [(rows + g if x.stride(0) == 0 else rows).detach().requires_grad_(), g, b]
            agrees(layer, given, lambda x, g, b: F.layer_norm(x, (128,), g, b), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast(dtype):
    layer = sg.torch_function(CELL)
    for _ in CALLS:
        given = inputs(dtype=dtype)
        exact = cell(*(each.double() for each in given))
        with torch.autocast("cuda", dtype):
            y = layer(*given)
            found = y, *grad(y, given, torch.ones_like(y))
        assert_close(
            found, (exact.to(dtype), *grad(exact.sum(), given)), rtol=torch.finfo(dtype).eps, atol=1e-5
        )


def test_live_and_retained_graphs_and_calls_without_gradients(layer):
    batches = [inputs(), inputs(), inputs(T=2, B=1), inputs()]
    losses = [layer(*each).sin().sum() for each in batches]
    for mode in (torch.inference_mode, torch.no_grad):
        for given in batches * 2:
            with mode():
                assert_close(layer(*given), cell(*given))
    for place in (1, 0, 3, 2, 0):
        assert_close(
            grad(losses[place], batches[place], retain_graph=True), results(cell, batches[place])[1:]
        )


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(layer, reentrant):
    for _ in CALLS:
        given = inputs()
        checkpoint(layer, *given, use_reentrant=reentrant).sin().sum().backward()
        assert_close([each.grad for each in given], results(cell, given)[1:])


def test_an_offloaded_input_may_change():
    layer = sg.torch_function(sg.catalog["tanh"])
    leaf = torch.randn(5, device="cuda", requires_grad=True)
    with torch.autograd.graph.save_on_cpu():
        y = layer(x := leaf + 0)
    x.detach().zero_()
    assert_close(grad(y.sum(), leaf), grad(leaf.tanh().sum(), leaf))


def test_double_backward_and_opcheck(layer):
    assert torch.autograd.gradgradcheck(layer, inputs(), fast_mode=True)
    report = torch.library.opcheck(torch.ops.showgrad.forward.default, (layer.key, [True] * 4, inputs()))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inside_torch_compile(layer, mode):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, *rest: 3 * layer(2 * x, *rest), mode=mode, fullgraph=True)
    for _ in CALLS:
        agrees(compiled, inputs(), lambda x, *rest: 3 * cell(2 * x, *rest))


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_inside_a_callers_graph(backend):
    layer, loss = sg.torch_function(CELL, backend), sg.torch_function(LOSS, backend)
    given, y = inputs(), torch.tensor([0, -100, 3], device="cuda")
    keep, stream, graph = torch.ones(3, 4, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def step(layer, loss):
        return results(lambda *given: loss(layer(*given)[-1], y, keep, 2.0), given)

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in CALLS:
            step(layer, loss)
    with torch.cuda.graph(graph, stream=stream):
        found = step(layer, loss)
    for _ in range(2):
        given[0].detach().normal_()
        graph.replay()
        assert_close(found, step(cell, masked_loss))
