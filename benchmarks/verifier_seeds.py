"""Count false alarms: verify the catalog's sound kernels under many seeds, and time a verdict.

python benchmarks/verifier_seeds.py [--seeds N] [MODEL...]
"""

import argparse
import statistics
import sys
import time

import showgrad as sg


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(sg.catalog))
    parser.add_argument("--seeds", type=int, default=100)
    asked = parser.parse_args()
    alarms = 0
    print(f"{'':24} {'passed':>7} {'median s':>9}")
    for name in asked.models:
        derivation, passed, times = sg.differentiate(sg.catalog[name]), 0, []
        for seed in range(asked.seeds):
            start = time.perf_counter()
            verdict = sg.verify(derivation, seed=seed)
            times.append(time.perf_counter() - start)
            passed += verdict.ok
            if not verdict.ok:
                print(verdict)
        alarms += asked.seeds - passed
        print(f"{name:24} {passed:7} {statistics.median(times):9.2f}", flush=True)
    return int(alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
