"""Nodes in matrix notation. What that cannot say without doubt is left to `entries`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import singledispatchmethod
from itertools import islice

import sympy

from showgrad.derive import build, nodes
from showgrad.derive.indexing import resized
from showgrad.derive.nodes import Node, Var
from showgrad.derive.scalars import substitute, times
from showgrad.derive.sizes import ONE, Expr, Shape
from showgrad.reports import maths
from showgrad.reports.expressions import Leaf
from showgrad.reports.maths import COLON, Level, Math, atom
from showgrad.reports.notation import matrices, products, slices, windows
from showgrad.reports.notation.axes import NeedsEntries, Scope, aligned, core, in_doubt, is_number
from showgrad.reports.notation.conventions import variance_name
from showgrad.reports.notation.entries import Entries
from showgrad.reports.notation.forms import one_hots, tidied, with_sums
from showgrad.reports.notation.names import Notation
from showgrad.reports.style import ReportError

_REDUCTIONS = {"sum": "Σ", "first_max": "max", "first_min": "min"}


class Printer:
    """Prints the nodes and equations of one model, in its `notation`.

    `stand_ins` are printed in place of the nodes that they are given for. A new kind of node needs one
    method registered with `matrix`.
    """

    def __init__(self, notation: Notation, stand_ins: dict[Node, Math] | None = None) -> None:
        self.notation = notation
        self.used = notation.used
        self.stand_ins = stand_ins or {}
        self.entries = Entries(self)
        self.starts: dict[tuple[Node, int], nodes.Shift] = {}
        for node in notation.nodes:
            if isinstance(node, nodes.Shift) and isinstance(node.value, Var):
                self.starts.setdefault((node.value, node.lag), node)

    def scope(self, node: Node, when: Expr | None = None) -> Scope:
        return Scope(None if node.steps is None else self.notation.time if when is None else when)

    def node(self, node: Node, when: Expr | None = None) -> Math:
        """Any node, at step `when` (by default t) if it is in a loop."""
        return self.closed(core(tidied(node)), self.scope(node, when))

    def equation(
        self, target: Var, value: Node, when: Expr | None = None, entries: bool = False, interior: int = 0
    ) -> tuple[Math, Math]:
        """The two sides of `target = value`: in matrix notation if it can be had and `entries` is not set."""
        scope, value = replace(self.scope(target, when), interior=interior), tidied(value)
        if (step := self.notation.one_step(target, value)) is not None:
            value, scope = step, Scope(self.notation.time)
        if not entries:
            try:
                return self.notation.variable(target, scope.when), self.whole(core(value), scope)
            except NeedsEntries:
                pass
        index, inner = self.fresh(scope, value.ndim)
        left = self.notation.variable(target, scope.when, self.positions(index))
        return left, Entries(self, expand=entries).entry(value, index, inner)

    def whole_or_entry(self, node: Node, scope: Scope) -> tuple[list[Math], Math]:
        """A node in matrix notation, with no indices; or else some indices, and the entry at them."""
        try:
            return [], self.whole(node, scope)
        except NeedsEntries:
            index, inner = self.fresh(scope, node.ndim)
            return self.positions(index), self.entries.entry(node, index, inner)

    def closed(self, node: Node, scope: Scope) -> Math:
        """A node in matrix notation, or else as the tensor of its entries."""
        index, written = self.whole_or_entry(node, scope)
        if not index:
            return written
        self.used.add("comprehension")
        return maths.scripts(maths.fenced(written), maths.commas(index))

    def fresh(self, scope: Scope, count: int) -> tuple[list[Expr], Scope]:
        """Index letters that are not in use, and the scope in which they are."""
        letters = list(islice(self.notation.indices(), scope.bound, scope.bound + count))
        return letters, replace(scope, bound=scope.bound + count)

    def positions(self, index: Sequence[Expr]) -> list[Math]:
        if index:
            self.used.add("index")
        return [self.entries.position(each) for each in index]

    def whole(self, node: Node, scope: Scope) -> Math:
        if node in self.stand_ins:
            return self.stand_ins[node]
        timed = self.in_time(node, scope, self.whole)
        return self.matrix(node, scope) if timed is None else timed

    def part(self, node: Node, scope: Scope, index: Sequence[Math]) -> Math:
        """Some rows, columns or entries of a node."""
        self.used.add("index")
        whole = self.whole(node, scope)
        if whole.level == Level.DERIVATIVE or not isinstance(node, Var) or node in self.stand_ins:
            return maths.indexed(whole, index)
        return self.notation.variable(node, None if node.steps is None else scope.when, index)

    def in_time(self, node: Node, scope: Scope, show: Callable[[Node, Scope], Math]) -> Math | None:
        """The nodes that only move between steps, which look alike whether `show` prints entries or not."""
        match node:
            case nodes.Edge():
                return show(node.value, replace(scope, when=node.value.steps if node.last else ONE))
            case nodes.Total():
                step = self._step_letter(scope)
                return self.over_steps(step, node.value.steps, show(node.value, replace(scope, when=step)))
            case nodes.Shift():
                return self._shift(node, scope, show)
        return None

    def over_steps(self, step: Expr, steps: Expr, body: Math) -> Math:
        """The sum of `body` over a loop."""
        start = maths.relation(self.notation.size(step), "=", atom("1"))
        return maths.over("Σ", start, body, self.notation.size(steps))

    def _step_letter(self, scope: Scope) -> Expr:
        time = self.notation.time
        free = scope.when is None or not sympy.S(scope.when).has(time)
        return time if free else sympy.Symbol(f"{time.name}_prime", integer=True)

    def _shift(self, node: nodes.Shift, scope: Scope, show: Callable[[Node, Scope], Math]) -> Math:
        value, boundary = node.operands
        first = ONE if node.lag > 0 else node.steps
        if scope.when == first:
            return show(boundary, scope)
        shifted = show(value, replace(scope, when=sympy.S(scope.when) - node.lag))
        inside = scope.when == self.notation.time and scope.interior == node.lag
        if inside or self.starts.get((value, node.lag)) == node:
            return shifted
        if build.is_zero(boundary) and self.notation.is_gradient(value):
            self.used.add("beyond")
            return shifted
        ends = sorted((scope.when, first), key=lambda each: bool(sympy.S(each).is_number))
        at_edge = maths.relation(self.notation.size(ends[0]), "=", self.notation.size(ends[1]))
        return maths.cases([(show(boundary, scope), at_edge), (shifted, None)])

    @singledispatchmethod
    def matrix(self, node: Node, scope: Scope) -> Math:
        raise ReportError(f"reports cannot print a {type(node).__name__} node")

    @matrix.register
    def _var(self, node: Var, scope: Scope) -> Math:
        return self.notation.variable(node, None if node.steps is None else scope.when)

    @matrix.register
    def _at(self, node: nodes.At, scope: Scope) -> Math:
        sequence, when = node.value, scope.when
        while isinstance(sequence, nodes.Slice | nodes.Flip) and sequence.axis == 0:
            if isinstance(sequence, nodes.Flip):
                when = sequence.shape[0] + 1 - when
            elif sequence.drop:
                break
            else:
                when = sequence.start + sequence.step * (when - ONE) + 1
            sequence = sequence.value
        if isinstance(sequence, nodes.Stack):
            return self.whole(sequence.value, replace(scope, when=when))
        if isinstance(sequence, nodes.Iota):
            return self.notation.size(when - ONE)
        if var := self.notation.sequence(sequence):
            return self.notation.variable(var, when)
        return maths.scripts(maths.fenced(self.whole(sequence, scope)), self.notation.size(when))

    @matrix.register
    def _stack(self, node: nodes.Stack, scope: Scope) -> Math:
        step = self._step_letter(scope)
        start = maths.relation(self.notation.size(step), "=", atom("1"))
        body = maths.fenced(self.whole(node.value, replace(scope, when=step)))
        return maths.scripts(body, start, self.notation.size(node.value.steps))

    def _leaf(self, operand: Node, shape: Shape, scope: Scope) -> Leaf:
        """An operand of an entrywise expression of this shape."""
        if in_doubt(operand, shape):
            if not aligned(operand, shape):
                raise NeedsEntries
            self.used.add("last axes")
        bare = core(operand)
        square = bare.ndim >= 2 and bare.shape[-1] == bare.shape[-2] != 1
        return Leaf(self.whole(bare, scope), not is_number(bare), self.notation.is_gradient(bare), square)

    @matrix.register
    def _pointwise(self, node: nodes.Pointwise, scope: Scope) -> Math:
        expr, operands = with_sums(node)
        expr, hot = one_hots(expr, operands)
        leaves: dict[Expr, Leaf] = {}
        shapes = []
        expr, identity = matrices.with_identity(expr, operands, node.shape)
        for operand in operands:
            for symbol, labels in hot.items():
                if labels == operand:
                    self.used.add("onehot")
                    leaves[symbol] = Leaf(maths.call("onehot", self.whole(core(labels), scope)), tensor=True)
                    shapes.append((*labels.shape[:-1], labels.classes))
            if operand.symbol not in expr.free_symbols:
                continue
            leaf = self._leaf(operand, node.shape, scope)
            # Two products can be one number, as xᵀ A x and its transpose are.
            twins = [symbol for symbol, other in leaves.items() if other == leaf and not leaf.tensor]
            if twins and isinstance(operand, nodes.Contract):
                expr = substitute(expr, {operand.symbol: twins[0]})
            leaves[operand.symbol] = leaf
            shapes.append(operand.shape if leaf.tensor or not core(operand).ndim else ())
        if identity is not None:
            leaves[identity] = Leaf(matrices.identity(self.notation), tensor=True, square=True)
            shapes.append(node.shape[-2:])
        if any(each not in (node.shape, ()) for each in shapes):
            self.used.add("broadcast")
        if not is_number(node) and node.shape not in shapes:
            if expr == 0:
                return atom(r"\mathbf{0}", "0")
            if len(set(shapes) - {()}) > 1:
                raise NeedsEntries
            self.used.add("ones")
            ones = sympy.Dummy()
            leaves[ones] = Leaf(
                maths.scripts(atom(r"\mathbf{1}", "𝟏"), self.notation.shape(node.shape)), tensor=True
            )
            expr = times(expr, ones)
        return self.notation.expressions(leaves)(expr)

    @matrix.register
    def _contract(self, node: nodes.Contract, scope: Scope) -> Math:
        return products.product(self, node, scope)

    @matrix.register
    def _reduce(self, node: nodes.Reduce, scope: Scope) -> Math:
        value = node.value
        if matrices.is_trace(node):
            return matrices.trace(self, self.whole(value.value, scope))
        if len(node.axes) == value.ndim:
            base, exponent = build.expression(value)[0].as_base_exp()
            if node.op == "norm":
                return self._norm(value, scope)
            if node.op in ("sum", "mean") and exponent == 2 and value.ndim:
                inner = build.pointwise(base, value.operands, value.shape, value.steps)
                return self.averaged(node, self._norm(inner, scope, atom("2")))
            return self.entries.entry(node, [sympy.S.Zero] * node.ndim, scope)
        if node.op == "norm":
            raise NeedsEntries
        letters, inner_scope = self.fresh(scope, value.ndim)
        named = dict(zip(node.axes, self.positions([letters[axis] for axis in node.axes]), strict=True))
        body = self.part(value, inner_scope, [named.get(axis, COLON) for axis in range(value.ndim)])
        return self.reduced(node, list(named.values()), body)

    def _norm(self, value: Node, scope: Scope, exponent: Math | None = None) -> Math:
        self.used.add("norm")
        kind = atom(r"\mathrm{F}", "F") if core(value).ndim > 1 else None
        return maths.scripts(maths.fenced(self.whole(core(value), scope), "‖‖"), kind, exponent)

    def reduced(self, node: nodes.Reduce, letters: Sequence[Math], body: Math) -> Math:
        """The sign of a reduction over some index letters, in front of its body."""
        if node.op == "mean":
            return self.averaged(node, maths.over("Σ", maths.commas(letters), body))
        self.used.add(f"var {node.correction}" if node.op == "var" else f"reduce {node.op}")
        name = variance_name(node.correction) if node.op == "var" else _REDUCTIONS.get(node.op, node.op)
        return maths.over(name, maths.commas(letters), body)

    def averaged(self, node: nodes.Reduce, total: Math) -> Math:
        if node.op != "mean":
            return total
        count = self.notation.size(build.count(node.value, node.axes))
        return maths.juxtaposed([maths.fraction(atom("1"), count), total])

    def along(self, name: str, axes: Sequence[int], ndim: int) -> Math:
        """A function's name, with the axes that it acts along unless that is the last alone."""
        if tuple(axes) == (ndim - 1,):
            return maths.operator(name)
        self.used.add("axes")
        return maths.scripts(maths.operator(name), maths.commas(atom(str(axis)) for axis in axes))

    @matrix.register
    def _softmax(self, node: nodes.Softmax, scope: Scope) -> Math:
        self.used.add("softmax")
        result = maths.call(self.along("softmax", node.axes, node.ndim), self.whole(node.value, scope))
        return maths.logarithm(result) if node.log else result

    def _called(self, name: str, axis: int, node: Node, scope: Scope) -> Math:
        self.used.add(name)
        operands = [self.whole(each, scope) for each in node.operands]
        return maths.call(self.along(name, [axis], node.ndim), *operands)

    @matrix.register
    def _cumsum(self, node: nodes.Cumsum, scope: Scope) -> Math:
        return self._called("revcumsum" if node.reverse else "cumsum", node.axis, node, scope)

    @matrix.register
    def _flip(self, node: nodes.Flip, scope: Scope) -> Math:
        return self._called("flip", node.axis, node, scope)

    @matrix.register
    def _join(self, node: nodes.Join, scope: Scope) -> Math:
        bare = tuple(map(core, node.operands))
        if all(each.shape == resized(node.shape, node.axis) for each in bare):
            return self._called("stack", node.axis, replace(node, operands=bare), scope)
        last = node.axis == node.ndim - 1
        if not last and node.axis != node.ndim - 2:
            return self._called("concat", node.axis, node, scope)
        beside = last and (node.ndim > 1 or self.notation.rows)
        self.used.add("beside" if beside else "below")
        parts = [self.whole(each, scope) for each in node.operands]
        return maths.fenced(maths.listed(parts, "," if beside else ";"), "[]")

    @matrix.register
    def _iota(self, node: nodes.Iota, scope: Scope) -> Math:
        return maths.fenced(maths.listed([atom("0"), maths.DOTS, self.notation.size(node.shape[0] - 1)]))

    @matrix.register
    def _transpose(self, node: nodes.Transpose, scope: Scope) -> Math:
        value = self.whole(node.value, scope)
        if matrices.swaps_last_axes(node):
            if node.ndim > 2:
                self.used.add("batched")
            return maths.transposed(value)
        self.used.add("permute")
        order = maths.commas(atom(str(axis)) for axis in node.order)
        return maths.call(maths.scripts(maths.operator("permute"), order), value)

    @matrix.register
    def _reshape(self, node: nodes.Reshape, scope: Scope) -> Math:
        if not core(node).ndim or not node.ndim:
            return self.whole(node.value, scope)
        return self.reshaped(self.whole(node.value, scope), node.shape)

    def reshaped(self, value: Math, shape: Shape) -> Math:
        self.used.add("reshape")
        return maths.call(maths.scripts(maths.operator("reshape"), self.notation.shape(shape)), value)

    @matrix.register
    def _slice(self, node: nodes.Slice, scope: Scope) -> Math:
        return slices.sliced(self, node, scope)

    @matrix.register
    def _embed(self, node: nodes.Embed, scope: Scope) -> Math:
        return slices.embedded(self, node, scope)

    @matrix.register
    def _diagonal(self, node: nodes.Diagonal, scope: Scope) -> Math:
        if node.embed and node.ndim == 2 and build.expression(node.value)[0] == 1:
            return matrices.identity(self.notation)
        self.used.add("diag")
        return maths.call("diag", self.whole(node.value, scope))

    @matrix.register
    def _inverse(self, node: nodes.Inverse, scope: Scope) -> Math:
        return matrices.inverse(self, node, scope)

    @matrix.register
    def _determinant(self, node: nodes.Determinant, scope: Scope) -> Math:
        return matrices.determinant(self, node, scope)

    @matrix.register
    def _gather(self, node: nodes.Gather, scope: Scope) -> Math:
        table, labels = node.operands
        if node.batch or node.skip is not None:
            raise NeedsEntries
        self.used.add("lookup")
        return maths.indexed(
            self.whole(table, scope), [self.whole(labels, scope), *[COLON] * (table.ndim - 1)]
        )

    @matrix.register
    def _scatter(self, node: nodes.Scatter, scope: Scope) -> Math:
        values, labels = node.operands
        if node.batch or node.skip is not None or labels.ndim != 1 or values.ndim != 2:
            raise NeedsEntries
        self.used.add("onehot")
        hot = maths.transposed(maths.call("onehot", self.whole(labels, scope)))
        return maths.juxtaposed([hot, self.whole(values, scope)])

    @matrix.register(nodes.Window)
    @matrix.register(nodes.Fold)
    def _by_entries(self, node: Node, scope: Scope) -> Math:
        raise NeedsEntries

    @matrix.register(nodes.Convolution)
    @matrix.register(nodes.Pool)
    @matrix.register(nodes.Unpool)
    def _sliding(self, node: nodes.Convolution | nodes.Pool | nodes.Unpool, scope: Scope) -> Math:
        return windows.named(node, [self.whole(each, scope) for each in node.operands], self.notation)
