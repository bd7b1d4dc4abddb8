"""`sg.torch_module` against PyTorch's own modules."""

import copy
import io
import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import showgrad as sg


def recurrent(gates, **states):
    weights = {"weight_ih_l0": f"{gates}*H D", "weight_hh_l0": f"{gates}*H H"}
    return sg.model(x="T B D", **states, **weights, bias_ih_l0=f"{gates}*H", bias_hh_l0=f"{gates}*H")


@recurrent(4, h="B H", c="B H")
def lstm(x, h, c, weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0):
    hs = []
    for x_t in x:
        gates = F.linear(x_t, weight_ih_l0, bias_ih_l0) + F.linear(h, weight_hh_l0, bias_hh_l0)
        i, f, g, o = gates.chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        hs.append(h)
    return torch.stack(hs), h, c


@recurrent(3, h="B H")
def gru(x, h, weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0):
    hs = []
    for x_t in x:
        x_r, x_z, x_n = F.linear(x_t, weight_ih_l0, bias_ih_l0).chunk(3, 1)
        h_r, h_z, h_n = F.linear(h, weight_hh_l0, bias_hh_l0).chunk(3, 1)
        r, z = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
        h = z * h + (1 - z) * torch.tanh(x_n + r * h_n)
        hs.append(h)
    return torch.stack(hs), h


@pytest.mark.parametrize(("kind", "model", "count"), [(nn.LSTM, lstm, 2), (nn.GRU, gru, 1)])
def test_an_existing_module_s_weights(kind, model, count):
    theirs = kind(3, 5).double()
    ours = sg.torch_module(model, **dict(theirs.named_parameters()))
    x, states = (torch.randn(shape).double().requires_grad_() for shape in ((4, 2, 3), (count, 2, 5)))

    def with_gradients(outputs):
        value = sum(each.sin().sum() for each in outputs)
        return *outputs, *torch.autograd.grad(value, [x, states, *theirs.parameters()])

    y, last = theirs(x, tuple(states[:, None]) if count == 2 else states)
    expected = with_gradients([y, *(each.reshape(2, 5) for each in last)])
    assert_close(with_gradients(ours(x, *states)), expected)
    other = kind(3, 5).double()
    ours.load_state_dict(other.state_dict())
    assert_close(ours.state_dict(), other.state_dict())


def dense():
    gain = 0.1
    model = sg.model(
        lambda x, W, b, keep: keep * torch.tanh(gain * (x @ W - b)), x="B D", W="D H", b="H", keep="H: mask"
    )
    return sg.torch_module(model, W=torch.randn(3, 2), b=[1, 2], keep=torch.tensor([True, False]))


def expected(module, x):
    return module.keep * torch.tanh(0.1 * (x @ module.W - module.b))


def test_parameters_buffers_and_dtype():
    module, x = dense(), torch.randn(4, 3)
    assert [name for name, _ in module.named_parameters()] == ["W", "b"]
    assert list(module.state_dict()) == ["W", "b", "keep"]
    assert repr(module) == "TorchModule(model(x), W=(3, 2), b=(2,), keep=(2,))"
    assert_close(module(x=x), expected(module, x))
    assert_close(module.to(torch.float64)(x.double()), expected(module, x.double()))
    assert module.to("meta")(x.to("meta")).shape == (4, 2)


def test_a_plain_tensor_is_copied():
    weights = torch.ones(3)
    sg.torch_module(sg.formula("x @ w", x="n d", w="d"), w=weights).w.data.zero_()
    assert weights.all()


def test_copies_are_independent():
    module, x = dense(), torch.randn(4, 3)
    before = module(x)
    copies = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    module.W.data.zero_()
    assert_close([each(x) for each in copies], [before, before])


def test_a_pickle_runs_in_a_process_without_the_function():
    module, x, stored = dense(), torch.randn(4, 3), io.BytesIO()
    torch.save((module, x), stored)
    code = """
import io, sys, torch
module, x = torch.load(io.BytesIO(sys.stdin.buffer.read()), weights_only=False)
module(x).sum().backward()
print(*module.W.grad.flatten().tolist())
"""
    output = subprocess.check_output([sys.executable, "-c", code], input=stored.getvalue())
    expected(module, x).sum().backward()
    assert_close(torch.tensor([float(each) for each in output.split()]), module.W.grad.flatten())


@pytest.mark.parametrize("name", ["gelu", "cross_entropy", "conv2d", "lstm_layer_norm"])
def test_a_pickle_keeps_the_equations_exactly(name):
    model = sg.catalog[name]
    restored = pickle.loads(pickle.dumps(sg.torch_function(model))).model
    assert sg.kernel(restored, "numpy").source == sg.kernel(model, "numpy").source


def test_export():
    module, x = dense(), torch.randn(4, 3)
    with torch.no_grad():
        exported = torch.export.export(module, (x,)).module()
    found, wanted = exported(x).sum(), expected(module, x).sum()
    assert_close(torch.autograd.grad(found, exported.W), torch.autograd.grad(wanted, module.W))


def test_refusals():
    module, x = dense(), torch.randn(4, 3)
    for call, message in [
        (lambda: module(x, x), r"takes 1 inputs \(x\)"),
        (lambda: module(x, x=x), "given twice"),
        (lambda: module(x, W=x), "held by this module"),
        (lambda: module(), "also needs x"),
        (lambda: sg.torch_module(gru, weight_ih=x), "did you mean weight_ih_l0"),
        (lambda: sg.torch_module(gru, h="zeros"), "h cannot be read"),
        (lambda: sg.torch_module(sg.formula("2 * training", training="n"), training=x), "rename"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            call()
