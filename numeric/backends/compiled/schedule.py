"""Ordering a kernel's work into stages that threads can share, and sweeps over time within them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from showgrad.derive import nodes
from showgrad.derive.nodes import Contract, Shift
from showgrad.derive.sizes import Size
from showgrad.numeric.backends.compiled import spaces
from showgrad.numeric.backends.compiled.fusion import Group, fuse
from showgrad.numeric.backends.compiled.lowering import Lowered, is_given
from showgrad.numeric.backends.compiled.spaces import Space, axis_of
from showgrad.numeric.plan.values import Loop, Value, members, postorder, readers_of

Unit = Value | Loop
Task = Group | Value
"""A group, a product, or a `Shift` (whose task is to write its boundary)."""

_CANDIDATES = 6


@dataclass(eq=False)
class Sweep:
    """A recurrence and the work around it, run a block of steps at a time, so that a block stays in cache.

    `before` and `after` take all of a block's steps at once, and `body` one by one.
    """

    steps: Size
    lag: int
    shifts: list[Value]
    before: list[Task]
    body: list[Task]
    after: list[Task]

    @property
    def tasks(self) -> list[Task]:
        return [*self.shifts, *self.before, *self.body, *self.after]


@dataclass(eq=False)
class Stage:
    """Work that is independent for each of `rows` positions, but for sums that only later stages read."""

    rows: Size | None
    items: list[Task | Sweep]

    @property
    def tasks(self) -> list[Task]:
        return [task for item in self.items for task in (item.tasks if isinstance(item, Sweep) else [item])]


def operations(task: Task) -> list[Value]:
    return task.members if isinstance(task, Group) else [task]


def stored(task: Task) -> list[Value]:
    return task.stores if isinstance(task, Group) else [task]


def is_stepwise(operand: Value) -> bool:
    """Whether each step of a view reads the same step of its base."""
    if operand.is_view:
        return not operand.is_a(nodes.At, nodes.Stack, nodes.Edge) and is_stepwise(operand.operands[0])
    return operand.steps is not None


def _follows(operand: Value, user: Value, lag: int) -> bool:
    """Whether a user can run right behind its operand, in a sweep that goes this way."""
    return is_stepwise(operand) and not (user.is_a(Shift) and user.node.lag != lag)


class Scheduler:
    """`phases` holds the stages of each call: two lists where the passes are separate calls, else one."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self.readers = readers_of(value for unit in lowered.units for value in members(unit))
        self.placed = {*lowered.results, *lowered.parts, *lowered.states}
        units: list[Unit] = []
        for unit in lowered.units:
            if isinstance(unit, Loop):
                units.append(Loop([value for value in unit.body if not value.is_view], unit.steps, unit.lag))
            elif not (unit.is_view or is_given(unit)):
                units.append(unit)
        self.unit_of = {value: unit for unit in units for value in members(unit)}
        self.spaces: dict[Value, Space] = {value: spaces.space_of(value) for value in self.unit_of}
        self.needs = {unit: self._needs(unit) for unit in units}
        passes = [[a for a in units if a.backward == which] for which in (False, True)]
        self.phases = [self._stages(each, set()) for each in (passes if lowered.mode == "split" else [units])]

    def _needs(self, unit: Unit) -> list[Unit]:
        bases = (operand.base for value in members(unit) for operand in value.operands)
        return [self.unit_of[base] for base in bases if self.unit_of.get(base, unit) is not unit]

    def _stages(self, units: list[Unit], excluded: set[Size]) -> list[Stage]:
        stages: list[Stage] = []
        while units:
            cuts = [self._cut(units, size) for size in self._candidates(units, excluded)]
            worth, size, earlier, inside, later = max(
                cuts, key=lambda cut: cut[0], default=(0, None, [], [], [])
            )
            if not worth:
                return stages + self._serial(self._items(units))
            stages += self._stages(earlier, excluded | {size})
            stages += [Stage(size, items)] if (items := self._items(inside)) else []
            units = later
        return stages

    @staticmethod
    def _serial(items: list[Task | Sweep]) -> list[Stage]:
        """Each sweep begins a stage, since its weights are packed as a stage begins."""
        stages: list[Stage] = []
        for item in items:
            if not stages or isinstance(item, Sweep):
                stages.append(Stage(None, []))
            stages[-1].items.append(item)
        return stages

    def _candidates(self, units: list[Unit], excluded: set[Size]) -> list[Size]:
        weights: Counter[Size] = Counter()
        for value in (value for unit in units for value in members(unit)):
            for size in self.spaces[value].shape:
                if size != 1 and size not in excluded:
                    weights[size] += int(self._worth(value, size))
        return [size for size, _ in weights.most_common(_CANDIDATES)]

    def _worth(self, value: Value, size: Size) -> float:
        """What cutting a loop gains. Outer loops are best: they leave long runs of memory."""
        space = self.spaces[value]
        if (loop := space.loop_of(size)) is None:
            return 0
        innermost = len(space.result) > 1 and space.result[-1] == loop
        return spaces.weight(value, space) / (
            16 if innermost else 1 + (loop if loop in space.result else 1) / 8
        )

    def _cut(self, units: list[Unit], size: Size) -> tuple[float, Size, list[Unit], list[Unit], list[Unit]]:
        """The stage that cuts loops of this size, with what must come earlier and later."""
        earlier: list[Unit] = []
        inside: dict[Unit, None] = {}
        later: dict[Unit, None] = {}
        for unit in units:
            if any(each in later for each in self.needs[unit]):
                later[unit] = None
                continue
            inside[unit] = None
            if not all(self._is_independent(value, size, inside) for value in members(unit)):
                del inside[unit]
                if any(each in inside for each in self.needs[unit]):
                    later[unit] = None
                else:
                    earlier.append(unit)
        worth = sum(self._worth(value, size) for unit in inside for value in members(unit))
        return worth, size, earlier, list(inside), list(later)

    def row_axis(self, value: Value, size: Size | None) -> int | None:
        """The axis of a value that a stage cuts; None if it is summed over."""
        space = self.spaces[value]
        return axis_of(space.result, space.loop_of(size))

    def _is_independent(self, value: Value, size: Size, inside: dict[Unit, None]) -> bool:
        """Whether each row of an operation needs only that row of whatever else the stage computes."""
        space = self.spaces[value]
        if (loop := space.loop_of(size)) is None:
            return False
        for operand, labels in zip(value.operands, space.operands, strict=True):
            if self.unit_of.get(operand.base) in inside:
                axis = spaces.traced(operand, self.row_axis(operand.base, size))
                if axis is None or axis != axis_of(labels, loop):
                    return False
        return True

    def _fused(self, values: Iterable[Unit], stepwise: bool = False) -> list[Task]:
        return fuse(
            [each for each in values if isinstance(each, Value)],
            self.spaces,
            self.readers,
            self.placed,
            stepwise,
        )

    def _items(self, units: list[Unit]) -> list[Task | Sweep]:
        items: list[Task | Sweep] = []
        pending = dict.fromkeys(units)
        for loop in [each for each in units if isinstance(each, Loop)]:
            earlier, before = self._leading(loop, pending)
            for unit in (*earlier, *before, loop):
                del pending[unit]
            after = self._trailing(loop, before, pending)
            for unit in after:
                del pending[unit]
            items += [*self._fused(earlier), self._sweep(loop, before, after)]
        return items + self._fused(pending)

    def _upstream(self, roots: Iterable[Unit], among: dict[Unit, None]) -> set[Unit]:
        return set(postorder(roots, lambda unit: [each for each in self.needs[unit] if each in among]))

    def _leading(self, loop: Loop, pending: dict[Unit, None]) -> tuple[list[Unit], list[Value]]:
        """What runs before the sweep, and what runs in it ahead of the loop."""
        needed = self._upstream([loop], pending)
        whole: set[Unit] = set()
        for unit in reversed([each for each in pending if each in needed]):
            if unit.steps != loop.steps:
                whole.add(unit)
            for user in members(unit):
                whole.update(
                    self.unit_of[each.base]
                    for each in user.operands
                    if self.unit_of.get(each.base) in pending
                    and (unit in whole or not _follows(each, user, loop.lag))
                )
        for unit in pending:
            outside_time = isinstance(unit, Value) and unit.span is None and unit.backward == loop.backward
            if outside_time and all(each in whole or each not in pending for each in self.needs[unit]):
                whole.add(unit)
        before = [
            each for each in pending if each in needed and each not in whole and isinstance(each, Value)
        ]
        return [each for each in pending if each in whole], before

    def _trailing(self, loop: Loop, before: Sequence[Value], pending: dict[Unit, None]) -> list[Value]:
        """What can run right behind the loop, and is not better run right ahead of a later one."""
        wanted_later = self._upstream([each for each in pending if isinstance(each, Loop)], pending)
        inside, after = {*before, *loop.body}, []
        for value in pending:
            if isinstance(value, Loop) or (value.span, value.backward) != (loop.steps, loop.backward):
                continue
            fed = any(each.base in inside for each in value.operands)
            if value in wanted_later and (value.is_a(Contract) or not fed):
                continue
            if all(
                _follows(each, value, loop.lag)
                if each.base in inside
                else self.unit_of.get(each.base) not in pending
                for each in value.operands
            ):
                inside.add(value)
                after.append(value)
        return after

    def _sweep(self, loop: Loop, before: list[Value], after: list[Value]) -> Sweep:
        """Products stay hoisted, and other work joins the loop's body wherever no product stands between."""
        hoisted = self._upstream([each for each in before if each.is_a(Contract)], dict.fromkeys(before))
        for value in after:
            if value.is_a(Contract) or any(
                each in hoisted and each not in before for each in self.needs[value]
            ):
                hoisted.add(value)
        values = [*before, *loop.body, *after]
        sections = (
            [each for each in before if each in hoisted],
            [each for each in values if each not in hoisted],
            [each for each in after if each in hoisted],
        )
        fused = [
            self._fused((each for each in section if not each.is_a(Shift)), stepwise=section is sections[1])
            for section in sections
        ]
        return Sweep(loop.steps, loop.lag, [each for each in values if each.is_a(Shift)], *fused)
