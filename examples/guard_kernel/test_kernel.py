"""The tests that guard kernel.py. Only the forward pass is written down; showgrad derives the rest."""

from hypothesis import given, settings
from kernel import backward, forward

import showgrad as sg
from showgrad import testing


@sg.model(x="T B H", h="B H", gate="T B H")
def smoother(x, h, gate):
    hs = []
    for x_t, gate_t in zip(x, gate, strict=True):
        keep = sg.sigmoid(gate_t)
        h = keep * h + (1 - keep) * x_t
        hs.append(h)
    return sg.stack(hs)


def test_backward():
    testing.assert_backward(smoother, backward)


@settings(deadline=None, derandomize=True)
@given(testing.inputs(smoother))
def test_forward(inputs):
    testing.assert_forward(smoother, forward, inputs)


@settings(deadline=None, derandomize=True)
@given(testing.cases(smoother, dtype="float32"))
def test_backward_in_float32(case):
    testing.assert_gradients(smoother, backward, case)
