"""Naming the slip behind a wrong gradient. One is named only if it reproduces the user's numbers."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import sympy

from showgrad.derive import sizes
from showgrad.derive.nodes import Var, variables
from showgrad.derive.program import Equation
from showgrad.derive.sizes import LEADING, Expr
from showgrad.numeric.checking import factors
from showgrad.numeric.checking.result import Diagnosis
from showgrad.numeric.checking.samples import Samples
from showgrad.numeric.checking.slips import Slip, Slips
from showgrad.numeric.checking.truth import Sample, Values
from showgrad.numeric.checking.writing import Writer
from showgrad.numeric.eager import Array
from showgrad.numeric.verification.interpreter import Interpreter

_CLOSE = {"float64": 1e-8, "float32": 2e-4}
_NEAREST = 40
"""How many equations, counted back from the wrong gradient, are searched for the slip."""
_MOST_OTHERS = 400
_USUAL_FACTORS = (-sympy.S.One, sympy.S(2), sympy.S.Half)
Assumption: TypeAlias = tuple[Callable[[Array], Array], str]
Prediction: TypeAlias = Callable[[Sample], Array]


@dataclass(frozen=True)
class Suspect:
    """A wrong value of `target`. `got` gives it whole, with NaN where the user is silent, or None.

    `samples` are those on which it is wrong. `trusted` are the variables that it takes at their true values.
    """

    target: Var
    got: Callable[[Sample], Array | None]
    samples: Sequence[Sample]
    trusted: frozenset[Var] = frozenset()


class Diagnoser:
    """Keeps what it has tried, since one slip often spoils many gradients."""

    def __init__(self, samples: Samples, writer: Writer) -> None:
        self.samples, self.writer, self.truth = samples, writer, samples.truth
        self.successes: list[Slip] = []
        self._runs: dict[tuple[Slip, Sample, frozenset[Var]], Values] = {}
        self._families: dict[tuple[Slip, ...], Slip] = {}

    @cached_property
    def slips(self) -> Slips:
        return Slips(self.writer)

    def diagnose(self, suspect: Suspect) -> Diagnosis | None:
        return _Case(self, suspect).diagnosis()

    def predicted(self, slip: Slip, suspect: Suspect, sample: Sample) -> Array:
        """The suspect's value in a backward pass that has the slip."""
        if (key := (slip, sample, suspect.trusted)) not in self._runs:
            textbook = self.truth.textbook
            equations = (
                Equation(var, slip.changes.get(var, value)) for var, value in textbook.definitions.items()
            )
            spoilt = textbook.influenced_by(slip.changes) - suspect.trusted
            given = _Lazy(sample.true, {*textbook.inputs, *textbook.definitions} - spoilt)
            program = replace(textbook, equations=tuple(equations))
            self._runs[key] = Values(Interpreter(program, given, sample.sizes, sample.true.arithmetic))
        values = self._runs[key]
        try:
            return values[values.interpreter.program.definitions[suspect.target]]
        except ValueError:  # The slip defines a value in terms of itself.
            return np.full(sample.true[suspect.target].shape, np.nan)

    def family(self, members: tuple[Slip, ...]) -> Slip:
        if members not in self._families:
            self._families[members] = self.slips.together(members)
        return self._families[members]


class _Lazy(Mapping[Var, Array]):
    """The true values of some variables."""

    def __init__(self, values: Values, chosen: set[Var]) -> None:
        self._values, self._chosen = values, chosen

    def __contains__(self, var: object) -> bool:
        return var in self._chosen

    def __getitem__(self, var: Var) -> Array:
        return self._values[var]

    def __iter__(self) -> Iterator[Var]:
        return iter(self._chosen)

    def __len__(self) -> int:
        return len(self._chosen)


class _Case:
    def __init__(self, diagnoser: Diagnoser, suspect: Suspect) -> None:
        self.diagnoser, self.suspect, self.target = diagnoser, suspect, suspect.target
        self.truth, self.label = diagnoser.truth, diagnoser.writer.label
        self._is_start = self.target in diagnoser.writer.names.edges.values()
        self.close = _CLOSE[diagnoser.samples.dtype]
        found = ((each, suspect.got(each)) for each in suspect.samples if each.steps < 10)
        usable = [(each, got) for each, got in found if got is not None and np.isfinite(got).any()]
        self.got = dict(sorted(usable[:4], key=lambda each: (each[0].steps, each[0].elements)))

    def _same(self, got: Array, other: Array, true: Array | None = None) -> bool:
        """Whether `other` has the user's numbers, and is far closer to them than the truth is."""
        said = ~np.isnan(got)
        if other.shape != got.shape or not said.any():
            return False
        with np.errstate(all="ignore"):
            gap = np.abs(got - other)[said].max()
            miss = np.inf if true is None else np.abs(got - true)[said].max()
            scale = max(np.abs(got[said]).max(), 0 if true is None else np.abs(true[said]).max())
        return bool(gap <= self.close * scale and gap <= miss / 20)

    def _true(self, sample: Sample) -> Array:
        return sample.true[self.target]

    @cached_property
    def _right_on(self) -> list[Sample]:
        """A few samples on which the user's numbers are the true ones."""
        others = (each for each in self.diagnoser.samples.few if each not in self.suspect.samples)
        found = ((each, self.suspect.got(each)) for each in others)
        return [each for each, got in found if got is not None and self._same(got, self._true(each))]

    def reproduces(self, prediction: Prediction) -> bool:
        """Whether it has the user's wrong numbers, and changes little where the user is right."""
        if not all(self._same(got, prediction(each), self._true(each)) for each, got in self.got.items()):
            return False
        pairs = ((self.suspect.got(each), prediction(each)) for each in self._right_on)
        return not any(np.nanmax(np.abs(x - y)) > 0.01 * np.abs(y).max() + self.close for x, y in pairs)

    def diagnosis(self) -> Diagnosis | None:
        if not self.got:
            return None
        plain = self._zero() or self._factor() or self._transposed() or self._other_gradient()
        if found := plain or self._again():
            return found
        assumed, slip = self._assumption(declarable=True), self._slip(likely=True)
        if assumed and slip and slip.kind == "transpose":
            text = f"{slip}; {assumed}"
            return replace(assumed if self._reads_twice() else slip, text=text)
        found = (
            assumed
            or slip
            or self._diagonal()
            or self._turned()
            or self._rounding()
            or self._assumption(declarable=False)
        )
        return found or self._slip(likely=False)

    def _again(self) -> Diagnosis | None:
        """A slip that has already explained another gradient."""
        return next((each.diagnosis for each in self.diagnoser.successes if self._explains(each)), None)

    def _zero(self) -> Diagnosis | None:
        if not self.reproduces(lambda each: np.zeros_like(self._true(each))):
            return None
        hidden = self._holds_with(None, np.ones_like, vanishing=True)
        return Diagnosis(
            "dropped term",
            "it is zero" + hidden * ", which is right only for an incoming gradient of all ones",
        )

    def _factor(self) -> Diagnosis | None:
        def scaled(factor: Expr) -> Prediction:
            return lambda sample: float(sizes.evaluate(factor, sample.sizes)) * sample.true[self.target]

        for factor in self._factors(lambda sample: 0, self._true):
            if self.reproduces(scaled(factor)):
                return factors.scaling("it", factor)
        seeds = self.truth.seeds
        if self.truth.scalar and self.reproduces(lambda each: each.true[self.target] / each.true[seeds[0]]):
            return Diagnosis("dropped factor", "it is not multiplied by the incoming gradient")
        return None

    def _factors(self, without: Prediction, whole: Prediction) -> Iterator[Expr]:
        """Each c for which the user's numbers may be `without` + c (`whole` - `without`)."""
        sample, got = next(iter(self.got.items()))
        if (ratio := factors.fitted(got, without(sample), whole(sample), self.close)) is not None:
            yield from factors.like(ratio, [each.sizes for each in self.got], self.close)

    def _transposed(self) -> Diagnosis | None:
        if self.target.ndim >= 2 and self.reproduces(lambda each: np.swapaxes(self._true(each), -1, -2)):
            return Diagnosis("transpose", "it is the transpose of the right value")
        return None

    def _other_gradient(self) -> Diagnosis | None:
        for var in self.diagnoser.writer.names.variables():
            alike = (var.of in self.truth.forward.inputs) == (self.target.of in self.truth.forward.inputs)
            if alike and var not in self.suspect.trusted and self._is(var):
                return Diagnosis("other gradient", f"it is {self.label(var)}, another variable's gradient")
        return None

    def _is(self, var: Var) -> bool:
        fed = var.of is not None and self.target.of is not None and var.of.name == self.target.of.name
        return not fed and var.role == "gradient" and self.reproduces(lambda each: each.true[var])

    @cached_property
    def _equations(self) -> list[Var]:
        """The backward equations that lead to the suspect, the nearest first."""
        found, definitions = [self.target], self.truth.textbook.definitions
        for each in found:
            read = variables(definitions[each]) if each in definitions else ()
            found += [
                v for v in read if v.role == "gradient" and v not in self.suspect.trusted and v not in found
            ]
        return [each for each in found if each.role == "gradient"][:_NEAREST]

    def _reads_twice(self) -> bool:
        """Whether a matrix meets its own transpose, as in (A + A.T) x, which suggests symmetry."""
        turned = [
            each for each in self.diagnoser.slips.of(self.target, True) if each.diagnosis.kind == "transpose"
        ]
        return len({str(each.diagnosis).partition(" is transposed")[0] for each in turned}) < len(turned)

    def _candidates(self, likely: bool) -> Iterator[Slip]:
        singles = (slip for each in self._equations for slip in self.diagnoser.slips.of(each, likely))
        if not likely:
            yield from itertools.islice(singles, _MOST_OTHERS)
            return
        ranks = {"carry": 0, "activation derivative": 1}
        ranked = sorted(singles, key=lambda each: ranks.get(each.diagnosis.kind, 2))
        for _, group in itertools.groupby(ranked, lambda each: ranks.get(each.diagnosis.kind, 2)):
            families: dict[Diagnosis, list[Slip]] = {}
            for slip in group:
                yield slip
                if slip.family:
                    families.setdefault(slip.family, []).append(slip)
            yield from (self.diagnoser.family(tuple(each)) for each in families.values() if len(each) > 1)

    def _predicts(self, slip: Slip) -> Prediction:
        return lambda sample: self.diagnoser.predicted(slip, self.suspect, sample)

    def _explains(self, slip: Slip) -> bool:
        return self.reproduces(self._predicts(slip))

    def _slip(self, likely: bool) -> Diagnosis | None:
        if self.target.role != "gradient":
            return None
        tried = []
        for slip in self._candidates(likely):
            tried.append(slip)
            further = self.diagnoser.slips.to_the_start(slip) if self._is_start else None
            if any(self._explains(each) for each in (slip, further) if each):
                return self._found(slip)
        terms = [each for each in tried if each.scaled]
        guesses = (
            (slip, factor) for slip in terms for factor in self._factors(self._predicts(slip), self._true)
        )
        # In a recurrence the factor compounds, so that it cannot be read off.
        usual = itertools.product(terms, _USUAL_FACTORS if self.truth.lengths else ())
        for slip, factor in itertools.chain(guesses, usual):
            assert slip.scaled is not None
            scaled = Slip(factors.scaling(slip.term, factor), slip.scaled(factors.exact(factor)))
            if self._explains(scaled):
                return self._found(scaled)
        return None

    def _found(self, slip: Slip) -> Diagnosis:
        self.diagnoser.successes += filter(None, (slip, self.diagnoser.slips.to_the_start(slip)))
        return slip.diagnosis

    def _diagonal(self) -> Diagnosis | None:
        seed = self.truth.seeds[0]
        if len(self.truth.seeds) > 1 or seed.shape != self.target.shape or not seed.ndim:
            return None

        def alone(sample: Sample) -> Array:
            incoming = sample.point.seeds[0]
            if incoming.size > 200:
                return self.got.get(sample, self._true(sample))
            units = (
                replace(sample.point, seeds=[each.reshape(incoming.shape)]) for each in np.eye(incoming.size)
            )
            slopes = [Sample(self.truth, each).true[self.target].flat[n] for n, each in enumerate(units)]
            return (np.array(slopes) * incoming.ravel()).reshape(sample.true[self.target].shape)

        if any(each.point.seeds[0].size <= 200 for each in self.got) and self.reproduces(alone):
            return Diagnosis("diagonal", "only the diagonal of the Jacobian is used")
        return None

    def _holds_with(
        self, name: str | None, change: Callable[[Array], Array], vanishing: bool = False
    ) -> bool:
        """Whether the user is right once an input, or with no name the incoming gradient, is changed."""
        for sample in self.got:
            point = sample.point
            if name is None:
                point = replace(point, seeds=[*map(change, point.seeds)])
            else:
                point = replace(point, inputs={**point.inputs, name: np.asarray(change(point.inputs[name]))})
            other = self.diagnoser.samples.at(point)
            got, true = self.suspect.got(other), other.true[self.target]
            if not np.abs(true).max() > 1e-9 * np.abs(sample.true[self.target]).max():
                return vanishing
            if got is None or not self._same(got, true):
                return False
        return True

    def _holds_if_small(self, name: str | None) -> bool:
        """Clipped code is right for any small numbers, whatever else is true of them."""
        return self._holds_with(name, lambda x: x / (2 * np.abs(x).max() or 1))

    def _assumption(self, declarable: bool) -> Diagnosis | None:
        for var in self.truth.forward.inputs:
            spec = self.truth.model.specs[var.name]
            if var.classes is None and "mask" not in spec.properties:
                for change, text in _declarable(var) if declarable else self._special_values(var):
                    if self._holds_with(var.name, change) and not self._holds_if_small(var.name):
                        return Diagnosis("assumption", f"it holds only if {text}")
        ones = not declarable and not self.truth.unit and self._holds_with(None, np.ones_like)
        if ones and not self._holds_if_small(None):
            return Diagnosis("assumption", "it holds only if the incoming gradient is all ones")
        return None

    def _special_values(self, var: Var) -> Iterator[Assumption]:
        yield np.abs, f"{var.name} is positive; declare it positive if it is"
        if var in self.diagnoser.writer.names.edges.values():
            yield np.zeros_like, f"the initial state {var.name} is zero"
        elif var.ndim < 2 and var != self.target.of:
            yield np.ones_like, f"{var.name} is all ones"

    def _turned(self) -> Diagnosis | None:
        """Code with a rectangular matrix the wrong way round runs only where it happens to be square."""
        for name, spec in self.truth.model.specs.items():
            shapes = [each.point.inputs[name].shape for each in self.got]
            oblong = len(set(spec.shape)) == len(spec.shape) == 2 and spec.differentiable
            if (
                oblong
                and all(x == x[::-1] for x in shapes)
                and self._holds_with(name, lambda x: (x + x.T) / 2)
            ):
                return Diagnosis("transpose", f"{name} is transposed the wrong way")
        return None

    def _rounding(self) -> Diagnosis | None:
        errors = [
            np.nanmax(np.abs(got - each.true[self.target])) / (np.abs(each.true[self.target]).max() or np.nan)
            for each, got in self.got.items()
        ]
        if self.diagnoser.samples.dtype != "float64" or not 0 < np.max(errors) < 1e-5:
            return None
        power = math.ceil(math.log10(np.median(errors)))
        return Diagnosis(
            "rounding", f"it is within 1e{power} of the right value, as rounded constants would be"
        )


def _declarable(var: Var) -> Iterator[Assumption]:
    name = var.name
    if var.ndim and var.shape[-1] != LEADING:
        rows = f"each row of {name}" if var.ndim > 1 else name
        yield (
            (lambda x: np.abs(x) / np.abs(x).sum(-1, keepdims=True)),
            f"{rows} sums to 1; declare it simplex if it does",
        )
    if var.ndim > 1 and var.shape[-1] == var.shape[-2]:
        yield (
            (lambda x: (x + np.swapaxes(x, -1, -2)) / 2),
            f"{name} is symmetric; declare it symmetric if it is",
        )
