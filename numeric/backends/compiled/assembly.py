"""Writing the program for one call of a kernel, with sizes known."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from showgrad.derive import nodes
from showgrad.derive.nodes import Contract, Cumsum, Embed, Fold, Gather, Reduce, Scatter
from showgrad.derive.scalars import by_value
from showgrad.numeric.backends.compiled import bytecode as op
from showgrad.numeric.backends.compiled import factoring, factors, products
from showgrad.numeric.backends.compiled.bytecode import Call, Writer
from showgrad.numeric.backends.compiled.calls import Access, Nest, added, copying, filling
from showgrad.numeric.backends.compiled.emitter import BYTES
from showgrad.numeric.backends.compiled.fusion import Group
from showgrad.numeric.backends.compiled.layout import Layout, Located
from showgrad.numeric.backends.compiled.schedule import Stage, Sweep, Task, stored
from showgrad.numeric.backends.compiled.spaces import Labels, axis_of
from showgrad.numeric.backends.compiled.views import View, dense
from showgrad.numeric.plan.values import Value

_NO_SKIP = -1
_BEYOND_CACHE = 2 << 20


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


def _calls(nests: Iterable[Nest]) -> list[Call]:
    return [call for nest in nests for call in nest.calls()]


class StageWriter:
    """Writes a stage: what it prepares once, its parts, and the adding up of their partial sums."""

    def __init__(
        self, layout: Layout, phase: int, stage: Stage, writer: Writer, shared: Region, local: Region
    ) -> None:
        self.layout, self.phase, self.stage, self.writer = layout, phase, stage, writer
        self.shared, self.local = shared, local
        self.dtype, self.spaces, self.cut = layout.dtype, layout.schedule.spaces, layout.cuts[stage]
        self.preparation: list[Nest] = []
        self.packed: dict[object, View] = {}
        self.chunked = math.ceil(self.cut.rows / self.cut.parts) > self.cut.chunk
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

    def write(self) -> None:
        rows, parts, _ = self.cut
        starts = [rows * part // parts for part in range(parts + 1)]
        shares = [starts[part + 1] - starts[part] for part in range(parts)]
        entries = {share: self._part(share) for share in dict.fromkeys(shares)}
        self._shared_out(self.preparation)
        self.writer.stage([(entries[share], start) for share, start in zip(shares, starts, strict=False)])
        self._shared_out([nest for value in self.partials for nest in self._added_up(value)])

    def _partial(self, value: Value) -> View:
        dtype, shape = self.layout.type_of(value), self.layout.shape(value)
        size = op.aligned(math.prod(shape) * BYTES[dtype]) + op.ALIGNMENT
        memory = self.shared.take(dtype, self.cut.parts * size // BYTES[dtype])
        return dense(memory.slot, memory.offset, dtype, shape)._replace(per_part=size)

    def _added_up(self, value: Value) -> list[Nest]:
        each, target = self.partials[value], self.layout.locate(value, self.phase).view
        views = [
            each._replace(offset=each.offset + part * each.per_part, per_part=0)
            for part in range(self.cut.parts)
        ]
        first = Nest(
            added, [Access("load", views[0]), Access("load", views[1]), Access("store", target)], self.dtype
        )
        return [first, *(copying(view, target, self.dtype, adds=True) for view in views[2:])]

    def _shared_out(self, nests: list[Nest]) -> None:
        """A stage of plain copies and sums, with each thread taking a share of each."""
        if not nests:
            return
        work = sum(nest.size for nest in nests) // self.layout.tuning.cycles_per_part
        pieces, entries = max(1, min(self.layout.threads, work)), []
        for number in range(pieces):
            entries.append((len(self.writer.code), 0))
            self.writer.segment(_calls(piece for nest in nests for piece in nest.piece(number, pieces)))
            self.writer.code.append(op.RETURN)
        self.writer.stage(entries)

    def _part(self, share: int) -> int:
        writer, chunk, entry = self.writer, self.cut.chunk, len(self.writer.code)
        if self.chunked:
            writer.segment(_calls(filling(self._home(value).view, 0, self.dtype) for value in self.sums))
        whole = share - share % chunk
        if whole:
            beginning = writer.begin(op.ROW, 0)
            self._items(Scope(chunk))
            writer.end(op.ROW, chunk, whole, beginning)
        if share > whole:
            self._items(Scope(share - whole))
        writer.code.append(op.RETURN)
        return entry

    def _items(self, scope: Scope) -> None:
        calls: list[Call] = []
        for item in self.stage.items:
            if isinstance(item, Sweep):
                self.writer.segment(calls)
                self._sweep(item, scope)
                calls = []
            else:
                calls += self._tasks([item], scope)
        self.writer.segment(calls)

    def _sweep(self, sweep: Sweep, outside: Scope) -> None:
        writer, total, block = self.writer, self.layout.number(sweep.steps), self.layout.blocks[sweep]
        one_by_one = replace(outside, sweep=sweep, steps=block, stepwise=True)
        sums = [
            value
            for task in sweep.tasks
            for value in stored(task)
            if self._sums_steps(value, replace(one_by_one, stepwise=task in sweep.body))
            and not self._sums_chunks(value)
        ]
        zeros = [
            filling(self._narrowed(self._home(a), a, self.spaces[a].result, a, outside), 0, self.dtype)
            for a in sums
        ]
        writer.segment(_calls(zeros) + self._tasks(sweep.shifts, outside))
        rest = total % block
        first, stop, rest_start = (
            (0, total - rest, total - rest) if sweep.lag == 1 else (total - block, rest - block, 0)
        )
        beginning = writer.begin(op.BLOCK, first)
        self._block(sweep, one_by_one, carries=total > block)
        writer.end(op.BLOCK, sweep.lag * block, stop, beginning)
        if rest:
            writer.begin(op.BLOCK, rest_start)
            self._block(sweep, replace(one_by_one, steps=rest), carries=False)

    def _block(self, sweep: Sweep, one_by_one: Scope, carries: bool) -> None:
        together = replace(one_by_one, stepwise=False)
        self.writer.segment(self._tasks(sweep.before, together))
        self.writer.segment(self._tasks(sweep.body, one_by_one), one_by_one.steps)
        calls = self._tasks(sweep.after, together)
        for shift in sweep.shifts if carries else ():
            state, buffer = self.layout.locate(shift.operands[0], self.phase)
            if buffer is not None and buffer.time == "block":
                last = state.sliced(0, one_by_one.steps - 1 if sweep.lag == 1 else 0, None)
                calls += self._boundary(shift, Located(last, buffer), Scope(one_by_one.rows))
        self.writer.segment(calls)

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
            stride, lag, whole = view.strides[0], scope.sweep.lag, buffer is None or buffer.time == "whole"
            whole = whole or buffer is None or buffer.sweep is not scope.sweep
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
        steps = (
            1
            if scope.stepwise
            else scope.steps or (1 if user.span is None else self.layout.number(user.span))
        )
        own = [0] * (value.steps is not None) + [None if each is None else each + 1 for each in labels]
        axes = view.placed(own, [steps, *shape]).axes
        if user.is_a(Cumsum):
            view = view.with_axes(
                [*axes[: user.node.axis + 1], *axes[user.node.axis + 2 :], axes[user.node.axis + 1]]
            )
            return view.flipped(len(axes) - 1) if user.node.reverse else view
        return view.with_axes(
            each for each, size in zip(axes, (None, *space.shape), strict=True) if size != 1
        )

    def _operand(self, value: Value, labels: Labels, user: Value, scope: Scope) -> View:
        narrowed = self._narrowed(self.layout.locate(value, self.phase), value, labels, user, scope)
        return self._placed(narrowed, value, labels, user, scope)

    def _lookup(self, value: Value, table: Value, view: View, action: str, scope: Scope) -> list[Access]:
        """The accesses of a gather's or scatter's index and table, given the table's narrowed view."""
        space, axis = self.spaces[value], value.node.batch + (table.steps is not None)
        lookup = (
            view.strides[axis],
            view.shape[axis],
            _NO_SKIP if value.node.skip is None else value.node.skip,
        )
        placed = self._placed(
            view, table, space.result if table is value else space.operands[0], value, scope
        )
        index = self._operand(value.operands[1], space.operands[1], value, scope)
        return [Access("index", index), Access("sum" if action == "sum" else "load", placed, lookup)]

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
        space, factors = self.spaces[value], []
        for operand, labels in zip(value.operands, space.operands, strict=True):
            uses = 1
            if operand.steps is None and axis_of(labels, space.loop_of(self.stage.rows)) is None:
                steps = 1 if scope.sweep is None else self.layout.number(scope.sweep.steps)
                uses = math.ceil(self.cut.rows / self.cut.chunk) * math.ceil(
                    steps / (1 if scope.stepwise else scope.steps or 1)
                )
            factors.append(products.Factor(self._operand(operand, labels, value, scope), uses))
        target = self._placed(
            self._narrowed(self._home(value), value, space.result, value, scope),
            value,
            space.result,
            value,
            scope,
        )
        return products.product(factors[0], factors[1], target, self._adds(value, scope), self.dtype, self)

    def _group(self, group: Group, scope: Scope) -> list[Call]:
        accesses: list[Access] = []
        for value, labels in group.loads:
            if value.is_a(Gather) and value in group.members:
                table, own = value.operands[0], self.spaces[value].operands[0]
                view = self._narrowed(self.layout.locate(table, self.phase), table, own, value, scope)
                accesses += self._lookup(value, table, view, "load", scope)
            else:
                accesses.append(Access("load", self._operand(value, labels, group.members[0], scope)))
        fills, fresh = [], set()
        for value in group.stores:
            view = self._narrowed(self._home(value), value, self.spaces[value].result, value, scope)
            if not self._adds(value, scope):
                if value.is_a(Embed, Fold, Scatter):
                    fills.append(
                        filling(
                            view, float(by_value(value.node.fill)) if value.is_a(Embed) else 0, self.dtype
                        )
                    )
                elif value.is_a(Reduce):
                    fresh.add(len(accesses))
            accesses += self._stores(value, view, scope)
        accesses += self._prefetches(group, scope)
        return _calls([*fills, Nest(group.function, accesses, self.dtype, group.cost, frozenset(fresh))])

    def _prefetches(self, group: Group, scope: Scope) -> list[Access]:
        """A chunk's costliest group fetches the results that follow it, and the next chunk's inputs."""
        groups = [each for each in self.stage.items if isinstance(each, Group)]
        if (
            not self.chunked
            or len(groups) < len(self.stage.items)
            or group is not max(groups, key=lambda a: a.cost)
        ):
            return []
        user, accesses = group.members[0], []
        labels, extent = tuple(range(len(self.spaces[user].shape))), (self.spaces[user].shape, user.span)
        for value in self.layout.slots[self.phase]:
            touched = [each for each in groups if value in each.stores or (value, labels) in each.loads]
            if (
                touched
                and (value.shape, value.steps) == extent
                and self.layout.bytes_of(value) >= _BEYOND_CACHE
            ):
                view = self._operand(value, labels, user, scope)
                ahead = groups.index(touched[0]) <= groups.index(group)
                accesses.append(
                    Access("prefetch", view._replace(offset=view.offset + ahead * scope.rows * view.per_row))
                )
        return accesses

    def _stores(self, value: Value, view: View, scope: Scope) -> list[Access]:
        node, space, timed = value.node, self.spaces[value], int(value.steps is not None)
        labels, every = space.result, tuple(range(len(space.shape)))
        if value.is_a(Scatter):
            return self._lookup(value, value, view, "sum", scope)
        if value.is_a(Embed):
            count = None if node.drop else self.layout.number(space.shape[node.axis])
            view, labels = self.layout.selected(node, view, timed, count), every
        elif value.is_a(Fold):
            view, labels = self.layout.windows(node, view, timed, self.layout.shape(value.operands[0])), every
        actions = {
            nodes.Fold: "sum",
            nodes.Cumsum: "running",
            nodes.Reduce: "min" if value.is_index else getattr(node, "op", ""),
        }
        return [Access(actions.get(type(node), "store"), self._placed(view, value, labels, value, scope))]  # type: ignore[arg-type]


@dataclass(frozen=True)
class Program:
    code: np.ndarray
    scratch_bytes: int
    parts: int


def assemble(layout: Layout, phase: int) -> Program:
    writer, slots = Writer(), op.FIRST_ARRAY + len(layout.slots[phase])
    shared, local = (
        Region(op.SCRATCH, layout.shared_bytes[phase]),
        Region(op.LOCAL, layout.local_bytes[phase]),
    )
    for stage in layout.schedule.phases[phase]:
        shared.used = 0
        StageWriter(layout, phase, stage, writer, shared, local).write()
    return Program(*writer.finished(slots, shared.top, local.top), writer.most_parts)
