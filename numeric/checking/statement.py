"""A claim that has been read, and its two sides' values on a sample."""

import ast
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from showgrad.derive import build, sizes
from showgrad.derive.nodes import Node, Var
from showgrad.derive.reading.values import is_number
from showgrad.derive.sizes import Expr
from showgrad.numeric.checking.agreement import Comparison, compare
from showgrad.numeric.checking.lines import Claim
from showgrad.numeric.checking.names import Names, NotJudged
from showgrad.numeric.checking.reading import Defined, Misshapen, Scope, parse
from showgrad.numeric.checking.terms import Entry, Evaluation, Indices, Read, Term
from showgrad.numeric.checking.truth import Sample, Values
from showgrad.numeric.eager import Array
from showgrad.numeric.verification.arithmetic import Precise

_MOST_INSTANCES = 24
"""How many values of its indices a claim is tried at, on each sample."""
_WORK = 100


@dataclass(frozen=True, eq=False)
class Statement:
    """`ranges` gives the ends of each index on the left. `skipped` steps have lines of their own."""

    names: Names
    claim: Claim
    left: Term
    right: Term
    ranges: dict[str, tuple[Expr, Expr]]
    conditions: tuple[Expr, ...]
    skipped: tuple[Expr, ...] = ()
    _compared: dict[Sample, Comparison | None] = field(default_factory=dict, init=False)
    _instances: dict[Sample, list[Indices]] = field(default_factory=dict, init=False)

    @property
    def target(self) -> Read | None:
        """The value of the model that the left side is, or is an entry of."""
        leaf = self.left.leaf
        leaf = leaf.array.leaf if isinstance(leaf, Entry) else leaf
        return leaf if isinstance(leaf, Read) else None

    @property
    def general(self) -> bool:
        """Whether it speaks of every step, and not of one."""
        target = self.target
        return target is not None and (target.step is None or bool(self.ranges))

    def _run(self, values: Values) -> Evaluation:
        return Evaluation(self.names, values, values.arithmetic)

    def instances(self, sample: Sample) -> list[Indices]:
        """The values of the indices at which the claim is tried: fewer, if entries take long sums."""
        if sample not in self._instances:
            found = self._made(sample)
            if len(found) > 2 and (isinstance(self.left.leaf, Entry) or len(self.ranges) > 1):
                self.right.value(run := self._run(sample.true), found[0])
                count = min(len(found), max(_WORK // len(run.done), 2))
                found = [found[n] for n in np.random.default_rng(len(found)).permutation(len(found))[:count]]
            self._instances[sample] = found
        return self._instances[sample]

    def _made(self, sample: Sample) -> list[Indices]:
        """The values of the indices for which the left side exists and the claim is made."""
        run, target = self._run(sample.true), self.target
        spans = [
            range(int(run.number(first, {})) - (first == 1), int(run.number(last, {})) + 1)
            for first, last in self.ranges.values()
        ]
        skipped = [run.number(each, {}) for each in self.skipped]

        def made(indices: Indices) -> bool:
            if not all(run.number(each, indices) for each in self.conditions):
                return False
            early = any(indices[name] < run.number(first, {}) for name, (first, _) in self.ranges.items())
            if target and target.step is not None:
                step = run.number(target.step, indices)
                if step in skipped or (early and step < 1):
                    return False
            elif early:
                return False
            probe = self._run(sample.true)
            return not (indices or target) or (
                self.left.value(probe, indices) is not None and not probe.outside
            )

        every = (dict(zip(self.ranges, each, strict=True)) for each in _spread(spans))
        return list(itertools.islice(filter(made, every), _MOST_INSTANCES))

    def sides(self, values: Values, instances: Sequence[Indices]) -> tuple[Array, Array]:
        """The left and the right at each instance, along a new first axis."""
        run = self._run(values)
        left = np.stack([self.left.value(run, each) for each in instances]).astype(np.float64)
        right = [self._right(run, each) for each in instances]
        return left, np.stack([_spread_to(each, left.shape[1:]) for each in right]).astype(np.float64)

    def _right(self, run: Evaluation, indices: Indices) -> Array:
        """Neither a zero beyond the last step nor an overflow is the formula's fault."""
        found = self.right.value(run, indices)
        if not np.isfinite(found).all():
            found = self.right.value(replace(run, clamped=True, done={}), indices)
        if not np.isfinite(found).all() and found.size <= 200:
            with np.errstate(all="ignore"):
                found = self.right.value(replace(run, clamped=True, done={}, arithmetic=Precise(30)), indices)
        return found

    def compare(self, sample: Sample) -> Comparison | None:
        """None where the claim says nothing, as one about step 2 does of a sequence of one step."""
        if sample not in self._compared:
            self._compared[sample] = self._comparison(sample)
        return self._compared[sample]

    def _comparison(self, sample: Sample) -> Comparison | None:
        if not (instances := self.instances(sample)):
            return None
        expected, got = self.sides(sample.true, instances)

        def wobbles() -> Iterator[Array]:
            for values in sample.noisy("float64"):
                left, right = self.sides(values, instances)
                with np.errstate(all="ignore"):
                    yield np.abs(left - expected) + np.abs(right - got)

        axis = self.names.truth.time_axis(self.left.node.shape)
        return compare(got, expected, 0 if self.ranges or axis is None else axis + 1, "float64", wobbles)

    def element(self, sample: Sample, comparison: Comparison) -> str:
        """The element at which a comparison failed, in words."""
        instance, *entry = comparison.element
        left = self.claim.left if self.target else f"({self.claim.left})"
        indices = ", ".join(
            f"{name[1:]} = {value}" for name, value in self.instances(sample)[instance].items()
        )
        return left + (f"{entry}" if entry else "") + (f" at {indices}" if indices else "")

    def reads(self, sample: Sample) -> Iterator[set[tuple[Node, int | None]]]:
        """What the right side reads of the model, at each instance."""
        for indices in self.instances(sample):
            self.right.value(run := self._run(sample.true), indices)
            yield run.reads

    def is_costly(self, sample: Sample) -> bool:
        """Whether it takes many small evaluations, as sums over entries and the chain rule's terms do."""
        entries = isinstance(self.left.leaf, Entry) and len(self.instances(sample)) < _MOST_INSTANCES
        return (entries and len(self.ranges) > 1) or "chain(" in str(self.claim)

    def is_circular(self, sample: Sample) -> bool:
        """Whether the right side reads the very value on the left, at every step."""
        if (target := self.target) is None or not (instances := self.instances(sample)):
            return False
        places = (target.place(self._run(sample.true), each) for each in instances)
        return all(
            place
            and any(
                node == place[0] and (None in (step, place[1]) or step == place[1]) for node, step in reads
            )
            for place, reads in zip(places, self.reads(sample), strict=True)
        )

    def claimed(self, sample: Sample, var: Var) -> Array | None:
        """The whole of `var` as the right side gives it, with NaN where it is silent."""
        target, instances = self.target, self.instances(sample)
        if target is None or not instances:
            return None
        whole, run = np.full(sample.true[var].shape, np.nan), self._run(sample.true)
        for indices, value in zip(instances, self.sides(sample.true, instances)[1], strict=True):
            if (place := target.place(run, indices)) and place[0] == var:
                axis = self.names.truth.time_of(var) or 0
                part = whole if place[1] is None else np.moveaxis(whole, axis, 0)[place[1], ...]
                entry = self.left.leaf
                part[tuple(entry.positions(run, indices)) if isinstance(entry, Entry) else ...] = value
        return None if np.isnan(whole).all() else whole


def _spread_to(value: Array, shape: tuple[int, ...]) -> Array:
    return value.reshape(shape) if value.size == math.prod(shape) else np.broadcast_to(value, shape)


def _spread(spans: list[range]) -> Iterator[tuple[int, ...]]:
    """Every combination if there are few. Otherwise the two corners, and a random choice of the rest."""
    if np.prod([len(each) for each in spans], dtype=float) <= _MOST_INSTANCES:
        yield from itertools.product(*spans)
        return
    yield from zip(*((each[0], each[-1]) for each in spans), strict=True)
    rng = np.random.default_rng(0)
    draws = (tuple(each[rng.integers(len(each))] for each in spans) for _ in range(20 * _MOST_INSTANCES))
    yield from dict.fromkeys(draws)


def _right_side(scope: Scope, tree: ast.expr, shape: sizes.Shape) -> Term:
    """`I` takes whichever size fits."""
    if scope.knows("I") or not any(getattr(each, "id", "") == "I" for each in ast.walk(tree)):
        return scope.term(tree)
    extents = (size for var in scope.names.truth.values for size in var.shape)
    *others, last = dict.fromkeys([*shape[::-1], *extents, sizes.ONE])
    for size in others:
        try:
            if (found := replace(scope, identity=size).term(tree)).node.shape == shape:
                return found
        except Misshapen:
            continue
    return replace(scope, identity=(others or [last])[0]).term(tree)


def _fits(right: Node, shape: sizes.Shape, loose: bool) -> bool:
    if right.shape == shape or (build.is_zero(right) and not right.ndim):
        return True
    ours, theirs = ([size for size in each if size != 1] for each in (right.shape, shape))
    padded = (sizes.ONE,) * (len(shape) - right.ndim) + right.shape
    spreads = len(padded) == len(shape) and all(a in (1, b) for a, b in zip(padded, shape, strict=True))
    return loose and (ours == theirs or spreads)


def read(claim: Claim, names: Names, defined: Defined) -> Statement:
    """Raises `Misshapen` if the shapes alone make the claim wrong."""
    trees = [parse(each) for each in (claim.left, claim.right, *claim.conditions)]
    scope = Scope(names, defined, opening=True)
    try:
        left = scope.term(trees[0])
    except Misshapen as error:
        raise NotJudged(str(error)) from None
    scope.opening = False
    ranges = {name: scope.range(name) for name in scope.ranges}
    right = _right_side(scope, trees[1], left.node.shape)
    if not _fits(right.node, left.node.shape, claim.loose):
        shapes = (sizes.shape_text(each.node.shape) for each in (left, right))
        raise Misshapen("{} is {}, and the right side is {}".format(claim.left, *shapes))
    conditions = [scope.value(each) for each in trees[2:]]
    if not all(map(is_number, conditions)):
        raise NotJudged("a condition may speak of steps and sizes only")
    tests = tuple(sizes.ONE * int(each) if isinstance(each, int) else each for each in conditions)
    return Statement(names, claim, left, right, ranges, tests)
