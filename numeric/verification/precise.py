"""Evidence from mpmath: the backward equations against finite differences of the forward ones."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from showgrad.derive.derivation import Derivation
from showgrad.derive.nodes import Pointwise, walk
from showgrad.derive.program import Program
from showgrad.derive.scalars import by_value
from showgrad.derive.steps import Step
from showgrad.numeric.eager import Array
from showgrad.numeric.oracle import Oracle
from showgrad.numeric.verification.arithmetic import Floats
from showgrad.numeric.verification.comparison import Quantity, finite, quantities
from showgrad.numeric.verification.differences import DIGITS, PRECISE, Differences
from showgrad.numeric.verification.interpreter import Interpreter
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.verdict import Check, Mismatch

PRINTED, EVALUATED = "equations as printed", "equations as evaluated"
_FLOAT_DIGITS = 6
"""The form to read is not written to be stable, and PyTorch has float32 constants in a few places."""


def digits_of(program: Program) -> int:
    """How many digits can agree. SymPy rounds when it multiplies out constants that are floats."""
    roots = (each.value for each in program.equations)
    rounded = any(
        by_value(each.expr).has(sympy.Float) for each in walk(*roots) if isinstance(each, Pointwise)
    )
    return 13 if rounded else DIGITS


def _finite(values: Array) -> list[Any]:
    return [abs(x) for x in np.ravel(values) if PRECISE.context.isfinite(x)]


def unequal(name: str, got: Array, expected: Array, digits: int, floor: float = 0) -> list[Mismatch]:
    """The worst element, if two arrays differ in the first `digits` digits, and by more than `floor`."""
    with np.errstate(all="ignore"):
        gap = np.abs(np.asarray(got - expected).astype(np.float64))
        got, expected = (np.asarray(each).astype(np.float64) for each in (got, expected))
        alike = (np.isinf(got) & (got == expected)) | (np.isnan(got) & np.isnan(expected))
        gap = np.where(alike, 0, np.where(np.isnan(gap), np.inf, gap))
        size = np.abs(finite(expected)).max()
        element = tuple(map(int, np.unravel_index(gap.argmax(), gap.shape)))
        if gap[element] <= size / 10.0**digits + max(floor, 10.0 ** (-2 * digits)):
            return []
        return [
            Mismatch(name, element, float(got[element]), float(expected[element]), float(gap[element] / size))
        ]


class _Trial:
    """One program at one point."""

    def __init__(self, derivation: Derivation, program: Program, point: Point, sample: int) -> None:
        self.point, self.sample, self.digits = point, sample, digits_of(program)
        self.differences = Differences(point)
        self.interpreter = point.interpret(program, PRECISE)
        self.results = {
            quantity: value.reshape(quantity.concrete(point.binding))
            for quantity, value in zip(
                quantities(point.model, derivation.wrt), self.interpreter.outputs(), strict=True
            )
        }

    def _slope(self, direction: Mapping[Quantity, Array], side: int = 1) -> Any:
        return self.differences.along({str(each.input): v for each, v in direction.items()}, side)

    def _agrees(self, direction: Mapping[Quantity, Array]) -> bool:
        terms = [x for each, v in direction.items() for x in np.ravel(self.results[each] * PRECISE.array(v))]
        floor = self.differences.noise * 10**DIGITS
        gap = abs(PRECISE.context.fsum(terms) - self._slope(direction))
        return bool(gap <= (sum(_finite(np.array(terms))) + floor) / 10**self.digits)

    @property
    def defined(self) -> bool:
        return not any(PRECISE.context.isnan(x) for each in self.results.values() for x in each.flat)

    def mismatches(self) -> list[Mismatch] | None:
        """What is wrong at this point. None if it lies on a kink, where there is no derivative to check."""
        values = zip(self.results.items(), self.differences.forward.outputs(), strict=False)
        found = [
            replace(mismatch, sample=self.sample)
            for (quantity, got), expected in values
            for mismatch in unequal(quantity.name, got, expected.reshape(got.shape), self.digits)
        ]
        rng = np.random.default_rng(self.sample)
        direction = {each: rng.standard_normal(got.shape) for each, got in self.results.items() if each.input}
        if found or self._agrees(direction):
            return found
        left, right = self._slope(direction, -1), self._slope(direction)
        smooth = abs(left - right) <= abs(right) / 10**DIGITS + self.differences.noise
        return [self._located(direction)] if smooth else None

    def _located(self, direction: Mapping[Quantity, Array]) -> Mismatch:
        """Halve a direction in which the derivative is wrong, down to one element."""
        suspects = [(each, index) for each, v in direction.items() for index in np.ndindex(v.shape)]
        undefined = [
            (a, index) for a, index in suspects if not PRECISE.context.isfinite(self.results[a][index])
        ]
        suspects = undefined[:1] or suspects
        while len(suspects) > 1:
            half = suspects[: len(suspects) // 2]
            part = {each: np.zeros_like(v) for each, v in direction.items()}
            for each, index in half:
                part[each][index] = direction[each][index]
            suspects = suspects[len(half) :] if self._agrees(part) else half
        quantity, element = suspects[0]
        got, expected = (
            self.results[quantity][element],
            self.differences.partial(str(quantity.input), element),
        )
        error = float(abs(got - expected) / abs(expected)) if expected else np.inf
        return Mismatch(quantity.name, element, float(got), float(expected), error, self.sample)


def step_name(step: Step) -> str:
    """What a backward equation defines, such as `dh`."""
    of = step.target.of or step.target
    return f"d{of.name}" + (" before its activation" if of.role == "preactivation" else "")


def _assumed(point: Point) -> Point:
    """The point with each simplex summing to 1 in all digits, and not only in a float's."""
    inputs = dict(point.inputs)
    for name, spec in point.model.specs.items():
        if "simplex" in spec.properties:
            values = PRECISE.array(inputs[name])
            inputs[name] = values / values.sum(-1, keepdims=True)
    return replace(point, inputs=inputs)


def _other_forms(
    derivation: Derivation, run: Interpreter, digits: int, floor: float = 0
) -> Iterator[Mismatch]:
    """The report also shows closed forms, and each step's terms, terminal case and simplified form."""
    for name, closed in derivation.closed_forms.items():
        found = unequal(f"d{name}", run.at(closed.value), run.at(derivation.gradients[name]), digits, floor)
        yield from (replace(each, remark="in its closed form") for each in found)
    for step in derivation.steps:
        value, forms = run.whole(step.target), {}
        if step.terms:
            forms["the sum of its terms"] = sum(run.whole(term.value) for term in step.terms), value
        if step.simplified is not None:
            forms["its simplified form"] = run.whole(step.simplified), value
        if step.terminal is not None:
            t = run.steps(step.target)[-1 if step.terminal_last else 0]
            forms["its terminal case"] = run.at(step.terminal, t), run.at(step.target, t)
        for form, (got, expected) in forms.items():
            found = unequal(step_name(step), np.broadcast_to(got, expected.shape), expected, digits, floor)
            yield from (replace(each, remark=f"in {form}") for each in found)


def as_printed(derivation: Derivation, point: Point) -> Point:
    """The printed equations take a scalar result to be the loss itself."""
    return replace(point, seeds=[np.ones_like(point.seeds[0])]) if derivation.scalar else point


def vouches(derivation: Derivation, point: Point, sample: int) -> bool:
    """Whether finite differences confirm the equations as evaluated at this point."""
    return _Trial(derivation, derivation.program, point, sample).mismatches() == []


def _printed_mismatches(derivation: Derivation, point: Point, sample: int) -> list[Mismatch] | None:
    """The form to read may be 0/0 at single points, as x / ‖x‖ is at zero. It is not judged there."""
    trial = _Trial(derivation, derivation.printed, as_printed(derivation, point), sample)
    if not trial.defined or (found := trial.mismatches()) is None:
        return None
    run = _assumed(trial.point).interpret(derivation.printed, PRECISE)
    return [*found, *(replace(each, sample=sample) for each in _other_forms(derivation, run, trial.digits))]


def _check(subject: str, program: Program, outcomes: list[list[Mismatch] | None]) -> Check:
    if mismatches := tuple(each for outcome in outcomes for each in outcome or ()):
        return Check("mpmath", subject, "failed", f"{mismatches[0].quantity} is wrong", mismatches=mismatches)
    if all(outcome is None for outcome in outcomes[:2]):
        return Check("mpmath", subject, "not run", "the samples lay where there is no derivative")
    finding = f"values and directional derivatives agree to {digits_of(program)} digits"
    return Check("mpmath", subject, "passed", finding)


def precise_checks(derivation: Derivation, points: Mapping[int, Point]) -> list[Check]:
    """Check both forms of the derivation at each point, given by its sample's number.

    One of the first two must be judged for a check to pass. Any others are degenerate, with sizes of 1.
    """
    printed = [_printed_mismatches(derivation, point, sample) for sample, point in points.items()]
    evaluated = [_Trial(derivation, derivation.program, point, n).mismatches() for n, point in points.items()]
    return [_check(PRINTED, derivation.printed, printed), _check(EVALUATED, derivation.program, evaluated)]


def printed_in_floats(derivation: Derivation, oracle: Oracle, point: Point, sample: int) -> Check:
    """Where mpmath is out of reach, the printed equations are run in float64 and compared with PyTorch."""
    point = as_printed(derivation, point)
    run = point.interpret(derivation.printed, Floats())
    results = point.results(run)
    if not all(np.isfinite(each).all() for each in results):
        return Check("pytorch", PRINTED, "not run", "the sample lay where there is no derivative")
    values, gradients = oracle(point.inputs, point.seeds, derivation.wrt)
    expected = [*values, *gradients.values()]
    floor = 1e-12 * max(
        np.abs(each).max() for each in expected[len(values) :] or values
    )  # For what cancels to zero.
    found = list(_other_forms(derivation, run, _FLOAT_DIGITS, floor))
    for quantity, got, wanted in zip(quantities(point.model, derivation.wrt), results, expected, strict=True):
        found += unequal(quantity.name, got, wanted, _FLOAT_DIGITS, floor)
    if mismatches := tuple(replace(each, sample=sample) for each in found):
        return Check("pytorch", PRINTED, "failed", f"{found[0].quantity} is wrong", mismatches=mismatches)
    return Check("pytorch", PRINTED, "passed", f"agree to {_FLOAT_DIGITS} digits in float64")
