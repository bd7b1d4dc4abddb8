"""`sg.torch_function` against autograd on the function as it was written."""

import gc
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad, grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import showgrad as sg
from showgrad.numeric.kernel import Kernel


def cell(x, h, U, W):
    hs = []
    for x_t in x:
        z, n = (x_t @ U + h @ W).chunk(2, 1)
        h = h + torch.sigmoid(z) * (torch.tanh(n) - h)
        hs.append(h)
    return torch.stack(hs), h


def loss(z, y, keep, scale):
    return F.cross_entropy(scale * z * keep, y)


CELL = sg.model(cell, x="T B D", h="B H", U="D 2*H", W="H 2*H")
LOSS = sg.model(loss, z="N C", y="N: index C", keep="N C: mask", scale="")
HALVES = sg.model(lambda x: torch.softmax(x[..., ::2], -1).flatten(-2), x="... A 2*H")
layer = sg.torch_function(CELL)


def inputs(T=3, B=2, D=5, H=4, dtype=torch.float64, device="cpu"):
    shapes = (T, B, D), (B, H), (D, 2 * H), (H, 2 * H)
    return [torch.randn(shape).div(2).to(device, dtype).requires_grad_() for shape in shapes]


def scalar(outputs):
    return sum(each.sin().sum() for each in outputs)


def results(function, given):
    outputs = function(*given)
    return *outputs, *grad(scalar(outputs), [each for each in given if each.requires_grad])


@pytest.fixture
def passes(monkeypatch):
    """The gradients that each forward pass prepared, and a weak reference to its pullback."""
    seen, vjp = [], Kernel.vjp

    def watched(kernel, *arguments):
        value, pullback = vjp(kernel, *arguments)
        seen.append((kernel.derivation.wrt, weakref.ref(pullback), arguments))
        return value, pullback

    monkeypatch.setattr(Kernel, "vjp", watched)
    return seen


@pytest.mark.parametrize("backend", [None, "numpy", "torch"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matches_autograd(backend, dtype):
    given = inputs(dtype=dtype)
    assert_close(results(sg.torch_function(CELL, backend), given), results(cell, given))


def test_the_triton_back_end_checks_a_layout_once(monkeypatch):
    pytest.importorskip("triton", "3.6")
    layer = sg.torch_function(CELL, "triton")
    assert_close(results(layer, given := inputs()), results(cell, given))
    monkeypatch.setattr(Kernel, "_inputs", None)
    assert_close(results(layer, given := inputs()), results(cell, given))


def test_indices_masks_and_numbers():
    z, y, keep = torch.randn(5, 3, requires_grad=True), torch.tensor([0, 2, 1, 1, 0]), torch.rand(5, 3) < 0.7
    found, expected = sg.torch_function(LOSS)(z, y.int(), scale=0.3, keep=keep), loss(z, y, keep, 0.3)
    assert_close((found, grad(found, z)), (expected, grad(expected, z)))
    assert_close(
        sg.torch_function(LOSS)(z.double(), y, keep, 0.3), loss(z.double(), y, keep, 0.3), rtol=1e-13, atol=0
    )


def test_only_needed_gradients_are_computed(passes):
    x, h, U, W = inputs()
    given = x.detach(), h.detach(), U, W
    assert_close(results(layer, given), results(cell, given))
    with torch.no_grad():
        assert not layer(x, h, U, W)[0].requires_grad
    with torch.inference_mode():
        assert_close(layer(x, h, U, W), cell(x, h, U, W))
    assert [each[0] for each in passes] == [("U", "W")]


def test_inputs_outside_wrt_count_as_detached():
    x, h, U, W = inputs()
    scalar(sg.torch_function(CELL, wrt=["U", "W"])(x, h, U, W)).backward()
    assert x.grad is None
    assert_close(W.grad, grad(scalar(cell(x, h, U, W)), W)[0])


def test_the_kernel_reads_the_tensors_own_memory(passes):
    layer(*(given := inputs()))
    assert [each.ctypes.data for each in passes[0][2]] == [each.data_ptr() for each in given]


def test_several_live_graphs_and_a_retained_one():
    batches = [inputs(), inputs(), inputs(T=5, B=1)]
    losses = [scalar(layer(*each)) for each in batches]
    for place in (1, 0, 2, 0):
        given = batches[place]
        assert_close(grad(losses[place], given, retain_graph=True), grad(scalar(cell(*given)), given))


def test_calls_from_several_threads():
    batches = [inputs() for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda given: results(layer, given), batches))
    assert_close(found, [results(cell, given) for given in batches])


def test_saved_values_go_with_the_graph(passes):
    gc.disable()
    try:
        value = scalar(layer(*inputs()))
        assert passes[0][1]() is not None
        value.backward()
        assert passes[0][1]() is None
    finally:
        gc.enable()
    with pytest.raises(RuntimeError, match="second time"):
        value.backward()


def test_views_expanded_tensors_and_an_unused_output():
    x, h, U, W = given = inputs(D=10, B=3, T=3)

    def through(function):
        return grad(function(x.transpose(0, 1)[..., ::2], h[:1].expand(3, -1), U[5:], W)[1].sum(), given)

    assert_close(through(layer), through(cell))


@pytest.mark.parametrize("backend", [None, "torch"])
def test_an_output_may_be_changed_in_place(backend):
    x = torch.randn(2, 3, 2, 4, requires_grad=True)
    found, expected = sg.torch_function(HALVES, backend)(x).mul_(x[0, 0, 0]), HALVES(x) * x[0, 0, 0]
    assert_close(grad(scalar([found]), x), grad(scalar([expected]), x))


@pytest.mark.parametrize("place", range(4))
def test_an_input_changed_in_place_raises(place):
    given = [each * 1 for each in inputs()]
    value = scalar(layer(*given))
    given[place].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


@pytest.mark.parametrize("backend", [None, "torch"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_single(backend, dtype):
    given = inputs(T=20, dtype=dtype)
    outputs, exact = sg.torch_function(CELL, backend)(*given), cell(*(each.double() for each in given))
    seeds = [torch.randn_like(each) for each in outputs]
    expected = *(each.to(dtype) for each in exact), *grad(exact, given, [each.double() for each in seeds])
    assert_close((*outputs, *grad(outputs, given, seeds)), expected, rtol=torch.finfo(dtype).eps, atol=1e-6)


@pytest.mark.parametrize("backend", [None, "torch"])
def test_autocast_does_not_reach_inside(backend):
    x, *others = inputs(dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        given = [x @ torch.eye(5), *others]
        found = results(sg.torch_function(CELL, backend), given)
    assert given[0].dtype == torch.bfloat16
    assert_close(found, results(lambda x, *rest: cell(x.float(), *rest), given))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_drops_the_saved_values(reentrant, passes):
    given = inputs()
    value = scalar(checkpoint(layer, *given, use_reentrant=reentrant))
    assert all(pullback() is None for _, pullback, _ in passes)
    value.backward()
    assert len(passes) == (1 if reentrant else 2)
    assert_close([each.grad for each in given], grad(scalar(cell(*given)), given))


def test_hooks_that_copy_saved_tensors():
    given = inputs()
    with torch.autograd.graph.saved_tensors_hooks(lambda each: each.detach().clone(), lambda each: each):
        found = results(layer, given)
    assert_close(found, results(cell, given))


@pytest.mark.parametrize("backend", [None, "torch"])
def test_double_backward(backend):
    assert torch.autograd.gradgradcheck(sg.torch_function(CELL, backend), inputs(), fast_mode=True)


def test_double_backward_with_packed_gates():
    model = sg.catalog["gru"]
    given = [torch.randn([2] * len(spec.shape)).double().requires_grad_() for spec in model.specs.values()]
    assert torch.autograd.gradgradcheck(sg.torch_function(model, "numpy"), given, fast_mode=True)


def test_a_gradient_penalty():
    z, scale = torch.randn(5, 3, requires_grad=True), torch.tensor(0.7, requires_grad=True)
    y, keep = torch.tensor([0, 2, 1, 1, 0]), torch.rand(5, 3) < 0.7

    def penalised(function):
        (slope,) = grad(function(z, y, keep, scale), z, create_graph=True)
        return grad(slope.square().sum(), (z, scale))

    assert_close(penalised(sg.torch_function(LOSS)), penalised(loss))


def test_a_third_derivative_raises():
    x = torch.tensor(0.5, requires_grad=True)
    value = sg.torch_function(sg.formula("sin(x)", x=""))(x)
    for _ in range(2):
        (value,) = grad(value, x, create_graph=True)
    assert_close(value, -x.sin())
    with pytest.raises(sg.Error, match="third"):
        value.backward()


def test_forward_mode_raises():
    x, *others = (each.detach() for each in inputs())
    with forward_ad.dual_level(), pytest.raises(sg.Error, match="forward mode"):
        layer(forward_ad.make_dual(x, x), *others)
    with pytest.raises(sg.Error, match="forward mode"):
        torch.func.jvp(lambda x: layer(x, *others), (x,), (x,))
    with pytest.raises(sg.Error, match="forward mode"):
        torch.compile(lambda x: torch.func.jvp(lambda x: layer(x, *others), (x,), (x,)), backend="aot_eager")(
            x
        )
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward mode"):
        torch.ops.showgrad.forward(layer.key, [False] * 4, [forward_ad.make_dual(x, x), *others])


def test_function_transforms():
    x, h, U, W = (each.detach() for each in inputs())

    def transformed(function):
        def value(W, x):
            return scalar(function(x, h, U, W))

        samples = torch.stack([x, -x], 1)
        return (
            torch.vmap(torch.func.grad(value), (None, 1))(W, samples),
            torch.func.grad(lambda W: torch.vmap(value, (None, 1))(W, samples).sum())(W),
            torch.func.jacrev(lambda h: function(x, h, U, W)[1])(h),
            torch.func.jacrev(torch.func.grad(value))(W, x),
        )

    assert_close(transformed(layer), transformed(cell))


@pytest.mark.parametrize("backend", [None, "torch"])
def test_opcheck(backend):
    key, given, operators = sg.torch_function(CELL, backend).key, inputs(), torch.ops.showgrad
    arguments = key, [True] * 4, given
    *outputs, ticket = (each.detach() for each in operators.forward(*arguments))
    reports = [
        torch.library.opcheck(operators.forward.default, arguments),
        torch.library.opcheck(operators.backward.default, (*arguments[:2], [*given, *outputs, ticket])),
    ]
    assert {outcome for each in reports for outcome in each.values()} == {"SUCCESS"}


def test_one_compiled_graph_takes_any_size(passes):
    torch.compiler.reset()
    halves = sg.torch_function(HALVES)

    def both(x, h, U, W):
        return [halves(layer(2 * x, h, W=W, U=U)[0])]

    def expected(x, h, U, W):
        return [HALVES(cell(2 * x, h, U, W)[0])]

    compiled = torch.compile(both, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(results(compiled, given := inputs(3, 2, 5, 4)), results(expected, given))
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_close(results(compiled, given := inputs(7, 3, 2, 6)), results(expected, given))
    assert len(passes) == 4  # The backward pass repeated none.


@pytest.mark.skipif(shutil.which("c++") is None, reason="Inductor needs a C++ compiler")
def test_a_module_under_inductor(passes):
    x, h, U, W = inputs(dtype=torch.float32)
    module = sg.torch_module(CELL, U=torch.nn.Parameter(U), W=torch.nn.Parameter(W))
    given = [x, h, *module.parameters()]
    compiled = torch.compile(module, fullgraph=True)
    assert_close(results(lambda x, h, *_: compiled(x, h), given), results(cell, given))
    assert len(passes) == 1


def test_numbers_under_compile():
    z, y, keep = torch.randn(5, 3), torch.tensor([0, 2, 1, 1, 0]), torch.ones(5, 3)
    compiled = torch.compile(sg.torch_function(LOSS), backend="aot_eager", fullgraph=True)
    for scale in (0.3, 0.4, 2):
        assert_close(compiled(z, y, keep, scale), loss(z, y, keep, scale))


def test_meta_tensors_give_shapes():
    outputs = layer(*inputs(device="meta"))
    assert [(each.shape, each.is_meta) for each in outputs] == [((3, 2, 4), True), ((2, 4), True)]


def test_models_that_differ_in_a_constant_are_told_apart():
    model, x = sg.model(lambda x, slope=2.0: slope * x, x="N"), torch.ones(2)
    assert_close([sg.torch_function(each)(x) for each in (model, model.bind(slope=3.0))], [2 * x, 3 * x])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": torch.tensor([0, 3])}, "outside range"),
        ({"y": torch.zeros(2)}, "must hold integers"),
        ({"y": torch.zeros(2, dtype=torch.bfloat16)}, "must hold integers"),
        ({"keep": torch.ones(2, 4)}, r"keep has shape \(2, 4\)"),
        ({"z": torch.ones(2, 3, dtype=torch.complex64)}, "real numbers"),
        ({"z": torch.ones(2, 3).to_sparse()}, "sparse"),
        ({"z": torch.ones(2, 3).numpy()}, "z must be a tensor"),
        ({"scales": 1.0}, "did you mean scale"),
    ],
)
def test_refusals(change, message):
    given = {"z": torch.ones(2, 3), "y": torch.tensor([0, 1]), "keep": torch.ones(2, 3), "scale": 1.0}
    with pytest.raises(sg.InputError, match=message):
        sg.torch_function(LOSS)(**given | change)


def test_the_names_load_neither_torch_nor_numba():
    code = "import sys; from showgrad import torch_function; print({'torch', 'numba'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
