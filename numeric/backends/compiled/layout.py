"""With sizes known: how stages are cut into parts, chunks and blocks, and where every value lies."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from showgrad.derive import nodes, sizes
from showgrad.derive.nodes import Contract, Shift
from showgrad.derive.sizes import Size
from showgrad.numeric.backends.compiled import bytecode as op
from showgrad.numeric.backends.compiled import factoring, factors
from showgrad.numeric.backends.compiled.emitter import BYTES, lanes
from showgrad.numeric.backends.compiled.fusion import Group
from showgrad.numeric.backends.compiled.lowering import Count, is_sum
from showgrad.numeric.backends.compiled.schedule import Scheduler, Stage, Sweep, Task, operations, stored
from showgrad.numeric.backends.compiled.storage import Buffer
from showgrad.numeric.backends.compiled.views import LINE, View, dense, spaced
from showgrad.numeric.plan.values import Value

_ENOUGH_ROWS = 256
"""A product with this many rows runs at full speed, however large its weights."""


@dataclass(frozen=True)
class Tuning:
    """How work is cut up. Tests make these small, so that small arrays take every path."""

    cycles_per_part: int = 40_000
    chunk_bytes: int = 192 << 10
    block_bytes: int = 256 << 10
    sweep_rows: int = 96
    weights_per_chunk: int = 2
    """Chunks and blocks are at least this many times as large as the weights that each must read."""
    streamed_bytes: int = 12 << 20


class Cut(NamedTuple):
    """A stage's rows, as `parts` for threads, each taken `chunk` rows at a time."""

    rows: int
    parts: int
    chunk: int

    @property
    def starts(self) -> list[int]:
        """Each part's first row, and the end. Long parts start on whole vectors."""
        unit = 16 if self.rows >= 4096 * self.parts else 1
        return [*(self.rows // unit * part // self.parts * unit for part in range(self.parts)), self.rows]

    @property
    def share(self) -> int:
        return max(stop - start for start, stop in pairwise(self.starts))


class Located(NamedTuple):
    """A view of a value as if all of it were in memory, and the buffer that says how much is."""

    view: View
    buffer: Buffer | None


def _even(total: int, most: int) -> int:
    """The size of the fewest equal pieces that are no larger than `most`."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


def _allocate(requests: Iterable[tuple[Value, int, int, int]]) -> tuple[dict[Value, int], int]:
    """Offsets for values of some size and span of use, such that those in use together do not overlap."""
    offsets, live, top = {}, list[tuple[int, int, int]](), 0
    for value, size, first, last in sorted(requests, key=lambda each: each[2]):
        live, offset = sorted(each for each in live if each[2] >= first), 0
        size = op.aligned(size) + op.ALIGNMENT  # The gap keeps equal arrays off the same cache sets.
        for start, stop, _ in live:
            if offset + size <= start:
                break
            offset = stop
        live.append((offset, offset + size, last))
        offsets[value], top = offset, max(top, offset + size)
    return offsets, top


class Layout:
    def __init__(
        self,
        schedule: Scheduler,
        buffers: dict[Value, Buffer],
        values: Mapping[str, int],
        dtype: str,
        threads: int,
        tuning: Tuning,
    ) -> None:
        self.schedule, self.lowered, self.buffers = schedule, schedule.lowered, buffers
        self.dtype, self.threads, self.tuning = dtype, threads, tuning
        self.number = cache(lambda size: int(sizes.evaluate(size, values)))
        stages = [stage for phase in schedule.phases for stage in phase]
        self.cuts = {stage: self._cut(stage) for stage in stages}
        self.blocks = {
            a: self._block(stage, a) for stage in stages for a in stage.items if isinstance(a, Sweep)
        }
        self.slots = [self._slots(phase) for phase in range(len(schedule.phases))]
        self.offsets: dict[Value, int] = {}
        self.saved_bytes = self._place("saved")
        self.shared_bytes = [self._place("shared", phase) for phase in range(len(schedule.phases))]
        self.local_bytes = [self._place("local", phase) for phase in range(len(schedule.phases))]
        self.integers = self._integers()

    def type_of(self, value: Value) -> str:
        return "int64" if value.is_index else "float64" if is_sum(value) else self.dtype

    def shape(self, value: Value) -> tuple[int, ...]:
        """The extents of a value, time first if it has steps."""
        return tuple(map(self.number, value.shape if value.steps is None else (value.steps, *value.shape)))

    def bytes_of(self, value: Value) -> int:
        return math.prod(self.shape(value)) * BYTES[self.dtype]

    def is_streamed(self, value: Value, phase: int) -> bool:
        """Whether a result is too large for the caches, lies in whole lines, and is not read again."""
        if value not in self.slots[phase] or value not in self.buffers or self.buffers[value].is_read:
            return False
        shape = self.shape(value)
        in_lines = len(shape) < 2 or shape[-1] * BYTES[self.dtype] % LINE == 0
        return in_lines and self.bytes_of(value) >= self.tuning.streamed_bytes

    def cycles(self, task: Task) -> float:
        """A guess at the cycles that a task takes in all."""
        value = operations(task)[0]
        count = math.prod(map(self.number, (value.span or sizes.ONE, *self.schedule.spaces[value].shape)))
        each = task.cost / 2 + len(task.loads) + len(task.stores) if isinstance(task, Group) else 0.5
        reads = sum(map(self.bytes_of, value.operands)) / 16 if value.is_a(Contract) else 0
        return count * each / lanes(self.dtype) + reads

    def _cut(self, stage: Stage) -> Cut:
        if stage.rows is None:
            return Cut(1, 1, 1)
        rows, tuning, tasks = self.number(stage.rows), self.tuning, stage.tasks
        parts = max(1, min(self.threads, rows, int(sum(map(self.cycles, tasks)) // tuning.cycles_per_part)))
        share = Cut(rows, parts, 0).share
        if any(isinstance(item, Sweep) for item in stage.items):
            return Cut(rows, parts, _even(share, tuning.sweep_rows))
        moving, fixed = set(), set()
        for task in tasks:
            for value in operations(task):
                space = self.schedule.spaces[value]
                for each, labels in zip(
                    (value, *value.operands), (space.result, *space.operands), strict=True
                ):
                    if space.loop_of(stage.rows) not in labels:
                        fixed.add(each)
                    elif each.is_view or each not in operations(task) or each in stored(task):
                        moving.add(each if each.is_a(nodes.Window) else each.base)
        if len(tasks) == 1 and isinstance(tasks[0], Group):
            return Cut(rows, parts, share)
        room = max(tuning.chunk_bytes, tuning.weights_per_chunk * sum(map(self.bytes_of, fixed)))
        chunk = _even(share, room * rows // max(1, sum(map(self.bytes_of, moving))))
        unit = 48 if chunk > 960 else 24 if chunk > 48 else 1  # Whole tiles, and then whole lines too.
        return Cut(rows, parts, min(share, chunk + -chunk % unit))

    def _block(self, stage: Stage, sweep: Sweep) -> int:
        cut, steps = self.cuts[stage], self.number(sweep.steps)
        held = sum(
            self.bytes_of(value)
            for value, each in self.buffers.items()
            if each.sweep is sweep and each.time == "block"
        )
        products = [each for each in sweep.before + sweep.after if isinstance(each, Value)]
        fixed = {each for value in products for each in (value, *value.operands) if each.steps is None}
        per_step, tuning = max(1, held * cut.chunk // (steps * cut.rows)), self.tuning
        for_weights = tuning.weights_per_chunk * sum(map(self.bytes_of, fixed)) // per_step
        return _even(steps, max(tuning.block_bytes // per_step, min(for_weights, _ENOUGH_ROWS // cut.chunk)))

    def _slots(self, phase: int) -> dict[Value, int]:
        plan, results = self.lowered.plan, self.lowered.results
        arrays = [*plan.inputs, *plan.seeds, *results]
        if self.lowered.mode == "split":
            outputs = len(plan.outputs)
            arrays = [*plan.seeds, *results[outputs:]] if phase else [*plan.inputs, *results[:outputs]]
        if any(each.is_a(factors.Substitution) for each in self.schedule.spaces):
            arrays = [factoring.STATUS, *arrays]
        return {value: slot for slot, value in enumerate(arrays, op.FIRST_ARRAY)}

    def _held(self, value: Value) -> list[int]:
        """The extents of a buffer in memory."""
        buffer, shape = self.buffers[value], list(self.shape(value))
        if buffer.scope == "local" and buffer.row_axis is not None:
            shape[buffer.row_axis + (value.steps is not None)] = self.cuts[buffer.stage].chunk
        if buffer.sweep is not None and buffer.time != "whole":
            shape[0] = self.blocks[buffer.sweep] if buffer.time == "block" else 1
        if value in self.lowered.states:
            shape[0] += 1
        if buffer.spaced and buffer.order[-1] == len(buffer.order) - 1:
            shape[-1] = spaced(shape[-1], self.type_of(value))
        return shape

    def _place(self, scope: str, phase: int | None = None) -> int:
        """Place a scope's buffers. Shared memory begins with an address and a number for each slot."""
        offsets, top = _allocate(
            (
                value,
                math.prod(self._held(value)) * BYTES[self.type_of(value)],
                *((0, 0) if phase is None else (each.first, each.last)),
            )
            for value, each in self.buffers.items()
            if each.scope == scope and phase in (None, each.phase)
        )
        start = op.aligned(16 * (op.FIRST_ARRAY + len(self.slots[phase or 0]))) if scope == "shared" else 0
        self.offsets |= {value: start + offset for value, offset in offsets.items()}
        return start + top

    def _integers(self) -> np.ndarray:
        """The sizes that operations read, and then 0, 1, 2 and so on, as far as any `Iota` goes."""
        given = {each.base for value in self.schedule.spaces for each in value.operands}
        counts = [each for each in given if each.is_a(Count)]
        iotas = [each for each in given if each.is_a(nodes.Iota)]
        self.offsets |= {each: 8 * place for place, each in enumerate(counts)} | dict.fromkeys(
            iotas, 8 * len(counts)
        )
        numbers = np.array([self.number(each.node.size) for each in counts], np.int64)
        return np.concatenate(
            [numbers, np.arange(max((self.shape(each)[0] for each in iotas), default=0), dtype=np.int64)]
        )

    def locate(self, value: Value, phase: int) -> Located:
        if value.is_view or value.is_a(Shift):
            view, buffer = self.locate(value.operands[0], phase)
            return Located(self._viewed(value, view, buffer), buffer)
        if value in self.lowered.parts:
            join, start = self.lowered.parts[value]
            view, buffer = self.locate(join, phase)
            axis = join.node.axis + (join.steps is not None)
            return Located(view.sliced(axis, self.number(start), self.shape(value)[axis]), buffer)
        dtype, shape = self.type_of(value), self.shape(value)
        if value.is_a(Count, nodes.Iota):
            return Located(dense(op.INTEGERS, self.offsets[value], dtype, shape), None)
        if value in self.slots[phase]:
            return Located(dense(self.slots[phase][value], 0, dtype, shape), None)
        buffer, timed = self.buffers[value], int(value.steps is not None)
        slot = {"saved": op.SAVED, "shared": op.SCRATCH, "local": op.LOCAL}[buffer.scope]
        order = [*range(timed), *(axis + timed for axis in buffer.order)]
        view = dense(slot, self.offsets[value], dtype, self._held(value), order)._replace(shape=shape)
        if value in self.lowered.states and self.lowered.states[value].node.lag == 1:
            view = view.sliced(0, 1, shape[0])
        return Located(view.sliced(0, 0, shape[0], 0) if buffer.time == "step" else view, buffer)

    def last_block(self, sweep: Sweep) -> int:
        """The number of steps in the block that a sweep takes last."""
        return self.number(sweep.steps) % self.blocks[sweep] or self.blocks[sweep]

    def _viewed(self, value: Value, view: View, buffer: Buffer | None) -> View:
        node, shape, timed = value.node, self.shape(value), int(value.steps is not None)
        match node:
            case nodes.Transpose():
                return view.with_axes(
                    view.axes[axis] for axis in (*range(timed), *(a + timed for a in node.order))
                )
            case nodes.Reshape():
                inner = (view.sliced(0, 0, None) if timed else view).reshaped(shape[timed:])
                return view.with_axes(view.axes[:timed] + inner.axes)
            case nodes.Flip():
                return view.flipped(node.axis + timed)
            case nodes.Slice():
                return self.selected(node, view, timed, None if node.drop else shape[node.axis + timed])
            case nodes.Window():
                return self.windows(node, view, timed, shape)
            case nodes.Shift():
                return view.sliced(0, -node.lag, shape[0])
            case nodes.Edge() if buffer is not None and buffer.sweep is not None and buffer.time == "block":
                last = self.last_block(buffer.sweep)
                return view.sliced(0, last - 1 if node.last else self.blocks[buffer.sweep] - last, None)
            case nodes.Edge():
                return view.sliced(0, view.shape[0] - 1 if node.last else 0, None)
        return view

    def selected(self, node: nodes.Slice | nodes.Embed, view: View, timed: int, count: int | None) -> View:
        return view.sliced(node.axis + timed, self.number(node.start), count, self.number(node.step))

    def windows(
        self, node: nodes.Window | nodes.Fold, view: View, timed: int, shape: tuple[int, ...]
    ) -> View:
        steps: list[Size] = [node.stride, node.dilation]
        return view.windows(node.axis + timed, shape[node.axis + timed], shape[-1], *map(self.number, steps))
