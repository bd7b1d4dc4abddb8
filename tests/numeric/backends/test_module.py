"""The numpy back end's source, as the standalone module that users take away."""

import ast
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import showgrad as sg


@sg.model(l="... D", I="D")
def layer(l, I):
    r'''Quotes """ and \N{backslashes} stay text.'''
    return F.gelu(l * I)


def standalone(model):
    namespace = {}
    exec(sg.kernel(model, "numpy").source, namespace)
    return namespace


@pytest.mark.parametrize("shape", [(3,), (2, 4, 3)])
def test_it_handles_leading_axes_and_lists_itself(shape):
    x, scale, dy = (
        torch.randn(each, generator=torch.manual_seed(0)).double() for each in (shape, (3,), shape)
    )
    expected, pullback = torch.func.vjp(layer.written, x, scale)
    module = standalone(layer)
    value, ours = module["vjp"](l=x.tolist(), I=scale.numpy())
    np.testing.assert_allclose(module["forward"](l=x.numpy(), I=scale.numpy()), expected, rtol=1e-12)
    np.testing.assert_allclose(value, expected, rtol=1e-12)
    for found, wanted in zip(ours(dy.numpy()).values(), pullback(dy), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12, strict=True)
    assert layer.doc in module["__doc__"]


def test_it_speaks_in_the_users_names_and_the_reports_numbers():
    derivation = sg.differentiate(sg.catalog["gru"])
    lines = sg.kernel(derivation, "numpy").source.splitlines()
    number = derivation.numbers[derivation.gradients["W_hz"]]
    assert any(line.strip().startswith("dW_hz = ") and line.endswith(f"# ({number})") for line in lines)
    assert "    W_hz: (H, H)" in lines


def test_it_imports_numpy_alone_and_passes_ruff(tmp_path):
    names = ("lstm", "lstm_layer_norm", "rnn_language_model", "lenet5", "softmax", "gelu")
    for model in (layer, *(sg.catalog[name] for name in names)):
        source = sg.kernel(model, "numpy").source
        imports = [
            each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Import | ast.ImportFrom)
        ]
        assert list(map(ast.unparse, imports)) == ["import numpy as np"]
        (tmp_path / f"{model.name}_kernel.py").write_text(source, "utf-8")
    for rules in [], ["--select", "B,C4,E,F,I,PIE,SIM,UP,W", "--line-length", "110"]:
        command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", *rules, tmp_path]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout
