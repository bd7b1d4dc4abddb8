"""Verifies the catalog on a GPU, then times it beside eager PyTorch, torch.compile and cuDNN.

    python benchmarks/gpu.py [--models NAME...] [--rows TEXT...] [--device cuda:1] [-o FILE]

It runs from a checkout that is not installed, and needs PyTorch, NumPy, SciPy and SymPy. Triton is used if it
is there. Times are for the forward and backward passes under autograd, in float32 with TF32 off. The exit
status is 1 if anything is not verified, and 2 if there is no such device.
"""

import argparse
import json
import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
import_module("showgrad").__path__.append(str(ROOT))  # Where derive/ and numeric/ are, if links were lost.

from kernels_contenders import pytorch, shortest  # noqa: E402
from kernels_rows import Row, model_of, problem  # noqa: E402

import showgrad as sg  # noqa: E402
from showgrad.numeric.oracle.running import full_precision  # noqa: E402

BACKENDS = ["torch", "triton"] if find_spec("triton") else ["torch"]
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


def showgrad(row, inputs, seed, wrt, backend):
    layer, incoming = sg.torch_function(model_of(row), backend), torch.tensor(seed)
    tensors = {name: torch.tensor(each, requires_grad=name in layer.wrt) for name, each in inputs.items()}
    leaves = [tensors[name] for name in layer.wrt]

    def run():
        result = layer(**tensors)
        return result.detach(), torch.autograd.grad(result, leaves, incoming)

    yield run, lambda found: row.packed({name: a.cpu() for name, a in zip(layer.wrt, found, strict=True)})


def cudnn(row, inputs, seed, wrt):
    """nn.LSTM, whose weights lie in the one block that cuDNN wants. No other cell here is one of cuDNN's."""
    if row.model != "lstm":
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


CONTENDERS = {
    **{f"showgrad, {backend}": partial(showgrad, backend=backend) for backend in BACKENDS},
    "eager": partial(pytorch, kind="eager"),
    "torch.compile": partial(pytorch, kind="compile"),
    "cuDNN": cudnn,
}


def verified(names, device):
    statuses = {}
    for name in names:
        verdict = sg.verify(sg.catalog[name], backend=BACKENDS, device=device)
        statuses[name] = verdict.status
        print(f"{name}: passed" if verdict.ok else verdict, flush=True)
    return statuses


def timed(row, contenders, device):
    """Each contender's best time in seconds, or what is wrong with its results."""
    inputs, seed, result, gradients = problem(row)
    expected, times = {"result": result, **row.packed(gradients)}, {}
    for contender in contenders:
        with device:
            settings = list(CONTENDERS[contender](row, inputs, seed, list(expected)[1:]))
        for run, named in settings[:1]:
            value, found = run()
            for name, each in {"result": value, **named(found)}.items():
                gap = torch.as_tensor(each).cpu().numpy() - expected[name]
                if not (error := np.linalg.norm(gap) / np.linalg.norm(expected[name])) < 2e-3:
                    times[contender] = f"{name} is off by {error:.1e}"
            if contender not in times:
                times[contender] = min(shortest(partial(finished, run, device)) for _ in range(3))
    return times


def finished(run, device):
    run()
    getattr(torch, device.type).synchronize(device)


def main():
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
    parser.add_argument("--without-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("-o", "--out", type=Path, help="a file for the results, as JSON")
    options = parser.parse_args()
    device = options.device
    contenders = [each for each in CONTENDERS if each != "torch.compile" or not options.without_compile]
    if device.type != "cpu" and (device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count()):
        parser.error(f"PyTorch finds no CUDA device {device}")
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{hardware}, torch {torch.__version__}, back ends: {', '.join(BACKENDS)}\n")
    statuses, times = verified(options.models, device), {}
    print(f"\n| Work, in ms | {' | '.join(contenders)} |\n|---|{'--:|' * len(contenders)}")
    for row in ROWS:
        if any(text in row.name for text in options.rows):
            with full_precision(device):
                times[row.name] = own = timed(row, contenders, device)
            found = (own.get(name, "") for name in contenders)
            cells = (each if isinstance(each, str) else f"{1e3 * each:.3f}" for each in found)
            print(f"| {row.name} | {' | '.join(cells)} |", flush=True)
    if options.out:
        options.out.write_text(
            json.dumps({"hardware": hardware, "verdicts": statuses, "seconds": times}, indent=1)
        )
    is_off = any(isinstance(each, str) for own in times.values() for each in own.values())
    return int(is_off or any(each != "passed" for each in statuses.values()))


if __name__ == "__main__":
    sys.exit(main())
