"""The places where a forward pass chooses between two ways, and which ways an input takes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import sympy

from showgrad.derive import build, nodes, scalars
from showgrad.derive.model import Model
from showgrad.derive.nodes import Node, Pointwise, Var, walk
from showgrad.derive.program import Equation
from showgrad.derive.scalars import And, Equal, Greater, GreaterEqual, Not, Where
from showgrad.derive.sizes import ONE, Expr
from showgrad.numeric.eager import Array
from showgrad.numeric.verification.interpreter import Interpreter


@dataclass(frozen=True)
class Branch:
    """One way through a condition. `taken` is not zero for the elements that go that way."""

    equation: Equation
    taken: Node
    description: str

    def __str__(self) -> str:
        source = self.equation.source
        place = f"{source}: {source.text.strip()}" if source else self.equation.target.name
        return f"{self.description} ({place})"


def _conditions(expr: Expr, path: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each condition in an expression, with the condition under which it has any effect."""
    if isinstance(expr, Where):
        condition, chosen, otherwise = expr.args
        yield from _conditions(condition, path)
        if not isinstance(condition, Greater | GreaterEqual | Equal):
            yield condition, path
        yield from _conditions(chosen, And(path, condition))
        yield from _conditions(otherwise, And(path, Not(condition)))
        return
    if isinstance(expr, Greater | GreaterEqual | Equal):
        yield expr, path
    elif isinstance(
        expr, scalars.absolute | scalars.sign
    ):  # Their third way, at the kink itself, is one point.
        yield Greater(expr.args[0], 0), path
    elif isinstance(expr, scalars.maximum | scalars.minimum):
        yield Greater(*expr.args), path
    elif isinstance(expr, scalars.Defined):
        symbols = [each if each.is_number else sympy.Dummy(real=True) for each in expr.args]
        arguments = {symbol: each for symbol, each in zip(symbols, expr.args, strict=True) if symbol != each}
        for condition, within in _conditions(type(expr).definition(*symbols), ONE):
            yield scalars.substitute(condition, arguments), And(path, scalars.substitute(within, arguments))
    for argument in expr.args:
        yield from _conditions(argument, path)


def _settled(condition: Expr, node: Node, model: Model) -> bool:
    """Whether the inputs' declared signs leave a comparison only one way to go."""
    if not isinstance(condition, Greater | GreaterEqual):
        return False
    positive = {
        var.symbol: sympy.Dummy(positive=True)
        for var in model.program.inputs
        if model.specs[var.name].properties & {"positive", "simplex"}
    }
    gap = scalars.by_value(condition.args[0] - condition.args[1]).xreplace(positive)
    return bool(gap.is_nonnegative or gap.is_nonpositive) and bool(gap.is_nonzero or gap.is_zero)


def _text(condition: Expr, node: Node) -> str:
    names = {each.symbol: sympy.Symbol(each.name if isinstance(each, Var) else "…") for each in node.operands}
    signs = {Greater: ">", GreaterEqual: ">=", Equal: "=="}
    if condition.func not in signs:
        return "the condition"
    left, right = (f"{float(x):g}" if x.is_Number else str(x.xreplace(names)) for x in condition.args)
    return f"{left} {signs[condition.func]} {right}"


def branches(model: Model) -> list[Branch]:
    """Both ways through every condition that the model's result depends on."""
    found: dict[Node, Branch] = {}
    for equation in model.program.pruned().equations:
        for node in walk(equation.value):
            if not isinstance(node, Pointwise):
                continue
            for condition, path in _conditions(node.expr, ONE):
                if not condition.has(*(each.symbol for each in node.operands)) or _settled(
                    condition, node, model
                ):
                    continue
                for way, word in ((condition, "true"), (Not(condition), "false")):
                    taken = replace(node, expr=And(path, way))
                    found.setdefault(
                        taken, Branch(equation, taken, f"{_text(condition, node)} was never {word}")
                    )
    return list(found.values())


def selections(model: Model) -> list[Node]:
    """Nodes that say which element each maximum and minimum picks."""
    found: list[Node] = []
    for node in walk(*(each.value for each in model.program.equations)):
        if isinstance(node, nodes.Reduce) and ("max" in node.op or "min" in node.op):
            extreme = build.reduce(
                "max" if "max" in node.op else "min", node.value, node.axes, keepdims=False
            )
            shape = tuple(ONE if axis in node.axes else size for axis, size in enumerate(node.value.shape))
            kept = nodes.Reshape(shape, node.steps, (extreme,))
            found.append(
                Pointwise(
                    node.value.shape, node.steps, (node.value, kept), Equal(node.value.symbol, kept.symbol)
                )
            )
        elif isinstance(node, nodes.Pool) and node.op == "max":
            ones = build.full(node.shape, ONE, node.steps)
            found.append(nodes.Unpool(node.value.shape, node.steps, (ones, node.value), "max", node.sliding))
    return found


def choices(interpreter: Interpreter, probes: list[Node]) -> list[Array]:
    """Where each probe is not zero."""
    return [np.abs(interpreter.whole(each)) > 0.5 for each in probes]
