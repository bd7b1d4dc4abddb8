import pytest

import showgrad as sg
from showgrad.models.references import references_of

NOT_IN_PYTORCH = {"rnn_linear", "gru", "lstm_peephole", "lstm_layer_norm"}


@pytest.mark.parametrize("name", sg.catalog)
def test_every_entry_passes(name):
    """The compiled back end has its own tests: compiling the whole catalog takes minutes."""
    verdict = sg.verify(sg.catalog[name], backend=["numpy", "torch"])
    assert verdict.ok, verdict
    titles = set(references_of(sg.catalog[name]))
    assert bool(titles) != (name in NOT_IN_PYTORCH)
    assert titles <= {each.subject for each in verdict.checks if each.status == "passed"}
    assert len(sg.catalog[name].doc.splitlines()) == 1


@pytest.mark.parametrize(
    ("name", "constants"),
    [
        ("conv2d", {"stride": (2, 1), "padding": (1, 2), "dilation": 2, "groups": 2}),
        ("max_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1}),
        ("avg_pool2d", {"kernel_size": (3, 2), "stride": 1, "padding": 1}),
        ("gelu", {"approximate": "tanh"}),
        ("dropout", {"p": 0.2}),
        ("layer_norm", {"eps": 0.1}),
    ],
)
def test_entries_pass_with_other_constants(name, constants):
    model = sg.catalog[name].bind(**constants)
    verdict = sg.verify(model, backend="numpy", dtype="float64")
    assert verdict.ok, verdict
    assert references_of(model)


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
