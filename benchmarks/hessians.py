"""Hessians with 1,000 unknowns, beside torch.func and JAX. Run `python benchmarks/hessians.py`; it needs JAX.

Each contender runs in a process of its own, so that idle thread pools do not spin against one another.
"""

import multiprocessing
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

N = 1000
PROBLEMS = {
    "quadratic form": "w @ X @ w",
    "logistic regression": "sum(logaddexp(0 * y, -y * (X @ w)))",
}
CONTENDERS = ("compiled", "torch.func", "jax")


def prepared(contender: str, text: str, inputs: dict[str, Any]) -> Callable[[], Any]:
    def function(library: Any) -> Callable[..., Any]:
        return eval(f"lambda w, X, y: {text}", {"sum": library.sum, "logaddexp": library.logaddexp})  # type: ignore[no-any-return]

    if contender == "torch.func":
        import torch

        tensors, hessian = (
            [torch.tensor(each) for each in inputs.values()],
            torch.func.hessian(function(torch)),
        )
        return lambda: hessian(*tensors)
    if contender == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        arrays, jitted = (
            [jax.numpy.array(each) for each in inputs.values()],
            jax.jit(jax.hessian(function(jax.numpy))),
        )
        return lambda: jitted(*arrays).block_until_ready()
    import showgrad as sg

    kernel = sg.kernel(sg.formula(text, w="n", X="n n", y="n"), backend=contender)
    return lambda: kernel.hessian("w", **inputs)


def timed(contender: str, text: str) -> tuple[float, Any]:
    rng = np.random.default_rng(0)
    inputs = {"w": rng.normal(size=N), "X": rng.normal(size=(N, N)) / N**0.5, "y": rng.choice([-1.0, 1.0], N)}
    call = prepared(contender, text, inputs)
    result = np.array(call())
    return min(timeit.repeat(call, number=1, repeat=15)), result


def main() -> None:
    print(f"| Milliseconds | {' | '.join(CONTENDERS)} |\n{'|---' * (len(CONTENDERS) + 1)}|")
    for name, text in PROBLEMS.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            times, results = zip(
                *(pool.submit(timed, each, text).result() for each in CONTENDERS), strict=True
            )
        for result in results:
            np.testing.assert_allclose(result, results[-1], rtol=1e-9, atol=1e-12)
        print(f"| {name} | {' | '.join(f'{1000 * each:.1f}' for each in times)} |", flush=True)


if __name__ == "__main__":
    main()
