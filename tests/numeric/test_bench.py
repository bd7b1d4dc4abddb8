import json

import pytest

import showgrad as sg
from showgrad.numeric import bench
from showgrad.numeric.kernel import Kernel


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    times = iter([0.004, 0.001] * 3)
    monkeypatch.setattr(bench, "shortest", lambda call: next(times))


def test_the_table_and_its_json():
    result = bench.bench(sg.catalog["rnn"], sizes={"H": 5}, backends=["numpy"])
    assert json.loads(result.to_json())["sizes"] == {"T": 35, "B": 32, "D": 64, "H": 5}
    assert str(result).splitlines()[-1].split() == ["numpy", "1.0000", "4.00×"]


def test_a_wrong_kernel_is_not_timed(monkeypatch):
    right = Kernel.value_and_vjp
    monkeypatch.setattr(Kernel, "value_and_vjp", lambda self, dy, *inputs: right(self, 1.1 * dy, *inputs))
    with pytest.raises(bench.Disagreement, match="in dx"):
        bench.bench(sg.catalog["tanh"], backends=["numpy"])
