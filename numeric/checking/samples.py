"""The points at which a gradient is tried."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from showgrad.derive import sizes
from showgrad.derive.errors import InputError
from showgrad.derive.signature import Binding, Spec
from showgrad.derive.sizes import LEADING
from showgrad.numeric.checking import kinks
from showgrad.numeric.checking.result import Counterexample
from showgrad.numeric.checking.truth import Sample, Truth
from showgrad.numeric.eager import Array
from showgrad.numeric.verification import sizing
from showgrad.numeric.verification.branches import Branch, branches
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.sampling import Inputs, Sampler, draw_seeds

_AFFORDABLE = 300_000
"""A sample with more elements than this is taken only if the user fixed its sizes."""
_MOST_ELEMENTS = 20_000_000
_MOST_KINKS = 8
_SCALES = (1.0, 10.0, 0.01, 100.0, 1e-4, 1e3, 1e-7, 1e-14)
"""Where to look for a branch that ordinary inputs do not take."""


class Samples:
    """Draws points for a model, the same ones for the same seed. `fixed` sizes do not vary.

    With `wide`, a long sequence and larger arrays are among them, where only code can go wrong.
    """

    def __init__(
        self,
        truth: Truth,
        fixed: Mapping[str, int] | None,
        seed: int,
        dtype: str = "float64",
        wide: bool = False,
    ) -> None:
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"the seed must be a whole number from 0, not {seed!r}")
        self.truth, self.model, self.dtype, self.wide = truth, truth.model, dtype, wide
        self.fixed = sizing.checked_sizes(self.model, fixed)
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.sampler = Sampler(self.model)
        self.names, self.time = self.model.signature.size_names, sizing.time_names(self.model)
        self.unvisited: list[Branch] = branches(self.model)
        self._needed: list[Sample] = []
        self._small: dict[tuple[int, int | None], Sample | None] = {}
        self._of_length: dict[int, Sample | None] = {}

    def _sizes(self, others: Sequence[int], steps: int) -> dict[str, int]:
        shuffled = itertools.cycle(self.rng.permutation(others).tolist())
        lengths = itertools.count(steps) if steps > 3 else itertools.repeat(steps)
        return {name: next(lengths if name in self.time else shuffled) for name in self.names}

    def _distinct(self, steps: int) -> dict[str, int]:
        """A different size for each axis."""
        free = (size for size in itertools.count(2) if not steps <= size < steps + len(self.time))
        count = len(self.names) - len(self.time)
        return self._sizes(list(itertools.islice(free, count == 1, count + 1)), steps)

    def at(self, point: Point) -> Sample:
        return Sample(self.truth, point if self.dtype == "float64" else point.rounded(self.dtype))

    def _sample(self, binding: Binding, inputs: Inputs, loudness: float = 1.0) -> Sample:
        seeds = [np.asarray(each * loudness) for each in draw_seeds(self.model, binding, self.rng)]
        return self.at(
            Point(self.model, binding, inputs, [np.ones_like(seeds[0])] if self.truth.unit else seeds)
        )

    def draw(
        self,
        wanted: Mapping[str, int],
        axes: int = 1,
        scale: float = 1.0,
        loudness: float = 1.0,
        tries: int = 14,
    ) -> Sample | None:
        """A sample near these sizes with finite gradients. `loudness` scales the incoming gradient."""
        try:
            values = self.sampler.of_full_rank(sizing.fitted(self.model, wanted, self.fixed), self.fixed)
        except sizing.NoSizes:
            return None
        binding, tried = sizing.binding_of(values, 1 if LEADING.name in self.fixed else axes), []

        def usable(inputs: Inputs) -> bool:
            tried.append((inputs, sample := self._sample(binding, inputs, loudness)))
            return sample.usable()

        found = self.sampler.find(binding, scale, self.rng, usable, tries)
        return next((sample for inputs, sample in tried if inputs is found), None)

    @cached_property
    def first(self) -> Sample:
        """The most telling sample: no two axes have the same size, and a loop has several steps."""
        wanted = self._distinct(4)
        if self._elements(sizing.fitted(self.model, wanted, self.fixed)) > _MOST_ELEMENTS:
            raise InputError(
                f"a check is limited to {_MOST_ELEMENTS} elements in a forward pass; use smaller sizes"
            )
        if (found := self.draw(wanted, tries=200)) is None:
            raise InputError(
                f"found no inputs at which {self.model.name} has finite gradients; "
                "declare properties such as positive"
            )
        return found

    @cached_property
    def ordinary(self) -> list[Sample]:
        """Samples of many sizes and scales, and any that it takes to go both ways through every condition."""
        found: list[Sample | None] = [self.first]
        schedule = [
            (self._distinct(2), 2, 0.3, 1e5),
            (self._sizes([3], 3), 1, 2.0, 1.0),
            (self._distinct(1), 1, 1.0, 1.0),
            (self._sizes([1], 1), 1, 1.0, 1.0),
            (self._sizes([1, 1, 4, 5], 3), 3, 4.0, 1e-3),
            (self._sizes([2, 3], 40 if self.wide else 7), 1, 0.5, 1.0),
            (self._sizes([2, 3, 4], 2), 1, 0.01, 1.0),
            (self._sizes([16, 17, 19, 33] if self.wide else [5, 6, 7], 2), 1, 1.5, 1.0),
        ]
        for wanted, axes, scale, loudness in schedule:
            affordable = self._elements(wanted) <= _AFFORDABLE
            found.append(self.draw(wanted if affordable else self.first.sizes, axes, scale, loudness))
        samples = [each for each in found if each]
        self._needed = [each for each in samples if self._visits(each)] + list(self._further())
        self._needed += self._beside_kinks()
        return list(dict.fromkeys(samples + self._needed))

    @property
    def few(self) -> list[Sample]:
        """The first of the ordinary samples, and those that take a new branch."""
        return list(dict.fromkeys(self.ordinary[:3] + self._needed))

    def _elements(self, wanted: Mapping[str, int]) -> int:
        shapes = (sizes.concrete(each.shape, {**wanted, **self.fixed}) for each in self.truth.values)
        return sum(map(math.prod, shapes))

    def _visits(self, sample: Sample) -> bool:
        """Strike off the branches that a sample takes, and say whether any was new."""
        before, taken = self.unvisited, kinks.taken(sample.point, self.unvisited)
        self.unvisited = [each for each, where in zip(before, taken, strict=True) if not where.any()]
        return len(self.unvisited) < len(before)

    def _varied(self) -> Iterator[Sample]:
        """Samples with the sizes of the first, in many styles and scales."""
        ways = [(style, scale) for scale in _SCALES for style in ("normal", "large", "negative", "ties")]
        recipes = [self.sampler.uniform(*way) for way in ways if way[0] != "ties"]
        for _ in range(40):
            picks = self.rng.integers(-len(ways), len(ways), len(self.model.specs))
            recipes.append({name: ways[max(n, 0)] for name, n in zip(self.model.specs, picks, strict=True)})
        binding = self.first.point.binding
        return (self._sample(binding, self.sampler.draw(binding, each, self.rng)) for each in recipes)

    def _further(self) -> Iterator[Sample]:
        for sample in self._varied() if self.unvisited else ():
            if sample.usable() and self._visits(sample):
                yield sample
            if not self.unvisited:
                return

    def _beside_kinks(self) -> list[Sample]:
        """Samples just on either side of each condition, where a misplaced threshold shows."""
        if not (ways := branches(self.model)):
            return []
        ends = (each.point for each in itertools.islice(self._varied(), 3 * len(_SCALES)))
        points = itertools.islice(kinks.beside(self.first.point, ends, ways), 2 * _MOST_KINKS)
        return [sample for sample in map(self.at, points) if sample.usable()]

    def square(self) -> list[Sample]:
        """Samples whose axes all have one size, on which code with a wrong transpose still runs."""
        return [each for size in (2, 3, 4) if (each := self.draw(dict.fromkeys(self.names, size)))]

    def of_length(self, steps: int) -> Sample | None:
        """A sample like the first, with loops of this length."""
        if steps not in self._of_length:
            self._of_length[steps] = self.draw({**self.first.sizes, **dict.fromkeys(self.time, steps)})
        return self._of_length[steps]

    def small(self, steps: int | None) -> Iterator[Sample]:
        """Small samples of round numbers, for counterexamples. `steps` is the loops' length."""
        for size in (1, 2, 3):
            if (size, steps) not in self._small:
                wanted = {name: (steps or size) if name in self.time else size for name in self.names}
                self._small[size, steps] = (found := self.draw(wanted)) and self._rounded(found)
            if (sample := self._small[size, steps]) and sample.usable():
                yield sample

    def _rounded(self, sample: Sample) -> Sample:
        point = sample.point
        inputs = {name: _round(value, self.model.specs[name]) for name, value in point.inputs.items()}
        return self.at(replace(point, inputs=inputs, seeds=[_round(each, Spec(())) for each in point.seeds]))


def _round(value: Array, spec: Spec) -> Array:
    """Few digits, but no zeros, on which a kink may lie."""
    if value.dtype.kind != "f" or "mask" in spec.properties:
        return value
    if "simplex" in spec.properties:
        value = np.maximum(np.floor(value * 16), 1) / 16
        largest = value.max(-1, keepdims=True) + 1 - value.sum(-1, keepdims=True)
        np.put_along_axis(value, value.argmax(-1)[..., None], largest, -1)
        return value
    return np.asarray(np.copysign(np.maximum(np.abs(np.round(value, 1)), 0.1), value))


def shown_sizes(sample: Sample) -> dict[str, int]:
    return {name: size for name, size in sample.sizes.items() if name != LEADING.name}


def counterexample(sample: Sample, element: str, got: float, expected: float) -> Counterexample:
    def listed(value: Array) -> object:
        narrow = value.dtype.kind == "f" and np.array_equal(value, value.astype(np.float32))
        return (value.astype(np.float32).astype(str).astype(float) if narrow else value).tolist()

    truth, point = sample.truth, sample.point
    seeds = {} if truth.unit else dict(zip((each.name for each in truth.seeds), point.seeds, strict=True))
    inputs, incoming = ({name: listed(x) for name, x in each.items()} for each in (point.inputs, seeds))
    return Counterexample(shown_sizes(sample), inputs, incoming, element, got, expected)
