"""From equations to a graph of values, in which whatever is computed twice is shared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sympy

from showgrad.derive import build, indexing, nodes, sizes
from showgrad.derive.nodes import Node, Pointwise, Var
from showgrad.derive.program import Program
from showgrad.derive.sizes import Expr
from showgrad.numeric.plan import expressions
from showgrad.numeric.plan.values import Value, elementwise

_WORTH_SHARING = 3
_COMMUTING = (nodes.Transpose, nodes.Reshape, nodes.Flip, nodes.Slice, nodes.Fold, nodes.Embed, nodes.Join)


def name_of(var: Var) -> str:
    """The name that code gives to a variable: `h`, `a_h` for its pre-activation, `dh` for its gradient."""
    if var.of is not None:
        return f"{'d' if var.role == 'gradient' else 'tangent_'}{name_of(var.of)}"
    name = f"{var.name}_{var.version}" if var.version else var.name
    return f"a_{name}" if var.role == "preactivation" else name


def _has_product(node: Node) -> bool:
    """Whether one step of this node may be far larger than what it is made of."""
    return any(isinstance(each, nodes.Contract | nodes.Scatter) for each in nodes.walk(node))


def _is_sum(node: Node) -> bool:
    return isinstance(node, nodes.Reduce) and node.op == "sum"


def _one_sum(outer: Any, inner: Any) -> Node:
    kept = [axis for axis in range(inner.value.ndim) if inner.keepdims or axis not in inner.axes]
    both = build.reduce("sum", inner.value, {*inner.axes, *(kept[axis] for axis in outer.axes)})
    return indexing.reshape(replace(both, steps=outer.steps), outer.shape)


def _summed(node: Node) -> Node:
    """The sum of a node over steps, taken as early as it can be, so that no step's own share is stored."""
    stepped = [each for each in node.operands if each.steps is not None]
    everywhere = len(stepped) == len(node.operands)
    if isinstance(node, nodes.Contract) and not everywhere:
        return replace(
            node, steps=None, operands=tuple(_summed(a) if a in stepped else a for a in node.operands)
        )
    if isinstance(node, nodes.Contract | nodes.Scatter) or (
        isinstance(node, nodes.Reduce) and node.op == "sum"
    ):
        return replace(node, steps=None)
    if isinstance(node, _COMMUTING) and everywhere and getattr(node, "fill", 0) == 0:
        return replace(node, steps=None, operands=tuple(map(_summed, node.operands)))
    if isinstance(node, Pointwise) and _has_product(node):
        by_symbol = {each.symbol: each for each in stepped}
        terms = [term.as_independent(*by_symbol, as_Add=False) for term in sympy.Add.make_args(node.expr)]
        if all(factor in by_symbol and scale.is_number for scale, factor in terms):
            added = build.add(*(build.multiply(scale, _summed(by_symbol[factor])) for scale, factor in terms))
            return build.spread(added, node.shape, None)
    return nodes.Reduce(node.shape, None, (node,), "sum", (), False)


class Graph:
    """The values that compute `results`. `named` lists the equations' own values, in the program's order."""

    def __init__(self, program: Program, results: Sequence[Var]) -> None:
        needed = program.needed_by(results)
        equations = [each for each in program.equations if each.target in needed]
        self.inputs = [Value(var, name=var.name) for var in program.inputs]
        self._values: dict[Node, Value] = {each.node: each for each in self.inputs}
        self._shared: dict[Expr, Value] = {}
        self._shifts: list[tuple[Value, Node]] = []
        self._uses = self._count_uses([each.value for each in equations])
        self.named: list[Value] = []
        for equation in equations:
            value = self._values[equation.target] = self._value(equation.value)
            if value.is_a(nodes.Stack) and not value.operands[0].name:
                value = value.operands[0]
            value.name = value.name or name_of(equation.target)
            value.targets += (equation.target,)
            self.named.append(value)
        while self._shifts:
            shift, operand = self._shifts.pop()
            shift.operands[0] = self._value(operand)
        self._name_carries()
        self.results = [self._values[var] for var in results]

    def _name_carries(self) -> None:
        """What one step passes to the next is named after the equation that receives it."""
        for user in self.named:
            for shift in user.operands:
                if shift.is_a(nodes.Shift) and not shift.operands[0].name and not shift.operands[0].is_view:
                    shift.operands[0].name = f"{user.name}_carry"
                    shift.name = shift.name or f"{user.name}_{'prev' if shift.node.lag == 1 else 'next'}"

    @staticmethod
    def _count_uses(roots: list[Node]) -> Counter[Expr]:
        uses: Counter[Expr] = Counter()
        pending = [each.expr for each in nodes.walk(*roots) if isinstance(each, Pointwise)]
        while pending:
            part = pending.pop()
            uses[part] += 1
            if uses[part] == 1:
                pending.extend(part.args)
        return uses

    def _value(self, node: Node) -> Value:
        if node not in self._values:
            self._values[node] = self._made(node)
        return self._values[node]

    def _made(self, node: Node) -> Value:
        if isinstance(node, Pointwise):
            return self._pointwise(node)
        if isinstance(node, nodes.Total):
            return self._value(_summed(node.value))
        if _is_sum(node) and _is_sum(node.value) and node.value.steps == node.value.value.steps:
            return self._value(_one_sum(node, node.value))
        if isinstance(node, nodes.Shift):
            boundary = self._value(node.operands[1])
            shift = Value(node, [boundary, boundary])
            self._shifts.append((shift, node.value))
            return shift
        operands = [self._value(each) for each in node.operands]
        if operands and {type(node), type(operands[0].node)} == {nodes.At, nodes.Stack}:
            return operands[0].operands[0]
        return Value(node, operands)

    def _pointwise(self, node: Pointwise) -> Value:
        known = {each.symbol: self._value(each) for each in node.operands}
        if node.expr in known:
            value = known[node.expr]
            if (value.shape, value.steps, value.is_index) == (node.shape, node.steps, False):
                return value
        elif self._extent(node.expr, known) == (node.shape, node.steps) and known:
            return self._part(node.expr, known)
        return elementwise(
            node.expr, self._bound([node.expr], known, (node.shape, node.steps)), node.shape, node.steps
        )

    @staticmethod
    def _extent(expr: Expr, known: dict[Expr, Value]) -> tuple[sizes.Shape, sizes.Size | None]:
        read = [known[each] for each in expressions.leaves(expr, known)]
        return sizes.broadcast(*(each.shape for each in read)), build.common_steps(each.node for each in read)

    def _part(self, expr: Expr, known: dict[Expr, Value]) -> Value:
        if expr not in self._shared:
            extent = self._extent(expr, known)
            self._shared[expr] = elementwise(expr, self._bound(expr.args, known, extent), *extent)
        return self._shared[expr]

    def _bound(self, roots: Sequence[Expr], known: dict[Expr, Value], extent: object) -> dict[Expr, Value]:
        """The operands of an expression: its symbols, and the parts that are better computed apart."""
        bound: dict[Expr, Value] = {}
        pending = list(roots)
        while pending:
            part = pending.pop()
            if part in known:
                bound[part] = known[part]
            elif part.args and expressions.leaves(part, known):
                repeated = self._uses[part] > 1 and expressions.cost(part) >= _WORTH_SHARING
                costly = expressions.own_cost(part) >= expressions.COSTLY
                if repeated or (costly and self._extent(part, known) != extent):
                    bound[part] = self._part(part, known)
                else:
                    pending.extend(part.args)
        position = {symbol: place for place, symbol in enumerate(known)}
        return dict(sorted(bound.items(), key=lambda each: position[expressions.leaves(each[0], known)[0]]))
