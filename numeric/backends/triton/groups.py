"""Which values of a plan share a Triton kernel, and an order in which each kernel's values are together."""

from dataclasses import dataclass
from itertools import groupby

from showgrad.derive.nodes import Pointwise, Reduce, Shift, Var
from showgrad.numeric.backends.compiled.fusion import Group, fuse
from showgrad.numeric.backends.compiled.spaces import Space, space_of
from showgrad.numeric.plan.plan import Plan
from showgrad.numeric.plan.values import Loop, Value, postorder


@dataclass(eq=False)
class Fused:
    """The values of one kernel, in order. Only the `stores` are written to memory."""

    members: list[Value]
    stores: list[Value]


def _suits(value: Value, in_loop: bool) -> bool:
    """Pointwise work on arrays, and reductions of rows. Other sums have too few results to fill a GPU."""
    time = int(value.steps is not None and not in_loop)
    if value.is_a(Pointwise):
        return bool(value.operands) and time + len(value.shape) > 0
    if not value.is_a(Reduce) or value.node.op not in ("sum", "max", "min"):
        return False
    (operand,) = value.operands
    of_rows = value.node.axes == (len(operand.shape) - 1,) and time + len(operand.shape) > 1
    return of_rows and value.steps == operand.steps and not operand.is_index


def _kernels(plan: Plan, values: list[Value], in_loop: bool) -> list[Fused]:
    computed = [each for each in values if not each.is_view and not each.is_a(Var)]
    suited = {each for each in computed if _suits(each, in_loop)}
    spaces = {each: space_of(each) if each in suited else Space(each.shape, [], ()) for each in computed}
    found = []
    for task in fuse(computed, spaces, plan.readers, (), stepwise=in_loop):
        members = [each for each in task.members if each in suited] if isinstance(task, Group) else []
        if not all(each.is_a(Pointwise) and each.node.expr in each.terms for each in members):
            stores = [
                each
                for each in members
                if each in plan.results or not set(members).issuperset(plan.readers[each])
            ]
            found.append(Fused(members, stores))
    return found


def _gathered(values: list[Value], kernels: dict[Value, Fused]) -> list[Value]:
    inside = set(values)

    def members(unit: Value | Fused) -> list[Value]:
        return unit.members if isinstance(unit, Fused) else [unit]

    def before(unit: Value | Fused) -> list[Value | Fused]:
        read = [each for value in members(unit) if not value.is_a(Shift) for each in value.operands]
        return [kernels.get(each, each) for each in read if each in inside]

    return [each for unit in postorder([kernels.get(a, a) for a in values], before) for each in members(unit)]


def group(plan: Plan) -> dict[Value, Fused]:
    """The kernel of each value that has one. The plan is reordered in place."""
    kernels: dict[Value, Fused] = {}

    def arranged(values: list[Value], in_loop: bool) -> list[Value]:
        kernels.update({each: found for found in _kernels(plan, values, in_loop) for each in found.members})
        return _gathered(values, kernels)

    def stretch_of(unit: Value | Loop) -> object:
        """No kernel reaches across a loop, across a shift in time, or from one pass into the other."""
        return unit if isinstance(unit, Loop) or unit.is_a(Shift) else unit.backward

    units: list[Value | Loop] = []
    for stretch, run in groupby(plan.units, stretch_of):
        if isinstance(stretch, Loop):
            stretch.body = arranged(stretch.body, in_loop=True)
            units.append(stretch)
        else:
            units += arranged([each for each in run if isinstance(each, Value)], in_loop=False)
    plan.units = units
    return kernels
