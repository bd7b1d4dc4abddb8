"""One entry of a node, in index notation. Positions count from 0."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import singledispatchmethod
from typing import TYPE_CHECKING, TypeAlias

import sympy

from showgrad.derive import build, nodes
from showgrad.derive.nodes import Node, Var
from showgrad.derive.sizes import ZERO, Expr
from showgrad.reports import maths
from showgrad.reports.expressions import Leaf, indicator
from showgrad.reports.maths import Math
from showgrad.reports.notation.axes import NeedsEntries, Scope, long_axes, only_broadcasts
from showgrad.reports.notation.forms import with_sums

if TYPE_CHECKING:
    from showgrad.reports.notation.printer import Printer

Index: TypeAlias = Sequence[Expr]


class _Lookup(sympy.Dummy):  # type: ignore[misc]
    """A position that is itself an entry of an index array."""

    math: Math


def _with(index: Index, axis: int, *new: Expr) -> list[Expr]:
    return [*index[:axis], *new, *index[axis + 1 :]]


class Entries:
    """Matrix products and convolutions stay whole, as in [XW]_ij, unless `expand` writes out their sums."""

    def __init__(self, printer: "Printer", expand: bool = False) -> None:
        self.printer = printer
        self.notation = printer.notation
        self.expand = expand

    def position(self, position: Expr) -> Math:
        position = sympy.S(position)
        return self.notation.expressions({each: Leaf(each.math) for each in position.atoms(_Lookup)})(
            position
        )

    def entry(self, node: Node, index: Index, scope: Scope) -> Math:
        if node in self.printer.stand_ins:
            return maths.indexed(self.printer.stand_ins[node], self.printer.positions(index))
        timed = self.printer.in_time(node, scope, lambda inner, at: self.entry(inner, index, at))
        return self.of(node, index, scope) if timed is None else timed

    def _summed(self, letters: Index, *factors: Math) -> Math:
        body = maths.juxtaposed(factors)
        return maths.over("Σ", maths.commas(self.printer.positions(letters)), body) if letters else body

    def _test(self, left: Expr, symbol: str, right: Expr) -> Math:
        self.notation.used.add("indicator")
        return indicator(maths.relation(self.position(left), symbol, self.position(right)))

    def _picked(self, node: Node, index: Index, scope: Scope) -> Math:
        return maths.indexed(self.printer.whole(node, scope), self.printer.positions(index))

    @singledispatchmethod
    def of(self, node: Node, index: Index, scope: Scope) -> Math:
        return self._from_whole(node, index, scope)

    def _from_whole(self, node: Node, index: Index, scope: Scope) -> Math:
        """An entry picked from the whole, whose operands may themselves need indices."""
        try:
            return self._picked(node, index, scope)
        except NeedsEntries:
            closed = {each: self.printer.closed(each, scope) for each in node.operands}
            printer = type(self.printer)(self.notation, self.printer.stand_ins | closed)
            return maths.indexed(printer.whole(node, scope), self.printer.positions(index))

    @of.register
    def _var(self, node: Var, index: Index, scope: Scope) -> Math:
        return self.notation.variable(
            node, None if node.steps is None else scope.when, self.printer.positions(index)
        )

    @of.register
    def _at(self, node: nodes.At, index: Index, scope: Scope) -> Math:
        if var := self.notation.sequence(node.value):
            return self.notation.variable(var, scope.when, self.printer.positions(index))
        try:
            return self._picked(node, index, scope)
        except NeedsEntries:
            return self.entry(node.value, [scope.when - sympy.S.One, *index], scope)

    @of.register
    def _stack(self, node: nodes.Stack, index: Index, scope: Scope) -> Math:
        return self.entry(node.value, index[1:], replace(scope, when=index[0] + 1))

    @of.register
    def _pointwise(self, node: nodes.Pointwise, index: Index, scope: Scope) -> Math:
        expr, operands = with_sums(node)
        leaves = {}
        for each in operands:
            own = index[node.ndim - each.ndim :]
            own = [ZERO if size == 1 else position for size, position in zip(each.shape, own, strict=True)]
            leaves[each.symbol] = Leaf(self.entry(each, own, scope), gradient=self.notation.is_gradient(each))
        return self.notation.expressions(leaves)(expr)

    @of.register
    def _contract(self, node: nodes.Contract, index: Index, scope: Scope) -> Math:
        if not self.expand:
            with suppress(NeedsEntries):
                return self._picked(node, index, scope)
        summed = [label for label in node.left if label not in node.out]
        letters, inner = self.printer.fresh(scope, len(summed))
        at = dict(zip([*node.out, *summed], [*index, *letters], strict=True))
        sides = zip(node.operands, (node.left, node.right), strict=True)
        return self._summed(
            letters, *(self.entry(each, [at[k] for k in labels], inner) for each, labels in sides)
        )

    @of.register
    def _reduce(self, node: nodes.Reduce, index: Index, scope: Scope) -> Math:
        letters, inner = self.printer.fresh(scope, len(node.axes))
        full = list(index)
        for axis, letter in zip(node.axes, letters, strict=True):
            full[axis : axis + node.keepdims] = [letter]
        if node.op == "norm" and not self.expand and len(letters) < len(full):
            with suppress(NeedsEntries):
                part = [maths.COLON if each in letters else self.position(each) for each in full]
                self.notation.used.add("norm")
                return maths.fenced(self.printer.part(node.value, scope, part), "‖‖")
        body = self.entry(node.value, full, inner)
        if node.op == "norm":
            return maths.root(self._summed(letters, maths.power(body, maths.atom("2"))))
        return self.printer.reduced(node, self.printer.positions(letters), body) if letters else body

    @of.register
    def _cumsum(self, node: nodes.Cumsum, index: Index, scope: Scope) -> Math:
        (letter,), inner = self.printer.fresh(scope, 1)
        bound = maths.relation(
            self.position(letter), "≥" if node.reverse else "≤", self.position(index[node.axis])
        )
        return maths.over("Σ", bound, self.entry(node.value, _with(index, node.axis, letter), inner))

    @of.register
    def _iota(self, node: nodes.Iota, index: Index, scope: Scope) -> Math:
        return self.position(index[0])

    @of.register
    def _transpose(self, node: nodes.Transpose, index: Index, scope: Scope) -> Math:
        return self.entry(node.value, [index[node.order.index(axis)] for axis in range(node.ndim)], scope)

    @of.register
    def _reshape(self, node: nodes.Reshape, index: Index, scope: Scope) -> Math:
        if not only_broadcasts(node):
            inner = self.printer.closed(node.value, scope)
            whole = self.printer.reshaped(inner, node.shape) if node.ndim else inner
            return maths.indexed(whole, self.printer.positions(index))
        positions = iter(index[axis] for axis in long_axes(node.shape))
        return self.entry(
            node.value, [ZERO if size == 1 else next(positions) for size in node.value.shape], scope
        )

    @of.register
    def _flip(self, node: nodes.Flip, index: Index, scope: Scope) -> Math:
        return self.entry(
            node.value, _with(index, node.axis, node.shape[node.axis] - 1 - index[node.axis]), scope
        )

    @of.register
    def _slice(self, node: nodes.Slice, index: Index, scope: Scope) -> Math:
        if node.drop:
            return self.entry(node.value, [*index[: node.axis], node.start, *index[node.axis :]], scope)
        return self.entry(
            node.value, _with(index, node.axis, node.start + node.step * index[node.axis]), scope
        )

    @of.register
    def _diagonal(self, node: nodes.Diagonal, index: Index, scope: Scope) -> Math:
        if not node.embed:
            return self.entry(node.value, [*index, index[-1]], scope)
        return maths.juxtaposed(
            [self._test(index[-2], "=", index[-1]), self.entry(node.value, index[:-1], scope)]
        )

    @of.register
    def _window(self, node: nodes.Window, index: Index, scope: Scope) -> Math:
        position = node.stride * index[node.axis] + node.dilation * index[-1]
        return self.entry(node.value, _with(index[:-1], node.axis, position), scope)

    @of.register
    def _fold(self, node: nodes.Fold, index: Index, scope: Scope) -> Math:
        (window, offset), inner = self.printer.fresh(scope, 2)
        test = self._test(node.stride * window + node.dilation * offset, "=", index[node.axis])
        value = self.entry(node.value, [*_with(index, node.axis, window), offset], inner)
        return self._summed([window, offset], test, value)

    def _label(self, labels: Node, index: Index, scope: Scope, skip: int | None) -> tuple[Expr, list[Math]]:
        """An entry of an index array as a position, and the factor that leaves out a skipped one."""
        label = _Lookup(integer=True)
        label.math = self.entry(labels, index, scope)
        return label, [] if skip is None else [self._test(label, "≠", skip)]

    @of.register
    def _gather(self, node: nodes.Gather, index: Index, scope: Scope) -> Math:
        table, labels = node.operands
        label, kept = self._label(labels, index[: labels.ndim], scope, node.skip)
        value = self.entry(table, [*index[: node.batch], label, *index[labels.ndim :]], scope)
        return maths.juxtaposed([*kept, value])

    @of.register
    def _scatter(self, node: nodes.Scatter, index: Index, scope: Scope) -> Math:
        values, labels = node.operands
        letters, inner = self.printer.fresh(scope, len(long_axes(labels.shape[node.batch :])))
        unused = iter(letters)
        source = [
            *index[: node.batch],
            *(ZERO if size == 1 else next(unused) for size in labels.shape[node.batch :]),
        ]
        label, kept = self._label(labels, source, inner, node.skip)
        value = self.entry(values, [*source, *index[node.batch + 1 :]], inner)
        factors = [*kept, self._test(label, "=", index[node.batch]), *([] if value.text == "1" else [value])]
        return self._summed(letters, *factors)

    @of.register
    def _softmax(self, node: nodes.Softmax, index: Index, scope: Scope) -> Math:
        try:
            return self._picked(node, index, scope)
        except NeedsEntries:
            total = build.reduce("logsumexp", node.value, node.axes, keepdims=True)
            log = build.subtract(node.value, total)
            return self.entry(log if node.log else build.apply(sympy.exp, log), index, scope)

    @of.register
    def _convolution(self, node: nodes.Convolution, index: Index, scope: Scope) -> Math:
        if not self.expand or node.groups != 1:
            return self._from_whole(node, index, scope)
        sliding, (first, second) = node.sliding, node.operands
        count = len(sliding.kernel)
        letters, inner = self.printer.fresh(scope, 1 + count * (2 if node.face == "input" else 1))
        other, own = letters[1 : 1 + count], index[2:]

        def source(windows: Index, offsets: Index) -> list[Expr]:
            axes = zip(windows, offsets, sliding.stride, sliding.dilation, sliding.padding, strict=True)
            return [stride * i + dilation * u - before for i, u, stride, dilation, (before, _) in axes]

        k, tests = letters[0], []
        self.notation.used.add("outside")
        if node.face == "output":
            places = [index[0], k, *source(own, other)], [index[1], k, *other]
        elif node.face == "weight":
            places = [k, index[1], *source(other, own)], [k, index[0], *other]
        else:
            offsets = letters[1 + count :]
            tests = [
                self._test(at, "=", wanted) for at, wanted in zip(source(other, offsets), own, strict=True)
            ]
            places = [index[0], k, *other], [k, index[1], *offsets]
        return self._summed(
            letters, *tests, self.entry(first, places[0], inner), self.entry(second, places[1], inner)
        )
