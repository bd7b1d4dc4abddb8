"""What the examples share: initial weights, the training loop with its progress bar, and the loss plot."""

import argparse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from rich.progress import Progress, TextColumn

import showgrad as sg

Arrays = dict[str, Any]


def weights(rng: np.random.Generator, shape: tuple[int, ...], variance: float) -> Any:
    return rng.normal(0, variance**0.5, shape)


def train(
    kernel: sg.Kernel, optimiser: sg.SGD, batches: Iterable[Mapping[str, Any]], steps: int
) -> list[float]:
    """Take a step on each of the first batches, and return the loss before each step."""
    losses = []
    with Progress(*Progress.get_default_columns(), TextColumn("loss {task.fields[loss]:.4f}")) as progress:
        task = progress.add_task("Training", total=steps, loss=np.nan)
        for _, batch in zip(range(steps), batches, strict=False):
            loss, gradients = kernel.value_and_grad(**batch, **optimiser.parameters)
            optimiser.step(gradients)
            losses.append(float(loss))
            progress.update(task, advance=1, loss=losses[-1])
    return losses


def plot(losses: list[float], title: str, path: Path) -> None:
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.semilogy(range(1, len(losses) + 1), losses, linewidth=1)
    axes.set(title=title, xlabel="step", ylabel="loss")
    axes.grid(alpha=0.3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
    print(f"Wrote {path}")


def command_line(description: str | None, name: str, steps: int) -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise ValueError
        return int(text)

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=positive, default=steps, help="default: %(default)s")
    parser.add_argument("--backend", choices=("compiled", "numpy", "torch"), default="compiled")
    parser.add_argument("--plot", type=Path, default=Path(f"{name}-loss.png"), help="default: %(default)s")
    return parser.parse_args()
