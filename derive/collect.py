"""Sums of gradient terms, kept short: constant factors move out, and like terms are joined."""

from collections.abc import Callable, Iterable, Sequence

import sympy

from showgrad.derive import build, indexing, sizes
from showgrad.derive.nodes import Edge, Embed, Node, Pointwise, Shift, Stack
from showgrad.derive.scalars import OneHot, times
from showgrad.derive.sizes import ONE, ZERO, Expr


def factored(expr: Expr) -> Expr:
    """A sum with the factors common to its terms taken out. Nothing inside a factor is touched."""
    if not expr.is_Add:
        return expr
    numbers, rests = zip(*(term.as_coeff_Mul() for term in expr.args), strict=True)
    powers = [dict(each.as_base_exp() for each in sympy.Mul.make_args(rest)) for rest in rests]
    common = ONE
    for base in powers[0]:
        exponents: list[Expr] = [each.get(base, ZERO) for each in powers]
        if all(each.is_Rational and each * exponents[0] > 0 for each in exponents):
            common *= base ** min(exponents)
    number = abs(numbers[0]) if len(set(map(abs, numbers))) == 1 and numbers[0].is_Rational else ONE
    number *= -1 if all(each.is_negative for each in numbers) else 1
    if common == 1 and abs(number) == 1:
        return expr
    terms = (each / number * (rest / common) for each, rest in zip(numbers, rests, strict=True))
    return times(number, common, sympy.Add(*terms))


def separated(value: Node, stays: Callable[[Node], bool]) -> tuple[Node, Node]:
    """`value` as a product of the factors that read no operand that `stays`, and of the rest."""
    expr, operands = build.expression(value)
    inner = {each.symbol for each in operands if stays(each)}
    factors = sympy.Mul.make_args(expr)
    outside = times(*(each for each in factors if inner.isdisjoint(each.free_symbols)))
    inside = times(*(each for each in factors if not inner.isdisjoint(each.free_symbols)))
    return (
        build.pointwise(outside, [each for each in operands if each.symbol in outside.free_symbols]),
        build.pointwise(inside, operands, value.shape, value.steps),
    )


def scaled(operation: Callable[[Node], Node], value: Node) -> Node:
    """A linear operation on `value`, with scalar factors standing outside."""
    outside, inside = separated(value, lambda each: each.ndim > 0 or each.steps is not None)
    return build.multiply(outside, operation(inside))


def summed(value: Node, axes: Iterable[int], keepdims: bool = False) -> Node:
    """A sum over axes, with the factors that are constant along them standing outside."""
    axes = sorted(axes)
    if not axes:
        return value

    def stays(operand: Node) -> bool:
        own = [axis - value.ndim for axis in axes if value.ndim - axis <= operand.ndim]
        return any(operand.shape[axis] != 1 or not keepdims for axis in own) or (
            not keepdims and operand.ndim >= value.ndim - axes[-1]
        )

    outside, inside = separated(value, stays)
    result = build.reduce("sum", inside, axes, keepdims)
    if isinstance(inside, Pointwise) and inside.expr == 1:
        result = build.full(result.shape, build.count(value, axes), result.steps)
    elif isinstance(inside, Pointwise) and axes == [value.ndim - 1] and keepdims:
        result = _picked(inside, result)
    return build.multiply(outside, result)


def _picked(inside: Pointwise, result: Node) -> Node:
    """The sum of a one-hot row is 1, whatever index picks it."""
    factors = sympy.Mul.make_args(inside.expr)
    varying = {each.symbol for each in inside.operands if each.shape[-1:] not in ((), (ONE,))}
    hot = [each for each in factors if not varying.isdisjoint(each.free_symbols)]
    if len(hot) != 1 or not isinstance(hot[0], OneHot) or {hot[0].args[0]} != varying:
        return result
    return build.pointwise(inside.expr / hot[0], inside.operands, result.shape, result.steps)


def _tiled(parts: Sequence[Embed]) -> list[Node]:
    """Slices' gradients that lie side by side, as one join."""
    axis, shape, pieces, offset = parts[0].axis, parts[0].shape, [], ZERO
    by_start: dict[tuple[Expr, Expr], list[Node]] = {}
    for part in parts:
        by_start.setdefault((part.start, part.value.shape[axis]), []).append(part.value)
    while key := next((each for each in by_start if each[0] == offset), None):
        pieces.append(add_up(by_start.pop(key)))
        offset = sizes.size(offset + key[1])
    if by_start or len(pieces) < 2:
        return list(parts)
    return [indexing.embed(indexing.join(pieces, axis), shape, axis, ZERO)]


def _kind(term: Node) -> object:
    match term:
        case Shift():
            return Shift, term.lag
        case Edge():
            return Edge, term.last, term.value.steps
        case Stack():
            return Stack
        case Embed(drop=False) if term.step == 1 and term.fill == 0:
            return Embed, term.axis
    return object()


def add_up(terms: Sequence[Node]) -> Node:
    """The sum of everything that a value's users pass back to it."""
    groups: dict[object, list[Node]] = {}
    for term in terms:
        groups.setdefault(_kind(term), []).append(term)
    sums: list[Node] = []
    for first, *others in groups.values():
        if not others:
            sums.append(first)
        elif isinstance(first, Embed):
            sums += _tiled([each for each in (first, *others) if isinstance(each, Embed)])
        else:
            columns = zip(*(each.operands for each in (first, *others)), strict=True)
            sums.append(build.with_operands(first, [add_up(column) for column in columns]))
    return build.add(*sums)
