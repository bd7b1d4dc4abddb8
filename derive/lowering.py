"""Any program in terms of the primitives that a back end prints.

Those are the nodes other than `Softmax`, `Diagonal`, `Convolution`, `Pool`, `Unpool`, `Inverse` and
the determinant's plain `log`; of the reductions, `sum`, `max`, `min`, `argmax` and `argmin`; and
of the scalar functions, `scalars.PRIMITIVES`.
"""

from collections.abc import Callable
from typing import Any

import sympy

from showgrad.derive import build, guards, indexing, matrices, powers, scalars, sliding, sweep, weighted
from showgrad.derive.exponentials import in_the_tails, stable_form
from showgrad.derive.nodes import (
    Contract,
    Convolution,
    Determinant,
    Diagonal,
    Inverse,
    Node,
    Pointwise,
    Pool,
    Reduce,
    Softmax,
    Unpool,
    Var,
)
from showgrad.derive.program import Program
from showgrad.derive.scalars import (
    Equal,
    Greater,
    Where,
    absolute,
    log1p,
    maximum,
    sigmoid,
    substitute,
    transform,
)
from showgrad.derive.sizes import ONE, ZERO, Expr
from showgrad.derive.stable import Evaluated

_FAR = 2**28
"""Beyond this, 1 + x² rounds to x²."""
SCALAR_FORMS: dict[Any, Callable[..., Expr]] = {
    scalars.relu: lambda x: maximum(x, 0),
    scalars.softplus: lambda x: maximum(x, 0) + log1p(sympy.exp(-absolute(x))),
    scalars.logaddexp: lambda a, b: (
        maximum(a, b) + Where(Equal(a, b), sympy.log(2), log1p(sympy.exp(-absolute(a - b))))
    ),
    scalars.logcosh: lambda x: Where(
        Greater(absolute(x), 1),
        absolute(x) + log1p(sympy.exp(-2 * absolute(x))) - sympy.log(2),
        log1p(2 * sympy.sinh(x / 2) ** 2),
    ),
    sympy.asin: lambda x: 2 * sympy.atan(x / (1 + sympy.sqrt(1 - x) * sympy.sqrt(1 + x))),
    sympy.acos: lambda x: 2 * sympy.atan(sympy.sqrt(1 - x) / sympy.sqrt(1 + x)),
    sympy.asinh: lambda x: Where(
        Greater(absolute(x), _FAR),
        scalars.sign(x) * (sympy.log(absolute(x)) + sympy.log(2)),
        scalars.sign(x) * log1p(absolute(x) + x**2 / (1 + sympy.sqrt(1 + x**2))),
    ),
    sympy.acosh: lambda x: Where(
        Greater(x, _FAR),
        sympy.log(x) + sympy.log(2),
        log1p(sympy.sqrt(x - 1) * (sympy.sqrt(x - 1) + sympy.sqrt(x + 1))),
    ),
    sympy.atanh: lambda x: (log1p(x) - log1p(-x)) / 2,
    scalars.gelu: lambda x: Where(Greater(x, 40), x, scalars.gelu.definition(x)),  # x erfc(...) may overflow.
    scalars.gelu_tanh: lambda x: stable_form(scalars.gelu_tanh.definition(x), complements=True),
    scalars.keeping_nan: lambda x, value: Where(Equal(x, x), value, sympy.nan),
    scalars.unless_zero: lambda factor, product: Where(factor, product, 0),
    sympy.cot: lambda x: 1 / sympy.tan(x),  # SymPy's reading of tan(π/2 - x)
    scalars.detach: lambda x: x,
    scalars.OneHot: Equal,
}
"""How a function is evaluated, where its definition would overflow or lose a NaN."""


def primitive(expr: Expr) -> Expr:
    def expanded(part: Expr) -> Expr:
        if part.func in SCALAR_FORMS:
            return primitive(SCALAR_FORMS[part.func](*part.args))
        is_limit = any(each.is_infinite for each in part.args) and part.is_number  # SymPy cannot evaluate it.
        if isinstance(part, scalars.Defined) and (is_limit or part.func not in scalars.PRIMITIVES):
            return primitive(part.expanded())
        return absolute(*part.args) if part.func is sympy.Abs else part

    return transform(scalars.by_value(expr), expanded)


def _transposed(forward: Callable[[Node], Node], like: Node, g: Node) -> Node:
    """What `forward` passes back to its operand, here `like`."""
    hole = Var(like.shape, g.steps if like.steps is None else like.steps, (), "", "input")
    result = forward(hole)
    g = build.spread(g, g.shape, result.steps)
    flow = sweep.pull_back(result, g, hole.__eq__, Evaluated(Program((), (), ())))[hole]
    return build.replacer({hole: build.spread(like, hole.shape, hole.steps)})(flow.value)


def _shifted(x: Node, axes: tuple[int, ...]) -> tuple[Node, Node, Node]:
    """The largest element if it is finite, x less that, and the sum of the exponentials of the difference."""
    largest = build.reduce("max", x, axes, keepdims=len(axes) < x.ndim)
    top = build.apply(scalars.finite, largest)
    below = build.subtract(x, top)
    return top, below, build.reduce("sum", build.apply(sympy.exp, below), axes, keepdims=len(axes) < x.ndim)


def _reduction(node: Reduce) -> Node:
    x, axes, count = node.value, node.axes, build.count(node.value, node.axes)

    def total(value: Node) -> Node:
        return build.reduce("sum", value, axes, node.keepdims)

    match node.op:
        case "mean":
            return build.divide(total(x), count)
        case "var":
            leading = axes == tuple(range(len(axes)))
            deviation = build.subtract(x, build.reduce("mean", x, axes, node.keepdims or not leading))
            return build.divide(total(build.multiply(deviation, deviation)), count - node.correction)
        case "norm":
            return build.apply(sympy.sqrt, total(build.multiply(x, x)))
        case "logsumexp":
            top, _, sums = _shifted(x, axes)
            return indexing.reshape(build.apply(lambda m, s: m + sympy.log(s), top, sums), node.shape)
        case "first_max" | "first_min":
            return build.reduce("max" if node.op == "first_max" else "min", x, axes, node.keepdims)
    return node


def definition(node: Node) -> Node:
    """A node in terms of simpler ones; a primitive as it is."""
    match node:
        case Reduce():
            return _reduction(node)
        case Softmax():
            _, below, sums = _shifted(node.value, node.axes)
            if node.log:  # The choice keeps the subtractions apart, or the logarithm could be rounded away.
                return build.apply(lambda d, s: Where(s, d, sympy.nan) - sympy.log(s), below, sums)
            return build.apply(lambda d, s: sympy.exp(d) / s, below, sums)
        case Diagonal():
            n, batch = node.shape[-1], node.value.shape[: -1 if node.embed else -2]
            if node.embed:
                return indexing.reshape(
                    indexing.embed(node.value, (*batch, n * n), len(batch), ZERO, n + 1), node.shape
                )
            return indexing.slice_(indexing.reshape(node.value, (*batch, n * n)), len(batch), 0, n, n + 1)
        case Convolution(face="output"):
            return sliding.convolved(node.value, node.operands[1], node.sliding, node.groups)
        case Convolution(face="input"):
            g, weight = node.operands
            like = build.full(node.shape, ONE, node.steps)
            return _transposed(lambda x: sliding.convolved(x, weight, node.sliding, node.groups), like, g)
        case Convolution(face="weight"):
            x, g = node.operands
            like = build.full(node.shape, ONE, node.steps)
            return _transposed(
                lambda weight: sliding.convolved(x, weight, node.sliding, node.groups), like, g
            )
        case Inverse():
            return matrices.solve(node.value, matrices.identity(node.shape[-1]))
        case Determinant(kind="log"):
            sign, size = (matrices.determinant(node.value, kind) for kind in ("sign", "log_abs"))
            return build.apply(lambda s, log: Where(Greater(0, s), sympy.nan, log), sign, size)
        case Pool():
            return sliding.pooled(node.op, node.value, node.sliding)
        case Unpool():
            return _transposed(
                lambda x: sliding.pooled(node.op, x, node.sliding), node.operands[1], node.value
            )
    return node


def lowered(program: Program) -> Program:
    squashed = {
        target.symbol: value
        for target, value in program.definitions.items()
        if isinstance(value, Pointwise) and value.expr.func in (sigmoid, sympy.tanh)
    }
    logarithms = {
        target.symbol
        for target, value in program.definitions.items()
        if (isinstance(value, Softmax) and value.log)
        or (isinstance(value, Pointwise) and value.expr.func is sympy.log)
    }

    def accurate(node: Node) -> Node:
        """A product with an inverse as a solve, 1 - z as σ(-a) where z = σ(a), and 0 log 0 as 0."""
        if isinstance(node, Contract):
            return matrices.scaled(node) or matrices.solved(node, program.definitions)
        if not isinstance(node, Pointwise):
            return node
        named = {each.symbol: squashed[each.symbol] for each in node.operands if each.symbol in squashed}
        logs = logarithms | {each.symbol for each in node.operands if isinstance(each, Softmax) and each.log}
        data = {each.symbol for each in node.operands}

        def may_be_infinite(factor: Expr) -> bool:
            """A shift bounds only the exponentials whose weights are not zero."""
            is_shifted = factor.func is sympy.exp and factor.has(scalars.detach, scalars.logaddexp)
            return is_shifted or _is_logarithm(factor, logs)

        def improved(part: Expr) -> Expr:
            if part.is_Add:
                opened = substitute(part, {symbol: value.expr for symbol, value in named.items()})
                if (better := stable_form(opened, complements=True)) != opened:
                    return substitute(better, {value.expr: symbol for symbol, value in named.items()})
            if part.is_Mul and any(map(may_be_infinite, part.args)):
                weights = [
                    each for each in part.args if each.free_symbols & data and not may_be_infinite(each)
                ]
                weights = [each for each in weights if not (each.is_Pow and each.exp.is_negative)]
                return Where(sympy.Mul(*weights), part, 0)
            return part

        sources = [each for value in named.values() for each in value.operands]
        expr = transform(weighted.shifted(transform(node.expr, in_the_tails)), improved)
        loose = {each.symbol for each in node.operands if _is_scalar_input(each)} if node.shape else ()
        expr = transform(expr, lambda part: guards.added_last(part, loose))
        return build.pointwise(expr, [*node.operands, *sources], node.shape, node.steps)

    def lower(node: Node) -> Node:
        if isinstance(node, Pointwise):
            expr = powers.regrouped(primitive(node.expr), roots=True)
            return build.pointwise(expr, node.operands, node.shape, node.steps)
        simpler = definition(node)
        return node if simpler is node else lowering(simpler)

    lowering = build.rewriter(lower)
    return program.pruned().rewritten(build.rewriter(accurate)).rewritten(lowering).pruned()


def _is_scalar_input(value: Node) -> bool:
    return isinstance(value, Var) and value.role == "input" and not value.shape


def _is_logarithm(factor: Expr, symbols: set[Expr]) -> bool:
    """Whether a factor is, or has a term that is, a logarithm of data, which may be -inf."""
    terms = [term.as_coeff_Mul()[1] for term in sympy.Add.make_args(factor)]
    return any(term in symbols or (term.func in (sympy.log, log1p) and not term.is_number) for term in terms)
