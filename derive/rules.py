"""The tensor chain rule: one named rule for each kind of node.

A rule gives what a node passes back to one operand, from the gradient `g` of the node. The result may still
have the node's broadcast axes and its steps; the sweep sums those away.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import sympy

from showgrad.derive import build, collect, indexing, matrices, nodes, scalars, sizes
from showgrad.derive.nodes import Node, Pointwise, Reduce
from showgrad.derive.scalars import Equal, Not, OneHot, Where, substitute, times
from showgrad.derive.sizes import ZERO, Expr


class Form(Protocol):
    """How a sweep writes its products: to be read, or to be evaluated."""

    def chain(self, node: Pointwise, operand: Node, g: Node) -> Node:
        """`g` times the derivative of the node's expression with respect to one operand."""

    def unless(self, singular: Node, term: Node) -> Node:
        """`term`, which is taken as zero at the points where `singular` is true."""


Rule = Callable[[Any, int, Node, Form], tuple[str, Node]]
RULES: dict[type[Node], Rule] = {}


def rule(kind: type[Node]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES[kind] = function
        return function

    return register


@rule(Pointwise)
def pointwise(node: Pointwise, position: int, g: Node, form: Form) -> tuple[str, Node]:
    operand = node.operands[position]
    terms = [each for each in sympy.Add.make_args(node.expr) if each.has(operand.symbol)]
    if terms == [operand.symbol]:
        name = "sum rule" if node.expr.is_Add else "copy"
    elif any((each / operand.symbol).has(operand.symbol) for each in terms):
        linear = not sympy.Add(*terms).diff(operand.symbol).has(operand.symbol) and not node.expr.has(
            scalars.Scalar
        )
        name = "product rule" if linear else "chain rule"
    else:
        data = {each.symbol for each in node.operands} - {operand.symbol}
        name = "product rule" if any(each.free_symbols & data for each in terms) else "constant factor"
    return name, form.chain(node, operand, g)


@rule(nodes.Contract)
def contract(node: nodes.Contract, position: int, g: Node, form: Form) -> tuple[str, Node]:
    a, b = node.operands

    def product(inner: Node) -> Node:
        if position == 0:
            return build.contract(inner, node.out, b, node.right, node.left)
        return build.contract(a, node.left, inner, node.out, node.right)

    other = node.operands[1 - position]
    if node.shape == () and node.left == node.right:
        return "dot product", build.multiply(g, other)
    if node.shape == (1, 1) and a.ndim == b.ndim == 2 and len({*node.left, *node.right}) == 3:
        turned = node.left.index(summed := min(set(node.left) - set(node.out))) != node.right.index(summed)
        return "dot product", build.multiply(g, matrices.transposed(other) if turned else other)
    return "matrix product", collect.scaled(product, g)


_X, _N, _CORRECTION, _SUM, _SQUARES, _EXPS = sympy.symbols("x n c S Q E", real=True)
_SUMS = {_SUM: _X, _SQUARES: _X**2, _EXPS: sympy.exp(_X)}
_REDUCTIONS = {
    "sum": ("sum", _SUM),
    "mean": ("mean", _SUM / _N),
    "var": ("variance", (_SQUARES - _SUM**2 / _N) / (_N - _CORRECTION)),
    "norm": ("Euclidean norm", sympy.sqrt(_SQUARES)),
    "logsumexp": ("log-sum-exp", sympy.log(_EXPS)),
}
"""Each smooth reduction as a function of sums over its elements."""


@cache
def _reduction_slope(op: str) -> Expr:
    """The derivative with respect to one element, with the sums written as the mean, norm and softmax."""
    outer, (mean, norm, softmax) = _REDUCTIONS[op][1], _statistics()
    slope = sympy.Add(*(outer.diff(total) * term.diff(_X) for total, term in _SUMS.items()))
    return sympy.factor(slope.subs({_SUM: _N * mean, _SQUARES: norm**2, _EXPS: sympy.exp(_X) / softmax}))


def _statistics() -> tuple[Expr, Expr, Expr]:
    return (
        sympy.Symbol("mean", real=True),
        sympy.Symbol("norm", positive=True),
        sympy.Symbol("p", positive=True),
    )


def _aligned(reduced: Node, node: Reduce) -> Node:
    """Something with the reduction's shape, made to broadcast against the reduction's operand."""
    if node.keepdims:
        return reduced
    leading = next((place for place, axis in enumerate(node.axes) if place != axis), len(node.axes))
    return indexing.expand_dims(reduced, [axis - leading for axis in node.axes[leading:]])


@rule(Reduce)
def reduction(node: Reduce, position: int, g: Node, form: Form) -> tuple[str, Node]:
    x, g = node.value, _aligned(g, node)

    def statistic(op: nodes.Reduction, of: Node = x) -> Node:
        return _aligned(build.reduce(op, of, node.axes, node.keepdims), node)

    if node.op in ("max", "min"):
        winners = build.apply(Equal, x, statistic(node.op))
        term = build.divide(build.multiply(g, winners), statistic("sum", winners))
        return f"the {node.op}imum takes the gradient, shared among ties", term
    if node.op in ("first_max", "first_min"):
        index = statistic("argmax" if node.op == "first_max" else "argmin")
        winner = build.apply(OneHot, indexing.positions(x.shape, node.axes[0]), index)
        return f"the first {node.op[-3:]}imum takes the gradient", build.multiply(g, winner)
    slope = substitute(
        _reduction_slope(node.op), {_N: build.count(x, node.axes), _CORRECTION: sympy.S(node.correction)}
    )
    known = (statistic("mean"), statistic("norm"), build.softmax(x, node.axes))
    operands = {_X: x, **dict(zip(_statistics(), known, strict=True))}
    slope = substitute(slope, {symbol: each.symbol for symbol, each in operands.items()})
    term = build.pointwise(times(g.symbol, slope), [g, *operands.values()], x.shape, node.steps)
    if node.op == "norm":
        term = form.unless(build.apply(Not, statistic("norm")), term)
    if node.op == "logsumexp":
        term = form.unless(build.apply(Equal, x, -sympy.oo), term)
    return _REDUCTIONS[node.op][0], term


@rule(nodes.Softmax)
def softmax(node: nodes.Softmax, position: int, g: Node, form: Form) -> tuple[str, Node]:
    """From its definition: log softmax is x - logsumexp(x), and softmax is the exponential of that."""
    x, total = sympy.symbols("x total", real=True)
    p = replace(node, log=False)
    definition = x - total if node.log else sympy.exp(x - total)
    direct, indirect = (
        build.apply(lambda g, p, by=by: g * definition.diff(by).subs(sympy.exp(x - total), p), g, p)
        for by in (x, total)
    )
    slope = build.apply(lambda p: _reduction_slope("logsumexp").subs(_statistics()[2], p), p)
    expr, operands = build.expression(
        build.add(direct, build.multiply(slope, collect.summed(indirect, node.axes, True)))
    )
    name = "log softmax(x) = x − logsumexp(x)" if node.log else "softmax(x) = exp(x − logsumexp(x))"
    return name, build.pointwise(collect.factored(expr), operands, node.shape, node.steps)


@rule(nodes.Convolution)
def convolution(node: nodes.Convolution, position: int, g: Node, form: Form) -> tuple[str, Node]:
    x, weight = node.operands
    if node.face == "input":
        if position == 0:
            return "convolution", replace(node, shape=x.shape, operands=(g, weight), face="output")
        return "correlation with the input", replace(node, shape=weight.shape, operands=(g, x), face="weight")
    if position == 0:
        return "transposed convolution", replace(node, shape=x.shape, operands=(g, weight), face="input")
    return "correlation with the input", replace(node, shape=weight.shape, operands=(x, g), face="weight")


@rule(nodes.Pool)
def pool(node: nodes.Pool, position: int, g: Node, form: Form) -> tuple[str, Node]:
    name = "each window routes to its maximum" if node.op == "max" else "each window shares evenly"
    return name, nodes.Unpool(node.value.shape, node.steps, (g, node.value), node.op, node.sliding)


@rule(nodes.Gather)
def gather(node: nodes.Gather, position: int, g: Node, form: Form) -> tuple[str, Node]:
    table, index = node.operands
    if index.ndim == node.batch == table.ndim - 1:
        index, g = (indexing.expand_dims(each, [each.ndim]) for each in (index, g))
        if node.skip is not None:
            g = build.apply(lambda value, i: Where(Equal(i, node.skip), 0, value), g, index)
        return "lookup", build.multiply(g, build.apply(OneHot, indexing.iota(table.shape[-1]), index))
    if node.batch == 0 and table.steps is None and index.steps is not None:
        g, index = indexing.stack(g), indexing.stack(index)
    return "lookup, adding over repeated indices", indexing.scatter(
        g, index, table.shape, node.batch, node.skip
    )


@rule(nodes.Scatter)
def scatter(node: nodes.Scatter, position: int, g: Node, form: Form) -> tuple[str, Node]:
    return "scatter", indexing.gather(g, node.operands[1], node.batch, node.skip)


@rule(nodes.Join)
def join(node: nodes.Join, position: int, g: Node, form: Form) -> tuple[str, Node]:
    lengths = [each.shape[node.axis] for each in node.operands]
    start = sizes.size(sympy.Add(*lengths[:position]))
    return "concatenation", indexing.slice_(g, node.axis, start, lengths[position])


@rule(nodes.Shift)
def shift(node: nodes.Shift, position: int, g: Node, form: Form) -> tuple[str, Node]:
    if position == 1:
        return "initial state", indexing.edge(g, last=node.lag < 0)
    return "carried from the next step", indexing.shift(g, build.full(node.shape), -node.lag)


@rule(nodes.Edge)
def edge(node: nodes.Edge, position: int, g: Node, form: Form) -> tuple[str, Node]:
    nothing = build.full(node.shape, ZERO, node.value.steps)
    return f"value at the {'last' if node.last else 'first'} step", indexing.shift(
        nothing, g, -1 if node.last else 1
    )


@rule(nodes.Determinant)
def determinant(node: nodes.Determinant, position: int, g: Node, form: Form) -> tuple[str, Node]:
    """Jacobi's formula, d log |det A| = tr(A⁻¹ dA). The determinant itself is ±exp of that logarithm."""
    scale = build.multiply(g, {"value": node, "sign": 0}.get(node.kind, 1))
    if node.ndim:
        scale = indexing.expand_dims(scale, [node.ndim, node.ndim + 1])
    return "Jacobi’s formula", build.multiply(scale, matrices.transposed(matrices.inverse(node.value)))


@rule(nodes.Inverse)
def inverse(node: nodes.Inverse, position: int, g: Node, form: Form) -> tuple[str, Node]:
    turned = matrices.transposed(node)
    term = collect.scaled(lambda inner: matrices.product(matrices.product(turned, inner), turned), g)
    return "derivative of A A⁻¹ = I", build.multiply(-1, term)


@rule(nodes.Solve)
def solve(node: nodes.Solve, position: int, g: Node, form: Form) -> tuple[str, Node]:
    def term(inner: Node) -> Node:
        adjoint = matrices.solve(matrices.transposed(node.value), inner)
        return (
            adjoint if position else build.multiply(-1, matrices.product(adjoint, matrices.transposed(node)))
        )

    return "linear solve", collect.scaled(term, g)


def linear(kind: type[Node], name: str, transposed: Callable[[Any, Node], Node]) -> None:
    """The rule of a linear node is its transpose."""
    RULES[kind] = lambda node, position, g, form: (
        name,
        collect.scaled(lambda inner: transposed(node, inner), g),
    )


def _unembedded(node: nodes.Embed, g: Node) -> Node:
    return indexing.slice_(
        g, node.axis, node.start, None if node.drop else node.value.shape[node.axis], node.step
    )


linear(nodes.Transpose, "transpose", lambda n, g: indexing.transpose(g, map(n.order.index, range(n.ndim))))
linear(nodes.Reshape, "reshape", lambda n, g: indexing.reshape(g, n.value.shape))
linear(nodes.Flip, "reversal", lambda n, g: indexing.flip(g, n.axis))
linear(nodes.Slice, "slice", lambda n, g: indexing.embed(g, n.value.shape, n.axis, n.start, n.step, n.drop))
linear(nodes.Embed, "padding", _unembedded)
linear(nodes.Cumsum, "running sum", lambda n, g: build.cumsum(g, n.axis, not n.reverse))
linear(
    nodes.Window, "windows add", lambda n, g: indexing.fold(g, n.value.shape, n.axis, n.stride, n.dilation)
)
linear(
    nodes.Fold, "windows", lambda n, g: indexing.window(g, n.axis, n.value.shape[-1], n.stride, n.dilation)
)
linear(
    nodes.Diagonal, "diagonal", lambda n, g: indexing.diagonal(g) if n.embed else indexing.diagonal_matrix(g)
)
linear(nodes.At, "one step of a sequence", lambda n, g: indexing.stack(g))
linear(nodes.Stack, "stacked steps", lambda n, g: indexing.at(g))
linear(nodes.Total, "sum over steps", lambda n, g: build.spread(g, n.shape, n.value.steps))
