"""The calls for one run of a task: which rows and steps of each array it covers, and where sums go."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from showgrad.derive.nodes import Contract, Cumsum, Embed, Fold, Gather, Reduce, Scatter
from showgrad.derive.scalars import by_value
from showgrad.derive.sizes import ONE
from showgrad.numeric.backends.compiled import bytecode as op
from showgrad.numeric.backends.compiled import factoring, factors, products
from showgrad.numeric.backends.compiled.bytecode import Call, Writer
from showgrad.numeric.backends.compiled.calls import Access, Nest, copying, filling
from showgrad.numeric.backends.compiled.emitter import BYTES
from showgrad.numeric.backends.compiled.fusion import Group
from showgrad.numeric.backends.compiled.layout import Layout, Located
from showgrad.numeric.backends.compiled.nests import Action
from showgrad.numeric.backends.compiled.schedule import Stage, Sweep, Task, stored
from showgrad.numeric.backends.compiled.spaces import Labels, axis_of
from showgrad.numeric.backends.compiled.views import View, dense
from showgrad.numeric.plan.values import Value

_NO_SKIP = -1
_BEYOND_CACHE = 2 << 20
_BYTES_PER_CYCLE = 8
"""About what one core can fetch from memory."""


@dataclass(frozen=True)
class Scope:
    """What one run of a task covers: `rows` of the stage's, and in a sweep `steps`, perhaps one by one."""

    rows: int
    sweep: Sweep | None = None
    steps: int = 0
    stepwise: bool = False


@dataclass
class Region:
    """Memory that is handed out in order, and taken back all at once."""

    slot: int
    start: int
    used: int = 0
    top: int = field(init=False)

    def __post_init__(self) -> None:
        self.top = self.start

    def take(self, dtype: str, count: int) -> View:
        view = dense(self.slot, self.start + self.used, dtype, [count])
        self.used += op.aligned(count * BYTES[dtype]) + op.ALIGNMENT
        self.top = max(self.top, self.start + self.used)
        return view


def calls_of(nests: Iterable[Nest]) -> list[Call]:
    return [call for nest in nests for call in nest.calls()]


class TaskWriter:
    """Makes the calls of a stage's tasks.

    The stage's `sums` add over its rows. Where it has several parts, each adds to `partials` of its own.
    `preparation` collects what must be done once, before any part starts.
    """

    def __init__(
        self, layout: Layout, phase: int, stage: Stage, writer: Writer, shared: Region, local: Region
    ) -> None:
        self.layout, self.phase, self.stage, self.writer = layout, phase, stage, writer
        self.shared, self.local = shared, local
        self.dtype, self.spaces, self.cut = layout.dtype, layout.schedule.spaces, layout.cuts[stage]
        self.preparation: list[Nest] = []
        self.packed: dict[object, View] = {}
        self.chunked = self.cut.share > self.cut.chunk
        sums = [value for task in stage.tasks for value in stored(task) if stage.rows is not None]
        self.sums = [value for value in sums if layout.schedule.row_axis(value, stage.rows) is None]
        self.partials = {value: self._partial(value) for value in self.sums if self.cut.parts > 1}

    def temporary(self, dtype: str, count: int) -> View:
        return self.local.take(dtype, count)

    def prepared(self, key: object, count: int, write: Callable[[View], list[Nest]]) -> View:
        if key not in self.packed:
            self.packed[key] = self.shared.take(self.dtype, count)
            self.preparation += write(self.packed[key])
        return self.packed[key]

    def _partial(self, value: Value) -> View:
        dtype, shape = self.layout.type_of(value), self.layout.shape(value)
        size = op.aligned(math.prod(shape) * BYTES[dtype]) + op.ALIGNMENT
        memory = self.shared.take(dtype, self.cut.parts * size // BYTES[dtype])
        return dense(memory.slot, memory.offset, dtype, shape)._replace(per_part=size)

    def _boundary(self, shift: Value, source: Located, scope: Scope) -> list[Call]:
        """Copy a value to the step just outside a state's own."""
        state, buffer = self.layout.locate(shift.operands[0], self.phase)
        steps = (
            self.layout.blocks[buffer.sweep]
            if buffer and buffer.sweep and buffer.time == "block"
            else state.shape[0]
        )
        target = Located(state.sliced(0, -1 if shift.node.lag == 1 else steps, None), buffer)
        labels = self.spaces[shift].result
        views = [self._narrowed(each, shift.operands[1], labels, shift, scope) for each in (source, target)]
        return copying(views[0], views[1], self.dtype).calls()

    def _sums_chunks(self, value: Value) -> bool:
        return self.chunked and value in self.sums

    def _sums_steps(self, value: Value, scope: Scope) -> bool:
        if scope.sweep is None or value.steps is not None:
            return False
        return scope.stepwise or self.layout.blocks[scope.sweep] < self.layout.number(scope.sweep.steps)

    def _adds(self, value: Value, scope: Scope) -> bool:
        """Whether a sum is built up over several runs of its task, having been zeroed before the first."""
        return self._sums_chunks(value) or self._sums_steps(value, scope)

    def _home(self, value: Value) -> Located:
        return (
            Located(self.partials[value], None)
            if value in self.partials
            else self.layout.locate(value, self.phase)
        )

    def _narrowed(self, located: Located, value: Value, labels: Labels, user: Value, scope: Scope) -> View:
        """The rows and steps of `value` that one run of `user` covers."""
        view, buffer = located
        timed = value.steps is not None
        if (axis := axis_of(labels, self.spaces[user].loop_of(self.stage.rows))) is not None:
            stride = 0 if buffer is not None and buffer.scope == "local" else view.strides[axis + timed]
            view = view.sliced(axis + timed, 0, scope.rows)._replace(per_row=stride)
        if timed and scope.sweep is not None:
            stride, lag = view.strides[0], scope.sweep.lag
            whole = buffer is None or buffer.time == "whole"
            start = 0 if whole or lag == 1 else self.layout.blocks[scope.sweep] - scope.steps
            view = view.sliced(0, start, scope.steps)._replace(per_block=stride if whole else 0)
            if scope.stepwise:
                view = view.sliced(0, 0 if lag == 1 else scope.steps - 1, 1)._replace(per_step=lag * stride)
        return view

    def _placed(self, view: View, value: Value, labels: Labels, user: Value, scope: Scope) -> View:
        """A narrowed view along the loops that `user` runs. Time is the first, and those of extent 1 go."""
        space = self.spaces[user]
        loop = space.loop_of(self.stage.rows)
        shape = [
            scope.rows if axis == loop else self.layout.number(size) for axis, size in enumerate(space.shape)
        ]
        steps = self._steps_at_once(scope) or self.layout.number(user.span or ONE)
        own = [0] * (value.steps is not None) + [None if each is None else each + 1 for each in labels]
        axes = view.placed(own, [steps, *shape]).axes
        if user.is_a(Cumsum):
            axes.append(axes.pop(user.node.axis + 1))
            return view.with_axes(axes).flipped(len(axes) - 1) if user.node.reverse else view.with_axes(axes)
        return view.with_axes(a for a, size in zip(axes, (None, *space.shape), strict=True) if size != 1)

    @staticmethod
    def _steps_at_once(scope: Scope) -> int:
        return 1 if scope.stepwise else scope.steps

    def _operand(self, value: Value, labels: Labels, user: Value, scope: Scope) -> View:
        narrowed = self._narrowed(self.layout.locate(value, self.phase), value, labels, user, scope)
        return self._placed(narrowed, value, labels, user, scope)

    def _lookup(self, value: Value, table: Value, view: View, scope: Scope) -> list[Access]:
        """The accesses of a gather's or scatter's index and table, given the table's narrowed view."""
        space, axis = self.spaces[value], value.node.batch + (table.steps is not None)
        skip = _NO_SKIP if value.node.skip is None else value.node.skip
        lookup = (view.strides[axis], view.shape[axis], skip)
        placed = self._placed(
            view, table, space.result if table is value else space.operands[0], value, scope
        )
        index = self._operand(value.operands[1], space.operands[1], value, scope)
        return [Access("index", index), Access("sum" if table is value else "load", placed, lookup)]

    def _tasks(self, tasks: Sequence[Task], scope: Scope) -> list[Call]:
        calls = []
        for task in tasks:
            self.local.used = 0
            if isinstance(task, Group):
                calls += self._group(task, scope)
            elif task.is_a(Contract):
                calls += self._product(task, scope)
            elif task.is_a(*factors.KINDS):
                space = self.spaces[task]
                arrays = zip((*task.operands, task), (*space.operands, space.result), strict=True)
                views = [self._narrowed(self._home(a), a, labels, task, scope) for a, labels in arrays]
                calls.append(factoring.call(task, views, self))
            else:
                calls += self._boundary(task, self.layout.locate(task.operands[1], self.phase), scope)
        return calls

    def _product(self, value: Value, scope: Scope) -> list[Call]:
        space, sides = self.spaces[value], []
        runs = math.ceil(self.cut.rows / self.cut.chunk)
        if scope.sweep is not None:
            runs *= math.ceil(self.layout.number(scope.sweep.steps) / self._steps_at_once(scope))
        for operand, labels in zip(value.operands, space.operands, strict=True):
            fixed = operand.steps is None and axis_of(labels, space.loop_of(self.stage.rows)) is None
            sides.append(products.Factor(self._operand(operand, labels, value, scope), runs if fixed else 1))
        target = self._placed(self._target(value, scope), value, space.result, value, scope)
        return products.product(sides[0], sides[1], target, self._adds(value, scope), self.dtype, self)

    def _target(self, value: Value, scope: Scope) -> View:
        return self._narrowed(self._home(value), value, self.spaces[value].result, value, scope)

    def _group(self, group: Group, scope: Scope) -> list[Call]:
        accesses: list[Access] = []
        for value, labels in group.loads:
            if value.is_a(Gather) and value in group.members:
                table, own = value.operands[0], self.spaces[value].operands[0]
                view = self._narrowed(self.layout.locate(table, self.phase), table, own, value, scope)
                accesses += self._lookup(value, table, view, scope)
            else:
                accesses.append(Access("load", self._operand(value, labels, group.members[0], scope)))
        fills, fresh = [], set()
        for value in group.stores:
            view = self._target(value, scope)
            if not self._adds(value, scope):
                if value.is_a(Embed, Fold, Scatter):
                    fill = float(by_value(value.node.fill)) if value.is_a(Embed) else 0
                    fills.append(filling(view, fill, self.dtype))
                elif value.is_a(Reduce):
                    fresh.add(len(accesses))
            accesses += self._stores(value, view, scope)
        accesses += self._prefetches(group, scope)
        return calls_of([*fills, Nest(group.function, accesses, self.dtype, group.cost, frozenset(fresh))])

    def _extent(self, group: Group) -> object:
        return self.spaces[group.members[0]].shape, group.members[0].span

    def _prefetches(self, group: Group, scope: Scope) -> list[Access]:
        """A chunk's long groups take turns to fetch the results that follow, and the next chunk's inputs."""
        groups = [each for each in self.stage.items if isinstance(each, Group)]
        if not self.chunked or len(groups) != len(self.stage.items):
            return []
        cycles, fetches = {each: self.layout.cycles(each) for each in groups}, dict.fromkeys(groups, 0.0)
        user, accesses = group.members[0], []
        for value in self.layout.slots[self.phase]:
            labels = tuple(range(len(value.shape)))
            touched = [each for each in groups if value in each.stores or (value, labels) in each.loads]
            alike = [each for each in groups if self._extent(each) == (value.shape, value.steps)]
            if not (touched and alike) or self.layout.bytes_of(value) < _BEYOND_CACHE:
                continue
            if any(value in each.stores for each in touched) and self.layout.is_streamed(value, self.phase):
                continue
            fetcher = max(alike, key=lambda each: cycles[each] - fetches[each])
            fetches[fetcher] += self.layout.bytes_of(value) / _BYTES_PER_CYCLE
            if fetcher is group:
                view = self._operand(value, labels, user, scope)
                ahead = scope.rows * view.per_row * (groups.index(touched[0]) <= groups.index(group))
                accesses.append(Access("prefetch", view._replace(offset=view.offset + ahead)))
        return accesses

    def _stores(self, value: Value, view: View, scope: Scope) -> list[Access]:
        node, space, timed = value.node, self.spaces[value], int(value.steps is not None)
        labels, every = space.result, tuple(range(len(space.shape)))
        if value.is_a(Scatter):
            return self._lookup(value, value, view, scope)
        if value.is_a(Embed):
            count = None if node.drop else self.layout.number(space.shape[node.axis])
            view, labels = self.layout.selected(node, view, timed, count), every
        elif value.is_a(Fold):
            view, labels = self.layout.windows(node, view, timed, self.layout.shape(value.operands[0])), every
        action: Action = "sum" if value.is_a(Fold) else "running" if value.is_a(Cumsum) else "store"
        if value.is_a(Reduce):
            action = "min" if value.is_index else node.op
        elif action == "store" and not value.is_a(Embed) and self.layout.is_streamed(value, self.phase):
            action = "stream"
        return [Access(action, self._placed(view, value, labels, value, scope))]
