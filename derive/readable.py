"""The backward pass in the form to read: in the user's names, with the reason for each step."""

from collections.abc import Iterable, Mapping

import sympy

from showgrad.derive import build, shortening, slopes, sweep
from showgrad.derive.nodes import Edge, Node, Pointwise, Shift, Var
from showgrad.derive.program import Program
from showgrad.derive.scalars import Defined, Scalar, sigmoid, substitute, times, transform
from showgrad.derive.signature import Spec
from showgrad.derive.sizes import ONE, Expr
from showgrad.derive.steps import Slope, Step, Term


def with_complements(expr: Expr, written: set[Expr]) -> Expr:
    """σ(-x) as 1 - σ(x), where σ(x) stands in `expr` or among the sigmoids that the user has `written`."""
    present = expr.atoms(sigmoid) | written
    return substitute(
        expr,
        {
            each: 1 - mirror
            for each in present - written
            if (mirror := sigmoid(-each.args[0])) in written
            or (mirror in present and each.args[0].could_extract_minus_sign())
        },
    )


def textbook_slope(expr: Expr, symbol: Expr) -> Expr:
    return with_complements(slopes.slope(expr, symbol), expr.atoms(sigmoid))


class Printed:
    """Writes products as a textbook does."""

    def slope(self, expr: Expr, symbol: Expr) -> Expr:
        return textbook_slope(expr, symbol)

    def chain(self, node: Pointwise, operand: Node, g: Node) -> Node:
        slope = self.slope(node.expr, operand.symbol)
        return build.pointwise(times(g.symbol, slope), [g, *node.operands], node.shape, node.steps)

    def unless(self, singular: Node, term: Node) -> Node:
        return term


class Names:
    """Puts the forward pass's names in place of the expressions that they stand for."""

    def __init__(self, program: Program) -> None:
        self.whole: dict[Node, Var] = {}
        self.by_operand: dict[Node, list[tuple[Expr, Var]]] = {}
        for target, value in program.definitions.items():
            if not isinstance(value, Pointwise | Var | Edge):
                self.whole.setdefault(value, target)
            elif isinstance(value, Pointwise) and value.operands and not value.expr.is_Symbol:
                natural = build.add(*value.operands)
                if (natural.shape, natural.steps) == (target.shape, target.steps):
                    self.by_operand.setdefault(value.value, []).append((value.expr, target))
        self.reused = build.rewriter(self._reused)

    def _reused(self, value: Node) -> Node:
        if not isinstance(value, Pointwise):
            return self.whole.get(value, value)
        for _ in range(2):
            expr, operands = build.expression(value)
            present = expr.free_symbols
            known = [
                (definition, name)
                for operand in operands
                for definition, name in self.by_operand.get(operand, ())
                if definition.free_symbols
                <= present | {each for each in definition.free_symbols if each.is_integer}
            ]
            expr = substitute(expr, {definition: name.symbol for definition, name in known})
            for definition, name in known:
                expr = transform(expr, lambda part, d=definition, n=name.symbol: _shorter(part, d, n))  # type: ignore[misc]
            order = [
                each
                for operand in operands
                for each in (*(n for _, n in self.by_operand.get(operand, ())), operand)
            ]
            value = build.pointwise(expr, order, value.shape, value.steps)
        return value


def _shorter(part: Expr, definition: Expr, name: Expr) -> Expr:
    """Use name = definition where `part` is a power of it or has it as a factor, if that saves operations."""
    if (
        definition.is_Pow
        and part.is_Pow
        and part.base == definition.base
        and (part.exp / definition.exp).is_Integer
    ):
        return name ** (part.exp / definition.exp)
    if definition.is_Mul and part.is_Mul:
        above, below = sympy.fraction(definition)
        for sign in (1, -1):
            factors = [
                -each if sign < 0 and each.is_Add and -each in (*above.args, above) else each
                for each in part.args
            ]
            flips = sum(new is not old for new, old in zip(factors, part.args, strict=True))
            rest = times((-1) ** flips, *factors, below, *(1 / each for each in sympy.Mul.make_args(above)))
            if sympy.count_ops(rest * name) < sympy.count_ops(part) and not rest.has(
                *(above.free_symbols or [name])
            ):
                return times(rest, name)
    return part


def _used_slopes(flow: sweep.Flow) -> tuple[Slope, ...]:
    """The derivative of each named function that the gradient went through."""
    found = {}
    for node, operand in flow.through:
        for call in sympy.preorder_traversal(node.expr):
            if call.is_Function and (isinstance(call, Defined) or not isinstance(call, Scalar)):
                names = call.parameters if isinstance(call, Defined) else ("x",)
                symbols = [sympy.Symbol(name, real=True) for name in names]
                for symbol, argument in zip(symbols, call.args, strict=True):
                    if argument.has(operand.symbol):
                        function = call.func(*symbols)
                        found[function, symbol] = Slope(function, symbol, textbook_slope(function, symbol))
    return tuple(found.values())


def _terminal(value: Node) -> tuple[Node | None, bool]:
    """A recurrence's right side at the step that has no neighbour to hear from."""
    shifts = [each for each in build.expression(value)[1] if isinstance(each, Shift) and _is_backward(each)]
    if not shifts:
        return None, True
    lag = min(shifts, key=lambda each: build.is_zero(each.value)).lag
    boundaries: dict[Node, Node] = {
        each: build.spread(each.operands[1], each.shape, each.steps) for each in shifts if each.lag == lag
    }
    return build.replacer(boundaries)(value), lag < 0


def _is_backward(shift: Shift) -> bool:
    """Whether a shift carries a gradient, rather than being a forward value of the step before."""
    return not isinstance(shift.value, Var) or shift.value.role == "gradient"


def steps(program: Program, specs: Mapping[str, Spec], wrt: Iterable[str], scalar: bool) -> tuple[Step, ...]:
    seeds: dict[Var, Node] = dict(zip(program.outputs, sweep.seeds_of(program), strict=True))
    if scalar:
        seeds = {program.outputs[0]: build.full(program.outputs[0].shape, ONE)}
    names, result = Names(program), []
    for var, flows in sweep.sweep(program, tuple(wrt), seeds, Printed()).items():
        terms = [
            Term(
                user,
                value,
                flow.rules,
                _used_slopes(flow),
                value.lag if isinstance(value, Shift) and _is_backward(value) else 0,
            )
            for user, flow in flows
            for value in [names.reused(flow.value)]
        ]
        terms.sort(key=lambda term: term.lag != 0)
        value = sweep.total(var, [term.value for term in terms])
        result.append(Step(sweep.gradient_of(var), value, tuple(terms), *_terminal(value)))
    return shortening.with_short_forms(result, program, specs, names.reused)
