"""Each example's first steps against the same training written with torch.nn and torch.optim."""

import importlib
import itertools
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from threadpoolctl import threadpool_limits
from torch import nn

import showgrad as sg
from showgrad.models.references.layers import lenet5_module

STEPS = 20


@pytest.fixture(autouse=True)
def one_thread():
    """Thread pools that wait for each other make these tests ten times slower on a busy machine."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


def xor_in_pytorch(p):
    network = nn.Sequential(nn.Linear(*p["W_xh"].shape), nn.ReLU(), nn.Linear(*p["W_hq"].shape))
    return network, lambda x, y: F.cross_entropy(network(x), y)


def digits_in_pytorch(p):
    network = lenet5_module("cpu")
    return network, lambda x, y: F.cross_entropy(network(x), y)


def language_model_in_pytorch(p):
    tokens, width = p["W_xi"].shape
    network = nn.ModuleList([nn.LSTM(tokens, width), nn.Linear(width, tokens)])
    network[0].bias_hh_l0.requires_grad_(False).zero_()  # A second bias would double the bias's step.

    def loss(x, y):
        states = network[0](F.one_hot(x, tokens).double())[0]
        return F.cross_entropy(network[1](states).flatten(0, 1), y.flatten())

    return network, loss


def as_pytorch_stores_them(p):
    if "W_xi" in p:
        packed = [np.concatenate([p[kind + gate].T for gate in "ifco"]) for kind in ("W_x", "W_h", "b_")]
        return [*packed, p["W_hq"].T, p["b_q"]]
    return [value.T if name.startswith("W") else value for name, value in p.items()]


@pytest.mark.parametrize("backend", ["numpy", "compiled"])
@pytest.mark.parametrize("name", ["xor", "digits", "language_model"])
def test_the_first_steps_are_pytorchs(example, name, backend):
    module = example(name)
    ours = sg.SGD(module.initial(), **module.SETTINGS)
    network, loss_of = globals()[f"{name}_in_pytorch"](ours.parameters)
    trained = [each for each in network.double().parameters() if each.requires_grad]
    for tensor, value in zip(trained, as_pytorch_stores_them(ours.parameters), strict=True):
        tensor.data = torch.tensor(value.copy())
    theirs, expected = torch.optim.SGD(trained, **module.SETTINGS), []
    for batch in itertools.islice(module.batches(), STEPS):
        theirs.zero_grad()
        loss = loss_of(torch.tensor(batch["x"]), torch.tensor(batch["y"]))
        loss.backward()
        theirs.step()
        expected.append(loss.item())

    kernel = sg.kernel(module.loss, backend, wrt=ours.parameters)
    losses = example("training").train(kernel, ours, module.batches(), STEPS)

    np.testing.assert_allclose(losses, expected, rtol=1e-8, atol=0)
    assert losses[-1] < 0.95 * losses[0]
    for tensor, value in zip(trained, as_pytorch_stores_them(ours.parameters), strict=True):
        assert value.dtype == np.float64
        np.testing.assert_allclose(value, tensor.detach(), rtol=0, atol=1e-8 * np.abs(value).max())


@pytest.fixture
def run(example, monkeypatch, capsys, tmp_path):
    def printed(name, *options):
        monkeypatch.setattr(sys, "argv", [name, "--plot", str(tmp_path / "loss.png"), *options])
        example(name).main()
        assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out

    return printed


def test_xor_is_learned(run):
    assert re.findall(r"xor \d = (\d)", run("xor")) == ["0", "1", "1", "0"]


def test_held_out_digits_are_recognised(run, example):
    assert float(re.search(r"held-out images: ([\d.]+)%", run("digits"))[1]) > 95
    seen, held_out = ({each.tobytes() for each in part["x"]} for part in example("digits").data())
    assert len(held_out) == 449
    assert seen.isdisjoint(held_out)


def test_the_language_model_learns_the_form_of_its_text(run):
    lines = re.findall(r"^\w+ times \w+ is [a-z-]+\.$", run("language_model", "--steps", "400"), re.MULTILINE)
    assert len(lines) == 8
