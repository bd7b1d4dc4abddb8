import numpy as np
import pytest

import showgrad as sg
from showgrad.numeric.verification.sampling import laid_out, sample_inputs
from showgrad.numeric.verification.sizing import fitted


def sampled(model, **sizes):
    return sample_inputs(model, sizes, np.random.default_rng(0))


def test_inputs_have_their_declared_properties():
    shapes = {"p": "n: positive", "y": "m n: simplex", "A": "n n: spd", "S": "n n: symmetric", "k": "m: mask"}
    inputs = sampled(sg.formula("(y @ A @ S @ p * k)[i]", i="n: index m", **shapes), n=6, m=30)
    assert (inputs["p"] > 0).all()
    assert (inputs["y"] > 0).all()
    np.testing.assert_allclose(inputs["y"].sum(-1), 1)
    assert np.linalg.eigvalsh(inputs["A"]).min() > 0
    assert all((inputs[name] == inputs[name].T).all() for name in "AS")
    assert set(inputs["k"]) == {0, 1}
    assert set(inputs["i"].tolist()) <= set(range(30))
    assert {name for name, value in inputs.items() if value.dtype != np.float64} == {"i"}


def test_weights_are_scaled_so_that_products_stay_near_1():
    inputs = sampled(sg.catalog["rnn"], T=2, B=50, D=400, H=100)
    assert (inputs["x"] @ inputs["W_xh"]).std() == pytest.approx(1, rel=0.1)
    assert (inputs["h"] @ inputs["W_hh"]).std() == pytest.approx(1, rel=0.1)


def test_only_the_inputs_that_need_it_are_narrowed():
    inputs = sampled(sg.formula("w * log(x)", x="n", w="n"), n=50)
    assert inputs["x"].min() > 0 > inputs["w"].min()


def test_a_function_that_is_nowhere_finite_is_refused():
    with pytest.raises(sg.InputError, match="no inputs"):
        sampled(sg.formula("sqrt(-1 - x**2)", x="n"))


def test_sizes_are_moved_until_they_fit():
    model = sg.formula("chunk(conv1d(x, w, dilation=20), 7, 1)[0]", x="N C L", w="O C K")
    found = fitted(model, dict.fromkeys("NCLOK", 3), {"K": 4})
    assert found == {"N": 3, "C": 3, "L": 61, "O": 7, "K": 4}


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "strided", "reversed"])
def test_a_layout_changes_strides_and_nothing_else(layout):
    value = np.arange(24.0).reshape(2, 3, 4)
    copy = laid_out(value, layout)
    assert (copy == value).all()
    assert not np.shares_memory(copy, value)
    assert copy.flags.c_contiguous == (layout == "contiguous")
