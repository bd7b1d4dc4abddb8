"""The equal forms of a node that print best."""

from dataclasses import replace

import sympy

from showgrad.derive import build, indexing, matrices, nodes, scalars
from showgrad.derive.nodes import Contract, Iota, Node, Pointwise, Reduce, Scatter, Stack, Total, Transpose
from showgrad.derive.sizes import Expr
from showgrad.reports.notation.axes import core, is_number, long_axes, only_broadcasts, unspread


def _reshaped_within(node: Node) -> Node:
    """An entrywise expression under a broadcasting reshape, as the expression of reshaped operands."""
    if not (only_broadcasts(node) and isinstance(inner := node.value, Pointwise)):
        return node
    places = dict(zip(long_axes(inner.shape), long_axes(node.shape), strict=True))
    operands = []
    for each in inner.operands:
        sizes = {places[axis + inner.ndim - each.ndim]: each.shape[axis] for axis in long_axes(each.shape)}
        shape = [sizes.get(axis, 1) for axis in range(min(sizes, default=node.ndim), node.ndim)]
        operands.append(indexing.reshape(each, shape))
    symbols = {old.symbol: new.symbol for old, new in zip(inner.operands, operands, strict=True)}
    return build.pointwise(scalars.substitute(inner.expr, symbols), operands, node.shape, node.steps)


def _stacked_outside(node: Pointwise) -> Node:
    """An entrywise expression of stacks and scalars, as the stack of the expression."""
    stacks = [each for each in node.operands if each.ndim]
    if not stacks or any(not isinstance(each, Stack) or each.shape != node.shape for each in stacks):
        return node
    operands = [each.value if each.ndim else each for each in node.operands]
    symbols = {old.symbol: new.symbol for old, new in zip(node.operands, operands, strict=True)}
    step = build.pointwise(scalars.substitute(node.expr, symbols), operands, node.shape[1:], node.shape[0])
    return indexing.stack(step)


def _as_product(node: nodes.Solve) -> Node:
    """A solve as A⁻¹B, without the repetition of a side that has no leading axes."""
    a, b = node.operands
    batch = build.labels(node.ndim - 2, 3)
    for one, labels in ((unspread(a), "ab"), (unspread(matrices.transposed(a)), "ba")):
        if batch and (one.shape, one.steps) == (a.shape[-2:], a.steps):
            return build.contract(matrices.inverse(one), labels, b, f"{batch}bc", f"{batch}ac")
    if batch and (unspread(b).shape, unspread(b).steps) == (b.shape[-2:], b.steps):
        return build.contract(matrices.inverse(a), f"{batch}ab", unspread(b), "bc", f"{batch}ac")
    return _tidy(matrices.product(_tidy(matrices.inverse(a)), b))


def _as_scaling(node: Contract) -> Node | None:
    """A product with a 1 × 1 matrix, or a multiple of the identity, as a multiple of the other factor."""
    factors = list(zip(node.operands, (node.left, node.right), strict=True))
    for (a, ours), (b, theirs) in (factors, factors[::-1]):
        if isinstance(a, nodes.Diagonal) and a.embed and build.expression(a.value)[0].is_number:
            return matrices.scaled(node)
        kept = [label for label in ours if label in node.out and label not in theirs]
        summed = [label for label in ours if label not in node.out]
        if a.shape == (1, 1) and b.ndim == 2 and len(kept) == len(summed) == 1:
            order = map(theirs.replace(summed[0], kept[0]).index, node.out)
            return build.multiply(a, _tidy(indexing.transpose(b, order)))
    return None


def _numbers_outside(node: Contract | Transpose) -> Node:
    """A product or transpose of multiples, as a multiple of it: (2 A)ᵀ x is 2 Aᵀ x."""
    outside, numbers, operands = [], [], []
    for each in node.operands:
        expr, parts = build.expression(each)
        own = [part for part in parts if is_number(part) and part.ndim <= node.ndim]
        arrays = [part for part in parts if part not in own]
        factors = sympy.Mul.make_args(expr)
        inside = [factor for factor in factors if factor.has(*(part.symbol for part in arrays))]
        if 0 < len(inside) < len(factors):
            outside += [factor for factor in factors if factor not in inside]
            numbers += own
            each = build.pointwise(sympy.Mul(*inside), parts, each.shape, each.steps)
        operands.append(each)
    if not outside:
        return node
    if isinstance(node, Transpose):
        bare = _tidy(indexing.transpose(operands[0], node.order))
    else:
        bare = build.with_operands(node, operands)
    return build.pointwise(scalars.times(*outside, bare.symbol), [*numbers, bare], node.shape, node.steps)


def _tidy_sum(node: Total | Reduce) -> Node:
    """A sum or a mean with its sign in front, and nested ones as one."""
    inner = node.value
    terms = sympy.Add.make_args(build.expression(inner)[0])
    if isinstance(inner, Pointwise) and all(each.as_coeff_Mul()[0] < 0 for each in terms):
        positive = build.pointwise(-inner.expr, inner.operands, inner.shape, inner.steps)
        return build.multiply(-1, replace(node, operands=(positive,)))
    if isinstance(node, Reduce) and isinstance(inner, Reduce) and node.op == inner.op:
        kept = [axis for axis in range(inner.value.ndim) if inner.keepdims or axis not in inner.axes]
        axes = {*inner.axes, *(kept[axis] for axis in node.axes)}
        return indexing.reshape(build.reduce(node.op, inner.value, axes), node.shape)
    return node


def _tidy(node: Node) -> Node:
    match node:
        case nodes.Solve():
            return _as_product(node)
        case nodes.Inverse(shape=(1, 1)):
            return build.divide(1, node.value)
        case Transpose(shape=(1, 1)):
            return node.value
        case Transpose(value=nodes.Inverse()) if node == matrices.transposed(node.value):
            return matrices.inverse(matrices.transposed(node.value.value))
        case Transpose():
            return _numbers_outside(node)
        case Contract():
            return _as_scaling(node) or _numbers_outside(node)
        case Pointwise():
            node = build.with_operands(node, [_reshaped_within(each) for each in node.operands])
            return _stacked_outside(node) if isinstance(node, Pointwise) and node.steps is None else node
        case Scatter(value=Stack(), batch=0) if node.operands[1].ndim:
            labels = indexing.at(node.operands[1])
            return indexing.total(indexing.scatter(node.value.value, labels, node.shape, 0, node.skip))
        case Total() | Reduce(op="sum" | "mean"):
            return _tidy_sum(node)
    return node


def tidied(node: Node) -> Node:
    """The same value in the form that prints best: nested sums as one, signs in front, and so on."""
    return build.rewriter(_tidy)(node)


def with_sums(node: Pointwise) -> tuple[Expr, list[Node]]:
    """The expression with each mean as a sum over a count, so that the count joins the other factors."""
    expr, operands = node.expr, list(node.operands)
    for position, each in enumerate(operands):
        if isinstance(each, Reduce) and each.op == "mean":
            operands[position] = total = replace(each, op="sum")
            expr = scalars.substitute(expr, {each.symbol: total.symbol / build.count(each.value, each.axes)})
    return expr, operands


def one_hots(expr: Expr, operands: list[Node]) -> tuple[Expr, dict[Expr, Node]]:
    """The expression with a new symbol for each test of labels against 0, 1, ..., and each one's labels."""
    by_symbol = {each.symbol: each for each in operands}
    found: dict[Expr, Node] = {}
    for test in sorted(expr.atoms(scalars.Equal), key=str):
        sides = [by_symbol.get(each) for each in test.args]
        for labels, classes in (sides, sides[::-1]):
            if labels is None or not isinstance(classes, Iota) or isinstance(core(labels), Iota):
                continue
            if labels.classes == classes.shape[0] and labels.shape[-1:] in ((), (1,)):
                symbol = sympy.Dummy(real=True)
                expr, found[symbol] = scalars.substitute(expr, {test: symbol}), labels
    return expr, found
