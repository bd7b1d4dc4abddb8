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
from typing import Literal

import numpy as np

from showgrad.derive.derivation import Derivation
from showgrad.numeric.eager import Array
from showgrad.numeric.oracle import Oracle
from showgrad.numeric.verification import branches, conditioning
from showgrad.numeric.verification.arithmetic import Floats, Noisy, NoisyUnlessExact
from showgrad.numeric.verification.comparison import Quantity, difference, finite, quantities
from showgrad.numeric.verification.differences import PRECISE, Differences, affordable
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.precise import vouches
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
    appeal: Literal["pytorch", "rounding"] | None = None
    """What was found to cause a gap beyond the tolerance: PyTorch's error, or rounding on both sides."""
    mismatch: Mismatch | None = None
    as_derived: bool = True
    """Whether the result is at least what the derivation says."""


class Referee:
    """What is right at one point. `trusted` says that mpmath has confirmed the derivation at other points."""

    def __init__(
        self, derivation: Derivation, oracle: Oracle, point: Point, sample: Sample, trusted: bool
    ) -> None:
        self.derivation, self.oracle, self.point, self.sample = derivation, oracle, point, sample
        self.trusted, self.affordable = trusted, affordable(point.model, point.binding)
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

    def is_finite(self, gradients: bool = True) -> bool:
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
        if not conditioning.invertible(self.point):
            return False
        if self.is_finite():
            return True
        if not (self.trusted and self.is_finite(gradients=False) and self.affordable):
            return False
        defined = all(np.isfinite(each).all() for each in self._derived.values())
        return defined and vouches(self.derivation, self.point, self.sample.number)

    @cached_property
    def _derived(self) -> Results:
        """The derivation's results, in mpmath if the point is small enough."""
        numbers = PRECISE if self.affordable else Floats()
        results = self.point.results(self.point.interpret(self.derivation.program, numbers))
        return dict(zip(self.quantities, results, strict=True))

    def _noisy(self, amplitude: float, kind: type[Noisy] = Noisy) -> Noisy:
        return kind(amplitude, np.random.default_rng(zlib.crc32(str(self.sample).encode())))

    def _noise(self, dtype: str) -> Results:
        """What rounding does to the derivation's results in this dtype."""
        if dtype not in self._noises:
            point, program = self.point, self.derivation.program
            clean, numbers = point.interpret(program, Floats()), self._noisy(float(np.finfo(dtype).eps))
            trials = [point.results(point.interpret(program, numbers, clean)) for _ in range(_TRIALS)]
            self._noises[dtype] = {
                each: _MARGIN * each.size(finite(difference(np.array(noisy), exact)).max(0))
                for each, exact, *noisy in zip(self.quantities, point.results(clean), *trials, strict=True)
            }
        return self._noises[dtype]

    def _single_error(self, quantity: Quantity) -> tuple[Array, Array]:
        """PyTorch's own float32 error, absolute and relative. It shows how much rounding matters here."""
        expected = self.pytorch[quantity]
        gap = np.where(np.isfinite(expected), difference(self._pytorch32[quantity], expected), 0)
        error, size = quantity.size(gap), quantity.size(finite(expected))
        with np.errstate(all="ignore"):
            return error, np.where(size > 0, error / size, np.inf)

    def judge(self, quantity: Quantity, got: Array, dtype: str) -> Judgement:
        expected = self.pytorch[quantity]
        gap, allowed = difference(got, expected), quantity.allowance(expected, dtype)
        if dtype == "float32" and (gap > allowed).any():
            own, relative = self._single_error(quantity)
            allowed = allowed + np.where(relative < 1e-3, 2 * own, 0)
        disputed = quantity.size(gap) > allowed
        normal = quantity.size(finite(expected)) > float(np.finfo(dtype).tiny / np.finfo(dtype).eps)
        error = float(np.max(np.where(normal & ~disputed, quantity.errors(got, expected), 0)))
        if not disputed.any():
            return Judgement(error)
        derived = self._derived[quantity]
        distance = difference(got, derived)
        close = distance <= quantity.allowance(derived, dtype)
        ours = ~close if close.all() else distance > self._rounding(quantity, dtype)
        theirs = self._pytorch_is_elsewhere(quantity)
        wrong = (gap > allowed) & (quantity.size(ours | theirs) > 0)
        if not wrong.any():
            return Judgement(error, "pytorch" if (close | ~disputed).all() else "rounding")
        mismatch = quantity.mismatch(got, np.where(np.isfinite(expected), expected, derived), wrong)
        return Judgement(mismatch.error, None, replace(mismatch, sample=self.sample.number), not ours.any())

    def _tails(self, quantity: Quantity, dtype: str) -> float:
        """What a tail can have lost, if it was computed as a difference from 1."""
        largest = max(np.abs(finite(each)).max() for each in (1.0, self.pytorch[quantity], *self.point.seeds))
        return float(1e3 * largest * max(1.0, self.sample.scale) ** 2 * float(np.finfo(dtype).eps))

    def _rounding(self, quantity: Quantity, dtype: str) -> Array:
        """How far from the derivation's result rounding explains.

        Where PyTorch computes a result well, a derivation that is more sensitive to rounding is no excuse.
        """
        derived = self._derived[quantity]
        reach = self._tails(quantity, dtype) + 1e-3 * quantity.size(finite(derived)) * (dtype == "float32")
        reach = np.where(self._single_error(quantity)[1] > _SENSITIVE, np.inf, reach)
        return quantity.allowance(derived, dtype) + np.minimum(self._noise(dtype)[quantity], reach)

    def _pytorch_is_elsewhere(self, quantity: Quantity) -> Array:
        """Where PyTorch is further from the derivation than its own shortcomings explain."""
        expected, derived = self.pytorch[quantity], self._derived[quantity]
        own, relative = self._single_error(quantity)
        lost = own * np.minimum(relative, 1)
        if self.trusted:
            lost = lost + self._tails(quantity, "float64")
            if quantity.input:  # A few of its backward passes hold float32 constants, as hardsigmoid's does.
                lost = lost + own + float(np.finfo(np.float32).eps) * quantity.size(finite(expected))
        gap = np.where(np.isfinite(expected), difference(expected, derived), 0)
        beyond = gap > quantity.allowance(derived, "float64") + lost
        return gap > self._rounding(quantity, "float64") + lost if beyond.any() else beyond

    def near_kink(self, dtype: str) -> bool:
        """Whether rounding could send an element down another branch, where either gradient is right."""
        model, point = self.derivation.model, self.point
        probes = [each.taken for each in branches.branches(model)] + branches.selections(model)
        clean = branches.choices(point.interpret(model.program, Floats()), probes)
        numbers = self._noisy(_MARGIN * float(np.finfo(dtype).eps), NoisyUnlessExact)
        trials = (
            branches.choices(point.interpret(model.program, numbers), probes) for _ in range(2 * _TRIALS)
        )
        return bool(probes) and any(not all(map(np.array_equal, clean, each)) for each in trials)

    @cached_property
    def _differences(self) -> Differences:
        return Differences(self.point)

    def true_value(self, quantity: Quantity, element: tuple[int, ...]) -> float | None:
        """One element from the forward equations alone, in mpmath. None at a kink or a large point."""
        if not self.affordable:
            return None
        if quantity.input is None:
            value = self._differences.forward.outputs()[self.quantities.index(quantity)]
            return float(value.reshape(quantity.concrete(self.point.binding))[element])
        left, right = (float(self._differences.partial(quantity.input, element, side)) for side in (-1, 1))
        return right if abs(left - right) <= 1e-15 * abs(right) + self._differences.noise else None

    def opinion(self, quantity: Quantity, mismatch: Mismatch) -> str:
        """Which side mpmath takes, where it can say."""
        if (truth := self.true_value(quantity, mismatch.element)) is None:
            return ""
        theirs = float(self.pytorch[quantity][mismatch.element])
        ours, others = difference(mismatch.got, truth), difference(theirs, truth)
        if ours < others / 100:
            side = "this result: the model was not read as PyTorch runs it"
        else:
            side = "PyTorch" if others < ours / 100 else f"neither (PyTorch gives {theirs!r})"
        return f"mpmath gives {truth!r}, and sides with {side}"

    def kinks_cancel(self, wrong: Mapping[Quantity, Judgement]) -> bool:
        """Whether PyTorch is what is off, at a point on kinks.

        Its rule for each kink gives the wrong derivative where several add up to a smooth function.
        """
        if not all(each.as_derived and quantity.input for quantity, each in wrong.items()):
            return False
        mismatches = [(quantity, each.mismatch) for quantity, each in wrong.items() if each.mismatch]
        return not self.affordable or any(
            (truth := self.true_value(quantity, each.element)) is not None
            and abs(each.got - truth) < abs(each.expected - truth) / 100
            for quantity, each in mismatches
        )

    def _is_fragile(self) -> bool:
        """Whether rounding alone spoils the function's value as it is written, as in log(1 - σ(40))."""
        program, numbers = self.derivation.model.program, self._noisy(float(np.finfo(np.float64).eps))
        trials = (self.point.results(self.point.interpret(program, numbers)) for _ in range(_TRIALS))
        return any(
            (difference(got, self._derived[each]) > _SENSITIVE * each.size(self._derived[each])).any()
            for results in trials
            for each, got in zip(self.quantities, results, strict=False)
        )

    def pytorch_lost_a_tail(self, wrong: Mapping[Quantity, Judgement], far: bool) -> bool:
        """Whether results that are as derived differ from PyTorch's only because the inputs are large.

        mpmath must side with each, and a value must be one that PyTorch cannot compute. In a sample that is
        `far` out even mpmath may run out of digits, so there it must only not side with PyTorch.
        """
        if not (self.trusted or far):
            return False
        for quantity, found in wrong.items():
            assert found.mismatch
            truth = self.true_value(quantity, found.mismatch.element)
            truth = np.nan if truth is None else truth
            ours, theirs = (abs(each - truth) for each in (found.mismatch.got, found.mismatch.expected))
            if theirs < ours / 100 or not (far or ours < theirs / 100):
                return False
        return far or all(each.input for each in wrong) or self._is_fragile()

    def pytorch_flips(self) -> bool:
        """Whether PyTorch's own float32 results would fail here, as they do when elements cross a kink."""
        return any(self.judge(each, got, "float32").mismatch for each, got in self._pytorch32.items())
