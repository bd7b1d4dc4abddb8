"""Packing a recurrence's pointwise work, for a library in which every call costs time.

Where the same function is applied to neighbouring slices of one array, it is applied once, and the result is
sliced. A back end that fuses its pointwise work has no use for this.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import sympy

from showgrad.derive import indexing, sizes
from showgrad.derive.nodes import Join, Pointwise, Slice, Var
from showgrad.derive.scalars import substitute
from showgrad.derive.sizes import ONE, ZERO, Size
from showgrad.numeric.plan.loops import recurrences
from showgrad.numeric.plan.packing import joint_name
from showgrad.numeric.plan.values import Value, ancestors


def _is_columns(value: Value) -> bool:
    """Whether a value is a run of another's last axis, and not a single column that broadcasts."""
    node, last = value.node, len(value.shape) - 1
    return (
        value.is_a(Slice) and (node.axis, node.step, node.drop) == (last, 1, False) and value.shape[-1] != ONE
    )


def _wider(value: Value, width: Size) -> sizes.Shape:
    return indexing.resized(value.shape, len(value.shape) - 1, width)


def _columns(whole: Value, start: Size, width: Size) -> Value:
    node = Slice(_wider(whole, width), whole.steps, (), len(whole.shape) - 1, start, ONE, False)
    return Value(node, [whole], backward=whole.backward)


def _kind(value: Value) -> Hashable:
    """What gates have in common, or None for a value that is no gate."""
    sources: list[Hashable] = []
    for operand in value.operands:
        if operand.shape[-1:] in ((), (ONE,)):
            sources.append(operand)
        elif _is_columns(operand):
            sources.append((Slice, operand.operands[0]))
        elif operand.is_a(Var) and not operand.is_index:
            sources.append(operand.shape[:-1])
        else:
            return None
    if not any(map(_is_columns, value.operands)):
        return None
    blanks = {term: sympy.Symbol(f"u{place}", real=True) for place, term in enumerate(value.terms)}
    return substitute(value.node.expr, blanks), value.shape[:-1], value.backward, *sources


def _follows(gate: Value, before: Value) -> bool:
    pairs = ((a, b) for a, b in zip(gate.operands, before.operands, strict=True) if _is_columns(a))
    return all(a.node.start == sizes.size(b.node.start + b.shape[-1]) for a, b in pairs)


def _runs(gates: list[Value]) -> Iterator[list[Value]]:
    """The gates in runs of neighbours, each from left to right."""
    while gates:
        run = [next(each for each in gates if not any(_follows(each, other) for other in gates))]
        while following := next((each for each in gates if _follows(each, run[-1])), None):
            run.append(following)
        gates = [each for each in gates if each not in run]
        yield run


def _operand(parts: Sequence[Value], width: Size) -> Value:
    first = parts[0]
    if first.shape[-1:] in ((), (ONE,)):
        return first
    if first.is_a(Var):
        join = Join(_wider(first, width), None, (), len(first.shape) - 1)
        return Value(join, list(parts), name=joint_name(list(parts)))
    (whole,) = first.operands
    return whole if whole.shape[-1] == width else _columns(whole, first.node.start, width)


def _merge(gates: list[Value]) -> None:
    first, width = gates[0], sizes.size(sum(each.shape[-1] for each in gates))
    packed = first.clone(
        node=replace(first.node, shape=_wider(first, width)),
        operands=[_operand(parts, width) for parts in zip(*(each.operands for each in gates), strict=True)],
        name=joint_name(gates),
        targets=tuple(target for each in gates for target in each.targets),
    )
    start = ZERO
    for each in gates:
        each.node, each.operands = _columns(packed, start, each.shape[-1]).node, [packed]
        each.terms, each.targets, start = [], (), sizes.size(start + each.shape[-1])


def _store_once(results: Sequence[Value]) -> None:
    """After a loop, a part of a join is read from the join, so that it need not be kept beside it."""
    loops, inside = recurrences(results), dict[Value, Value]()
    for join in (each for each in loops if each.is_a(Join) and each.node.axis == len(each.shape) - 1):
        start = ZERO
        for part in join.operands:
            if part in loops and part.backward == join.backward:
                inside[part] = _columns(join, start, part.shape[-1])
            start = sizes.size(start + part.shape[-1])
    for reader in (each for each in ancestors(results) if each not in loops and not each.is_view):
        reader.operands = [inside.get(each, each) for each in reader.operands]


def pack(results: Sequence[Value]) -> None:
    """Pack gates in place. Packing some makes neighbours of those that read them."""
    while True:
        alike: dict[Hashable, list[Value]] = defaultdict(list)
        for value in ancestors(results):
            if value.is_a(Pointwise) and value.steps is not None and (kind := _kind(value)):
                alike[kind].append(value)
        if not (runs := [run for gates in alike.values() for run in _runs(gates) if len(run) > 1]):
            return _store_once(results)
        for run in runs:
            _merge(run)
