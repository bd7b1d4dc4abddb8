"""benchmarks/gpu.py, tried on the CPU with only the packages that it says it needs."""

import json
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[4] / "benchmarks"
ABSENT = "hypothesis lark latexify llvmlite matplotlib numba platformdirs pypandoc rich typer typst"
START = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT!r}.split()))
sys.path.insert(0, {str(BENCHMARKS)!r})
runpy.run_path({str(BENCHMARKS / "gpu.py")!r}, run_name="__main__")
"""


def test_it_times_what_agrees_with_autograd(tmp_path):
    out = tmp_path / "gpu.json"
    options = ["--device", "cpu", "--models", "--rows", "cross_entropy 256", "-o", out]
    options += ["--without", "compile", "JAX"]
    subprocess.run([sys.executable, "-c", START, *options], check=True, cwd=tmp_path)
    (seconds,) = json.loads(out.read_text())["seconds"].values()
    assert {"showgrad, torch", "eager"} <= seconds.keys()
    assert all(each > 0 for each in seconds.values())
