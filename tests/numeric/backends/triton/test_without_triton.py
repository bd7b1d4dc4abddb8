import sys
from types import SimpleNamespace

import pytest

import showgrad as sg


@pytest.fixture(autouse=True)
def absent(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)


def test_the_back_end_says_what_to_install():
    with pytest.raises(sg.InputError, match=r"showgrad\[gpu\]"):
        sg.kernel(sg.catalog["tanh"], "triton")


def test_its_verdict_is_inconclusive():
    assert sg.verify(sg.catalog["tanh"], backend="triton").status == "inconclusive"


def test_an_old_release_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__spec__=True, __version__="3.0.0"))
    with pytest.raises(sg.InputError, match=r"3\.6 or later"):
        sg.kernel(sg.catalog["tanh"], "triton")
