"""Evidence from PyTorch: one kernel in one dtype, called in every way on every sample."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from showgrad.numeric.eager import Array
from showgrad.numeric.kernel import TENSOR_BACKENDS, Kernel
from showgrad.numeric.oracle import Oracle
from showgrad.numeric.oracle.running import full_precision
from showgrad.numeric.singular import SingularError
from showgrad.numeric.verification.comparison import Quantity
from showgrad.numeric.verification.conditioning import invertible
from showgrad.numeric.verification.sampling import laid_out
from showgrad.numeric.verification.survey import Case, Survey
from showgrad.numeric.verification.verdict import Check, Mismatch

_FIRST_CALL = "value_and_vjp"
_REDRAWS = 5
"""How often a sample is replaced because rounding may have put an element on the other side of a kink."""
_APPEALS = {
    "pytorch": "PyTorch itself is off in {}",
    "rounding": "rounding explains a larger gap in {}",
    "overflow": "{} more set aside, where PyTorch overflows too",
    "kink": "{} more set aside, within rounding of a kink",
    "tails": "{} more set aside, where PyTorch loses a tail",
}
_SETTLED = 4
"""How many wrong results of one sample mpmath is asked about."""


class _Broken(Exception):
    """A kernel did something other than return wrong numbers."""


def _tensor(value: Array, layout: str, device: torch.device) -> torch.Tensor:
    view = laid_out(value, "transposed" if layout == "reversed" else layout)  # Torch has no negative strides.
    tensor = torch.from_numpy(view)
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device).copy_(tensor)


def _array(value: Any) -> Array:
    return np.array(value.detach().cpu().numpy() if torch.is_tensor(value) else value)


def _halved(gradients: dict[str, Any]) -> dict[str, Array]:
    """What gradients would have been, had the incoming one not been multiplied by -2."""
    return {name: (array := _array(each)) / array.dtype.type(-2) for name, each in gradients.items()}


@dataclass
class Trial:
    """Gathers one line of evidence. `oracle` stands in for the user's function, where it is given."""

    kernel: Kernel
    dtype: str
    device: torch.device
    oracle: Oracle | None = None
    judged: int = 0
    appeals: Counter[str] = field(default_factory=Counter)
    errors: dict[str, float] = field(default_factory=dict)
    mismatches: list[Mismatch] = field(default_factory=list)
    breakage: str = ""

    def _given(self, value: Array, layout: str) -> Any:
        value = np.asarray(value)
        value = value.astype(self.dtype) if value.dtype.kind == "f" else value
        return (
            _tensor(value, layout, self.device)
            if self.kernel.backend in TENSOR_BACKENDS
            else laid_out(value, layout)
        )

    def _calls(self, case: Case) -> Iterator[tuple[str, Any, Any]]:
        """The name, result and gradients of each call. None stands for what a call does not give."""
        kernel, point, layout = self.kernel, case.point, case.sample.layout
        inputs = {name: self._given(value, layout) for name, value in point.inputs.items()}
        seeds = [self._given(each, layout) for each in point.seeds]
        dy = tuple(seeds) if kernel.model.returns_tuple else seeds[0]
        yield (_FIRST_CALL, *(fused := kernel.value_and_vjp(dy, **inputs)))
        value, pullback = kernel.vjp(**inputs)
        yield "vjp", value, (gradients := pullback(dy))
        yield "a plain call", kernel(**inputs), None
        with suppress(SingularError):
            kernel.vjp(**{name: x if name in _indices(case) else x * 0 for name, x in inputs.items()})
        others = [self._given(-2 * each, layout) for each in point.seeds]  # This factor rounds nothing.
        other = tuple(others) if kernel.model.returns_tuple else others[0]
        yield "a pullback's second call", value, _halved(pullback(other))
        again, doubled = kernel.value_and_vjp(other, **inputs)
        yield "a repeated call", again, _halved(doubled)
        yield "earlier results, after later calls", value, gradients
        yield ("earlier results, after later calls", *fused)
        if kernel.derivation.scalar:
            value, gradients = kernel.value_and_grad(**inputs)
            yield "value_and_grad", value, {name: each * seeds[0].sum() for name, each in gradients.items()}
        before, after = (*point.inputs.values(), *point.seeds), (*inputs.values(), *seeds)
        if not all(np.array_equal(old, _array(new)) for old, new in zip(before, after, strict=True)):
            raise _Broken("it wrote to an input")

    def _results(self, case: Case) -> list[tuple[str, Quantity, Array]]:
        """Each distinct result of the calls."""
        found: list[tuple[str, Quantity, Array]] = []
        wanted, wrt = case.referee.quantities, self.kernel.derivation.wrt
        seen: dict[Quantity, Array] = {}
        for call, value, gradients in self._calls(case):
            if gradients is not None and set(gradients) != set(wrt):
                raise _Broken(f"{call} gave gradients for {sorted(gradients)}, not {sorted(wrt)}")
            values = list(value) if self.kernel.model.returns_tuple else [value]
            values += [] if gradients is None else [gradients[name] for name in wrt]
            for quantity, got in zip(wanted, map(_array, values), strict=gradients is not None):
                if (got.shape, got.dtype) != (shape := quantity.concrete(case.point.binding), self.dtype):
                    raise _Broken(
                        f"{call} gave {quantity.name} as {got.dtype} {got.shape}, not {self.dtype} {shape}"
                    )
                if quantity not in seen or not np.array_equal(got, seen[quantity], equal_nan=True):
                    seen.setdefault(quantity, got)
                    found.append((call, quantity, got))
        return found

    def run(self, case: Case, survey: Survey, redraws: int = _REDRAWS) -> None:
        """Add one sample's evidence. After a failure there is no need for more."""
        case = survey.rounded(case, self.dtype, self.oracle)
        referee = case.referee
        if self.mismatches or self.breakage or not referee.usable or not invertible(case.point, self.dtype):
            return
        try:
            with np.errstate(all="ignore"), full_precision(self.device):
                results = self._results(case)
        except Exception as error:  # Generated code is what is on trial, and may raise anything.
            cause = str(error) if isinstance(error, _Broken) else f"it raised {type(error).__name__}: {error}"
            self.breakage = f"on sample {case.sample.number} ({case.sample}), {cause}"
            return
        overflows = self.dtype == "float32" and not all(np.isfinite(got).all() for *_, got in results)
        if overflows and referee.overflows_float32():
            self.appeals["overflow"] += 1
            return
        judgements = [(call, each, referee.judge(each, got, self.dtype)) for call, each, got in results]
        wrong = {each: (call, found) for call, each, found in reversed(judgements) if found.mismatch}
        if wrong and survey.kinked and referee.near_kink(self.dtype):
            if case.sample.ties or (not redraws and self.dtype == "float32" and referee.pytorch_flips()):
                self.appeals["kink"] += 1
                return
            if redraws and (again := survey.found(case.point.binding, 1.0, case.sample.layout)):
                self.run(again, survey, redraws - 1)
                return
        worst = {each: found for each, (_, found) in wrong.items()}
        as_derived = all(found.as_derived for *_, found in judgements)
        if wrong and as_derived and case.stretched and referee.pytorch_lost_a_tail(worst, case.far):
            self.appeals["tails"] += 1
            return
        if wrong and case.sample.ties and referee.kinks_cancel(worst):
            self.appeals["pytorch"] += 1
            return
        self.judged += 1
        self.appeals.update({found.appeal for *_, found in judgements if found.appeal})
        for call, quantity, found in judgements:
            self.errors[quantity.name] = max(found.error, self.errors.get(quantity.name, 0.0))
            if found.mismatch and wrong[quantity][0] == call:
                opinion = referee.opinion(quantity, found.mismatch) if len(self.mismatches) < _SETTLED else ""
                remarks = (opinion, "" if call == _FIRST_CALL else f"first seen in {call}")
                self.mismatches.append(replace(found.mismatch, remark="; ".join(filter(None, remarks))))

    def check(self, subject: str) -> Check:
        if self.breakage or self.mismatches:
            names = [each.quantity for each in self.mismatches]
            finding = self.breakage or f"{', '.join(names)} {'are' if names[1:] else 'is'} wrong"
            return Check(
                "pytorch",
                subject,
                "failed",
                finding,
                self.kernel.backend,
                self.dtype,
                self.errors,
                (*self.mismatches,),
            )
        if not self.judged:
            finding = f"no sample has a finite reference in {self.dtype}"
            return Check("pytorch", subject, "inconclusive", finding, self.kernel.backend, self.dtype)
        finding = f"relative error {max(self.errors.values()):.1e} over {self.judged} samples"
        for cause, words in _APPEALS.items():
            finding += f"; {words.format(self.appeals[cause])}" if self.appeals[cause] else ""
        return Check("pytorch", subject, "passed", finding, self.kernel.backend, self.dtype, self.errors)


def _indices(case: Case) -> set[str]:
    return {name for name, value in case.point.inputs.items() if value.dtype.kind != "f"}
