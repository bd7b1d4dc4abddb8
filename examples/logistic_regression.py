"""Fit a logistic regression with SciPy's Newton method, using the derived gradient and Hessian."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

import showgrad as sg

LOSS = sg.formula(
    "-sum(y * log(sigmoid(X @ w)) + (1 - y) * log(1 - sigmoid(X @ w))) + lam / 2 * sum(w**2)",
    w="d",
    X="n d: constant",
    y="n: constant",
    lam=": constant",
)


def fit(X: Any, y: Any, lam: float) -> Any:
    kernel = sg.kernel(LOSS)

    def value_and_gradient(w: Any) -> tuple[float, Any]:
        loss, gradients = kernel.value_and_grad(w, X, y, lam)
        return float(loss), gradients["w"]

    def hessian(w: Any) -> Any:
        return kernel.hessian("w", w, X, y, lam)

    return minimize(value_and_gradient, np.zeros(X.shape[1]), jac=True, hess=hessian, method="trust-exact")


def data() -> tuple[Any, Any]:
    """Labels drawn from a logistic model with the weights 2, -1 and 0.5."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    return X, (rng.random(len(X)) < sg.sigmoid(X @ [2, -1, 0.5])).astype(float)


if __name__ == "__main__":
    result = fit(*data(), lam=1.0)
    print(f"weights {result.x.round(3)} after {result.nit} steps")
