import pytest

import showgrad as sg


@pytest.fixture
def verified():
    """Assert that a model's printed equations and NumPy kernel pass against PyTorch and mpmath."""

    def check(model, **options):
        verdict = sg.verify(model, **{"backend": "numpy", "dtype": "float64", **options})
        assert verdict.ok, str(verdict)

    return check
