"""The backward pass in the form to evaluate."""

from collections.abc import Iterable, Iterator, Sequence

import sympy

from showgrad.derive import build, powers, slopes, sweep
from showgrad.derive.exponentials import UNBOUNDED, in_the_tails, stable_form
from showgrad.derive.nodes import (
    Contract,
    Convolution,
    Node,
    Pointwise,
    Reduce,
    Softmax,
    Var,
    reachable,
    walk,
)
from showgrad.derive.program import Equation, Program
from showgrad.derive.rules import Form
from showgrad.derive.scalars import (
    Equal,
    Or,
    Truth,
    Where,
    by_value,
    keeping_nan,
    log1mexp,
    log1p,
    logaddexp,
    maximum,
    sigmoid,
    times,
    transform,
    unless_zero,
)
from showgrad.derive.sizes import Expr


def selected(expr: Expr) -> Expr:
    """A product with a factor that is zero in some case, as a choice: there it is zero, whatever else."""
    factors = sympy.Mul.make_args(expr)
    for factor in factors:
        rest = [each for each in factors if each is not factor]
        if isinstance(factor, keeping_nan):
            return keeping_nan(factor.args[0], selected(times(*rest, factor.args[1])))
        if isinstance(factor, Truth) and rest:
            return Where(factor, selected(times(*rest)), 0)
        if isinstance(factor, Where) and _has_zero_case(factor):
            return Where(factor.args[0], *(each and selected(times(*rest, each)) for each in factor.args[1:]))
    return expr


def _has_zero_case(expr: Expr) -> bool:
    return any(map(_has_zero_case, expr.args[1:])) if isinstance(expr, Where) else bool(expr == 0)


def _decay_wins(expr: Expr) -> Expr:
    """An exponential that has underflowed, times something of slower growth that has overflowed, is zero."""
    if not expr.is_Mul:
        return expr
    small = [each for each in expr.args if each.as_base_exp()[0].func is sigmoid or each.func is sympy.exp]
    rest = times(*(each for each in expr.args if each not in small))
    shared = sympy.Tuple(*small).free_symbols
    powers = [
        each
        for each in rest.atoms(sympy.Pow)
        if (each.exp - 1).is_positive and each.free_symbols & shared and not each.has(*UNBOUNDED)
    ]
    exponents = sympy.Tuple(*(each.args[0] for each in small if each.func is sympy.exp))
    doubly = exponents.has(*UNBOUNDED) and rest.has(*UNBOUNDED) and not rest.free_symbols.isdisjoint(shared)
    return Where(sympy.Mul(*small), expr, 0) if powers or doubly else expr


def _guarded(part: Expr) -> Expr:
    """Mark a function by cases whose derivative would otherwise lose a NaN, and guard one that would make
    one.
    """
    if isinstance(part, logaddexp):
        return Where(Equal(maximum(*part.args), -sympy.oo), -sympy.oo, part)
    if part.is_Pow and not (by_value(part.base).is_number or by_value(part.exp).is_number):
        return Where(Or(*part.args), part, 1)  # At 0⁰ both of PyTorch's gradients are zero.
    if slopes.is_kinked(part):
        otherwise = part.fdiff()
        while isinstance(otherwise, Where):
            otherwise = otherwise.args[2]
        if not otherwise.has(*part.args[0].free_symbols):
            return keeping_nan(part.args[0], part)
    return part


class Evaluated:
    """Writes products so that what a choice or a mask leaves out adds exactly zero, finite or not."""

    def __init__(self, program: Program) -> None:
        self.definitions = program.definitions
        everything = list(walk(*program.definitions.values()))
        chosen = [each for node in everything if isinstance(node, Pointwise) for each in _branches(node)]
        masked = [
            each.value
            for each in everything
            if isinstance(each, Softmax) or (isinstance(each, Reduce) and each.op == "logsumexp")
        ]
        self.chosen, self.masked = reachable(chosen, self._sources), reachable(masked, self._sources)
        self.takes_logarithms = any(
            each.log if isinstance(each, Softmax) else each.expr.has(sympy.log)
            for each in everything
            if isinstance(each, Softmax | Pointwise)
        )
        self.singular: dict[Node, bool] = {}

    def _sources(self, node: Node) -> Iterable[Node]:
        if isinstance(node, Var):
            return [self.definitions[node]] if node in self.definitions else []
        return () if isinstance(node, Contract | Convolution) else node.operands

    def _is_singular(self, node: Node) -> bool:
        """Whether finite inputs can make this value infinite or NaN, short of a product overflowing."""
        if node not in self.singular:
            self.singular[node] = any(
                isinstance(each, Pointwise)
                and _is_singular(each.expr, {operand.symbol for operand in each.operands})
                for each in reachable([node], self._sources)
            )
        return self.singular[node]

    def chain(self, node: Pointwise, operand: Node, g: Node) -> Node:
        """A probability of 0 takes no gradient, which its softmax would only multiply by that 0."""
        term = self._chain(node, operand, g)
        source = self.definitions.get(operand, operand) if isinstance(operand, Var) else operand
        is_probability = isinstance(source, Softmax) and not source.log
        return build.apply(Where, operand, term, 0) if is_probability and self.takes_logarithms else term

    def _chain(self, node: Pointwise, operand: Node, g: Node) -> Node:
        symbol = operand.symbol
        expr = transform(node.expr, in_the_tails)
        slope = slopes.through_kinks(expr, symbol)
        if slope is None:
            slope = slopes.plain_slope(transform(powers.regrouped(expr), _guarded), symbol)
        slope = transform(stable_form(slope, complements=True), lambda part: _decay_wins(selected(part)))
        term = build.pointwise(times(g.symbol, slope), [g, *node.operands], node.shape, node.steps)
        data = [each for each in node.operands if each.symbol in slope.free_symbols]
        exposed = node in self.masked and any(each.symbol in sympy.Mul.make_args(slope) for each in data)
        if exposed or (
            node in self.chosen
            and (_is_singular(slope, {each.symbol for each in data}) or any(map(self._is_singular, data)))
        ):
            return build.apply(unless_zero, g, _selected(term))
        if isinstance(operand, Reduce) and operand.op == "var" and node.expr.has(sympy.sqrt(symbol)):
            return build.apply(
                Where, operand, term, 0
            )  # As for a norm, the gradient of a deviation of 0 is 0.
        return _selected(term)

    def unless(self, singular: Node, term: Node) -> Node:
        return build.apply(Where, singular, 0, term)


def _selected(term: Node) -> Node:
    expr, operands = build.expression(term)
    return build.pointwise(selected(expr), operands, term.shape, term.steps)


def _branches(node: Pointwise) -> Iterator[Node]:
    """The operands that a choice in this node may leave out."""
    for choice in slopes.by_cases(node.expr).atoms(Where):
        symbols = sympy.Tuple(*choice.args[1:]).free_symbols
        yield from (each for each in node.operands if each.symbol in symbols)


def _is_singular(expr: Expr, data: set[Expr]) -> bool:
    if expr.free_symbols.isdisjoint(data) or isinstance(expr, Truth):
        return False
    if expr.func in (sympy.log, log1p, log1mexp, sympy.tan, *UNBOUNDED):
        return True
    if expr.is_Pow and not (expr.exp.is_Integer and expr.exp > 0):
        return True
    return any(_is_singular(each, data) for each in expr.args)


def backward(
    program: Program, wrt: Iterable[str], seeds: Sequence[Node] | None = None, form: Form | None = None
) -> list[Equation]:
    """The gradients' equations.

    By default the seeds are `sweep.seeds_of`, and the form is the one to evaluate.
    """
    given: dict[Var, Node] = dict(zip(program.outputs, seeds or sweep.seeds_of(program), strict=True))
    received = sweep.sweep(program, tuple(wrt), given, form or Evaluated(program))
    reuse = build.replacer(
        {
            value: target
            for target, value in program.definitions.items()
            if not isinstance(value, Pointwise | Var)
        }
    )
    return [
        Equation(sweep.gradient_of(var), reuse(sweep.total(var, [flow.value for _, flow in flows])))
        for var, flows in received.items()
    ]
