import numpy as np
import pytest
import torch

import showgrad as sg


@pytest.mark.parametrize("weight_decay", [0, 0.05])
@pytest.mark.parametrize(("momentum", "average"), [(0, False), (0, True), (0.9, False), (0.9, True)])
def test_steps_are_pytorchs(momentum, average, weight_decay):
    rng = np.random.default_rng(0)
    start = rng.standard_normal((3, 2))
    tensor = torch.tensor(start, requires_grad=True)
    theirs = torch.optim.SGD([tensor], 0.1 * (1 - momentum * average), momentum, weight_decay=weight_decay)
    ours = sg.SGD({"W": start}, 0.1, momentum, weight_decay, average)
    for g in rng.standard_normal((10, 3, 2)):
        tensor.grad = torch.tensor(g)
        theirs.step()
        np.testing.assert_allclose(ours.step({"W": g, "x": None})["W"], tensor.detach(), atol=1e-14)


@pytest.mark.parametrize("ones", [np.ones(2, np.float32), torch.ones(2)])
def test_arrays_keep_their_kind_and_are_not_written_to(ones):
    after = sg.SGD({"w": ones}, 0.5, 0.9, 0.5).step({"w": ones})["w"]
    assert (type(after), after.dtype, after.tolist()) == (type(ones), ones.dtype, [0.25, 0.25])
    assert ones.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("gradients", "message"),
    [({"a": [1.0]}, "no gradient for b"), ({"a": [1.0], "b": [1.0]}, r"b has shape \(2,\)")],
)
def test_a_refused_step_changes_nothing(gradients, message):
    optimiser = sg.SGD({"a": [1.0], "b": [1.0, 2.0]}, 0.1)
    with pytest.raises(sg.Error, match=message):
        optimiser.step(gradients)
    assert optimiser.parameters["a"].tolist() == [1.0]


@pytest.mark.parametrize("setting", [{"lr": -1}, {"lr": "0.1"}, {"momentum": 1}, {"weight_decay": np.nan}])
def test_settings_are_checked(setting):
    with pytest.raises(sg.Error, match=next(iter(setting))):
        sg.SGD({"w": [1.0]}, **{"lr": 0.1} | setting)


@pytest.mark.parametrize("gradients", [None, {"w": None}, {"w": "a"}, {"w": np.array(1j)}])
def test_gradients_must_be_real_numbers(gradients):
    with pytest.raises(sg.Error, match="gradient"):
        sg.SGD({"w": 1.0}, lr=0.1).step(gradients)
