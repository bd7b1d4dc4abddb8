"""Whether two arrays are the same but for rounding."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from showgrad.numeric.checking.truth import Sample
from showgrad.numeric.eager import Array
from showgrad.numeric.verification.comparison import TOLERANCES, Quantity, difference, finite

_TOLERANCES = {**TOLERANCES, "float64": 1e-9}
_COARSEST = {"float64": 1e-7, "float32": 1e-3}
"""Where rounding could hide a relative error of this size, agreement is no evidence."""
_MARGIN = 32


@dataclass(frozen=True)
class Comparison:
    """The outcome on one sample, with the worst element and its relative error."""

    outcome: Literal["agrees", "differs", "unclear"]
    error: float = 0.0
    element: tuple[int, ...] = ()
    got: float = 0.0
    expected: float = 0.0

    @property
    def differs(self) -> bool:
        return self.outcome == "differs"


def compare(
    got: Array, expected: Array, time: int | None, dtype: str, wobbles: Callable[[], Iterable[Array]]
) -> Comparison:
    """Errors are relative to the largest expected magnitude at each position of the axis `time`.

    `wobbles` gives changes that rounding alone made to these arrays. It is called only if they are needed.
    """
    quantity = Quantity("", (), time=None if time is None else time - expected.ndim)
    known = np.isfinite(expected)
    if not known.any():
        return Comparison("unclear")
    got, expected = np.where(known, got, 0), np.where(known, expected, 0)
    gap, size = difference(got, expected), quantity.size(expected)
    allowed = _TOLERANCES[dtype] * size + 1024 * np.finfo(dtype).tiny
    if (gap <= allowed).all():
        return Comparison("agrees", float(quantity.errors(got, expected).max()))
    noise = np.zeros_like(size)
    for each in wobbles():
        noise = np.maximum(noise, _MARGIN * quantity.size(finite(each)))
        if (gap > 1e5 * (allowed + noise)).any():
            break
    if (beyond := gap > allowed + noise).any():
        worst = quantity.mismatch(got, expected, beyond)
        return Comparison("differs", worst.error, worst.element, worst.got, worst.expected)
    vanishes = (size <= noise) & (gap <= _COARSEST[dtype] / 10)
    clear = (gap <= allowed) | (gap <= _COARSEST[dtype] * size) | vanishes
    return Comparison("agrees" if clear.all() else "unclear")


def trial(
    samples: Iterable[Sample], outcome: Callable[[Sample], Comparison | None]
) -> tuple[list[Comparison], list[tuple[Sample, Comparison]]]:
    """The outcomes, and the failures among them. After a failure, a few short samples are enough."""
    tried: list[Comparison] = []
    failures: list[tuple[Sample, Comparison]] = []
    for sample in samples:
        if (not failures or (len(failures) < 4 and sample.steps < 5)) and (found := outcome(sample)):
            tried.append(found)
            if found.differs:
                failures.append((sample, found))
    return tried, failures


def convincing(comparisons: list[Comparison]) -> bool:
    """Whether enough samples agree, given that none differs."""
    return 2 * sum(each.outcome == "agrees" for each in comparisons) > len(comparisons)
