"""Judging a backward pass that is written as code."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.derive.nodes import Var
from showgrad.derive.signature import nearest
from showgrad.derive.sweep import gradient_of
from showgrad.numeric.checking.agreement import Comparison, compare, convincing, trial
from showgrad.numeric.checking.calling import Answer, Caller
from showgrad.numeric.checking.diagnosis import Diagnoser, Suspect
from showgrad.numeric.checking.names import Names
from showgrad.numeric.checking.result import Counterexample, Diagnosis, Finding, Result, Status
from showgrad.numeric.checking.samples import Samples, counterexample, shown_sizes
from showgrad.numeric.checking.truth import Sample, Truth
from showgrad.numeric.checking.writing import Unwritable, Writer
from showgrad.numeric.eager import Array


def dtype_name(dtype: Any) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in ("float32", "float64"):
        raise InputError(f"dtype must be float32 or float64, not {dtype!r}")
    return name


def _calibrated(caller: Caller, sample: Sample, dtype: str | None) -> tuple[Caller, str]:
    """The way of calling that the code accepts, and the precision that it works in."""
    masks = any("mask" in spec.properties for spec in caller.model.specs.values())
    dtypes = [dtype] if dtype else ["float64", "float32"]
    ways = [replace(caller, dtype=each, booleans=flag) for each in dtypes for flag in {False, masks}]
    answers = ((way, way(sample.point)) for way in ways)
    caller, answer = next(((way, found) for way, found in answers if not found.failure), (ways[0], None))
    if dtype or answer is None or caller.dtype == "float32":
        return caller, caller.dtype
    given = ((name, each) for name, each in answer.gradients.items() if each is not None)
    arrays = {name: each for name, each in given if each.dtype.kind == "f" and each.any()}
    narrow = all(np.array_equal(each, each.astype(np.float32)) for each in arrays.values())
    again = caller(sample.point.rounded("float32")).gradients  # Code that rounds its inputs cannot tell.
    blind = all(np.array_equal(each, again.get(name, ())) for name, each in arrays.items())
    return caller, "float32" if arrays and (narrow or blind) else "float64"


class CodeJudge:
    """Compares what the code gives with the truth, on any sample."""

    def __init__(self, caller: Caller, samples: Samples) -> None:
        self.caller, self.samples, self.truth = caller, samples, samples.truth
        self._answers: dict[Sample, Answer] = {}

    def answer(self, sample: Sample) -> Answer:
        if sample not in self._answers:
            self._answers[sample] = self.caller(sample.point)
        return self._answers[sample]

    def raw(self, var: Var, sample: Sample) -> Array | None:
        answer, outputs = self.answer(sample), self.truth.forward.outputs
        if var in outputs:
            return None if answer.outputs is None else answer.outputs[outputs.index(var)]
        return answer.gradients.get(var.name)

    def got(self, var: Var, sample: Sample) -> Array | None:
        """The code's value in the truth's layout, if it is real and has the right shape."""
        found = self.raw(var, sample)
        if (
            found is None
            or found.dtype.kind not in "fiub"
            or found.shape != sample.point.binding.shape(var.shape)
        ):
            return None
        return found.astype(np.float64).reshape(sample.true[var].shape)

    def compare(self, var: Var, sample: Sample) -> Comparison | None:
        if (got := self.got(var, sample)) is None:
            return None
        raw, true = self.raw(var, sample), sample.true[var]
        dtype = "float32" if raw is not None and raw.dtype == np.float32 else self.samples.dtype
        return compare(
            got, true, self.truth.time_of(var), dtype, lambda: (x[var] - true for x in sample.noisy(dtype))
        )

    def _differs(self, var: Var, sample: Sample | None) -> bool:
        return bool(sample and (found := self.compare(var, sample)) and found.differs)

    @cached_property
    def writer(self) -> Writer:
        return Writer(Names(self.truth))

    @cached_property
    def diagnoser(self) -> Diagnoser:
        return Diagnoser(self.samples, self.writer)

    def finding(self, name: str, var: Var, samples: Sequence[Sample]) -> Finding:
        """The verdict on one gradient or output, from the samples on which the code ran."""
        for sample in samples:
            if self.got(var, sample) is None:
                return self._misshapen(name, var, sample)
        tried, failures = trial(samples, lambda each: self.compare(var, each))
        if not failures:
            if not convincing(tried):
                return Finding(name, "not judged", reason="rounding hides whether it is right")
            if self.samples.unvisited:
                return Finding(name, "not judged", reason=f"it agreed, but {self.samples.unvisited[0]}")
            return Finding(name, "right", error=max(each.error for each in tried))
        failing, error = [sample for sample, _ in failures], failures[0][1].error
        shortest = self._shortest(var, failing)
        finite = [each for each in failing if np.isfinite(np.asarray(self.got(var, each))).all()]
        return Finding(
            name,
            "wrong",
            reason=f"the relative error is {error:.2g}" if finite else "it is not finite",
            diagnosis=self.diagnoser.diagnose(Suspect(var, lambda each: self.got(var, each), finite)),
            correction=self._correction(var),
            counterexample=self._counterexample(var, failing, shortest),
            error=error,
            shortest_T=shortest,
        )

    def _misshapen(self, name: str, var: Var, sample: Sample) -> Finding:
        found, shape = self.raw(var, sample), sample.point.binding.shape(var.shape)
        if found is None:
            strays = [str(key) for key in self.answer(sample).gradients if key not in self.truth.model.specs]
            misnamed = nearest(name, strays) or nearest(f"d{name}", strays)
            reason = "it is missing; the keys must be the inputs' names" if misnamed else "it is missing"
            return Finding(name, "wrong", reason=reason)
        if found.dtype.kind not in "fiub":
            return Finding(
                name, "wrong", reason=f"it is not an array of real numbers: its dtype is {found.dtype}"
            )
        sizes = ", ".join(f"{each} = {size}" for each, size in shown_sizes(sample).items())
        reason = f"its shape is {found.shape}, not {shape}" + f", with {sizes}" * bool(sizes)
        diagnosis = _reshaping(found, sample.true[var].reshape(shape))
        return Finding(name, "wrong", reason=reason, diagnosis=diagnosis, correction=self._correction(var))

    def _shortest(self, var: Var, failing: Sequence[Sample]) -> int | None:
        """The fewest steps at which it goes wrong, on the premise that it then stays wrong."""
        if not self.truth.lengths or self.samples.time <= self.samples.fixed.keys():
            return None
        low, high = 0, min(max(each.sizes[name] for name in self.samples.time) for each in failing)
        while high - low > 1:
            middle = low + 1 if low < 4 else (low + high) // 2
            if self._differs(var, self.samples.of_length(middle)):
                high = middle
            else:
                low = middle
        return high

    def _correction(self, var: Var) -> str | None:
        with contextlib.suppress(Unwritable):
            step = self.truth.steps.get(var)
            text = self.writer.text((step and step.simplified) or self.truth.textbook.definitions[var])
            return f"{self.writer.label(var)} = {text}" if len(text) < 400 else None
        return None

    def _counterexample(
        self, var: Var, failing: Sequence[Sample], steps: int | None
    ) -> Counterexample | None:
        small = (each for each in self.samples.small(steps) if self._differs(var, each))
        sample = next(small, min(failing, key=lambda each: each.elements))
        worst = self.compare(var, sample)
        assert worst is not None
        flat = np.ravel_multi_index(worst.element, sample.true[var].shape) if worst.element else 0
        element = [int(each) for each in np.unravel_index(flat, sample.point.binding.shape(var.shape))]
        name = f"d{var.name}" if var.of else var.name
        return counterexample(sample, name + f"{element}" * bool(element), worst.got, worst.expected)


def _reshaping(found: Array, true: Array) -> Diagnosis | None:
    """How a misshapen array holds the right numbers."""

    def is_true(changed: Array) -> bool:
        return changed.shape == true.shape and np.allclose(changed, true, 0, 1e-5 * np.abs(true).max())

    if found.size == true.size and is_true(found.reshape(true.shape)):
        return Diagnosis("shape", f"the numbers are right, but the shape must be {true.shape}")
    if found.ndim > 1 and is_true(np.swapaxes(found, -1, -2)):
        return Diagnosis("transpose", "it is the transpose of the right value")
    if found.size % true.size == 0 and is_true(found.reshape(-1, *true.shape).sum(0)):
        return Diagnosis("shape", "it is not summed over the axes along which the input is broadcast")
    return None


def _after_failure(findings: list[Finding], failure: str) -> list[Finding]:
    """Code that raised has no right gradient. All are wrong, unless other samples single some out."""
    status: Status = "not judged" if any(each.status == "wrong" for each in findings) else "wrong"
    reason = f"the code raised {failure.partition(' ')[0].rstrip(':')}"
    return [x if x.status == "wrong" else Finding(x.subject, status, reason=reason) for x in findings]


def check_code(
    model: Model, backward: Any, wrt: Sequence[str], sizes: Mapping[str, int] | None, seed: int, dtype: Any
) -> Result:
    if not wrt:
        raise InputError(f"{model.name} has no input with a gradient to check")
    truth = Truth(model, unit=False)
    samples = Samples(truth, sizes, seed, wide=True)
    caller, precision = _calibrated(Caller.of(model, backward), samples.first, dtype and dtype_name(dtype))
    remarks = []
    if precision == "float32":
        samples = Samples(truth, sizes, seed, precision, wide=True)
        remarks.append("The code works in float32, and was judged by float32's rounding.")
    judge = CodeJudge(caller, samples)
    failure = next(filter(None, (judge.answer(each).failure for each in samples.ordinary)), "")
    tried = samples.ordinary + (samples.square() if failure else [])
    ran = [each for each in tried if not judge.answer(each).failure]
    subjects = {each.name: gradient_of(each) for each in truth.forward.inputs if each.name in wrt}
    if ran and judge.answer(ran[0]).outputs is not None:
        subjects |= {f"forward result {each.name}": each for each in truth.forward.outputs}
    findings = [judge.finding(name, var, ran) for name, var in subjects.items()]
    findings = [each for each in findings if each.subject in wrt or each.status == "wrong"]
    if failure:
        findings = _after_failure(findings, failure)
        remarks.append(f"The code raised {failure}")
    unchecked = [each.subject for each in findings if each.status == "not judged"]
    return Result(model.name, "code", tuple(findings), unchecked, tuple(remarks), precision, seed)
