"""Preparing a plan for compiling: what is recomputed, what is copied, and where each value is written."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate

from showgrad.derive import indexing, nodes, sizes
from showgrad.derive.nodes import Join, Pointwise, Reduce, Reshape, Shift, Var
from showgrad.derive.sizes import ONE, ZERO, Size
from showgrad.numeric.backends.base import Mode
from showgrad.numeric.backends.compiled import factors
from showgrad.numeric.backends.printing import SIZE_FUNCTIONS
from showgrad.numeric.plan import expressions
from showgrad.numeric.plan.loops import ordered
from showgrad.numeric.plan.plan import Plan
from showgrad.numeric.plan.values import Loop, Value, ancestors

_MOST_RECOMPUTED = 5 * expressions.COSTLY


@nodes.node
class Copy(nodes.Rearrangement):
    """The operand in memory of its own, at every step if this node has steps."""


@nodes.node
class Count(nodes.Node):
    """A size, as an operand."""

    size: Size

    @property
    def classes(self) -> Size:
        return self.size


def is_given(value: Value) -> bool:
    """Whether a value is in memory before the kernel starts."""
    return value.is_a(Var, Count, nodes.Iota)


def is_sum(value: Value) -> bool:
    """Sums are kept in double precision until they are read."""
    return value.is_a(Reduce) and value.node.op == "sum"


@dataclass
class Lowered:
    """`results` are written straight to the caller's arrays, and `parts` into their join, from that position.

    Each of the `states` is read by one `Shift`, and has room for its boundary beside its steps. A reshape
    needs the `contiguous` in row-major order. `taps` gives the axes of a copy that run within windows.
    """

    plan: Plan
    mode: Mode
    units: list[Value | Loop] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    parts: dict[Value, tuple[Value, Size]] = field(default_factory=dict)
    states: dict[Value, Value] = field(default_factory=dict)
    contiguous: set[Value] = field(default_factory=set)
    taps: dict[Value, tuple[int, ...]] = field(default_factory=dict)

    def holder(self, value: Value) -> Value:
        """The value whose memory holds this one."""
        value = value.base
        value = value.operands[0] if value.is_a(Shift) else value
        return self.holder(self.parts[value][0]) if value in self.parts else value


def _copy(value: Value, backward: bool, steps: Size | None = None) -> Value:
    return Value(Copy(value.shape, steps or value.steps, ()), [value], name=value.name, backward=backward)


def _rebase(users: Iterable[Value], bases: dict[Value, Value]) -> None:
    """Make values of the backward pass read other bases, through the same views."""
    changed = dict(bases)

    def rebased(value: Value) -> Value:
        if value.is_view and value not in changed and value.base in bases:
            changed[value] = value.clone(operands=[rebased(value.operands[0])], backward=True)
        return changed.get(value, value)

    for user in users:
        user.operands = list(map(rebased, user.operands))


def _merges(view: Value) -> bool:
    before, after = (
        {sizes.size(each) for each in accumulate(a.shape, lambda x, y: x * y)}
        for a in (view.operands[0], view)
    )
    return not before <= {*after, ONE}


class _Lowering:
    def __init__(self, plan: Plan, mode: Mode) -> None:
        self.plan, self.mode = plan, mode
        self.lowered = Lowered(plan, mode)
        self.taken: set[Value] = set()
        self.counts: dict[Size, Value] = {}
        self.shifted = {value.operands[0] for value in plan.values if value.is_a(Shift)}
        self.roots = plan.results
        for place in range(len(plan.outputs), len(self.roots)):
            if not self.roots[place].base.backward:
                self.roots[place] = _copy(self.roots[place], backward=True)

    def run(self) -> Lowered:
        self.lowered.contiguous |= factors.factor_once(self.roots)
        self._recompute()
        for value in ancestors(self.roots):
            self._complete(value)
        for value in ancestors(self.roots):
            self._place_operands(value)
        kept = self._keep_inputs() if self.mode == "split" else set()
        outputs = len(self.plan.outputs)
        results = [self._result(root, place >= outputs, kept) for place, root in enumerate(self.roots)]
        self.lowered.results = results
        self.lowered.units = ordered(results, self.plan.values)
        return self.lowered

    def _recompute(self) -> None:
        """The backward pass recomputes cheap functions of what it reads anyway, and so reads less."""
        backward = [value for value in ancestors(self.roots) if value.backward and not value.is_view]
        read = {operand.base for value in backward for operand in value.operands}
        costs: dict[Value, int] = {}
        read |= {value for value in self.plan.values if self._spares_two(value, read)}

        def is_at_hand(operand: Value, user: Value) -> bool:
            base = operand.base
            if base in read or base in costs or base in self.shifted or base.is_a(Shift):
                return True
            return (operand.shape, operand.steps) != (user.shape, user.steps) or (
                self.mode == "fused" and is_given(base)
            )

        for value in self.plan.values:
            wanted = value.is_a(Pointwise) and not value.backward and value not in self.shifted
            wanted = wanted and value.shape[-1:] != (ONE,)
            if (
                wanted
                and (self.mode == "split" or value.steps)
                and all(is_at_hand(a, value) for a in value.operands)
            ):
                cost = expressions.cost(value.node.expr, value.terms) + sum(
                    costs.get(a.base, 0) for a in value.operands
                )
                if cost <= _MOST_RECOMPUTED:
                    costs[value] = cost
        clones = {value: value.clone(backward=True) for value in costs}
        _rebase([*backward, *clones.values()], clones)

    def _spares_two(self, value: Value, read: set[Value]) -> bool:
        """Whether keeping this value spares keeping two others, which are functions of it alone."""
        readers = self.plan.readers.get(value, ())
        return sum(each in read and each.is_a(Pointwise) and each.operands == [value] for each in readers) > 1

    def _complete(self, value: Value) -> None:
        """Give a value the further operands that its machine code needs."""
        node = value.node
        if value.is_a(Pointwise):
            atoms = [
                a
                for a in expressions.parts(node.expr, value.terms)
                if a.is_Symbol or isinstance(a, SIZE_FUNCTIONS)
            ]
            for atom in expressions.leaves(node.expr, [*value.terms, *(a for a in atoms if a.is_integer)]):
                if atom not in value.terms:
                    value.terms.append(atom)
                    count = Value(Count((), None, (), atom), name=str(atom) if atom.is_Symbol else "size")
                    value.operands.append(self.counts.setdefault(atom, count))
        elif value.is_a(Reduce) and node.op in ("argmax", "argmin"):
            (axis,), (operand,) = node.axes, value.operands
            best = replace(
                node, shape=indexing.resized(operand.shape, axis, ONE), op=node.op[3:], keepdims=True
            )
            positions = Value(indexing.iota(operand.shape[axis]))
            value.operands += [Value(best, [operand], backward=value.backward), positions]
        elif value.is_a(Reshape) and _merges(value):
            source = value.operands[0]
            while source.is_a(Reshape, nodes.At, nodes.Stack, nodes.Edge, Shift):
                source = source.operands[0]
            if not source.is_view:
                self.lowered.contiguous.add(source)
                return
            source = value.operands[0]
            copy = value.operands[0] = _copy(source, value.backward)
            kept = len(value.shape) - 1
            if source.is_a(nodes.Window) and source.shape[:kept] == value.shape[:kept]:
                self.lowered.taps[copy] = tuple(range(kept, len(source.shape)))
            else:
                self.lowered.contiguous.add(copy)

    def _claimed(self, value: Value, backward: bool, steps: Size | None, allowed: bool = True) -> Value:
        """The value, if it is free to be written wherever its user wants; else a copy, which is."""
        computed = not (value.is_view or is_given(value) or is_sum(value) or value.is_a(Shift))
        if (
            not (allowed and computed)
            or value in self.taken
            or (value.backward, value.steps) != (backward, steps)
        ):
            value = _copy(value, backward, steps)
        self.taken.add(value)
        return value

    def _place_operands(self, value: Value) -> None:
        if value.is_a(Shift):
            value.operands[0] = self._claimed(value.operands[0], value.backward, value.steps)
            self.lowered.states[value.operands[0]] = value
        elif value.is_a(*factors.KINDS):
            value.operands = [_copy(a, value.backward) if is_sum(a.base) else a for a in value.operands]
        elif value.is_a(Join):
            start = ZERO
            for place, part in enumerate(value.operands):
                allowed = part not in self.lowered.contiguous and part not in self.shifted
                part = value.operands[place] = self._claimed(part, value.backward, value.steps, allowed)
                self.lowered.parts[part] = (value, start)
                start = sizes.size(start + part.shape[value.node.axis])

    def _keep_inputs(self) -> set[Value]:
        """Make the pullback read copies of the inputs. Gives the holders of all that it reads."""
        copies = {value: _copy(value, backward=False) for value in self.plan.inputs}
        backward = [value for value in ancestors(self.roots) if value.backward and not value.is_view]
        _rebase(backward, copies)
        return {self.lowered.holder(operand) for value in backward for operand in value.operands}

    def _result(self, value: Value, backward: bool, kept: set[Value]) -> Value:
        while value.is_a(Reshape, nodes.Stack):
            value = value.operands[0]
        return self._claimed(value, backward, value.steps, allowed=backward or value not in kept)


def lower(plan: Plan, mode: Mode) -> Lowered:
    """Change a plan in place, and say where its values go."""
    return _Lowering(plan, mode).run()
