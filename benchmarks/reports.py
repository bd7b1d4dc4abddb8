"""Seconds to write a catalog model's report in each format, without verification.

Each time is that of a fresh process, so it includes imports and the derivation.

    python benchmarks/reports.py [MODEL]
"""

import subprocess
import sys
import time

PROGRAM = """
import sys
import showgrad as sg
from showgrad import reports
print(len(reports.render(sg.differentiate(sg.catalog[sys.argv[1]]), sys.argv[2])))
"""


def main(model: str = "lstm") -> None:
    for suffix in (".tex", ".pdf", ".html", ".md"):
        times = []
        for _ in range(3):
            start = time.perf_counter()
            size = int(subprocess.check_output([sys.executable, "-c", PROGRAM, model, suffix]))
            times.append(time.perf_counter() - start)
        print(f"{model}{suffix:6} {sorted(times)[1]:5.2f} s (median of 3)  {size / 1000:4.0f} kB")


if __name__ == "__main__":
    main(*sys.argv[1:])
