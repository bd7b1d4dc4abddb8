"""A plain interpreter of programs, one node and one step at a time, over any kind of number.

It is slow and short, so that it can be checked by reading. It shares nothing with the plan or the back ends.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import sympy

from showgrad.derive import lowering, nodes, scalars, sizes
from showgrad.derive.nodes import Node, Var
from showgrad.derive.program import Equation, Program
from showgrad.derive.sizes import Expr
from showgrad.numeric.eager import Array
from showgrad.numeric.verification import matrices
from showgrad.numeric.verification.arithmetic import Arithmetic

Step: TypeAlias = int | None
"""A step of a loop, counted from 0; None outside loops."""


class Interpreter:
    """The values of a program's nodes, computed when they are asked for.

    `given` holds arrays of the arithmetic's numbers (integers for indices) for the inputs, and for any
    other variables that are not to be computed. A variable inside a loop has time as its first axis.
    What is `detach`ed is taken from `anchor`, so that a finite difference holds it fixed.
    """

    def __init__(
        self,
        program: Program,
        given: Mapping[Var, Array],
        sizes: Mapping[str, int],
        arithmetic: Arithmetic,
        anchor: "Interpreter | None" = None,
    ) -> None:
        self.program, self.given, self.sizes = program, given, sizes
        self.arithmetic, self.anchor = arithmetic, anchor
        self._values: dict[tuple[Node, Step], Array] = {}

    def outputs(self) -> list[Array]:
        return [self.at(each) for each in self.program.outputs]

    def steps(self, node: Node) -> Sequence[Step]:
        return [None] if node.steps is None else range(self._size(node.steps))

    def whole(self, node: Node) -> Array:
        """A node's value, with time as its first axis if it is inside a loop."""
        return self.at(node) if node.steps is None else np.stack([self.at(node, t) for t in self.steps(node)])

    def at(self, node: Node, t: Step = None) -> Array:
        """A node's value at one step. There is no recursion, so a loop may be of any length."""
        pending, waiting = [root := _key(node, t)], set()
        with np.errstate(all="ignore"):
            while pending:
                if pending[-1] in self._values:
                    pending.pop()
                    continue
                needs = [_key(*each) for each in self._needs(*pending[-1])]
                if missing := [each for each in needs if each not in self._values]:
                    if pending[-1] in waiting:
                        raise ValueError("the equations define a value in terms of itself")
                    waiting.add(pending[-1])
                    pending += missing
                    continue
                current, step = pending.pop()
                value = self._computed(current, step, [self._values[each] for each in needs])
                dtype = self.arithmetic.dtype if current.classes is None else np.int64
                self._values[current, step] = np.asarray(value, dtype).reshape(self._shape(current))
        return self._values[root]

    def _size(self, size: sizes.Size) -> int:
        return int(sizes.evaluate(size, self.sizes))

    def _shape(self, node: Node) -> tuple[int, ...]:
        return _concrete(node.shape, tuple(self.sizes.items()))

    def _needs(self, node: Node, t: Any) -> Iterator[tuple[Node, Step]]:
        match node:
            case Var():
                if node not in self.given:
                    yield self.program.definitions[node], t
            case nodes.Shift():
                inside = t - node.lag in self.steps(node)
                yield (node.value, t - node.lag) if inside else (node.operands[1], None)
            case nodes.Edge():
                yield node.value, self.steps(node.value)[-1 if node.last else 0]
            case nodes.Stack() | nodes.Total():
                yield from ((node.value, step) for step in self.steps(node.value))
            case _:
                yield from ((each, t) for each in node.operands)

    def _computed(self, node: Node, t: Step, operands: list[Array]) -> Array:
        x: Array = operands[0] if operands else None
        numbers, shape = self.arithmetic, self._shape(node)
        match node:
            case Var() if node in self.given:
                return self.given[node] if t is None else self.given[node][t]
            case Var() | nodes.Shift() | nodes.Edge() | nodes.Reshape():
                return x
            case nodes.At():
                return operands[0][t]
            case nodes.Stack():
                return np.stack(operands)
            case nodes.Total():
                return numbers.reduce("sum", np.stack(operands), (0,))
            case nodes.Pointwise():
                return np.broadcast_to(self.scalar(node.expr, node, t), shape)
            case nodes.Contract():
                subscripts = f"{node.left},{node.right}->{node.out}"
                count = math.prod(
                    n for label, n in zip(node.left, x.shape, strict=True) if label not in node.out
                )
                factors = (numbers.rounded(each, count) for each in operands)
                return numbers.rounded(
                    np.einsum(subscripts, *factors, optimize=numbers.dtype is not object), count
                )
            case nodes.Reduce() if node.op in ("argmax", "argmin") and self.anchor:
                return self.anchor.at(node, t)
            case nodes.Reduce():
                return numbers.reduce(node.op, x, node.axes, node.correction)
            case nodes.Softmax():
                return numbers.softmax(x, node.axes, node.log)
            case nodes.Cumsum():
                axes = (node.axis,) if node.reverse else ()
                return np.flip(
                    np.cumsum(np.flip(numbers.rounded(x, shape[node.axis]), axes), node.axis), axes
                )
            case nodes.Solve():
                return matrices.solve(numbers, *operands)
            case nodes.Inverse():
                return matrices.solve(numbers, x, numbers.array(np.broadcast_to(np.eye(shape[-1]), shape)))
            case nodes.Determinant():
                return matrices.determinant(numbers, x, node.kind)
            case nodes.Iota():
                return np.arange(shape[0])
            case nodes.Transpose():
                return np.transpose(x, node.order)
            case nodes.Flip():
                return np.flip(x, node.axis)
            case nodes.Join():
                return np.concatenate(operands, node.axis)
            case nodes.Slice() | nodes.Window() | nodes.Gather():
                return self._taken(node, *operands)
            case nodes.Embed() | nodes.Fold() | nodes.Scatter():
                return self._placed(node, *operands)
        alone, inputs = _lowered_alone(node)
        return Interpreter(alone, dict(zip(inputs, operands, strict=True)), self.sizes, numbers).outputs()[0]

    def _positions(self, node: Any, large: tuple[int, ...], small: tuple[int, ...], index: Array) -> Array:
        """For each element of the `small` side of a move, its flat position in the `large` side, or -1."""
        flat = np.arange(np.prod(large, dtype=int)).reshape(large)
        if isinstance(node, nodes.Slice | nodes.Embed):
            offsets = 0 if node.drop else np.arange(small[node.axis]) * self._size(node.step)
            return np.take(flat, self._size(node.start) + offsets, node.axis)
        if isinstance(node, nodes.Window | nodes.Fold):
            starts = np.arange(small[node.axis])[:, None] * self._size(node.stride)
            windows = np.take(flat, starts + np.arange(small[-1]) * self._size(node.dilation), node.axis)
            return np.moveaxis(windows, node.axis + 1, -1)
        skipped = np.asarray(index == node.skip)
        found = np.array(
            flat[(*np.indices(index.shape, sparse=True)[: node.batch], np.where(skipped, 0, index))]
        )
        found[skipped] = -1
        return found

    def _taken(self, node: Node, x: Array, index: Array = None) -> Array:
        zero = 0 if node.classes is not None else self.arithmetic.number(sizes.ZERO)
        return np.append(x.ravel(), zero)[self._positions(node, x.shape, self._shape(node), index)]

    def _placed(self, node: Node, x: Array, index: Array = None) -> Array:
        shape = self._shape(node)
        positions = np.ravel(self._positions(node, shape, x.shape, index))
        fill = (
            self.scalar(node.fill, node, None)
            if isinstance(node, nodes.Embed)
            else self.arithmetic.number(sizes.ZERO)
        )
        result = np.full(np.prod(shape, dtype=int) + 1, fill, self.arithmetic.dtype)
        if isinstance(node, nodes.Embed):
            result[positions] = x.ravel()
        else:
            np.add.at(result, positions, self.arithmetic.rounded(x).ravel())
        return result[:-1]

    def scalar(self, expr: Expr, node: Node, t: Step) -> Array:
        """A scalar expression over a node's operands."""
        numbers = self.arithmetic
        operands = {each.symbol: each for each in node.operands}
        done: dict[Expr, Array] = {}

        def visit(part: Expr) -> Array:
            if part not in done:
                done[part] = np.asarray(evaluate(part), numbers.dtype)
            return done[part]

        def evaluate(part: Expr) -> Array:
            if part in operands:
                value = self.at(operands[part], t)
                return value if operands[part].classes is None else numbers.array(value)
            if part.free_symbols.isdisjoint(operands):
                return numbers.number(_constant(part, tuple(self.sizes.items())))
            if self.anchor and isinstance(part, numbers.anchored):
                return self.anchor.scalar(part, node, t)
            if isinstance(part, scalars.Defined) and not numbers.knows(part.func):
                return visit(_expanded(part))
            if part.is_Pow and not part.exp.free_symbols:
                return numbers.power(visit(part.base), part.exp)
            return numbers.apply(part.func, [visit(each) for each in part.args])

        with np.errstate(all="ignore"):
            return visit(expr)


def _key(node: Node, t: Step) -> tuple[Node, Step]:
    return node, None if node.steps is None else t


@lru_cache(maxsize=4096)
def _concrete(shape: sizes.Shape, values: tuple[tuple[str, int], ...]) -> tuple[int, ...]:
    return sizes.concrete(shape, dict(values))


@lru_cache(maxsize=4096)
def _expanded(expr: Expr) -> Expr:
    """A named function's definition, made on plain symbols so that SymPy cannot rearrange arguments."""
    symbols = [each if each.is_number else sympy.Dummy(real=True) for each in expr.args]
    with_symbols = type(expr).definition(*symbols)
    return scalars.substitute(with_symbols, {s: x for s, x in zip(symbols, expr.args, strict=True) if s != x})


@lru_cache(maxsize=4096)
def _constant(expr: Expr, values: tuple[tuple[str, int], ...]) -> Expr:
    filled = sizes.evaluate(scalars.by_value(expr), dict(values))
    return sympy.S(filled).replace(scalars.detach, lambda x: x)


@lru_cache(maxsize=256)
def _lowered_alone(node: Node) -> tuple[Program, tuple[Var, ...]]:
    """One step of a node that is not interpreted directly, as a program of nodes that are."""
    inputs = tuple(
        Var(x.shape, None, (), f"x{i}", "input", bound=x.classes) for i, x in enumerate(node.operands)
    )
    result = Var(node.shape, None, (), "y", bound=node.classes)
    alone = Program(inputs, (Equation(result, replace(node, steps=None, operands=inputs)),), (result,))
    return lowering.lowered(alone), inputs
