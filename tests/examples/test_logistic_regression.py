import runpy
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/logistic_regression.py"))


def test_the_fit_matches_scikit_learn():
    X, y = EXAMPLE["data"]()
    result = EXAMPLE["fit"](X, y, lam=1.0)
    expected = LogisticRegression(C=1.0, fit_intercept=False, tol=1e-10, solver="newton-cholesky").fit(X, y)
    assert result.nit < 10
    np.testing.assert_allclose(result.x, expected.coef_[0], rtol=1e-6)
