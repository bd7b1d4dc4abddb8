"""Times showgrad's kernels beside PyTorch and JAX, forward and backward, and draws the chart.

    python benchmarks/kernels.py [-o FOLDER] [--rows TEXT...] [--contenders NAME...] [--rounds N]

It needs jax and matplotlib, and a C++ compiler for torch.compile. Each contender runs in its own process,
in turn, and its results are checked against autograd in float64 before it is timed.
"""

import argparse
import ctypes
import json
import math
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from kernels_contenders import CONTENDERS, shortest
from kernels_rows import ROWS, problem
from llvmlite import ir

from showgrad.numeric.backends.compiled import machine
from showgrad.numeric.backends.compiled.emitter import TYPES, WORD, Emitter, lanes, module_text, word

PEERS = [name for name in CONTENDERS if not name.startswith(("showgrad", "packed"))]
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
"""Without these, glibc gives large arrays fresh pages on each call, and the faults hide the arithmetic."""


def measured(rows, contenders, rounds):
    """For each row, each contender's best time in seconds."""
    times = {row.name: {} for row in rows}
    with tempfile.TemporaryDirectory() as folder:
        for row in rows:
            Path(folder, row.name).write_bytes(pickle.dumps(problem(row)))
        for contender in contenders * rounds:
            print(f"timing {contender}", file=sys.stderr)
            command = [
                sys.executable,
                Path(__file__).with_name("kernels_contenders.py"),
                contender,
                folder,
                *times,
            ]
            output = subprocess.run(
                command, env=os.environ | KEEP_PAGES, stdout=subprocess.PIPE, check=True
            ).stdout
            for name, seconds in json.loads(output).items():
                if seconds is not None:
                    times[name][contender] = min(seconds, times[name].get(contender, math.inf))
    return times


def peak_rate():
    """The float32 operations a second of all cores, from multiply-adds that stay in registers."""
    module, rounds, chains, width = ir.Module(), 1_000_000, 12, lanes("float32")
    code, vector = Emitter(module, machine.ENTRY, [WORD]), ir.VectorType(TYPES["float32"], width)
    memory = code.address(code.arguments[0])
    places = [code.moved(memory, 4 * width * each) for each in range(chains + 1)]
    factor, *sums = (code.read(each, vector) for each in places)

    def step(_, *sums):
        return [code.intrinsic("fmuladd", factor, factor, each) for each in sums]

    for place, total in zip(places[1:], code.repeat(word(0), word(rounds), 1, step, sums)[1:], strict=True):
        code.write(place, total)
    code.ret_void()
    text, numbers = module_text(module), np.linspace(0.1, 0.9, width * len(places), dtype=np.float32)
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(machine.address(text, lambda: text))
    seconds = min(shortest(lambda: loop(numbers.ctypes.data)) for _ in range(4))
    return 2 * rounds * chains * width / seconds * len(os.sched_getaffinity(0))


def floor(row, rate):
    """The time for a recurrence's products alone. One row of a batch has one core."""
    cores = len(os.sched_getaffinity(0)) if row.sizes.get("B") == 1 else 1
    return row.operations and row.operations / rate * cores * np.dtype(row.dtype).itemsize / 4


def speedup(times):
    best = min((times[name] for name in PEERS if name in times), default=math.nan)
    return best / times.get("showgrad", math.nan)


def milliseconds(seconds):
    return np.format_float_positional(1e3 * seconds, 3, unique=False, fractional=False).rstrip(".")


def table(rows, times, contenders, rate):
    lines = [
        ["Work", *contenders, "Speed-up", "Target", "Over floor"],
        ["---", *["--:"] * (len(contenders) + 3)],
    ]
    for row in rows:
        own, least = times[row.name], floor(row, rate)
        cells = [milliseconds(own[name]) if name in own else "" for name in contenders]
        ratio = f"**{speedup(own):.2f}×**" if speedup(own) >= row.target else f"{speedup(own):.2f}× (miss)"
        over = f"{own['showgrad'] / least:.2f}×" if least and "showgrad" in own else ""
        lines.append([row.name, *cells, ratio, f"{row.target:g}×", over])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(rows, times, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.24 * len(rows) + 1), layout="constrained")
    axes, names, ratios = (
        figure.subplots(),
        [row.name for row in rows],
        [speedup(times[row.name]) for row in rows],
    )
    colours = [
        "#2a6f97" if ratio >= row.target else "#d98e32" for row, ratio in zip(rows, ratios, strict=True)
    ]
    axes.bar_label(axes.barh(names, ratios, color=colours), fmt="%.1f×", padding=3, fontsize=8)
    axes.plot([row.target for row in rows], names, "k|", label="target")
    axes.set(xlabel="times as fast as the best of PyTorch and JAX", ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("out"), help="where the chart and the times go"
    )
    parser.add_argument("--rows", nargs="+", default=[""], help="only rows whose names hold one of these")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rows = [row for row in ROWS if any(text in row.name for text in options.rows)]
    times, rate = measured(rows, options.contenders, options.rounds), peak_rate()
    print(table(rows, times, options.contenders, rate))
    print(f"\nTimes are in milliseconds. The floor is the products at {rate / 1e9:.0f} GFLOP/s in float32.")
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "kernels.json").write_text(json.dumps({"seconds": times, "rate": rate}, indent=1))
    chart(rows, times, options.out / "kernels.png")


if __name__ == "__main__":
    main()
