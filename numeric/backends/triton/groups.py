"""Which values of a plan share a Triton kernel, and an order in which each kernel's values are together.

A kernel sees an array as rows of its last axis. It holds pointwise work, reductions of rows, work on their
results, and totals: sums over all the rows.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from showgrad.derive.nodes import Pointwise, Reduce, Shift
from showgrad.derive.sizes import ONE, Shape
from showgrad.numeric.plan.plan import Plan
from showgrad.numeric.plan.values import Loop, Value, postorder


class Frame(NamedTuple):
    """What a kernel runs over. If it is `timed`, the first axis counts steps."""

    shape: Shape
    timed: bool

    @property
    def rows(self) -> tuple[Shape, bool]:
        return self.shape[:-1], self.timed

    @property
    def is_narrow(self) -> bool:
        return len(self.shape) > 1 + self.timed and self.shape[-1] == ONE


@dataclass(eq=False)
class Fused:
    """The values of one kernel, in order. Only the `stores` and `totals` are written to memory.

    The `narrow` members have one element for each row.
    """

    frame: Frame
    members: list[Value]
    narrow: list[Value]
    stores: list[Value]
    totals: list[Value]


def _is_total(value: Value) -> bool:
    if not value.is_a(Reduce) or value.node.op != "sum" or value.steps is not None:
        return False
    return set(value.node.axes) >= set(range(len(value.operands[0].shape) - 1))


def _frame(value: Value, in_loop: bool) -> Frame | None:
    """None for a value that is left to PyTorch."""
    if not value.is_a(Pointwise, Reduce) or not value.operands:
        return None
    over = value.operands[0] if value.is_a(Reduce) else value
    timed = over.steps is not None and not in_loop
    frame = Frame((over.steps, *over.shape) if timed else over.shape, timed)
    if value.is_a(Pointwise):
        return frame if frame.shape else None
    if over.is_index or not frame.shape:
        return None
    of_rows = value.node.axes == (len(over.shape) - 1,) and len(frame.shape) > 1 and value.steps == over.steps
    is_total = _is_total(value) and (len(frame.shape) > 1 or timed or bool(value.node.axes))
    return frame if is_total or (of_rows and value.node.op in ("sum", "max", "min")) else None


def _in_registers(value: Value) -> bool:
    """Whether later work of a kernel can read this value."""
    return value.is_a(Pointwise) or (value.node.keepdims and not _is_total(value))


class _Stretch:
    """Values between two loops, or within one. Those of one level and frame make a kernel."""

    def __init__(self, plan: Plan, values: list[Value], in_loop: bool) -> None:
        self.plan, self.values, self.in_loop = plan, values, in_loop
        self.frames = {each: frame for each in values if (frame := _frame(each, in_loop))}
        self.own = dict(self.frames)
        narrow = [each for each, frame in self.own.items() if each.is_a(Pointwise) and frame.is_narrow]
        for value in narrow:
            self._widen(value, [a for a in value.operands if a in self.frames and _in_registers(a)])
        for value in reversed(narrow):
            self._widen(value, [a for a in plan.readers[value] if a in self.frames and a.is_a(Pointwise)])

    def _widen(self, value: Value, neighbours: list[Value]) -> None:
        for each in neighbours:
            if self.frames[value].is_narrow and self.frames[each].rows == self.frames[value].rows:
                self.frames[value] = self.frames[each]

    def operands(self, value: Value) -> list[Value]:
        """In a loop, a shift reads what the step before wrote."""
        return [] if self.in_loop and value.is_a(Shift) else value.operands

    def _passes(self, operand: Value, user: Value) -> bool:
        return (
            operand in self.frames
            and self.frames[operand] == self.frames.get(user)
            and _in_registers(operand)
        )

    def _levels(self) -> dict[Value, int]:
        levels: dict[Value, int] = {}
        users: dict[Value, list[tuple[Value, int]]] = defaultdict(list)
        for value in self.values:
            levels[value] = 0
            for each in self.operands(value):
                if each.base in levels:
                    gap = int(not self._passes(each, value))
                    levels[value] = max(levels[value], levels[each.base] + gap)
                    users[each.base].append((value, gap))
        for value in reversed(self.values):  # A pointwise value moves up to a user, if it can.
            latest = min((levels[user] - gap for user, gap in users[value]), default=0)
            if value.is_a(Pointwise) and any(
                levels[user] == latest and not gap for user, gap in users[value]
            ):
                levels[value] = latest
        return levels

    def kernels(self) -> list[Fused]:
        levels, alike = self._levels(), defaultdict(list)
        for value, frame in self.frames.items():
            alike[levels[value], frame].append(value)
        return [self._fused(members) for members in alike.values() if any(map(self._gains, members))]

    def _gains(self, value: Value) -> bool:
        """PyTorch is as good at a sum alone, and spreads a value without copying it."""
        is_copy = value.is_a(Pointwise) and value.node.expr in value.terms
        return self.in_loop or not (is_copy or _is_total(value))

    def _fused(self, members: list[Value]) -> Fused:
        frame = min((self.own[each] for each in members), key=lambda each: each.is_narrow)
        totals, inside = list(filter(_is_total, members)), set(members)
        narrow = [a for a in members if a not in totals and (a.is_a(Reduce) or self.own[a] != frame)]
        read = [a for a in members if a in self.plan.results or not inside.issuperset(self.plan.readers[a])]
        return Fused(frame, members, narrow, [each for each in read if each not in totals], totals)

    def gathered(self, kernels: dict[Value, Fused]) -> list[Value]:
        inside = set(self.values)

        def members(unit: Value | Fused) -> list[Value]:
            return unit.members if isinstance(unit, Fused) else [unit]

        def before(unit: Value | Fused) -> list[Value | Fused]:
            return [kernels.get(a, a) for value in members(unit) for a in self.operands(value) if a in inside]

        units = postorder([kernels.get(each, each) for each in self.values], before)
        return [each for unit in units for each in members(unit)]


def group(plan: Plan) -> dict[Value, Fused]:
    """The kernel of each value that has one. The plan is reordered in place."""
    kernels: dict[Value, Fused] = {}

    def arranged(values: list[Value], in_loop: bool) -> list[Value]:
        stretch = _Stretch(plan, values, in_loop)
        kernels.update({each: fused for fused in stretch.kernels() for each in fused.members})
        return stretch.gathered(kernels)

    units: list[Value | Loop] = []
    for key, run in groupby(plan.units, lambda unit: unit if isinstance(unit, Loop) else unit.backward):
        if isinstance(key, Loop):
            key.body = arranged(key.body, in_loop=True)
            units.append(key)
        else:
            units += arranged([each for each in run if isinstance(each, Value)], in_loop=False)
    plan.units = units
    return kernels
