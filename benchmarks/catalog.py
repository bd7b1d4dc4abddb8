"""Time a training step of LeNet-5 beside eager PyTorch, and the LSTM's report with its results."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import showgrad as sg
from showgrad.models.references.layers import lenet5_module

sys.path.append(str(Path(__file__).parents[1] / "examples"))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def training_steps() -> dict[str, Callable[[], object]]:
    import digits

    batch = next(digits.batches(np.float32))
    ours = sg.SGD(digits.initial(np.float32), **digits.SETTINGS)
    kernel = sg.kernel(digits.loss, wrt=ours.parameters)
    network, x, y = lenet5_module("cpu"), torch.tensor(batch["x"]), torch.tensor(batch["y"])
    theirs = torch.optim.SGD(network.parameters(), **digits.SETTINGS)

    def in_pytorch() -> None:
        theirs.zero_grad()
        torch.nn.functional.cross_entropy(network(x), y).backward()
        theirs.step()

    return {
        "showgrad": lambda: ours.step(kernel.value_and_grad(**batch, **ours.parameters)[1]),
        "PyTorch": in_pytorch,
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        taken = seconds(lambda: sg.report(sg.catalog["lstm"], Path(folder, "lstm.tex"), verdict=False))
    print(f"The LSTM's .tex with its results, unverified: {taken:.2f} s")
    for name, step in training_steps().items():
        median = statistics.median([seconds(step) for _ in range(60)][10:])
        print(f"A LeNet-5 step on 64 images in float32, {name}: {1000 * median:.1f} ms")


if __name__ == "__main__":
    main()
