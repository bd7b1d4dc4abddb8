"""The log-sum-exp trick for sums with weights of any sign, such as a mixture's. Only kernels take this form.

Such a sum is exp(m) s, where m is its largest exponent and no exponential in s exceeds 1. That holds for any
m, so m passes no gradient back.
"""

from collections.abc import Iterable
from dataclasses import replace

import sympy

from showgrad.derive import build, indexing, weighted
from showgrad.derive.exponentials import stable_form
from showgrad.derive.nodes import Contract, Cumsum, Node, Pointwise, Reduce, Reshape, Var, walk
from showgrad.derive.program import Program
from showgrad.derive.rewriting import Rewriter
from showgrad.derive.scalars import Where, detach, excess, finite, log1p, substitute, times, transform
from showgrad.derive.sizes import ONE, Expr


class _Shifter(Rewriter):
    def _shifted(self, total: Node, terms: Node, axes: Iterable[int]) -> tuple[Node, Node] | None:
        """The shift, with the axes kept, and the shifted terms, if they are weighted exponentials."""
        factors = sympy.Mul.make_args(self._looked_through(self._expression(terms)))
        powers = [each for each in factors if each.func is sympy.exp and not each.is_number]
        if not powers:
            return None
        weights = times(*(each for each in factors if each not in powers))
        exponent = sympy.Add(*(each.args[0] for each in powers))
        largest = build.reduce("max", self._node(Where(weights, exponent, -sympy.oo), terms), axes, True)
        # A product or a running sum shares one shift among results that may not hold the largest term.
        shift = build.apply(finite if isinstance(total, Reduce) else excess, largest)
        return shift, self._node(times(weights, sympy.exp(exponent - detach(self._expression(shift)))), terms)

    def _scaled(self, value: Node) -> tuple[Node, Node] | None:
        """(m, s), if the value is such a sum."""
        match value:
            case Var() if value in self.definitions:
                return self._scaled(self.definitions[value])
            case Reshape() if inner := self._scaled(value.value):
                shift, rest = (build.spread(each, value.value.shape, value.steps) for each in inner)
                return indexing.reshape(shift, value.shape), indexing.reshape(rest, value.shape)
            case Reduce(op="sum" | "mean") if inner := self._shifted(value, value.value, value.axes):
                return indexing.reshape(inner[0], value.shape), build.with_operands(value, [inner[1]])
            case Cumsum() if inner := self._shifted(value, value.value, [value.axis]):
                return inner[0], build.with_operands(value, [inner[1]])
            case Contract():
                return self._scaled_product(value, 0) or self._scaled_product(value, 1)
        return None

    def _scaled_product(self, value: Contract, side: int) -> tuple[Node, Node] | None:
        labels, operands = (value.left, value.right)[side], list(value.operands)
        kept = [label for label in value.out if label in labels]
        axes = [axis for axis, label in enumerate(labels) if label not in kept]
        if not axes or kept != sorted(kept, key=labels.index):
            return None
        if (inner := self._shifted(value, operands[side], axes)) is None:
            return None
        shift, operands[side] = inner
        shape = [size if label in kept else ONE for label, size in zip(value.out, value.shape, strict=True)]
        return indexing.reshape(shift, shape), build.with_operands(value, operands)

    def _with_scaled(self, expr: Expr, factors: Iterable[Expr]) -> Expr:
        found = {each: self._scaled(self.nodes[each]) for each in factors if each in self.nodes}
        pairs = {each: tuple(map(self._expression, pair)) for each, pair in found.items() if pair}
        return substitute(expr, {each: sympy.exp(detach(m)) * s for each, (m, s) in pairs.items()})

    def _in_exponentials(self, part: Expr) -> Expr:
        """Such sums as exp(m) s, in a logarithm, in a denominator, and beside another exponential."""
        if part.func in (sympy.log, log1p) or (part.is_Pow and part.exp.is_negative):
            terms = sympy.Add.make_args(part.args[0])
            return self._with_scaled(part, [each for term in terms for each in sympy.Mul.make_args(term)])
        if part.is_Mul and any(each.func is sympy.exp for each in part.args):
            return self._with_scaled(part, part.args)
        return part

    def _improved(self, value: Node) -> Node:
        if not isinstance(value, Pointwise):
            return value
        written = self._expression(value)
        opened = self._looked_through(written)
        scaled = transform(opened, self._in_exponentials)
        if scaled != opened:
            return self._node(stable_form(scaled), value)
        # `weighted` takes care of a sum that is written out, once it is within one equation.
        if weighted.count(opened) > weighted.count(written):
            return self._node(opened, value)
        return super()._improved(value)

    def _reads_better(self, written: Expr, better: Expr) -> bool:
        return False


def is_shifted(value: Node) -> bool:
    """Whether kernels take a largest exponent out of some sum in this value."""
    expressions = (each.expr for each in walk(value) if isinstance(each, Pointwise))
    return any(
        each.has(finite, excess) or (each.has(sympy.exp) and weighted.count(each)) for each in expressions
    )


def shifted(program: Program) -> Program:
    values = walk(*program.definitions.values())
    if not any(isinstance(each, Pointwise) and each.expr.has(sympy.exp) for each in values):
        return program
    shifter = _Shifter(masks=())
    equations = (replace(each, value=shifter.define(each.target, each.value)) for each in program.equations)
    return replace(program, equations=tuple(equations))
