"""Shorter forms of backward equations: p - y for labels that sum to 1, and a normalisation's three terms."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import sympy

from showgrad.derive import build, collect, indexing
from showgrad.derive.nodes import At, Iota, Node, Pointwise, Reduce, Reshape, Softmax, Var, variables, walk
from showgrad.derive.program import Program
from showgrad.derive.scalars import substitute, times, transform
from showgrad.derive.signature import Spec
from showgrad.derive.sizes import ONE, ZERO, Expr
from showgrad.derive.steps import Step

LARGEST_EXPANDED = 12


class KnownSums:
    """Works out the sums whose values are known, and notes what that assumed."""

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
        expr, operands = build.expression(collect.summed(value.value, value.axes, value.keepdims))
        sums = [each for each in operands if isinstance(each, Reduce) and each.op == "sum"]
        known = {each.symbol: ONE for each in sums if self._is_one(each)}
        known |= {each.symbol: ZERO for each in sums if self._is_zero(each)}
        return build.pointwise(substitute(expr, known), operands, value.shape, value.steps)

    def _is_one(self, total: Reduce) -> bool:
        rows = total.value.value if isinstance(total.value, At) else total.value
        is_input = isinstance(rows, Var) and rows.role == "input" and rows.of is None
        if not (isinstance(rows, Var) and is_input and total.axes == (total.value.ndim - 1,)):
            return False
        if "simplex" not in self.specs[rows.name].properties:
            return False
        self.assumptions[f"{'each row of ' * (rows.ndim > 1)}{rows.name} sums to 1"] = None
        return True

    def _is_zero(self, total: Reduce) -> bool:
        """Deviations from a mean sum to zero."""
        expr, operands = build.expression(self.resolved(total.value))
        for x, mean in itertools.permutations(operands, 2):
            centre = self.resolved(mean)
            if expr in (x.symbol - mean.symbol, mean.symbol - x.symbol) and x.shape == total.value.shape:
                leading = total.axes == tuple(range(len(total.axes)))
                if centre in [build.reduce("mean", x, total.axes, keep) for keep in {True, not leading}]:
                    return True
        return False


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


def expanded(value: Node) -> Node | None:
    """Multiplied out, if terms then cancel: y (1 - p) - (1 - y) p is y - p."""
    expr, operands = build.expression(value)
    cost = sympy.count_ops(expr)
    if cost > LARGEST_EXPANDED or any(each.is_Pow and each.base.is_Add for each in expr.atoms(sympy.Pow)):
        return None
    calls = {call: sympy.Dummy() for call in expr.atoms(sympy.Function)}
    opened = sympy.expand_mul(substitute(expr, calls))
    shorter = collect.factored(substitute(opened, {symbol: call for call, symbol in calls.items()}))
    fewer = sympy.count_ops(shorter) < cost - 1
    return build.pointwise(shorter, operands, value.shape, value.steps) if fewer else None


class _Shortener:
    def __init__(
        self,
        steps: Sequence[Step],
        program: Program,
        specs: Mapping[str, Spec],
        reused: Callable[[Node], Node],
    ) -> None:
        self.program, self.specs, self.reused = program, specs, reused
        statistics: set[Node] = set()
        self.standardised: list[tuple[Var, Pointwise]] = []
        for target, value in program.definitions.items():
            operands = build.expression(value)[1]
            summaries = [
                each in statistics
                or (isinstance(each, Reduce) and each.op in ("mean", "var") and each.ndim > 0)
                for each in operands
            ]
            spread = any(each.shape != value.shape for each in itertools.compress(operands, summaries))
            if operands and all(summaries):
                statistics.add(target)
            elif spread and isinstance(value, Pointwise) and sympy.denom(value.expr) != 1:
                self.standardised.append((target, value))
        statistics &= program.needed_by(target for target, _ in self.standardised)
        self.statistics = {step.target: step.value for step in steps if step.target.of in statistics}
        self.labels: dict[Var, Node] = {}  # Gradients made of inputs and constants alone.
        for step in steps:
            if all(
                each.role == "input" or each in self.labels
                if isinstance(each, Var)
                else isinstance(each, Pointwise | Reshape | At | Iota)
                for each in walk(step.value)
            ):
                self.labels[step.target] = step.value

    def _through_result(self, value: Node) -> Node:
        """x - μ as x̂ σ, so that σ can leave the sums."""
        if not isinstance(value, Pointwise):
            return value
        expr, operands = value.expr, [*value.operands]
        for name, definition in self.standardised:
            above, below = sympy.fraction(definition.expr)
            if (above.is_Add or above.is_Symbol) and (name.ndim, name.steps) == (value.ndim, value.steps):
                forms = {above: name.symbol * below, -above: -name.symbol * below}
                expr = transform(expr, lambda part, forms=forms: _with_factors(part, forms))  # type: ignore[misc]
                operands += [name, *definition.operands]
        return build.pointwise(expr, operands, value.shape, value.steps)

    def _shortened(self, step: Step, inlined: Mapping[Var, Node]) -> Step:
        value, sums = step.value, KnownSums(self.program, self.specs)
        while inlined.keys() & variables(value):
            value = build.replacer(inlined)(value)
        value = build.rewriter(sums)(value)
        value = build.rewriter(sums)(build.rewriter(self._through_result)(value))
        return replace(step, simplified=_as_means(self.reused(value)), assumptions=tuple(sums.assumptions))

    def __call__(self, step: Step) -> Step:
        def sums(value: Node | None) -> int:
            return sum(isinstance(each, Reduce) for each in walk(value or step.value))

        if step.terminal is not None:
            return step
        if step.target not in self.statistics and self.statistics.keys() & variables(step.value):
            return self._shortened(step, self.statistics)
        resolved = (
            self.program.definitions.get(each, each) if isinstance(each, Var) else each
            for each in walk(step.value)
        )
        if sums(step.value) and any(isinstance(each, Softmax) for each in resolved):
            shorter = self._shortened(step, self.labels)
            return shorter if sums(shorter.simplified) < sums(step.value) else step
        return replace(step, simplified=expanded(step.value))


def _with_factors(part: Expr, forms: Mapping[Expr, Expr]) -> Expr:
    return (
        times(*(forms.get(each, each) for each in part.args))
        if part.is_Mul and forms.keys() & part.args
        else part
    )


def with_short_forms(
    steps: Sequence[Step], program: Program, specs: Mapping[str, Spec], reused: Callable[[Node], Node]
) -> tuple[Step, ...]:
    return tuple(map(_Shortener(steps, program, specs, reused), steps))
