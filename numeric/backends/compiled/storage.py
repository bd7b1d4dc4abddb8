"""How much of each value is kept in memory, and for how long."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from showgrad.derive import nodes
from showgrad.derive.nodes import Shift
from showgrad.numeric.backends.compiled import spaces
from showgrad.numeric.backends.compiled.fusion import Group
from showgrad.numeric.backends.compiled.lowering import is_given
from showgrad.numeric.backends.compiled.schedule import (
    Scheduler,
    Stage,
    Sweep,
    Task,
    is_stepwise,
    operations,
    stored,
)
from showgrad.numeric.plan.values import Value


@dataclass
class Buffer:
    """The memory of a value, and of those that are written into it.

    A `local` buffer holds one chunk of a stage's rows, on `row_axis`, for each thread. `time` says whether
    it holds all steps, a block of `sweep`, or one step. It is in use from item `first` to item `last` of
    its phase. `order` lists its axes from the outermost. The rows of one that products read are `spaced`.
    """

    scope: Literal["result", "saved", "shared", "local"]
    time: Literal["whole", "block", "step"]
    phase: int
    stage: Stage
    sweep: Sweep | None
    row_axis: int | None
    first: int
    last: int
    order: tuple[int, ...]
    spaced: bool
    is_read: bool


class _Use(NamedTuple):
    phase: int
    stage: Stage
    item: int
    sweep: Sweep | None
    in_body: bool
    through: Value
    in_product: bool


def _is_final(view: Value, sweep: Sweep) -> bool:
    """Whether a view reads only the step at which a sweep ends."""
    if view.is_a(nodes.Edge) and is_stepwise(view.operands[0]):
        return bool(view.node.last == (sweep.lag == 1)) and not view.base.is_a(Shift)
    return view.is_view and _is_final(view.operands[0], sweep)


def _touched(task: Task) -> list[Value]:
    inside = task.members if isinstance(task, Group) else []
    read = [each for value in operations(task) for each in value.operands if each not in inside]
    return [*stored(task), *(each for each in read if not is_given(each.base))]


def buffers(schedule: Scheduler) -> dict[Value, Buffer]:
    uses: dict[Value, list[_Use]] = defaultdict(list)
    spans: dict[Stage, range] = {}
    for phase, stages in enumerate(schedule.phases):
        start = 0
        for stage in stages:
            spans[stage] = range(start, start + len(stage.items))
            start += len(stage.items)
            for number, item in zip(spans[stage], stage.items, strict=True):
                sweep = item if isinstance(item, Sweep) else None
                for task in item.tasks if isinstance(item, Sweep) else [item]:
                    in_body = sweep is not None and task in sweep.body
                    in_product = isinstance(task, Value) and task.is_a(nodes.Contract)
                    for value in _touched(task):
                        uses[schedule.lowered.holder(value)].append(
                            _Use(phase, stage, number, sweep, in_body, value, in_product)
                        )
    taps = _taps(schedule)
    return {value: _buffer(schedule, value, each, spans, taps.get(value, ())) for value, each in uses.items()}


def _buffer(
    schedule: Scheduler, value: Value, uses: list[_Use], spans: dict[Stage, range], taps: tuple[int, ...]
) -> Buffer:
    lowered, first, last = schedule.lowered, uses[0], uses[-1]
    row_axis = schedule.row_axis(value, first.stage.rows)
    scope: Literal["result", "saved", "shared", "local"] = "shared"
    if value in lowered.results:
        scope = "result"
    elif first.phase != last.phase:
        scope = "saved"
    elif first.stage is last.stage and row_axis is not None:
        scope = "local"
    time: Literal["whole", "block", "step"] = "whole"
    if (sweep := first.sweep) is not None and value.steps is not None and scope != "result":
        others = [use for use in uses if not _is_final(use.through, sweep)]
        if all(use.sweep is sweep and is_stepwise(use.through) for use in others):
            time = "step" if all(use.in_body for use in others) else "block"
    start, end = first.item, last.item
    if scope == "shared":  # Threads go through a stage at their own pace.
        start = start if first.stage.rows is None else spans[first.stage][0]
        end = end if last.stage.rows is None else spans[last.stage][-1]
    order = list(range(len(value.shape)))
    if scope != "result" and value not in lowered.contiguous:
        order.sort(key=lambda axis: 0 if axis == row_axis == 0 else 1 if axis in taps else 2)
    in_product = any(use.in_product for use in uses)
    spaced = (
        in_product and scope == "local" and len(value.shape) in (2, 3) and value not in lowered.contiguous
    )
    return Buffer(
        scope,
        time,
        first.phase,
        first.stage,
        sweep,
        row_axis,
        start,
        end,
        tuple(order),
        spaced,
        len(uses) > 1,
    )


def _taps(schedule: Scheduler) -> dict[Value, tuple[int, ...]]:
    """For values that hold windows, the axes that run within them. They are short, so they lie outermost."""
    taps = dict(schedule.lowered.taps)
    for value in reversed(schedule.spaces):
        space = schedule.spaces[value]
        loops = {space.result[axis] for axis in taps.get(value, ())} - {None}
        loops |= {len(space.shape) - 1} if value.is_a(nodes.Fold) else set()
        if not loops or value.is_a(nodes.Contract):
            continue
        for operand, labels in zip(value.operands, space.operands, strict=True):
            seen = [spaces.traced(operand, axis) for axis in range(len(operand.base.shape))]
            if operand.is_a(nodes.Reshape) and seen[-1:] == [None]:  # A flat window, split into its axes.
                seen[-1] = len(labels) - 1
            axes = tuple(axis for axis, each in enumerate(seen) if each is not None and labels[each] in loops)
            taps.setdefault(operand.base, axes)
    return taps
