"""Writing the program for one call of a kernel, with sizes known."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from showgrad.numeric.backends.compiled import bytecode as op
from showgrad.numeric.backends.compiled.bytecode import Call, Writer
from showgrad.numeric.backends.compiled.calls import Access, Nest, added, copying, filling
from showgrad.numeric.backends.compiled.layout import Layout, Located
from showgrad.numeric.backends.compiled.schedule import Sweep, stored
from showgrad.numeric.backends.compiled.tasks import Region, Scope, TaskWriter, calls_of
from showgrad.numeric.plan.values import Value


class StageWriter(TaskWriter):
    """Writes a stage: what it prepares once, its parts, and the adding up of their partial sums."""

    def write(self) -> None:
        starts = self.cut.starts
        shares = [stop - start for start, stop in pairwise(starts)]
        entries = {share: self._part(share) for share in dict.fromkeys(shares)}
        self._shared_out(self.preparation)
        self.writer.stage([(entries[share], start) for share, start in zip(shares, starts, strict=False)])
        self._shared_out([nest for value in self.partials for nest in self._added_up(value)])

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
            self.writer.segment(calls_of(piece for nest in nests for piece in nest.piece(number, pieces)))
            self.writer.code.append(op.RETURN)
        self.writer.stage(entries)

    def _part(self, share: int) -> int:
        writer, chunk, entry = self.writer, self.cut.chunk, len(self.writer.code)
        if self.chunked:
            writer.segment(calls_of(filling(self._home(value).view, 0, self.dtype) for value in self.sums))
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
        zeros = [filling(self._target(value, outside), 0, self.dtype) for value in sums]
        writer.segment(calls_of(zeros) + self._tasks(sweep.shifts, outside))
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


@dataclass(frozen=True)
class Program:
    code: np.ndarray
    scratch_bytes: int
    parts: int


def assemble(layout: Layout, phase: int) -> Program:
    writer, slots = Writer(), op.FIRST_ARRAY + len(layout.slots[phase])
    shared = Region(op.SCRATCH, layout.shared_bytes[phase])
    local = Region(op.LOCAL, layout.local_bytes[phase])
    for stage in layout.schedule.phases[phase]:
        shared.used = 0
        StageWriter(layout, phase, stage, writer, shared, local).write()
    return Program(*writer.finished(slots, shared.top, local.top), writer.most_parts)
