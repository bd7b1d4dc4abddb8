"""Milliseconds for the value and gradients of matrix formulas, beside PyTorch's autograd.

Each time is the best of several calls, after a first one that compiles.

    python benchmarks/linear_algebra.py [DTYPE]
"""

import sys
import time
import timeit

import numpy as np
import torch

import showgrad as sg

CASES = [
    ("sum(b * solve(A, b))", (), 1000),
    ("logdet(A) + sum(b * solve(A, b))", (), 1000),
    ("logdet(A) + sum(b * solve(A, b))", (), 100),
    ("sum(logdet(A)) + sum(b * solve(A, b))", (10_000,), 4),
]


def best(function):
    function()
    time.sleep(0.2)  # Each library's idle threads spin for a while.
    return 1000 * min(timeit.repeat(function, number=1, repeat=5))


def row(text, batch, n, dtype):
    rng, lead = np.random.default_rng(0), "B " * len(batch)
    model = sg.formula(text, A=f"{lead}n n", b=f"{lead}n 1")
    A = (np.eye(n) + 0.2 * rng.standard_normal((*batch, n, n)) / n**0.5).astype(dtype)
    b = rng.standard_normal((*batch, n, 1)).astype(dtype)
    tensors = {"A": torch.tensor(A, requires_grad=True), "b": torch.tensor(b, requires_grad=True)}
    times = {"PyTorch": best(lambda: torch.autograd.grad(model.function(**tensors), [*tensors.values()]))}
    for backend in ("compiled", "numpy", "torch"):
        kernel = sg.kernel(model, backend)
        times[backend] = best(lambda kernel=kernel: kernel.value_and_grad(A, b))
    return f"{text:38} {A.shape!s:14} " + "  ".join(f"{name} {each:7.2f}" for name, each in times.items())


def main(dtype="float64"):
    for case in CASES:
        print(row(*case, dtype), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
