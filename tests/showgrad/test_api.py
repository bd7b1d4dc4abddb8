import subprocess
import sys

import numpy as np
import pytest

import showgrad as sg


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import showgrad", "numpy sympy torch numba"),
        ("import showgrad.cli", "numpy sympy torch numba"),
        ("import showgrad as sg; str(sg.differentiate(sg.catalog['rnn']))", "torch numba"),
    ],
)
def test_heavy_libraries_are_loaded_only_when_used(code, absent):
    script = f"{code}; import sys; print(*(name for name in {absent.split()} if name in sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == []
    )


def test_every_public_name_exists():
    assert {"model", "verify", "catalog", "tanh", "Error", "set_threads"} <= set(sg.__all__)
    assert all(getattr(sg, name) is not None for name in sg.__all__)
    assert not hasattr(sg, "np")


def test_inputs_may_have_any_name():
    @sg.model(function="n", text="n", self="n")
    def product(function, text, self):
        return function * text * self

    inputs = {"function": np.array([2.0]), "text": np.array([3.0]), "self": np.array([5.0])}
    for model in (product, sg.formula("function * text * self", function="n", text="n", self="n")):
        _, gradients = sg.kernel(model, "numpy").value_and_vjp(np.ones(1), **inputs)
        assert {name: each[0] for name, each in gradients.items()} == {"function": 15, "text": 10, "self": 6}
        assert sg.verify(model, backend="numpy").ok


def test_a_derivation_shows_itself():
    derivation = sg.differentiate(sg.catalog["mlp"], wrt=["W_hq"])
    assert r"\partial" in derivation.latex()
    assert "∂" in str(derivation)
    assert "text/plain" in derivation._repr_mimebundle_()
    assert sg.kernel(derivation, "numpy").derivation is derivation
    assert sg.verify(derivation, backend="numpy").wrt == ("W_hq",)


@pytest.mark.parametrize(("given", "hint"), [("lstm", "sg.catalog"), (lambda x: x, "sg.model")])
def test_what_is_not_a_model_is_refused(given, hint):
    with pytest.raises(sg.InputError, match=hint):
        sg.differentiate(given)


def test_a_report_ends_with_its_own_verdict(tmp_path):
    model = sg.catalog["tanh"]
    verdict = sg.verify(model, backend="numpy", seed=41)
    assert "Seed 41" in sg.report(model, tmp_path / "with.md", verdict=verdict).read_text(encoding="utf-8")
    assert "Seed" not in sg.report(model, tmp_path / "without.md", verdict=False).read_text(encoding="utf-8")
    with pytest.raises(sg.Error, match="about tanh"):
        sg.report(sg.catalog["relu"], tmp_path / "other.md", verdict=verdict)
    with pytest.raises(sg.Error, match=r"\.pdf"):
        sg.report(model, tmp_path / "report.docx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["with.md", "without.md"]


@pytest.mark.parametrize(("path", "verdict"), [(3, False), ("a\0.md", False), ("a.md", "no")])
def test_a_report_refuses_arguments_of_the_wrong_kind(path, verdict):
    with pytest.raises(sg.Error):
        sg.report(sg.catalog["tanh"], path, verdict=verdict)
