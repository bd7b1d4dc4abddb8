"""What the compiled LSTM costs besides its running time: compiling, loading, and memory on long sequences.

    python benchmarks/kernels_costs.py

Each figure comes from a new process. Memory is the growth of the peak resident size, and needs Linux.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import showgrad as sg

BATCH, WIDTH = 32, 64


def arrays_for(model, steps):
    """An incoming gradient, then the inputs."""
    rng, sizes = np.random.default_rng(0), {"T": steps, "B": BATCH, "D": WIDTH, "H": WIDTH}
    shapes = [[sizes[each] for each in text.split()] for text in ("T B H", *model.shapes.values())]
    return [rng.standard_normal(shape, np.float32) / 8 for shape in shapes]


def first_call():
    start, model = time.perf_counter(), sg.catalog["lstm"]
    sg.kernel(model).value_and_vjp(*arrays_for(model, 35))
    print(f"{time.perf_counter() - start:.2f} s")


def caller(way, model):
    if way == "eager PyTorch":
        import torch

        def eager(dy, *inputs):
            leaves = [torch.from_numpy(each).requires_grad_() for each in inputs]
            return torch.autograd.grad(model(*leaves), leaves, torch.from_numpy(dy))

        return eager
    kernel = sg.kernel(model)

    def in_two_calls(dy, *inputs):
        result, pullback = kernel.vjp(*inputs)
        return result, pullback(dy)

    ways = {
        "value_and_vjp": kernel.value_and_vjp,
        "vjp": in_two_calls,
        "forward only": lambda _, *a: kernel(*a),
    }
    return ways[way]


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def long_sequence(way, steps):
    model = sg.catalog["lstm"]
    call = caller(way, model)
    call(*arrays_for(model, 35))
    arrays, times = arrays_for(model, int(steps)), []
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak so far.
    before = resident("VmRSS")
    for _ in range(2):
        start = time.perf_counter()
        call(*arrays)
        times.append(time.perf_counter() - start)
    print(f"{resident('VmHWM') - before:.0f} MiB, {1e3 * min(times):.0f} ms")


def child(*arguments, **environment):
    command = [sys.executable, __file__, *arguments]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def main():
    with tempfile.TemporaryDirectory() as folder:
        for state in "an empty cache", "a full cache":
            seconds = child("first_call", SHOWGRAD_CACHE_DIR=folder)
            print(f"Deriving the LSTM and its first call, with {state}: {seconds}")
    print("\n| LSTM | T = 1,000 | T = 10,000 |\n| --- | --: | --: |")
    for way in "value_and_vjp", "vjp", "forward only", "eager PyTorch":
        print(f"| {way} | {' | '.join(child('long_sequence', way, steps) for steps in ('1000', '10000'))} |")


if __name__ == "__main__":
    {"first_call": first_call, "long_sequence": long_sequence, "": main}["".join(sys.argv[1:2])](
        *sys.argv[2:]
    )
