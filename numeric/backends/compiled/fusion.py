"""Fusing operations that run the same loops into groups, and printing each group as a Python function."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import sympy

from showgrad.derive import nodes
from showgrad.derive.nodes import Contract, Cumsum, Gather, Join, Pointwise, Reduce, Scatter, Shift
from showgrad.derive.scalars import by_value, erfc
from showgrad.derive.sizes import ONE, Expr, shape_text
from showgrad.numeric.backends.base import executed
from showgrad.numeric.backends.compiled import factors
from showgrad.numeric.backends.compiled.lowering import Copy, is_given
from showgrad.numeric.backends.compiled.names import RESERVED
from showgrad.numeric.backends.compiled.spaces import Labels, Space
from showgrad.numeric.backends.module import fitted, listed
from showgrad.numeric.backends.printing import Code, Names, ScalarPrinter
from showgrad.numeric.backends.statements import comment, suggested_name
from showgrad.numeric.plan import expressions
from showgrad.numeric.plan.values import Value, postorder


class GroupPrinter(ScalarPrinter):
    prefix = ""
    helpers = (*ScalarPrinter.helpers, "sigmoid_slope")

    def _function(self, expr: Expr) -> Code:
        """The slope of erfc(c x) holds the exponential that erfc itself needs, so the two share it."""
        if expr.func is erfc and expr.args[0].is_Mul and expr.args[0] not in self.terms:
            scale, rest = expr.args[0].as_independent(*expr.free_symbols)
            if rest.is_Symbol and rest in self.terms and scale.is_number:
                return self.call("erfc", self.array(*expr.args), self.array(sympy.exp(-(scale**2) * rest**2)))
        return super()._function(expr)

    def _power(self, base: Expr, exponent: Expr) -> str:
        """Small multiples of ½ are products and a root."""
        number = by_value(exponent)
        if number.is_number and number.is_finite and 0 < abs(number) <= 8 and (2 * number) % 1 == 0:
            return super()._power(base, exponent)
        return self.call("power", self.array(base), self.array(exponent))

    def as_real(self, code: str) -> Code:
        return Code(f"real({code})")

    as_array = as_real
    in_rows: Container[Expr] = ()

    def factor_place(self, factor: Expr) -> tuple[int, ...]:
        """Factors that are the same all along a row come first, and so are multiplied once for the row."""
        varies = any(each in self.in_rows for each in expressions.leaves(factor, self.terms))
        return (varies, *super().factor_place(factor))


def is_elementwise(value: Value) -> bool:
    return value.is_a(Pointwise, Copy, Gather)


@dataclass(eq=False)
class Group:
    """Operations that one pass over memory computes. Only those in `stores` are written anywhere.

    Each of the `loads` is an operand from outside with its labels, or a member that is a `Gather`.
    """

    members: list[Value]
    spaces: Mapping[Value, Space]
    stores: list[Value] = field(default_factory=list)

    def _operands(self, member: Value) -> list[tuple[Value, Labels]]:
        operands = list(zip(member.operands, self.spaces[member].operands, strict=True))
        return operands[:1] if member.is_a(Scatter) else operands

    @cached_property
    def loads(self) -> list[tuple[Value, Labels]]:
        found = []
        for member in self.members:
            if member.is_a(Gather):
                found.append((member, self.spaces[member].result))
            else:
                found += [each for each in self._operands(member) if each[0] not in self.members]
        return list(dict.fromkeys(found))

    @cached_property
    def cost(self) -> int:
        """About how many instructions a vector takes."""
        pointwise = [each for each in self.members if each.is_a(Pointwise)]
        return sum(expressions.cost(each.node.expr, each.terms) for each in pointwise)

    def source(self, name: str, numbers: Mapping[nodes.Var, int]) -> str:
        """A function from one element of each load to one of each store, or to its share of a reduction."""
        names = Names(RESERVED)
        parameters = {load: names.new(suggested_name(load[0]) or "value") for load in self.loads}
        codes, lines = {load[0]: text for load, text in parameters.items() if load[0] in self.members}, []
        for member in self.members:
            if member.is_a(Gather):
                continue
            operands = [codes.get(each[0]) or parameters[each] for each in self._operands(member)]
            if member.is_a(Pointwise):
                terms = dict(zip(member.terms, operands, strict=True))
                for term, each in zip(member.terms, member.operands, strict=True):
                    if each.is_a(Pointwise) and each.node.expr.as_base_exp()[1] == sympy.S.Half:
                        terms[term] = f"root({terms[term]})" if each.shape[-1:] == (ONE,) else terms[term]
                integers = [
                    term for term, each in zip(member.terms, member.operands, strict=True) if each.is_index
                ]
                printer = GroupPrinter(terms, integers, {})
                bound = zip(member.terms, member.operands, strict=True)
                printer.in_rows = [term for term, each in bound if each.shape[-1:] not in ((), (ONE,))]
                code = printer.array(member.node.expr)
                codes[member] = names.new(suggested_name(member) or "value")
                lines += fitted(f"    {codes[member]} = {code}{comment(member, numbers)}")
            else:
                codes[member] = f"position({', '.join(operands)})" if len(operands) > 1 else operands[0]
        shape = shape_text(self.spaces[self.members[0]].shape)
        summary = f"Over {shape}: {', '.join(map(described, self.stores))}."
        results = [codes[each] for each in self.stores]
        returned = listed("return (", results, ")") if len(results) > 1 else [f"return {results[0]}"]
        head = listed(f"def {name}(", list(parameters.values()), "):")
        return "\n".join([*head, f"    # {summary}", *lines, *(f"    {line}" for line in returned)])

    @cached_property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = executed(self.source("group", {}), {})["group"]
        return function


def described(value: Value) -> str:
    name = suggested_name(value) or "value"
    if is_elementwise(value):
        return name
    return f"{name} by {value.node.op if value.is_a(Reduce) else type(value.node).__name__.lower()}"


def _loops(value: Value, spaces: Mapping[Value, Space]) -> object:
    """What the members of a group have in common."""
    alone = value.is_a(Contract, Join, Shift, Cumsum, *factors.KINDS)
    return value if alone else (value.span, spaces[value].shape)


def fuse(
    values: Sequence[Value],
    spaces: Mapping[Value, Space],
    readers: Mapping[Value, Sequence[Value]],
    placed: Container[Value],
    stepwise: bool = False,
) -> list[Group | Value]:
    """The values as groups, products and boundaries, in order. Those `placed` are stored in any case.

    Run `stepwise`, a `Shift` reads what the step before wrote. Otherwise its readers wait for its operand.
    """

    def passes(operand: Value, user: Value, place: int) -> bool:
        """Whether an operand can reach its user in a register."""
        looked_up = user.is_a(Gather) or (user.is_a(Scatter) and place == 1)
        return is_elementwise(operand) and not looked_up and _loops(operand, spaces) == _loops(user, spaces)

    levels: dict[Value, int] = {}
    users: dict[Value, list[tuple[Value, int]]] = defaultdict(list)
    for value in values:
        operands = value.operands[1:] if value.is_a(Shift) else value.operands
        gaps = [
            (a.base, int(not passes(a, value, place))) for place, a in enumerate(operands) if a.base in levels
        ]
        if not stepwise:
            shifted = (a.base.operands[0].base for a in operands if a.base.is_a(Shift))
            gaps += [(base, 1) for base in shifted if base in levels]
        levels[value] = max((levels[base] + gap for base, gap in gaps), default=0)
        for base, gap in gaps:
            users[base].append((value, gap))
    for value in reversed(values):  # As late as possible, to be near the users.
        if users[value] and value.is_a(Pointwise, Gather):
            levels[value] = min(levels[user] - gap for user, gap in users[value])

    alike: dict[object, list[Value]] = defaultdict(list)
    for value in sorted(values, key=levels.__getitem__):
        if not value.is_a(Join):
            alike[levels[value], _loops(value, spaces)].append(value)
    tasks: list[Group | Value] = []
    for members in alike.values():
        if members[0].is_a(Contract, Shift, *factors.KINDS):
            tasks += members
            continue
        for connected in _connected(members):
            inside = set(connected)
            stores = [
                each
                for each in connected
                if each in placed or not is_elementwise(each) or not inside.issuperset(readers[each])
            ]
            tasks.append(Group(connected, spaces, stores))
    return tasks


def _connected(members: list[Value]) -> list[list[Value]]:
    """The members in sets that share no values with each other."""
    links: dict[Value, list[Value]] = defaultdict(list)
    for member in members:
        for operand in member.operands:
            if operand.shape or not is_given(operand):
                links[member].append(operand)
                links[operand].append(member)
    sets, seen = [], set[Value]()
    for member in members:
        if member not in seen:
            reached = set(postorder([member], links.__getitem__))
            seen |= reached
            sets.append([each for each in members if each in reached])
    return sets
