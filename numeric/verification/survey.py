"""The samples that a verdict rests on: which sizes, scales and layouts, and the inputs for each."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy

from showgrad.derive.derivation import Derivation
from showgrad.derive.signature import Binding
from showgrad.derive.sizes import LEADING
from showgrad.numeric.oracle import Oracle, OracleError
from showgrad.numeric.verification import conditioning, sizing
from showgrad.numeric.verification.arithmetic import Floats
from showgrad.numeric.verification.branches import Branch, branches, choices, selections
from showgrad.numeric.verification.differences import affordable
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.referee import Referee
from showgrad.numeric.verification.sampling import EDGES, Inputs, Recipe, Sampler, draw_seeds
from showgrad.numeric.verification.verdict import Check, Sample

_LARGE = (1_500_000, 30_000_000)
"""The elements and multiplications of the sample that is to reach threaded code."""
_SCALES = (10.0, 0.01, 100.0, 1e-4, 1e3, 1e-7, 1e4, 1e-14, 0.0)
"""Where to look for a branch that ordinary inputs do not take."""
_FAR = (30.0, 3000.0)
"""Scales at which functions saturate, and at which exponentials overflow."""
_FAR_WORK = 2000
"""The size of those samples. mpmath settles most of them."""
_MIXTURES = 60


@dataclass(frozen=True)
class Case:
    """A sample, and what is right at its point.

    PyTorch may lose a tail in one that is `stretched`, and is likely to in one that is `far`.
    """

    sample: Sample
    referee: Referee
    stretched: bool = False
    far: bool = False

    @property
    def point(self) -> Point:
        return self.referee.point


def _has_reference(case: Case, finite: bool = False) -> bool:
    """For inputs that were not chosen to suit the function, which PyTorch may refuse."""
    with contextlib.suppress(OracleError):
        return (not finite or case.referee.is_finite()) and case.referee.usable
    return False


class Survey:
    """Draws cases for a derivation, the same ones for the same seed. `fixed` sizes do not vary."""

    def __init__(self, derivation: Derivation, oracle: Oracle, fixed: Mapping[str, int], seed: int) -> None:
        self.derivation, self.model, self.oracle, self.fixed = derivation, derivation.model, oracle, fixed
        self.rng = np.random.default_rng(seed)
        self.sampler = Sampler(self.model)
        self.names, self.time = self.model.signature.size_names, sizing.time_names(self.model)
        self.samples: list[Sample] = []
        self.trusted = False
        self.fits_mpmath = False
        self.drawn, self.missing = 0, 0
        """How many ordinary samples were found, and how many were left out for want of a finite reference."""
        self.branches = self.unvisited = branches(self.model)
        self._rounded: dict[tuple[str, Oracle | None], Case] = {}
        self.kinked = bool(self.unvisited or selections(self.model))

    def _sizes(self, others: list[int], steps: int) -> dict[str, int]:
        """Sizes in a random order, with loops of about that many steps."""
        shuffled = itertools.cycle(self.rng.permutation(others).tolist())
        lengths = itertools.count(steps) if steps > 2 else itertools.repeat(steps)
        return {name: next(lengths if name in self.time else shuffled) for name in self.names}

    def _distinct(self) -> dict[str, int]:
        """A different size for each axis."""
        taken = range(4, 4 + len(self.time))
        free = (size for size in itertools.count(2) if size not in taken)
        return self._sizes(list(itertools.islice(free, max(len(self.names) - len(self.time), 3))), 4)

    def _large(self) -> dict[str, int]:
        """Odd sizes, so that vectors have tails, and as large as the budget allows."""
        steps, order = 9, self.rng.permutation(len(self.names)).tolist()
        chosen = dict.fromkeys(self.names, 1)
        for exponent in range(4, 76):
            primes = [int(sympy.nextprime(int(2 ** (exponent / 4)), place + 1)) for place in order]
            wanted = {
                name: steps if name in self.time else size
                for name, size in zip(self.names, primes, strict=True)
            }
            with contextlib.suppress(sizing.NoSizes):
                found = sizing.fitted(self.model, wanted, self.fixed)
                if any(np.greater(sizing.cost(self.model, found), _LARGE)):
                    break
                chosen = found
            if self.fixed.keys() | self.time >= set(self.names):
                break
        return chosen

    def _case(self, binding: Binding, inputs: Inputs, scale: float, layout: str, ties: bool = False) -> Case:
        shown = {name: size for name, size in binding.sizes.items() if name != LEADING.name}
        leading = binding.leading if LEADING.name in binding.sizes else None
        sample = Sample(len(self.samples) + 1, shown, leading, scale, layout, ties)
        point = Point(self.model, binding, inputs, draw_seeds(self.model, binding, self.rng))
        return Case(sample, Referee(self.derivation, self.oracle, point, sample, self.trusted), scale > 2)

    def _kept(self, case: Case) -> Case:
        self.samples.append(case.sample)
        return case

    def found(self, binding: Binding, scale: float = 1.0, layout: str = "contiguous") -> Case | None:
        """A case with a finite reference, if one can be found."""
        tried: list[Case] = []

        def usable(inputs: Inputs) -> bool:
            case = self._case(binding, inputs, scale, layout)
            if case.referee.usable:
                tried.append(case)
            return case.referee.usable

        thorough = not self.samples and self.missing < 2 and self._work(binding) < 1e7
        try:
            inputs = self.sampler.find(binding, scale, self.rng, usable, tries=200 if thorough else 14)
        except OracleError:
            if not self.samples or 1 not in binding.sizes.values():
                raise
            return None  # PyTorch refuses some things at a size of 1, such as the variance of a batch.
        return next((self._kept(each) for each in tried if each.point.inputs is inputs), None)

    def _binding(self, wanted: Mapping[str, int], axes: int, fixed: bool = True) -> Binding:
        held = self.fixed if fixed else {}
        found = self.sampler.of_full_rank(sizing.fitted(self.model, wanted, held), held)
        return sizing.binding_of(found, axes)

    def small(self, wanted: Mapping[str, int]) -> Case | None:
        """A case for mpmath or SymPy, which choose their own sizes."""
        with contextlib.suppress(sizing.NoSizes):
            binding = self._binding(wanted, 1, fixed=False)
            if affordable(self.model, binding):
                self.fits_mpmath = True
                return self.found(binding)
        return None

    def for_mpmath(self) -> list[Case]:
        """Two cases, and one with sizes of 1."""
        if (first := self.small(self._distinct()) or self.small(self._sizes([2], 2))) is None:
            return []
        second = self.small(self._sizes([2, 3], 2)) or self.found(first.point.binding)
        return [each for each in (first, second, second and self.small(self._sizes([1], 1))) if each]

    def for_sympy(self, otherwise: Case) -> Iterator[Case]:
        for _ in range(8):
            yield self.small(self._sizes([2] if len(self.names) > 2 else [2, 3], 3)) or otherwise

    def _schedule(self) -> Iterator[tuple[Mapping[str, int], int, float, str]]:
        """The sizes wanted, the number of leading axes, the scale and the layout of each ordinary sample."""
        yield self._distinct(), 1, 1.0, "contiguous"
        yield self._sizes([1], 1), 0, 1.0, "contiguous"
        yield self._sizes([4, 6, 8, 10, 12], 2), 2, 0.1, "transposed"
        yield self._sizes([3], 3), 3, 3.0, "strided"
        yield self._sizes([1, 1, 4, 7], 3), 1, 1.0, "reversed"
        yield self._sizes([1, 2, 3], 1), 2, 2.0, "transposed"
        yield self._sizes([2, 3, 4], 40), 1, 0.5, "contiguous"
        yield self._sizes([16, 17, 19, 33], 5), 2, 1.0, "strided"
        yield self._large(), 1, 1.0, "contiguous"

    def cases(self) -> Iterator[Case]:
        """The ordinary samples, far ones, some on zeros and kinks, and any more that branches need."""
        first: Binding | None = None
        small = []
        for wanted, axes, scale, layout in self._schedule():
            try:
                binding = self._binding(wanted, axes)
            except sizing.NoSizes:
                if first is None:
                    raise
                continue
            first = first or binding
            if self._work(binding) > max(sum(_LARGE), 4 * self._work(first)):
                binding = first
            if affordable(self.model, binding):
                small.append(binding)
            if case := self.found(binding, scale, layout) or self._without_ones(binding, scale, layout):
                self.drawn += 1
                yield self._visited(case)
            else:
                self.missing += 1
        if first is None:
            return
        tiny = [each for each in small if self._work(each) <= _FAR_WORK]
        if not conditioning.inverted(self.model):  # Far out, and among zeros, its matrices are singular.
            yield from self._far(max(tiny, key=self._work, default=first))
        elif not self.kinked:
            return
        yield from self._on_kinks([first, first] * self.kinked + [max(small, key=self._work, default=first)])
        if self.kinked:
            yield from self._further(first)

    def _without_ones(self, binding: Binding, scale: float, layout: str) -> Case | None:
        """Some functions are not defined at a size of 1. A loop of one step is still worth a try."""
        wanted = {name: size if name in self.time else max(size, 2) for name, size in binding.sizes.items()}
        with contextlib.suppress(sizing.NoSizes):
            if (larger := self._binding(wanted, 1)).sizes != binding.sizes:
                return self.found(larger, scale, layout)
        return None

    def coverage(self) -> list[Check]:
        """What the cases so far have left out."""
        checks = []
        if self.missing:
            finding = f"the reference is not finite in {self.missing} of {self.missing + self.drawn} samples"
            finding += ", or a matrix is singular there" if conditioning.inverted(self.model) else ""
            if self.missing > self.drawn:
                return [
                    Check(
                        "pytorch",
                        "reference",
                        "inconclusive",
                        f"{finding}; do inputs need a property, such as positive?",
                    )
                ]
            checks.append(Check("pytorch", "reference", "not run", finding))
        if self.unvisited:
            more = f", and {len(self.unvisited) - 1} more" if self.unvisited[1:] else ""
            checks.append(Check("pytorch", "branches", "inconclusive", f"{self.unvisited[0]}{more}"))
        elif self.branches:
            checks.append(Check("pytorch", "branches", "passed", "every condition went both ways"))
        return checks

    def _work(self, binding: Binding) -> int:
        return sum(sizing.cost(self.model, binding.sizes))

    def _far(self, binding: Binding) -> Iterator[Case]:
        for scale in _FAR:
            inputs = self.sampler.draw(binding, self.sampler.uniform("normal", scale), self.rng)
            case = replace(self._case(binding, inputs, scale, "contiguous"), far=True)
            if _has_reference(case, finite=True):
                yield self._kept(case)

    def _on_kinks(self, bindings: list[Binding]) -> Iterator[Case]:
        for binding in bindings:
            if _has_reference(case := self._exactly(binding, "ties")):
                yield self._visited(self._kept(case))
        if not _has_reference(case, finite=True):
            edges = (self._exactly(bindings[-1], style) for style in EDGES)
            yield from (self._visited(self._kept(a)) for a in edges if _has_reference(a, finite=True))

    def _exactly(self, binding: Binding, style: str) -> Case:
        inputs = self.sampler.draw(binding, self.sampler.uniform(style), self.rng)
        return self._case(binding, inputs, 1.0, "contiguous", ties=True)

    def _new_branches(self, point: Point) -> list[Branch]:
        taken = choices(
            point.interpret(self.model.program, Floats()), [each.taken for each in self.unvisited]
        )
        return [branch for branch, elements in zip(self.unvisited, taken, strict=True) if elements.any()]

    def _visited(self, case: Case) -> Case:
        seen = self._new_branches(case.point)
        self.unvisited = [each for each in self.unvisited if each not in seen]
        return case

    def _far_recipes(self) -> Iterator[Recipe]:
        ways = [(style, scale) for scale in (1.0, *_SCALES) for style in ("normal", "large", "negative")]
        yield from (self.sampler.uniform(*way) for way in ways)
        for _ in range(_MIXTURES):
            picks = self.rng.integers(-len(ways), len(ways), len(self.model.specs))
            yield {name: ways[max(pick, 0)] for name, pick in zip(self.model.specs, picks, strict=True)}

    def _further(self, binding: Binding) -> Iterator[Case]:
        """Samples on which PyTorch's gradient overflows are a last resort, since a kernel's may too."""
        for finite, recipe in itertools.product((True, False), self._far_recipes()):
            if not self.unvisited:
                return
            scales = [scale for _, scale in recipe.values()]
            scale = max(scales) if max(scales) > 1 else min(scales)
            inputs = self.sampler.draw(binding, recipe, self.rng)
            case = self._case(binding, inputs, scale, "contiguous", ties=0 in scales)
            if self._new_branches(case.point) and _has_reference(case, finite):
                yield self._visited(self._kept(replace(case, stretched=True)))

    def rounded(self, case: Case, dtype: str, oracle: Oracle | None = None) -> Case:
        """The case at the nearest point that a dtype can hold, and perhaps under another oracle."""
        if dtype == "float64" and oracle is None:
            return case
        latest = self._rounded.get((dtype, oracle))
        if latest is None or latest.sample is not case.sample:
            referee = Referee(
                self.derivation, oracle or self.oracle, case.point.rounded(dtype), case.sample, self.trusted
            )
            latest = self._rounded[dtype, oracle] = replace(case, referee=referee)
        return latest
