import pytest

import showgrad as sg
from showgrad.models.references import references_of

MODULES = {
    "rnn": "nn.RNN",
    "gru_torch": "nn.GRU",
    "lstm": "nn.LSTM",
    "softmax_cross_entropy": "F.cross_entropy",
}


@pytest.mark.parametrize("name", sg.catalog)
def test_every_entry_passes(name):
    """The compiled back end has its own tests: compiling the whole catalog takes minutes."""
    verdict = sg.verify(sg.catalog[name], backend=["numpy", "torch"])
    assert verdict.ok, verdict
    assert name not in MODULES or MODULES[name] in [each.subject for each in verdict.checks]
    assert len(sg.catalog[name].doc.splitlines()) == 1


def test_the_catalog_is_a_read_only_mapping():
    assert sg.catalog["lstm"] is sg.catalog["lstm"]
    assert list(sg.catalog)[:2] == ["sigmoid", "tanh"]
    assert sg.catalog.get("lsmt") is None
    with pytest.raises(sg.Error, match="did you mean lstm"):
        sg.catalog["lsmt"]
    with pytest.raises(TypeError):
        sg.catalog["mine"] = sg.catalog["lstm"]


def test_references_follow_constants_and_belong_to_entries_only():
    def leaky_relu(x):
        return sg.leaky_relu(x, 0.3)

    assert references_of(sg.model(leaky_relu, x="...")) == {}
    verdict = sg.verify(sg.catalog["leaky_relu"].bind(alpha=0.3), backend="numpy")
    assert verdict.ok
    assert "F.leaky_relu" in str(verdict)


def test_a_reference_that_disagrees_fails(monkeypatch):
    monkeypatch.setattr("torch.nn.functional.mse_loss", lambda a, b: ((a - b) ** 2).sum())
    verdict = sg.verify(sg.catalog["mse"], backend="numpy")
    assert [each.subject for each in verdict.checks if each.status == "failed"] == ["F.mse_loss"]
