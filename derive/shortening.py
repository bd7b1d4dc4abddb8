"""Shorter forms of backward equations: p - y for labels that sum to 1, and a normalisation's three terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import sympy

from showgrad.derive import build, collect, indexing
from showgrad.derive.nodes import At, Iota, Node, Pointwise, Reduce, Reshape, Softmax, Var, variables, walk
from showgrad.derive.program import Program
from showgrad.derive.scalars import substitute, times
from showgrad.derive.signature import Spec
from showgrad.derive.sizes import ONE, Expr
from showgrad.derive.steps import Step


class _Simplifier:
    def __init__(self, program: Program, specs: Mapping[str, Spec]) -> None:
        self.definitions, self.specs = program.definitions, specs
        self.assumptions: dict[str, None] = {}

    def resolved(self, value: Node) -> Node:
        while isinstance(value, Var) and value in self.definitions:
            value = self.definitions[value]
        return value

    def __call__(self, value: Node) -> Node:
        if isinstance(value, Reshape):
            return indexing.reshape(value.value, value.shape)
        if not (isinstance(value, Reduce) and value.op == "sum"):
            return value
        known = self._known_sum(value)
        if known is not None:
            return build.full(value.shape, known, value.steps)
        simpler = collect.summed(value.value, value.axes, value.keepdims)
        expr, operands = build.expression(simpler)
        sums = {
            each.symbol: self._known_sum(each)
            for each in operands
            if isinstance(each, Reduce) and each.op == "sum"
        }
        expr = substitute(expr, {symbol: known for symbol, known in sums.items() if known is not None})
        return build.pointwise(expr, operands, value.shape, value.steps)

    def _known_sum(self, total: Reduce) -> Expr | None:
        inner = total.value.value if isinstance(total.value, At) else total.value
        if isinstance(inner, Var) and inner.role == "input" and inner.of is None:
            if "simplex" in self.specs[inner.name].properties and total.axes == (total.value.ndim - 1,):
                rows = f"each row of {inner.name}" if inner.ndim > 1 else inner.name
                self.assumptions[f"{rows} sums to 1"] = None
                return ONE
        expr, operands = build.expression(self.resolved(total.value))
        for x, mean in ((a, b) for a in operands for b in operands):
            centre = self.resolved(mean)
            if isinstance(centre, Reduce) and (centre.op, centre.value, centre.axes) == (
                "mean",
                x,
                total.axes,
            ):
                aligned = centre.keepdims or centre.axes == tuple(range(len(centre.axes)))
                if (
                    aligned
                    and x.shape == total.value.shape
                    and expr in (x.symbol - mean.symbol, mean.symbol - x.symbol)
                ):
                    return sympy.S.Zero
        return None


def _as_means(value: Node) -> Node:
    """A sum divided by its count, as a mean; then the common factors outside."""
    expr, operands = build.expression(value)
    sums = {each.symbol: each for each in operands if isinstance(each, Reduce) and each.op == "sum"}
    means, terms = {symbol: replace(each, op="mean") for symbol, each in sums.items()}, []
    for term in sympy.Add.make_args(expr):
        for symbol in set(sympy.Mul.make_args(term)) & sums.keys():
            count = build.count(sums[symbol].value, sums[symbol].axes)
            if sympy.denom(term).as_coefficient(count) is not None:
                term = times(term, count, means[symbol].symbol, 1 / symbol)
        terms.append(term)
    order = [each for operand in operands for each in (operand, means.get(operand.symbol, operand))]
    return build.pointwise(collect.factored(sympy.Add(*terms)), order, value.shape, value.steps)


def with_short_forms(
    steps: Sequence[Step], program: Program, specs: Mapping[str, Spec], reused: Callable[[Node], Node]
) -> tuple[Step, ...]:
    values = {step.target: step.value for step in steps}

    def is_statistic(gradient: Var) -> bool:
        definition = program.definitions.get(gradient.of) if gradient.of else None
        operands = build.expression(definition)[1] if definition else ()
        return bool(operands) and all(
            (isinstance(each, Reduce) and each.op in ("mean", "var") and each.ndim > 0)
            or (
                isinstance(each, Var)
                and each in program.definitions
                and is_statistic(replace(gradient, of=each))
            )
            for each in operands
        )

    def is_loss_term(gradient: Var) -> bool:
        """Whether it is made of labels and constants alone."""
        return all(
            isinstance(each, Pointwise | Reshape | At | Iota)
            or (isinstance(each, Var) and (each.role == "input" or (each in values and is_loss_term(each))))
            for each in walk(values[gradient])
        )

    def shortened(step: Step, inline: Callable[[Var], bool]) -> tuple[Node, tuple[str, ...]]:
        value = step.value
        for _ in range(4):
            found: dict[Node, Node] = {
                each: values[each] for each in variables(value) if each in values and inline(each)
            }
            value = build.replacer(found)(value)
        simplifier = _Simplifier(program, specs)
        return _as_means(reused(build.rewriter(simplifier)(value))), tuple(simplifier.assumptions)

    def sums(value: Node) -> int:
        return sum(isinstance(each, Reduce) for each in walk(value))

    def with_short_form(step: Step) -> Step:
        assert step.target.of is not None
        if step.terminal is not None:
            return step
        if not is_statistic(step.target) and any(
            each in values and is_statistic(each) for each in variables(step.value)
        ):
            value, assumptions = shortened(step, is_statistic)
            return replace(step, simplified=value, assumptions=assumptions)
        if sums(step.value) and any(
            isinstance(program.definitions.get(e, e), Softmax) for e in walk(step.value)
        ):
            value, assumptions = shortened(step, is_loss_term)
            if sums(value) < sums(step.value):
                return replace(step, simplified=value, assumptions=assumptions)
        return step

    return tuple(map(with_short_form, steps))
