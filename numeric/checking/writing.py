"""Nodes as claims: the way back from the true derivation to the user's notation."""

import ast
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy

from showgrad.derive import build, lowering, nodes, scalars
from showgrad.derive.nodes import Node, Var
from showgrad.derive.sizes import LEADING, ONE, Expr
from showgrad.numeric.checking.names import Names
from showgrad.numeric.checking.terms import index_symbol

STEP = index_symbol("t")
_SIGNS: Mapping[Any, ast.cmpop] = {
    scalars.Greater: ast.Gt(),
    scalars.GreaterEqual: ast.GtE(),
    scalars.Equal: ast.Eq(),
}
_CALLS = {"absolute": "abs", **scalars.ARCS, "Where": "where", "first_max": "max", "first_min": "min"}
_OPENED = (scalars.normal_cdf, scalars.gelu_tanh, scalars.log1mexp, scalars.bounded)


class Unwritable(Exception):
    """The language of claims has no short way to say this."""


def _call(name: str, *arguments: Any, **named: Any) -> ast.expr:
    def tree(value: Any) -> ast.expr:
        return value if isinstance(value, ast.expr) else ast.Constant(value)

    keywords = [ast.keyword(key, tree(value)) for key, value in named.items()]
    return ast.Call(ast.Name(_CALLS.get(name, name)), [*map(tree, arguments)], keywords)


def _joined(op: ast.operator, parts: list[ast.expr]) -> ast.expr:
    return functools.reduce(lambda a, b: ast.BinOp(a, op, b), parts)


class _Bracketer(ast.NodeTransformer):
    def visit_BinOp(self, tree: ast.BinOp) -> ast.expr:
        left, right = self.visit(tree.left), self.visit(tree.right)
        kinds = {type(tree.op), type(getattr(left, "op", None))}
        if ast.MatMult in kinds and kinds & {ast.Mult, ast.Div}:
            left = ast.Name(f"({ast.unparse(left)})")
        return ast.BinOp(left, tree.op, right)


def unparse(tree: ast.expr) -> str:
    """With brackets that Python does not need, and a reader does, where * meets @."""
    return ast.unparse(_Bracketer().visit(tree))


def _axes(axes: tuple[int, ...], ndim: int) -> Any:
    """Counted from the end, which also suits a shape that starts with `...`."""
    counted = tuple(axis - ndim if axis else 0 for axis in axes) if ndim > 1 else (-1,)
    counted = tuple(-1 if each == -1 else axis for each, axis in zip(counted, axes, strict=True))
    return counted[0] if len(counted) == 1 else counted


class Writer:
    """`preferred` holds the user's own names for variables. A pre-activation without one is written out."""

    def __init__(self, names: Names, preferred: Mapping[Var, str] | None = None) -> None:
        self.names, self.preferred = names, preferred or {}
        self.written = {*names.truth.model.program.definitions, *names.truth.forward.inputs}

    def text(self, node: Node, when: Expr = STEP) -> str:
        return unparse(self.tree(node, when))

    def label(self, var: Var) -> str:
        """A variable as a sentence names it."""
        of = var.of or var
        if var in self.preferred or of in self.written:
            return (self.preferred.get(var) or self.names.spelled(var)) + "[t]" * (var.steps is not None)
        if of.role != "preactivation":
            return f"{'the gradient of ' * bool(var.of)}{self.text(of)}"
        return f"the {'gradient of the ' * bool(var.of)}pre-activation of {of.name}"

    def _variable(self, var: Var, when: Expr | None) -> ast.expr:
        name = ast.Name(self.preferred.get(var) or self.names.spelled(var))
        return name if when is None else ast.Subscript(name, self._scalar(sympy.expand(when), {}))

    def tree(self, node: Node, when: Expr) -> ast.expr:
        def inner(value: Node = node.operands[0] if node.operands else node, at: Expr = when) -> ast.expr:
            return self.tree(value, at)

        match node:
            case Var():
                if node not in self.preferred and (node.of or node) not in self.written:
                    return inner(self.names.truth.textbook.definitions[node])
                return self._variable(node, None if node.steps is None else when)
            case nodes.At():
                return self._at(node.value, when)
            case nodes.Shift():
                first = ONE if node.lag > 0 else node.steps
                return inner(node.operands[1]) if when == first else inner(at=when - node.lag)
            case nodes.Edge():
                return inner(at=node.value.steps if node.last else ONE)
            case nodes.Total() | nodes.Stack():
                return _call("sum_t" if isinstance(node, nodes.Total) else "stack_t", inner(at=STEP))
            case nodes.Pointwise():
                return self._pointwise(node, when)
            case nodes.Contract():
                return _product(node, inner(), inner(node.operands[1]))
            case nodes.Reduce():
                named = (
                    {} if len(node.axes) == node.value.ndim else {"axis": _axes(node.axes, node.value.ndim)}
                )
                named |= {"keepdims": True} if node.keepdims else {}
                return _call(
                    node.op, inner(), **named, **({"ddof": node.correction} if node.correction else {})
                )
            case nodes.Softmax():
                named = {} if node.axes == (node.ndim - 1,) else {"axis": _axes(node.axes, node.ndim)}
                return _call("log_softmax" if node.log else "softmax", inner(), **named)
            case nodes.Transpose():
                return (
                    ast.Attribute(inner(), "T") if node.ndim == 2 else _call("transpose", inner(), node.order)
                )
            case nodes.Reshape():
                return _call("reshape", inner(), self._shape(node))
            case nodes.Join():
                return _call("concatenate", ast.List([*map(inner, node.operands)]), axis=node.axis)
            case nodes.Flip():
                return _call("flip", inner(), node.axis)
            case nodes.Cumsum():
                turned = _call("flip", inner(), node.axis) if node.reverse else inner()
                sums = _call("cumsum", turned, node.axis)
                return _call("flip", sums, node.axis) if node.reverse else sums
            case nodes.Iota():
                return _call("arange", self._scalar(node.shape[0], {}))
            case nodes.Diagonal() if node.ndim + node.value.ndim == 3:
                return _call("diag", inner())
            case nodes.Slice():
                return ast.Subscript(inner(), ast.Tuple([*[ast.Slice()] * node.axis, self._span(node)]))
            case nodes.Gather(batch=0, skip=None):
                return _call("take", inner(), inner(node.operands[1]), axis=0)
            case nodes.Scatter(batch=0, skip=None):
                hot = _call("one_hot", inner(node.operands[1]), self._scalar(node.shape[0], {}))
                lead, rest = build.labels(node.operands[1].ndim), build.labels(node.ndim - 1, 13)
                return _call("einsum", f"{lead}z,{lead}{rest}->z{rest}", hot, inner())
        if (simpler := lowering.definition(node)) is not node:
            return inner(simpler)
        if len(node.operands) <= 2 and (name := getattr(node, "op", None)):
            return _call(name, *map(inner, node.operands))
        raise Unwritable

    def _shape(self, node: Node) -> ast.expr:
        return ast.Tuple([self._scalar(each, {}) for each in node.shape])

    def _span(self, node: nodes.Slice) -> ast.expr:
        if node.drop:
            return self._scalar(node.start, {})
        stop = sympy.expand(node.start + (node.shape[node.axis] - 1) * node.step + 1)
        start, end, step = (self._scalar(each, {}) for each in (node.start, stop, node.step))
        return ast.Slice(start, end, None if node.step == 1 else step)

    def _at(self, sequence: Node, when: Expr) -> ast.expr:
        if isinstance(sequence, nodes.Slice) and sequence.axis == 0 and not sequence.drop:
            return self._at(sequence.value, sequence.start + sequence.step * (when - 1) + 1)
        if isinstance(sequence, nodes.Transpose) and list(sequence.order[1:]) == sorted(sequence.order[1:]):
            sequence = sequence.value
        if isinstance(sequence, Var):
            return self._variable(sequence, when)
        return ast.Subscript(self.tree(sequence, when), self._scalar(when, {}))

    def _pointwise(self, node: nodes.Pointwise, when: Expr) -> ast.expr:
        edges = {
            each: build.spread(each.operands[1], each.shape, each.steps)
            for each in node.operands
            if isinstance(each, nodes.Shift)
            and when == (ONE if each.lag > 0 else each.steps)
            and build.is_zero(each.operands[1])
        }
        expr, operands = build.expression(build.replacer(edges)(node))
        found = self._scalar(expr, {each.symbol: self.tree(each, when) for each in operands})
        if expr != 0 and build.add(0, *operands).shape != node.shape:
            return ast.BinOp(found, ast.Mult(), _call("ones", self._shape(node)))
        return found

    def _scalar(self, expr: Expr, leaves: Mapping[Expr, ast.expr]) -> ast.expr:
        names = {LEADING: ast.Name("N")} if self.names.numbers.get("N") == LEADING else {}
        return _Scalars(leaves, names).tree(expr)


@dataclass(frozen=True)
class _Scalars:
    """Writes SymPy's expressions. Terms and factors come in the order of the `leaves` that they hold."""

    leaves: Mapping[Expr, ast.expr]
    names: Mapping[Expr, ast.expr]

    def tree(self, expr: Expr) -> ast.expr:
        if found := self.leaves.get(expr) or self.names.get(expr):
            return found
        if expr.is_Symbol or expr in (sympy.pi, sympy.oo):
            return ast.Name("inf" if expr == sympy.oo else str(expr).lstrip("#"))
        if expr.is_Add:
            return self._sum(expr)
        if expr.is_Number and expr.is_negative:
            return ast.UnaryOp(ast.USub(), self.tree(-expr))
        if expr.is_Rational and (expr.q == 1 or (expr.q > 12 and sympy.Rational(repr(float(expr))) == expr)):
            return ast.Constant(int(expr) if expr.q == 1 else float(expr))
        if expr.is_Mul or expr.is_Rational or (expr.is_Pow and expr.exp.is_negative):
            return self._fraction(expr)
        if isinstance(expr, _OPENED):
            return self.tree(expr.expanded())
        return _call("exp", 1) if expr == sympy.E else self._applied(expr)

    def _place(self, part: Expr) -> int:
        return next((n for n, symbol in enumerate(self.leaves) if part.has(symbol)), -1)

    def _sum(self, expr: Expr) -> ast.expr:
        def order(term: Expr) -> tuple[bool, bool, int]:
            return term.could_extract_minus_sign(), not self.leaves and term.is_number, self._place(term)

        first, *rest = sorted(expr.args, key=order)
        found = self.tree(first)
        for term in rest:
            if term.could_extract_minus_sign():
                found = ast.BinOp(found, ast.Sub(), self.tree(scalars.times(-1, term)))
            else:
                found = ast.BinOp(found, ast.Add(), self.tree(term))
        return found

    def _fraction(self, expr: Expr) -> ast.expr:
        above, below = [], []
        for each in sorted(sympy.Mul.make_args(expr), key=lambda x: (self._place(x), x.is_Add)):
            if each.is_Rational and each.q <= 12:
                above.append(abs(each.p))
                below.append(each.q)
            elif each.is_Pow and each.exp.is_negative:
                below.append(each.base**-each.exp)
            else:
                above.append(abs(each) if each.is_Number else each)
        factors, divisors = ([self.tree(sympy.S(x)) for x in side if x != 1] for side in (above, below))
        factors = factors or [ast.Constant(1)]
        if expr.as_coeff_Mul()[0].is_negative:
            factors[0] = ast.UnaryOp(ast.USub(), factors[0])
        found = _joined(ast.Mult(), factors)
        return ast.BinOp(found, ast.Div(), _joined(ast.Mult(), divisors)) if divisors else found

    def _applied(self, expr: Expr) -> ast.expr:
        if not (expr.is_Pow or expr.is_Function):
            raise Unwritable
        parts = [self.tree(each) for each in expr.args]
        if expr.is_Pow:
            return _call("sqrt", parts[0]) if expr.exp == sympy.S.Half else _joined(ast.Pow(), parts)
        if sign := next((sign for kind, sign in _SIGNS.items() if isinstance(expr, kind)), None):
            return ast.Compare(parts[0], [sign], [parts[1]])
        if isinstance(expr, scalars.Not):
            return ast.Compare(parts[0], [ast.Eq()], [ast.Constant(0)])
        if isinstance(expr, scalars.And | scalars.Or):
            return _joined(ast.BitAnd() if isinstance(expr, scalars.And) else ast.BitOr(), parts)
        return _call(expr.func.__name__, *parts)


def _product(node: nodes.Contract, a: ast.expr, b: ast.expr) -> ast.expr:
    for (x, left), (y, right) in (((a, node.left), (b, node.right)), ((b, node.right), (a, node.left))):
        summed = [each for each in left if each not in node.out]
        if not summed and len(left) == len(right) == 1 and left + right == node.out:
            return _call("outer", x, y)
        if len(summed) != 1:
            continue
        (k,), batch = summed, node.out[:-2]
        stacked = (
            len(left) == len(right) > 2
            and left[:-2] == right[:-2] == batch
            and k in left[-2:]
            and k in right[-2:]
        )
        plain = len(right) <= 2 and k in left[-2:] and (len(left) <= 2 or left[-1] == k)
        if (stacked or plain) and node.out == left.replace(k, "") + right[-2:].replace(k, ""):
            turn = "mT" if stacked else "T"
            x = x if left[-1] == k else ast.Attribute(x, turn)
            y = y if right[-2:][0] == k else ast.Attribute(y, turn)
            return ast.BinOp(x, ast.MatMult(), y)
    return _call("einsum", f"{node.left},{node.right}->{node.out}", a, b)
