"""One side of a claim, ready to be evaluated at any sample and step.

The model language's own nodes do the arithmetic. What it lacks (a value at a chosen step, a sum over an
index) is a leaf, which is worked out here and handed to the interpreter as an input.
"""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import sympy

from showgrad.derive import sizes
from showgrad.derive.nodes import Node, Var, walk
from showgrad.derive.program import Program
from showgrad.derive.sizes import Expr, Shape
from showgrad.derive.sweep import gradient_of
from showgrad.numeric.checking.names import Names, NotJudged, Refused
from showgrad.numeric.checking.truth import Values
from showgrad.numeric.eager import Array
from showgrad.numeric.verification.arithmetic import Arithmetic, Floats
from showgrad.numeric.verification.interpreter import Interpreter

MOST_TERMS = 20_000
MOST_ELEMENTS = 5_000_000
UNEVALUABLE = (IndexError, ValueError, TypeError, OverflowError)
"""What NumPy raises where a claim makes no sense at a sample's sizes, as `x[1]` does of one entry."""
Indices: TypeAlias = Mapping[str, int]
Reach: TypeAlias = Literal["direct", "step", "total"]


def index_symbol(name: str) -> Expr:
    """An index is a number like a size, under a name that no size can have."""
    return sympy.Symbol(f"#{name}", integer=True)


@dataclass
class Evaluation:
    """One evaluation. Beyond the ends of a loop a value is zero, or with `clamped` the nearest."""

    names: Names
    values: Values
    arithmetic: Arithmetic
    clamped: bool = False
    outside: bool = False
    reads: set[tuple[Node, int | None]] = field(default_factory=set)
    done: dict[Any, Array] = field(default_factory=dict)
    terms: int = 1

    def number(self, value: Expr, indices: Indices) -> Any:
        return sizes.evaluate(value, {**self.values.sizes, **indices})

    def zeros(self, shape: Shape) -> Array:
        self.outside = True
        return np.zeros(sizes.concrete(shape, self.values.sizes))


class Leaf(Protocol):
    def value(self, run: Evaluation, indices: Indices) -> Array: ...


@dataclass(eq=False)
class Term:
    """`node` over `leaves`. `program` defines its other names, and `free` lists its indices."""

    node: Node
    program: Program
    leaves: Mapping[Var, Leaf]
    free: tuple[str, ...]
    _checked: set[tuple[int, ...]] = field(default_factory=set)

    @property
    def leaf(self) -> Leaf | None:
        """The leaf that this is no more than."""
        return self.leaves.get(self.node) if isinstance(self.node, Var) else None

    def value(self, run: Evaluation, indices: Indices) -> Array:
        own = {name: indices[name] for name in self.free}
        if (key := (self, *own.values())) not in run.done:
            run.done[key] = self.leaf.value(run, own) if self.leaf else self._computed(run, own)
        return run.done[key]

    def _computed(self, run: Evaluation, indices: Indices) -> Array:
        known = {**run.values.sizes, **indices}
        if (key := tuple(run.values.sizes.values())) not in self._checked:
            shapes = (each.shape for each in walk(self.node, *self.program.definitions.values()))
            if any(math.prod(sizes.concrete(each, known)) > MOST_ELEMENTS for each in shapes):
                raise Refused(f"an array in a claim is limited to {MOST_ELEMENTS} elements")
            self._checked.add(key)
        given = {var: leaf.value(run, indices) for var, leaf in self.leaves.items()}
        numbers = {var: x if var.classes is not None else run.arithmetic.array(x) for var, x in given.items()}
        result = Interpreter(self.program, numbers, known, run.arithmetic).at(self.node)
        return result if self.node.classes is not None else result.astype(np.float64)


@dataclass(frozen=True)
class Read:
    """One of the model's variables, whole or at a step from 1."""

    var: Var
    step: Expr | None = None

    def place(self, run: Evaluation, indices: Indices) -> tuple[Node, int | None] | None:
        """The node that holds the value, with a position from 0 on its time axis. None beyond the ends."""
        if self.step is None:
            return self.var, None
        step, axis = int(run.number(self.step, indices)), run.names.truth.time_of(self.var)
        length = run.values.size(self.var.shape[axis or 0] if self.var.steps is None else self.var.steps)
        if 1 <= step <= length:
            return self.var, step - 1
        if edge := run.names.edges.get((self.var, {0: 1, length + 1: -1}.get(step, 0))):
            return edge, None
        if run.clamped and self.var.of is None:
            return self.var, min(max(step, 1), length) - 1
        return None

    def shape(self, names: Names) -> Shape:
        axis = None if self.step is None or self.var.steps is not None else names.truth.time_of(self.var)
        return tuple(size for place, size in enumerate(self.var.shape) if place != axis)

    def value(self, run: Evaluation, indices: Indices) -> Array:
        if (place := self.place(run, indices)) is None:
            return run.zeros(self.shape(run.names)).astype(run.values[self.var].dtype)
        run.reads.add(place)
        whole, position = run.values[place[0]], place[1]
        if position is None:
            return whole
        return np.asarray(np.take(whole, position, run.names.truth.time_of(self.var)))


@dataclass(frozen=True)
class Entry:
    """Part of an array. A key is a position from 0, a term that gives one, or None for a whole axis."""

    array: Term
    keys: tuple[Any, ...]
    shape: Shape

    def positions(self, run: Evaluation, indices: Indices) -> list[Any]:
        def position(key: Any) -> Any:
            return int(key.value(run, indices)) if isinstance(key, Term) else run.number(key, indices)

        return [slice(None) if key is None else position(key) for key in self.keys]

    def value(self, run: Evaluation, indices: Indices) -> Array:
        array, positions = self.array.value(run, indices), self.positions(run, indices)
        for position, length in zip(positions, array.shape, strict=False):
            if not isinstance(position, slice) and not (position == int(position) and 0 <= position < length):
                return run.zeros(self.shape).astype(array.dtype)
        return np.asarray(array[tuple(each if isinstance(each, slice) else int(each) for each in positions)])


@dataclass(frozen=True)
class Over:
    """A sum, or another way to combine `body` as an index runs from `first` to `last`."""

    combine: Callable[..., Array]
    index: str
    first: Expr
    last: Expr
    body: Term

    def value(self, run: Evaluation, indices: Indices) -> Array:
        first, last = (int(run.number(each, indices)) for each in (self.first, self.last))
        if last < first:
            return self.combine(
                np.zeros((0, *sizes.concrete(self.body.node.shape, run.values.sizes))), axis=0
            )
        outer = run.terms
        run.terms *= last - first + 1
        if run.terms > MOST_TERMS:
            raise Refused(f"nested sums in a claim are limited to {MOST_TERMS} terms")
        parts = [self.body.value(run, {**indices, self.index: each}) for each in range(first, last + 1)]
        run.terms = outer
        with np.errstate(all="ignore"):
            return np.asarray(self.combine(run.arithmetic.rounded(np.stack(parts)), axis=0))


@dataclass(frozen=True)
class MatrixPower:
    matrix: Term
    exponent: Expr

    def value(self, run: Evaluation, indices: Indices) -> Array:
        exponent = run.number(self.exponent, indices)
        if exponent != int(exponent) or abs(exponent) > MOST_TERMS:
            raise NotJudged(f"a matrix power needs a whole exponent of at most {MOST_TERMS}")
        with np.errstate(all="ignore"):
            return np.linalg.matrix_power(
                run.arithmetic.rounded(self.matrix.value(run, indices)), int(exponent)
            )


@dataclass(frozen=True)
class Arbitrary:
    """Random numbers, the same wherever the label is, for a claim that must hold whatever they are."""

    label: str
    shape: Shape

    def value(self, run: Evaluation, indices: Indices) -> Array:
        rng = np.random.default_rng([zlib.crc32(self.label.encode()), *run.values.sizes.values()])
        return np.asarray(1.5 * rng.standard_normal(sizes.concrete(self.shape, run.values.sizes)))


@dataclass(frozen=True)
class Chain:
    """One term of the chain rule: `gradient` multiplied into the derivative of `of` with respect to `by`.

    The derivative follows `of`'s own equation alone, the equations of its step, or every path.
    """

    gradient: Term
    of: Read
    by: Read
    reach: Reach

    def value(self, run: Evaluation, indices: Indices) -> Array:
        truth, source, goal = run.names.truth, self.of.place(run, indices), self.by.place(run, indices)
        if source is None or goal is None or not isinstance(source[0], Var):
            return run.zeros(self.by.shape(run.names))
        if not isinstance(goal[0], Var):
            raise NotJudged(f"the model has no name for the initial value of {self.by.var.name}")
        seed = np.zeros(run.values[source[0]].shape)
        seed[self._key(run, self.of, source[1])] = self.gradient.value(run, indices)
        pending, total = {source[0]: seed}, np.zeros(run.values[goal[0]].shape)
        useful = {goal[0]} if self.reach == "direct" else truth.following(goal[0], self.reach == "total")
        users = [each for each in reversed(truth.forward.definitions) if each in useful or each == source[0]]
        users = users[users.index(source[0]) :] if self.reach != "total" and source[0] in users else users
        total += seed if goal[0] == source[0] else 0
        for _ in range(1 + (self.reach == "total") * max(map(run.values.size, truth.lengths), default=0)):
            for user in users[: 1 if self.reach == "direct" else None]:
                if np.any(arrived := pending.pop(user, 0)):
                    for var, passed in self._passed(run, user, arrived, useful).items():
                        pending[var] = pending.get(var, 0) + passed
                        total += passed if var == goal[0] else 0
        return np.asarray(total[self._key(run, self.by, goal[1])])

    @staticmethod
    def _key(run: Evaluation, read: Read, position: int | None) -> Any:
        axis = run.names.truth.time_of(read.var) or 0
        return ... if position is None else (*[slice(None)] * axis, position)

    @staticmethod
    def _passed(run: Evaluation, user: Var, gradient: Array, useful: set[Var]) -> dict[Var, Array]:
        truth = run.names.truth
        given = {var: run.values[var] for var in truth.forward.reads[user]} | {gradient_of(user): gradient}
        interpreter = Interpreter(truth.forward, given, run.values.sizes, Floats())
        return {var: interpreter.whole(node) for var, node in truth.local(user).items() if var in useful}
