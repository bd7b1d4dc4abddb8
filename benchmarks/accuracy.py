"""Errors of the activations and their derivatives over the whole range of floats, and of tensor models in
float32.

Run `python benchmarks/accuracy.py`; it prints the tables of docs/accuracy.md.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
import sympy
import torch
import torch.nn.functional as F

import showgrad as sg
from showgrad.numeric.kernel import BACKENDS
from showgrad.numeric.oracle import Oracle
from showgrad.numeric.verification.sampling import sample_inputs
from showgrad.numeric.verification.sizing import fitted

X = sympy.Symbol("x", real=True)
TEXTBOOK = {
    "sigmoid": 1 / (1 + sympy.exp(-X)),
    "tanh": sympy.tanh(X),
    "relu": sympy.Piecewise((X, X > 0), (0, True)),
    "leaky_relu": sympy.Piecewise((X, X > 0), (X / 100, True)),
    "softplus": sympy.log(1 + sympy.exp(X)),
    "silu": X / (1 + sympy.exp(-X)),
    "gelu": X * (1 + sympy.erf(X / sympy.sqrt(2))) / 2,
    "elu": sympy.Piecewise((X, X > 0), (sympy.exp(X) - 1, True)),
}
TENSOR_MODELS = ("softmax_cross_entropy", "mlp", "layer_norm", "attention", "conv2d", "gru", "lstm")
SATURATED = 900
"""exp(-900) is far below every float, so from there on each function follows its asymptote."""


def points(dtype: str, count: int) -> Any:
    """Both signs of: every magnitude, densely the range in which the functions bend, and the ends of the
    range.
    """
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    everywhere = np.exp(rng.uniform(np.log(limits.tiny), np.log(limits.max), count))
    bends = [rng.uniform(0, top, count) for top in (6, 40, -1.1 * np.log(limits.tiny))]
    sizes = np.concatenate([everywhere, *bends, [limits.max, limits.tiny, np.log(limits.max) + 1]]).astype(
        dtype
    )
    return np.concatenate([sizes, -sizes])


@functools.cache
def _forms(name: str) -> list[Callable[[Any], Any]]:
    return [sympy.lambdify(X, TEXTBOOK[name].diff(X, order), "mpmath") for order in range(3)]


@functools.cache
def truth(name: str, x: float) -> tuple[Any, Any, Any]:
    """f, f′ and f″ by mpmath, with enough digits to outlast the textbook form's cancellation."""
    exponent = x * x / 2 if name == "gelu" else abs(x)
    if exponent > SATURATED:
        edge = math.copysign(math.sqrt(SATURATED) * 1.4 if name == "gelu" else SATURATED, x)
        value, slope, _ = truth(name, edge)
        return value + slope * (abs(slope) > 1e-300) * (mpmath.mpf(x) - edge), slope, 0
    with mpmath.workdps(40 + int(exponent - min(0, math.log10(abs(x))))):
        value, slope, bend = (mpmath.mpf(form(mpmath.mpf(x))) for form in _forms(name))
    return value, slope, bend


def worst_ulps(results: Any, name: str, dtype: str, count: int) -> tuple[float, float]:
    """The largest error of values and of derivatives in ulp, each over its condition number if that exceeds
    1.
    """
    worst, tiny = [0.0, 0.0], float(np.finfo(dtype).tiny)
    for place, x in enumerate(map(float, points(dtype, count))):
        exact = truth(name, x)
        for order in (0, 1):
            got = float(results[order][place])
            if not np.isfinite(got):
                worst[order] = np.inf
            elif abs(exact[order]) >= tiny:
                ulp = mpmath.ldexp(float(np.finfo(dtype).eps), mpmath.frexp(exact[order])[1] - 1)
                condition = max(1, abs(float(x) * exact[order + 1] / exact[order]))
                worst[order] = max(worst[order], float(abs(got - exact[order]) / ulp / condition))
            elif abs(got) > 2 * tiny:
                worst[order] = np.inf
    return worst[0], worst[1]


def by_kernel(backend: str) -> Callable[[str, Any], Any]:
    def run(name: str, x: Any) -> Any:
        model = sg.catalog[name]
        value, gradients = sg.kernel(model, backend=backend).value_and_vjp(np.ones_like(x), x)
        return value, gradients["x"]

    return run


def by_torch(name: str, x: Any) -> Any:
    leaf = torch.tensor(x, requires_grad=True)
    value = getattr(F, name)(leaf)
    value.backward(torch.ones_like(value))
    return value.detach().numpy(), np.asarray(leaf.grad)


def by_lambdify(name: str, x: Any) -> Any:
    with np.errstate(all="ignore"):
        return [sympy.lambdify(X, TEXTBOOK[name].diff(X, order))(x).astype(x.dtype) for order in (0, 1)]


def float32_errors(name: str, backend: str) -> tuple[float, float]:
    """The relative error of the kernel and of PyTorch, in units of ε, for the result that we do worst on."""
    model, rng = sg.catalog[name], np.random.default_rng(0)
    wanted = dict.fromkeys(model.signature.size_names, 8 if name == "conv2d" else 48)
    drawn = sample_inputs(model, fitted(model, wanted, {}), rng)
    inputs = {key: x.astype(np.float32) if x.dtype.kind == "f" else x for key, x in drawn.items()}
    kernel = sg.kernel(model, backend=backend)
    dy = rng.normal(size=kernel(**inputs).shape).astype(np.float32)
    value, gradients = kernel.value_and_vjp(dy, **inputs)
    exact, theirs = (Oracle(model)(inputs, [dy], gradients, dtype) for dtype in ("float64", "float32"))
    pairs = [
        [
            float(np.abs(each - right).max() / np.abs(right).max() / np.finfo(np.float32).eps)
            for each in (ours, other)
        ]
        for ours, other, right in zip(
            [value, *gradients.values()],
            [*theirs[0], *theirs[1].values()],
            [*exact[0], *exact[1].values()],
            strict=True,
        )
    ]
    ours, other = max(pairs, key=lambda pair: pair[0] / max(2 * pair[1], 8))
    return ours, other


def _cell(errors: tuple[float, float]) -> str:
    return " / ".join(
        "NaN or ∞" if np.isinf(each) else f"{each:.1f}" if each < 100 else f"{each:.0e}" for each in errors
    )


def main(count: int = 400) -> None:
    contenders = {
        **{each: by_kernel(each) for each in BACKENDS},
        "PyTorch": by_torch,
        "lambdify": by_lambdify,
    }
    print(f"| Function | dtype | {' | '.join(contenders)} |\n{'|---' * (len(contenders) + 2)}|")
    for name in TEXTBOOK:
        for dtype in ("float32", "float64"):
            cells = (
                _cell(worst_ulps(run(name, points(dtype, count)), name, dtype, count))
                for run in contenders.values()
            )
            print(f"| {name} | {dtype} | {' | '.join(cells)} |", flush=True)
    print(f"\n| Model | {' | '.join(BACKENDS)} |\n{'|---' * (len(BACKENDS) + 1)}|")
    for name in TENSOR_MODELS:
        print(
            f"| {name} | {' | '.join(_cell(float32_errors(name, each)) for each in BACKENDS)} |", flush=True
        )


if __name__ == "__main__":
    main()
