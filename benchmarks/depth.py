"""How deriving, compiling and reporting grow with a network's depth. Run `python benchmarks/depth.py`."""

import multiprocessing
import os
import resource
import runpy
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

DEPTHS = (10, 30, 100)
STAGES = ("read", "derive", "numpy", "compiled", ".tex", ".pdf")


def network(depth: int, skips: bool) -> str:
    weights = [f"W{layer}" for layer in range(1, depth + 1)]
    lines = [f"    h = {'h + ' * skips}sg.tanh(h @ {each})" for each in weights]
    shapes = ", ".join(f'{each}="H H"' for each in weights)
    head = f'import showgrad as sg\n@sg.model(h="B H", {shapes})\ndef net(h, {", ".join(weights)}):'
    return "\n".join([head, *lines, "    return sg.sum(h**2)\n"])


def measured(depth: int, skips: bool) -> list[float]:
    """Processor seconds for each stage with a cold kernel cache, then the peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SHOWGRAD_CACHE_DIR"] = folder
        import showgrad as sg

        sg.kernel(sg.formula("x @ x", x="n n"))(np.eye(4))  # Compiles what all kernels share.
        (path := Path(folder, "net.py")).write_text(network(depth, skips))
        arrays, marks = [np.eye(4)] * (depth + 1), [time.process_time()]

        def mark(_: object) -> None:
            marks.append(time.process_time())

        mark(model := runpy.run_path(str(path))["net"])
        derivation = sg.differentiate(model)
        mark((derivation.steps, derivation.program))
        for backend in ("numpy", "compiled"):
            mark(sg.kernel(derivation, backend).value_and_grad(*arrays))
        for suffix in (".tex", ".pdf"):
            mark(sg.report(derivation, path.with_suffix(suffix), verdict=False))
    return [*np.diff(marks), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]


def main() -> None:
    print(f"| Layers | Skips | {' | '.join(STAGES)} | Peak MB |\n{'|---' * (len(STAGES) + 3)}|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for skips in (False, True):
            for depth in DEPTHS:
                *times, memory = pool.submit(measured, depth, skips).result()
                cells = " | ".join(f"{each:.2f}" for each in times)
                print(f"| {depth} | {'yes' if skips else 'no'} | {cells} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
