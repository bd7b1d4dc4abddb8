"""Judging a result against PyTorch's, and settling the cases in which they differ.

A result within the tolerance of PyTorch's float64 result is right. Otherwise either may be at fault: PyTorch
loses tails such as 1 − tanh², and both hold nothing but rounding where a gradient cancels to zero. The
derivation is then interpreted in mpmath, and the result is accepted only if

- it is as near to that as rounding allows, and
- PyTorch is too, by a bound that the derivation alone cannot widen.

The second condition keeps a misread model from being its own witness.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from showgrad.derive.derivation import Derivation
from showgrad.numeric.eager import Array
from showgrad.numeric.oracle import Oracle
from showgrad.numeric.verification import branches
from showgrad.numeric.verification.arithmetic import Floats, Noisy
from showgrad.numeric.verification.comparison import Quantity, difference, quantities
from showgrad.numeric.verification.differences import PRECISE, Differences, affordable
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.precise import evaluated_mismatches
from showgrad.numeric.verification.verdict import Mismatch, Sample

Results = Mapping[Quantity, Array]

_MARGIN = 16
"""How many times the rounding error that trials showed is put down to rounding."""
_TRIALS = 4
_SENSITIVE = 1e-5
"""A result is sensitive to rounding if PyTorch's float32 and float64 differ by more than this."""


@dataclass(frozen=True)
class Judgement:
    """`error` is the largest relative error against PyTorch among the time steps that needed no appeal."""

    error: float
    appealed: bool = False
    mismatch: Mismatch | None = None


class Referee:
    """What is right at one point. `trusted` says that mpmath has confirmed the derivation at other points."""

    def __init__(
        self, derivation: Derivation, oracle: Oracle, point: Point, sample: Sample, trusted: bool
    ) -> None:
        self.derivation, self.oracle, self.point, self.sample = derivation, oracle, point, sample
        self.trusted = trusted
        self.quantities = quantities(derivation.model, derivation.wrt)
        self._noises: dict[str, Results] = {}

    def _autograd(self, dtype: str) -> Results:
        values, gradients = self.oracle(self.point.inputs, self.point.seeds, self.derivation.wrt, dtype)
        return dict(zip(self.quantities, (*values, *gradients.values()), strict=True))

    @cached_property
    def pytorch(self) -> Results:
        return self._autograd("float64")

    @cached_property
    def _pytorch32(self) -> Results:
        return self._autograd("float32")

    def finite(self, gradients: bool = True) -> bool:
        return all(
            np.isfinite(value).all() for each, value in self.pytorch.items() if gradients or not each.input
        )

    def overflows_float32(self) -> bool:
        """Whether PyTorch, too, loses to infinity in float32 what it holds in float64."""
        return any(
            (np.isfinite(value) > np.isfinite(self._pytorch32[each])).any()
            for each, value in self.pytorch.items()
        )

    @cached_property
    def usable(self) -> bool:
        """Whether there is a finite reference.

        Where PyTorch's value is finite and its gradient is not, as for `where(x > 0, sqrt(x), 0)`, finite
        differences at this very point can vouch for the derivation.
        """
        if self.finite():
            return True
        if not (self.trusted and self.finite(gradients=False) and affordable(self.point)):
            return False
        finite = all(np.isfinite(each).all() for each in self._derived.values())
        return finite and not evaluated_mismatches(self.derivation, self.point, self.sample.number)

    @cached_property
    def _derived(self) -> Results:
        """The derivation's results, in mpmath if the point is small enough."""
        numbers = PRECISE if affordable(self.point) else Floats()
        results = self.point.results(self.point.interpret(self.derivation.program, numbers))
        return dict(zip(self.quantities, results, strict=True))

    def _noisy(self, amplitude: float) -> Noisy:
        return Noisy(amplitude, np.random.default_rng(zlib.crc32(str(self.sample).encode())))

    def _noise(self, dtype: str) -> Results:
        """What rounding does to the derivation's results in this dtype."""
        if dtype not in self._noises:
            point, program = self.point, self.derivation.program
            clean, numbers = point.interpret(program, Floats()), self._noisy(float(np.finfo(dtype).eps))
            trials = [point.results(point.interpret(program, numbers, clean)) for _ in range(_TRIALS)]
            self._noises[dtype] = {}
            for each, exact, *noisy in zip(self.quantities, point.results(clean), *trials, strict=True):
                spread = np.nan_to_num(difference(np.array(noisy), exact), posinf=0).max(0)
                self._noises[dtype] |= {each: _MARGIN * each.size(spread)}  # type: ignore[operator]
        return self._noises[dtype]

    def _single_error(self, quantity: Quantity) -> tuple[Array, Array]:
        """PyTorch's own float32 error, absolute and relative. It shows how much rounding matters here."""
        expected = self.pytorch[quantity]
        error, size = quantity.size(difference(self._pytorch32[quantity], expected)), quantity.size(expected)
        with np.errstate(all="ignore"):
            return error, np.where(size > 0, error / size, np.inf)

    def judge(self, quantity: Quantity, got: Array, dtype: str) -> Judgement:
        expected = self.pytorch[quantity]
        gap, allowed = difference(got, expected), quantity.allowance(expected, dtype)
        if dtype == "float32" and (gap > allowed).any():
            own, relative = self._single_error(quantity)
            allowed = allowed + np.where(relative < 1e-3, 2 * own, 0)
        disputed = quantity.size(gap) > allowed
        with np.errstate(all="ignore"):
            normal = quantity.size(expected) * np.finfo(dtype).eps > np.finfo(dtype).tiny
        error = float(np.max(np.where(normal & ~disputed, quantity.errors(got, expected), 0)))
        if not disputed.any():
            return Judgement(error)
        ours, theirs = self._faults(quantity, got, dtype)
        wrong = (gap > allowed) & (quantity.size(ours | theirs) > 0)
        if not wrong.any():
            return Judgement(error, appealed=True)
        reference = np.where(np.isfinite(expected), expected, self._derived[quantity])
        if (ours & ~theirs).any() and not (wrong & theirs).any():
            reference = self._derived[quantity]
        mismatch = quantity.mismatch(got, reference, wrong, self.sample.number)
        return Judgement(mismatch.error, appealed=True, mismatch=mismatch)

    def _faults(self, quantity: Quantity, got: Array, dtype: str) -> tuple[Array, Array]:
        """Where the result, and where PyTorch, is further from the derivation than rounding explains."""
        expected, derived = self.pytorch[quantity], self._derived[quantity]
        own, relative = self._single_error(quantity)
        sensitive = ~(relative <= _SENSITIVE)
        # What a tail that was computed as a difference from 1 can have lost, in units of the dtype's epsilon.
        magnitudes = (
            np.abs(np.nan_to_num(each, posinf=0, neginf=0)).max() for each in (expected, *self.point.seeds)
        )
        tails = 1e3 * max(1.0, *magnitudes) * max(1.0, self.sample.scale) ** 2

        def rounding(dtype: str) -> Array:
            reach = tails * np.finfo(dtype).eps + (1e-3 * quantity.size(derived) if dtype == "float32" else 0)
            return quantity.allowance(derived, dtype) + np.fmin(
                self._noise(dtype)[quantity], np.where(sensitive, np.inf, reach)
            )

        lost = own * np.fmin(relative, 1) + (tails * np.finfo(np.float64).eps if self.trusted else 0)
        theirs = np.isfinite(expected) & (difference(expected, derived) > rounding("float64") + lost)
        return difference(got, derived) > rounding(dtype), theirs

    def near_kink(self, dtype: str) -> bool:
        """Whether rounding could send an element down another branch, where either gradient is right."""
        model, point = self.derivation.model, self.point
        probes = [each.taken for each in branches.branches(model)] + branches.selections(model)
        clean = branches.choices(point.interpret(model.program, Floats()), probes)
        numbers = self._noisy(_MARGIN * float(np.finfo(dtype).eps))
        trials = (
            branches.choices(point.interpret(model.program, numbers), probes) for _ in range(2 * _TRIALS)
        )
        return bool(probes) and any(not all(map(np.array_equal, clean, each)) for each in trials)

    @cached_property
    def _differences(self) -> Differences:
        return Differences(self.point)

    def true_value(self, quantity: Quantity, element: tuple[int, ...]) -> float | None:
        """One element from the forward equations alone, in mpmath. None at a kink or a large point."""
        if not affordable(self.point):
            return None
        if quantity.input is None:
            value = self._differences.forward.outputs()[self.quantities.index(quantity)]
            return float(value.reshape(quantity.concrete(self.point.binding))[element])
        left, right = (float(self._differences.partial(quantity.input, element, side)) for side in (-1, 1))
        return right if abs(left - right) <= 1e-15 * abs(right) + self._differences.noise else None

    def settled(self, quantity: Quantity, mismatch: Mismatch) -> tuple[Mismatch, bool]:
        """The mismatch with mpmath's opinion, and whether that is on the result's side."""
        if (truth := self.true_value(quantity, mismatch.element)) is None:
            return mismatch, False
        theirs = float(self.pytorch[quantity][mismatch.element])
        ours, others = difference(mismatch.got, truth), difference(theirs, truth)
        if ours < others / 100:
            remark = "with this result: the model was not read as PyTorch runs it"
        else:
            remark = "with PyTorch" if others < ours / 100 else f"with neither (PyTorch gives {theirs!r})"
        return replace(mismatch, remark=f"mpmath gives {truth!r}, and sides {remark}"), bool(
            ours < others / 100
        )
