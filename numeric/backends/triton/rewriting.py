"""Changes to a plan that suit a GPU, where memory is dear and arithmetic is cheap."""

from dataclasses import replace

import sympy

from showgrad.derive.nodes import Join, Pointwise, Reduce, Shift, Var
from showgrad.numeric.plan import expressions
from showgrad.numeric.plan.loops import ordered
from showgrad.numeric.plan.plan import Plan
from showgrad.numeric.plan.values import Value, elementwise

_MOST_RECOMPUTED = 5 * expressions.COSTLY


def rewritten(plan: Plan) -> Plan:
    """The plan that the back end prints. The one given is spent."""
    _recompute(plan)
    _copy_shared(plan)
    return replace(plan, units=ordered(plan.results, plan.values))


def _recompute(plan: Plan) -> None:
    """The backward pass computes a pointwise value again if that means keeping at most one other array."""
    users = [
        each
        for each in plan.values
        if each.backward and each.is_a(Pointwise, Reduce) and each not in plan.loop_of
    ]
    needs: dict[Value, set[Value]] = {}
    costs: dict[Value, int] = {}
    clones: dict[Value, Value] = {}
    for value in plan.values:
        if value.backward or not value.is_a(Pointwise) or value in plan.loop_of:
            continue
        alike = [each for each in value.operands if (each.shape, each.steps) == (value.shape, value.steps)]
        need = {base for a in alike for base in needs.get(a, [a.base]) if not base.is_a(Var)}
        cost = expressions.cost(value.node.expr, value.terms) + sum(costs.get(a, 0) for a in alike)
        if alike and len(need) <= 1 and cost <= _MOST_RECOMPUTED and not _is_per_row(value):
            needs[value], costs[value] = need, cost
            operands = [clones.get(each, each) if each in alike else each for each in value.operands]
            clones[value] = value.clone(operands=operands, backward=True)
    for user in users:
        user.operands = [clones.get(each, each) for each in user.operands]


def _is_per_row(value: Value) -> bool:
    return value.shape[-1:] in ((), (1,))


def _copy_shared(plan: Plan) -> None:
    """A loop writes each state beside its boundary, and each part of a join into the join.

    A value can lie in only one such place. The others get a copy.
    """
    taken: set[Value] = set()
    for user in sorted(plan.loop_of, key=lambda each: not each.is_a(Shift)):
        for place, part in enumerate(placed_by(user)):
            if part in plan.loop_of and plan.loop_of[part] is plan.loop_of[user]:
                if part in taken or part.is_view or part.is_a(Shift) or part.is_index:
                    term = sympy.Dummy(real=True)
                    user.operands[place] = elementwise(term, {term: part}, part.shape, part.steps)
                    user.operands[place].backward = part.backward
                taken.add(part)


def placed_by(value: Value) -> list[Value]:
    """The operands that lie in the memory of a value of a loop."""
    return value.operands[:1] if value.is_a(Shift) else value.operands if value.is_a(Join) else []
