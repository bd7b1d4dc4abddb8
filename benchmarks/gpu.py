"""Verifies the catalog on a GPU, then times it beside eager PyTorch, torch.compile, cuDNN and JAX.

    python benchmarks/gpu.py [--models NAME...] [--rows TEXT...] [--device cuda:1] [-o FILE]

It runs from a checkout that is not installed, and needs PyTorch, NumPy, SciPy and SymPy. Triton and JAX are
used if they are there. Times are for the forward and backward passes, in float32 with TF32 off. The exit
status is 1 if anything is not verified, and 2 if there is no such device.
"""

import argparse
import json
import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
import_module("showgrad").__path__.append(str(ROOT))  # Where derive/ and numeric/ are, if links were lost.

from kernels_contenders import jitted, pytorch, shortest  # noqa: E402
from kernels_rows import Row, model_of, problem  # noqa: E402

import showgrad as sg  # noqa: E402
from showgrad.numeric.oracle.running import full_precision  # noqa: E402

try:
    BACKENDS = ["torch", sg.kernel(sg.catalog["tanh"], "triton").backend]
except sg.InputError:
    BACKENDS = ["torch"]
CELLS = ("lstm", "gru", "peephole_lstm", "layer_norm_lstm", "minimal_gated", "multiplicative")
ROWS = [
    *(
        Row(cell, dict(zip("TBDH", sizes, strict=True)))
        for cell in CELLS
        for sizes in ((35, 32, 64, 64), (100, 64, 256, 512))
    ),
    Row("cross_entropy", {"N": 256, "C": 10}),
    Row("cross_entropy", {"N": 4096, "C": 8192}),
    *(Row(model, {"...": 16_000_000}) for model in ("tanh", "silu", "gelu")),
    Row("layer_norm", {"N": 8192, "D": 1024}),
    Row("mlp", {"N": 4096, "D": 784, "H": 1024, "C": 10}),
    Row("attention", {"N": 64, "T": 512, "D": 64}),
    Row("lenet", {"N": 256}),
]
shared = {}


def showgrad(row, inputs, seed, wrt, backend):
    layer, incoming = sg.torch_function(model_of(row), backend), torch.tensor(seed)
    tensors = {name: torch.tensor(each, requires_grad=name in layer.wrt) for name, each in inputs.items()}
    leaves = [tensors[name] for name in layer.wrt]

    def run():
        result = layer(**tensors)
        return result.detach(), torch.autograd.grad(result, leaves, incoming)

    yield run, lambda found: row.packed({name: a.cpu() for name, a in zip(layer.wrt, found, strict=True)})


def fused(row, inputs, seed, wrt):
    """PyTorch's own operator for a whole row. nn.LSTM keeps its weights in the one block that cuDNN wants."""
    if row.model != "lstm":
        yield from pytorch(row, inputs, seed, wrt, "nn")
        return
    x, h, c, U, W, b = (torch.tensor(row.packed(inputs)[name]) for name in "xhcUWb")
    module, incoming = torch.nn.LSTM(len(U), len(W)), torch.tensor(seed)
    module.load_state_dict(dict(zip(module.state_dict(), (U.T, W.T, b, 0 * b), strict=True)))
    module.flatten_parameters()
    leaves = [*(each.requires_grad_() for each in (x, h, c)), *module.parameters()]

    def run():
        result = module(x, (h[None], c[None]))[0]
        return result.detach(), torch.autograd.grad(result, leaves, incoming)

    yield (
        run,
        lambda found: {name: a.T if name in "UW" else a for name, a in zip("xhcUWb", found, strict=False)},
    )


def jax(row, inputs, seed, wrt):
    library, device = import_module("jax"), torch.get_default_device()
    library.config.update("jax_default_matmul_precision", "highest")
    library.config.update("jax_default_device", library.devices(device.type)[device.index or 0])
    yield from jitted(row, inputs, seed, wrt)


def captured(row, inputs, seed, wrt, contender):
    """Both passes as one CUDA graph of the caller's, which leaves only the device's own time."""
    run, named = next(CONTENDERS[contender](row, inputs, seed, wrt))
    graph, results = torch.cuda.CUDAGraph(), []

    def replay():
        if not results:
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                run()
            with torch.cuda.graph(graph, stream=stream):
                results.extend(run())
        graph.replay()
        return results

    yield replay, named


CONTENDERS = {
    **{f"showgrad, {backend}": partial(showgrad, backend=backend) for backend in BACKENDS},
    "eager": partial(pytorch, kind="eager"),
    "torch.compile": partial(pytorch, kind="compile"),
    "cuDNN or SDPA": fused,
    **({"JAX": jax} if find_spec("jax") else {}),
}
CAPTURED = {
    f"{name}, captured": partial(captured, contender=name)
    for name in (f"showgrad, {BACKENDS[-1]}", "torch.compile")
}


def verified(name, device):
    verdict = sg.verify(sg.catalog[name], backend=BACKENDS, device=device)
    print(f"{name}: passed" if verdict.ok else verdict, flush=True)
    return verdict.status


def checked(row, contenders, device):
    """Each contender's call, or what is wrong with its results."""
    inputs, seed, result, gradients = problem(row)
    expected, calls = {"result": result, **row.packed(gradients)}, {}
    for contender in contenders:
        try:
            with device:
                settings = list((CONTENDERS | CAPTURED)[contender](row, inputs, seed, list(expected)[1:]))
            for run, named in settings[:1]:
                calls[contender] = fault(run, named, expected) or partial(finished, run, device)
        except Exception as error:  # The other contenders and rows are still worth having.
            traceback.print_exc()
            calls[contender] = type(error).__name__
    return calls


def fault(run, named, expected):
    """The results are those of a later call, like the ones that are timed."""
    for _ in range(4):
        value, found = run()
    for name, each in {"result": value, **named(found)}.items():
        gap = np.asarray(each.cpu() if torch.is_tensor(each) else each) - expected[name]
        if not (error := np.linalg.norm(gap) / np.linalg.norm(expected[name])) < 2e-3:
            return f"{name} is off by {error:.1e}"
    return ""


def finished(run, device):
    run()
    getattr(torch, device.type).synchronize(device)


def timed(row, contenders, device):
    """Best times in seconds. Rows are prepared side by side, and then timed one by one."""
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    with full_precision(device):
        try:
            calls = checked(row, contenders, device)
            for each in filter(callable, calls.values()):
                each()  # A later contender may have made torch.compile forget this one.
        finally:
            shared["prepared"].wait()
        with shared["turn"]:
            return {name: each if isinstance(each, str) else shortest(each) for name, each in calls.items()}


def in_processes(function, items, jobs):
    """The function's results, from new processes. This one must not have started CUDA."""
    context, count = multiprocessing.get_context("fork"), min(jobs, len(items)) or 1
    shared.update(prepared=context.Barrier(count), turn=context.Lock())
    with ProcessPoolExecutor(count, context, torch.set_num_threads, (1,)) as pool:
        return list(pool.map(function, items))


def parsed():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", type=torch.device, default="cuda", help="cpu tries the script itself out")
    parser.add_argument(
        "--models",
        nargs="*",
        choices=sg.catalog,
        default=list(sg.catalog),
        metavar="NAME",
        help="what to verify",
    )
    parser.add_argument(
        "--rows", nargs="*", default=[""], help="only time rows whose names hold one of these"
    )
    parser.add_argument("--without", nargs="*", default=[], metavar="TEXT", help="contenders to leave out")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes at a time")
    parser.add_argument("-o", "--out", type=Path, help="a file for the results, as JSON")
    options = parser.parse_args()
    device = options.device
    if device.type != "cpu" and (device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count()):
        parser.error(f"PyTorch finds no CUDA device {device}")
    return options


def main():
    options = parsed()
    device, jobs = options.device, options.jobs
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take most of the memory.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    able = CONTENDERS | CAPTURED if device.type == "cuda" else CONTENDERS
    contenders = [name for name in able if not any(text in name for text in options.without)]
    statuses = in_processes(partial(verified, device=device), options.models, jobs)
    rows, times = [row for row in ROWS if any(text in row.name for text in options.rows)], {}
    print(f"\n| Work, in ms | {' | '.join(contenders)} |\n|---|{'--:|' * len(contenders)}", flush=True)
    for batch in (rows[start : start + jobs] for start in range(0, len(rows), jobs)):
        found = in_processes(partial(timed, contenders=contenders, device=device), batch, jobs)
        for row, own in zip(batch, found, strict=True):
            times[row.name] = own
            cells = (own.get(name, "") for name in contenders)
            texts = (each if isinstance(each, str) else f"{1e3 * each:.3f}" for each in cells)
            print(f"| {row.name} | {' | '.join(texts)} |", flush=True)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"\n{hardware}, torch {torch.__version__}, back ends: {', '.join(BACKENDS)}")
    if options.out:
        verdicts = dict(zip(options.models, statuses, strict=True))
        options.out.write_text(
            json.dumps({"hardware": hardware, "verdicts": verdicts, "seconds": times}, indent=1)
        )
    is_off = any(isinstance(each, str) for own in times.values() for each in own.values())
    return int(is_off or any(each != "passed" for each in statuses))


if __name__ == "__main__":
    sys.exit(main())
