"""Times one contender in a process of its own, on problems that kernels.py has written to a folder."""

import json
import pickle
import sys
import time
from functools import partial
from pathlib import Path

import kernels_packed
import kernels_peers as peers
import numpy as np
from kernels_rows import GATES, ROWS, model_of

SECONDS = 0.25


def showgrad(row, inputs, seed, wrt, backend="compiled", separately=False):
    import showgrad as sg

    kernel, arrays = sg.kernel(model_of(row), backend), list(inputs.values())

    def in_two_calls():
        result, pullback = kernel.vjp(*arrays)
        return result, pullback(seed)

    yield in_two_calls if separately else partial(kernel.value_and_vjp, seed, *arrays), row.packed


def packed_numpy(row, inputs, seed, wrt):
    if row.model == "lstm":
        yield partial(kernels_packed.lstm, seed, **row.packed(inputs)), dict


def pytorch(row, inputs, seed, wrt, kind):
    import torch

    inputs, turned = row.packed(inputs), ("U", "W") if kind == "nn" else ()
    function = partial(getattr(peers, row.model), peers.torch_ops(compile_steps=kind == "compile"))
    if kind == "nn" and (function := peers.fused_in_torch().get(row.model)) is None:
        return
    if kind == "compile":
        torch.compiler.reset()
        function = function if row.model in GATES else torch.compile(function, dynamic=False)
    tensors = {name: torch.tensor(each.T.copy() if name in turned else each) for name, each in inputs.items()}
    leaves, incoming = [tensors[name].requires_grad_() for name in wrt], torch.tensor(seed)

    def run():
        result = function(**tensors)
        return result.detach(), torch.autograd.grad(result, leaves, incoming)

    def named(gradients):
        return {name: each.T if name in turned else each for name, each in zip(wrt, gradients, strict=True)}

    most = torch.get_num_threads()
    for threads in {most} if kind == "compile" else {1, most}:
        torch.set_num_threads(threads)
        yield run, named
    torch.set_num_threads(most)


def jitted(row, inputs, seed, wrt):
    import jax

    jax.config.update("jax_enable_x64", row.dtype == "float64")
    function = partial(getattr(peers, row.model), peers.jax_ops())
    arrays = {name: jax.numpy.asarray(each) for name, each in row.packed(inputs).items()}
    others = [name for name in arrays if name not in wrt]

    def both(seed, *values):
        fixed = dict(zip(others, values[len(wrt) :], strict=True))
        result, pullback = jax.vjp(
            lambda *a: function(**dict(zip(wrt, a, strict=True)), **fixed), *values[: len(wrt)]
        )
        return result, pullback(seed)

    compiled, values = jax.jit(both), [jax.numpy.asarray(seed), *(arrays[name] for name in wrt + others)]

    def run():
        results = compiled(*values)
        results[1][0].block_until_ready()
        return results

    yield run, lambda gradients: dict(zip(wrt, gradients, strict=True))


CONTENDERS = {
    "showgrad": showgrad,
    "showgrad, vjp": partial(showgrad, separately=True),
    "showgrad, numpy": partial(showgrad, backend="numpy"),
    "packed NumPy": packed_numpy,
    "torch.nn": partial(pytorch, kind="nn"),
    "eager": partial(pytorch, kind="eager"),
    "torch.compile": partial(pytorch, kind="compile"),
    "JAX": jitted,
}


def shortest(call):
    times, deadline = [], time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def timed(contender, row, folder):
    """The best time over a contender's settings; None if it has nothing for this row."""
    inputs, seed, result, gradients = pickle.loads((folder / row.name).read_bytes())
    expected, times = {"result": result, **row.packed(gradients)}, []
    for run, named in CONTENDERS[contender](row, inputs, seed, list(expected)[1:]):
        value, found = run()
        for name, each in {"result": value, **named(found)}.items():
            error = np.linalg.norm(np.asarray(each) - expected[name]) / np.linalg.norm(expected[name])
            if not error < (2e-3 if row.dtype == "float32" else 1e-9):
                sys.exit(f"{contender} is off by {error:.1e} in {name} of {row.name}")
        times.append(shortest(run))
    return min(times, default=None)


if __name__ == "__main__":
    contender, folder = sys.argv[1], Path(sys.argv[2])
    print(json.dumps({row.name: timed(contender, row, folder) for row in ROWS if row.name in sys.argv[3:]}))
