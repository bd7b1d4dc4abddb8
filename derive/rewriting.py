"""Stable forms of forward equations, found across named values and across reductions."""

from collections.abc import Collection
from dataclasses import replace

import sympy

from showgrad.derive import build
from showgrad.derive.exponentials import EXPONENTIALS, stable_form
from showgrad.derive.nodes import (
    Determinant,
    Diagonal,
    Gather,
    Node,
    Pointwise,
    Rearrangement,
    Reduce,
    Reshape,
    Softmax,
    Var,
)
from showgrad.derive.program import Program
from showgrad.derive.scalars import Truth, Where, absolute, expm1, log1p, substitute, times, transform
from showgrad.derive.sizes import ONE, Expr
from showgrad.derive.steps import Rewrite

LARGEST_INLINED = 40


def _size(expr: Expr) -> int:
    return sum(1 for _ in sympy.preorder_traversal(expr))


def _risks(expr: Expr) -> int:
    """How many functions in it can overflow or have an infinite slope."""
    return sum(
        part.func in (sympy.exp, sympy.log) or (part.is_Pow and not part.exp.is_Integer)
        for part in set(sympy.preorder_traversal(expr))
        if not part.is_number
    )


class Rewriter:
    """Rewrites equations in order. A name is looked through only where that makes something stable."""

    def __init__(self, masks: Collection[Var]) -> None:
        self.masks = {each.symbol for each in masks}
        self.definitions: dict[Var, Node] = {}
        self.nodes: dict[Expr, Node] = {}
        self.inlined: dict[Expr, Expr] = {}
        self.rewrite = build.rewriter(self._improved)

    def define(self, target: Var, value: Node) -> Node:
        if (better := self.rewrite(value)) != value:
            value = build.rewriter(_sign_outside)(better)
        self.definitions[target] = value
        if isinstance(value, Pointwise) and not isinstance(value.expr, Truth):
            expr = self._looked_through(self._expression(value))
            data = any(isinstance(each, Determinant) for each in value.operands)
            data |= any(self._logarithm(self.nodes[each]) for each in expr.free_symbols if each in self.nodes)
            if (data or expr.has(*EXPONENTIALS) or _risks(expr)) and _size(expr) <= LARGEST_INLINED:
                self.inlined[target.symbol], self.nodes[target.symbol] = expr, target
        return value

    def _expression(self, value: Node) -> Expr:
        expr, operands = build.expression(value)
        self.nodes.update({each.symbol: each for each in operands})
        return expr

    def _node(self, expr: Expr, like: Node) -> Node:
        """`expr` as a node with the shape of `like`, its operands in the order first met."""
        present = expr.free_symbols
        operands = [*like.operands, *(each for symbol, each in self.nodes.items() if symbol in present)]
        return build.pointwise(expr, operands, like.shape, like.steps)

    def _looked_through(self, expr: Expr) -> Expr:
        """Names replaced by their definitions, except in exponents and conditions."""
        if expr.is_Symbol:
            return self.inlined.get(expr, expr)
        if not (expr.is_Add or expr.is_Mul or expr.is_Pow or expr.func in (sympy.log, log1p, Where)):
            return expr
        return substitute(
            expr, {each: self._looked_through(each) for each in expr.args[isinstance(expr, Where) :]}
        )

    def _logarithm(self, value: Node) -> Node | None:
        """The logarithm of a value that is an exponential of something, without computing the value."""
        match value:
            case Var() if value in self.definitions:
                return self._logarithm(self.definitions[value])
            case Softmax(log=False):
                return replace(value, log=True)
            case Reduce(op="sum" | "mean") if inner := self._logarithm(value.value):
                total = build.reduce("logsumexp", inner, value.axes, value.keepdims)
                return build.subtract(
                    total, sympy.log(build.count(inner, value.axes) if value.op == "mean" else ONE)
                )
            case Gather() if value.skip is not None:
                return None
            case Rearrangement() | Diagonal(embed=False) if inner := self._logarithm(value.value):
                return replace(value, operands=(inner, *value.operands[1:]))
            case Pointwise():
                expr = self._exponent(self._expression(value))
                return None if expr is None or expr.is_number else self._node(expr, value)
        return None

    def _exponent(self, expr: Expr) -> Expr | None:
        if expr.func is sympy.exp or (expr.is_positive and not expr.free_symbols & self.nodes.keys()):
            return sympy.log(expr) if expr.func is not sympy.exp else expr.args[0]
        if expr in self.nodes and (inner := self._logarithm(self.nodes[expr])):
            return self._expression(inner)
        if (
            isinstance(expr, Where)
            and expr.args[2] == 0
            and (chosen := self._exponent(expr.args[1])) is not None
        ):
            return Where(expr.args[0], chosen, -sympy.oo)
        if not expr.is_Mul:
            return None
        masks = [each for each in expr.args if each in self.masks or isinstance(each, Truth)]
        parts = [self._exponent(each) for each in expr.args if each not in masks]
        if None in parts or sympy.Add(*parts).is_number:
            return None
        parts += [
            sympy.log(each) for each in masks if each in self.masks
        ]  # Nothing assumes that it is 0 or 1.
        return Where(times(*masks), sympy.Add(*parts), -sympy.oo)

    def _in_exponentials(self, part: Expr) -> Expr:
        """Under a logarithm or a division, an exponential tensor as exp(its logarithm)."""
        if part.func not in (sympy.log, log1p) and not (part.is_Pow and part.exp.is_negative):
            return part
        inner = part.args[0]
        if part.func is sympy.log and (logarithm := self._log_determinant(inner)) is not None:
            return logarithm
        factors = [each for term in sympy.Add.make_args(inner) for each in sympy.Mul.make_args(term)]
        if inner.is_Add or part.func is log1p:  # Beside other terms, a softmax is best left as it is.
            factors = [each for each in factors if isinstance(self._behind(each), Reduce)]
        exponents = {each: self._exponent(each) for each in factors if each in self.nodes}
        return substitute(
            part, {each: sympy.exp(found) for each, found in exponents.items() if found is not None}
        )

    def _log_determinant(self, expr: Expr) -> Expr | None:
        """The logarithm of a positive multiple of det A, its root or its size, without computing det A."""
        factors = [each for each in sympy.Mul.make_args(expr) if not each.is_positive]
        base, exponent = factors[0].as_base_exp() if len(factors) == 1 else (ONE, ONE)
        sized = isinstance(base, absolute) or exponent.is_even
        value = self.nodes.get(base.args[0] if isinstance(base, absolute) else base)
        while isinstance(value, Var):
            value = self.definitions.get(value)
        if not (isinstance(value, Determinant) and value.kind == "value" and exponent.is_Rational):
            return None
        logarithm = self._expression(replace(value, kind="log_abs" if sized else "log"))
        return sympy.log(expr / factors[0]) + exponent * logarithm

    def _as_softmax(self, part: Expr) -> Expr:
        """x - logsumexp(x) as a log softmax, and its exponential as a softmax."""
        if (
            part.func is sympy.exp
            and isinstance(inner := self.nodes.get(part.args[0]), Softmax)
            and inner.log
        ):
            return self._expression(replace(inner, log=False))
        totals = (
            [each for each in part.free_symbols if self._total(each)] if part.is_Add or part.is_Mul else []
        )
        for symbol in sorted(totals, key=str):
            total = self._total(symbol)
            assert total is not None
            x, rest = total.value, None
            if part.is_Add and abs(sign := -part.coeff(symbol)) == 1:
                rest = part - sign * (self._expression(x) - symbol)
                if set(sympy.Add.make_args(rest)) - {0} <= set(part.args):
                    return rest + sign * self._expression(_unshifted(x, total.axes))
            elif isinstance(self._expression(x), Where) and part.is_Mul:  # A masked row over its own sum.
                numerator = (
                    self._exponent(part * sympy.exp(symbol)) if sympy.exp(-symbol) in part.args else None
                )
                numerator = numerator or self._exponent(stable_form(part * sympy.exp(symbol)))
                if numerator == self._expression(x):
                    return self._expression(build.softmax(x, total.axes))
        return part

    def _behind(self, symbol: Expr) -> Node | None:
        """The operation that a symbol stands for, behind any names and changes of shape."""
        value = self.nodes.get(symbol)
        while isinstance(value, Reshape) or (isinstance(value, Var) and value in self.definitions):
            value = self.definitions[value] if isinstance(value, Var) else value.value
        return value

    def _total(self, symbol: Expr) -> Reduce | None:
        """The log-sum-exp that a symbol stands for, if it lines up with the tensor that it reduces."""
        value = self._behind(symbol)
        if not (isinstance(value, Reduce) and value.op == "logsumexp"):
            return None
        if build.pointwise(*build.expression(value.value)).shape != value.value.shape:
            return None  # The tensor is a broadcast, so its expression may stand for something smaller.
        shape = self.nodes[symbol].shape
        kept = tuple(ONE if axis in value.axes else size for axis, size in enumerate(value.value.shape))
        return value if (ONE,) * (len(kept) - len(shape)) + shape == kept else None

    def _improved(self, value: Node) -> Node:
        if not isinstance(value, Pointwise):
            return value
        written = self._expression(value)
        opened = self._looked_through(written)
        better = transform(stable_form(transform(opened, self._in_exponentials)), self._as_softmax)
        names = sorted(written.free_symbols & self.inlined.keys(), key=str)
        cancelled = _risks(opened) < _risks(sympy.Tuple(written, *(self.inlined[each] for each in names)))
        if (better == opened and not cancelled) or self._reads_better(written, better):
            return value
        folded = substitute(
            better, {expr: name for name, expr in self.inlined.items() if self._fits(name, value)}
        )
        return self._node(folded, value)

    def _reads_better(self, written: Expr, better: Expr) -> bool:
        """1 - α, where α names an exponential, stays so in print."""
        return bool(written.is_polynomial() and better.has(expm1))

    def _fits(self, name: Expr, value: Node) -> bool:
        """Whether a name that `value` read may stand for its definition again."""
        return any(each.symbol == name for each in value.operands) and not self.inlined[name].is_Symbol


def _sign_outside(value: Node) -> Node:
    if (
        isinstance(value, Reduce)
        and value.op in ("sum", "mean")
        and isinstance(inner := value.value, Pointwise)
    ) and all(each.as_coeff_Mul()[0].is_negative for each in sympy.Add.make_args(inner.expr)):
        return build.multiply(-1, replace(value, operands=(build.multiply(-1, inner),)))
    return value


def _unshifted(x: Node, axes: tuple[int, ...]) -> Node:
    """The log softmax of `x`, without the terms of `x` that are constant along the axes."""
    expr, operands = build.expression(x)
    varying = {
        each.symbol
        for each in operands
        if any(x.ndim - axis <= each.ndim and each.shape[axis - x.ndim] != 1 for axis in axes)
    }
    kept = [term for term in sympy.Add.make_args(expr) if term.free_symbols & varying]
    return build.softmax(
        build.pointwise(sympy.Add(*kept), operands, x.shape, x.steps) if kept else x, axes, log=True
    )


def rewritten(program: Program, masks: Collection[Var]) -> tuple[Program, tuple[Rewrite, ...]]:
    rewriter = Rewriter(masks)
    equations = [replace(each, value=rewriter.define(each.target, each.value)) for each in program.equations]
    rewrites = (
        Rewrite(new.target, old.value, new.value)
        for old, new in zip(program.equations, equations, strict=True)
        if old.value != new.value
    )
    return replace(program, equations=tuple(equations)), tuple(rewrites)
