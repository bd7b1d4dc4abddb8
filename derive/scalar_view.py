"""A pointwise model as plain SymPy expressions."""

import sympy

from showgrad.derive import build, scalars
from showgrad.derive.errors import InputError
from showgrad.derive.nodes import Node, Pointwise, Var
from showgrad.derive.program import Program
from showgrad.derive.scalars import transform
from showgrad.derive.sizes import Expr


def _condition(expr: Expr) -> Expr:
    relations = {scalars.Greater: sympy.Gt, scalars.GreaterEqual: sympy.Ge, scalars.Equal: sympy.Eq}
    logic = {scalars.And: sympy.And, scalars.Or: sympy.Or, scalars.Not: sympy.Not}
    if expr.func is scalars.Equal and expr.args[0] == expr.args[1]:
        return sympy.true
    if expr.func in relations:
        return relations[expr.func](*map(in_sympy, expr.args))
    return (
        logic[expr.func](*map(_condition, expr.args)) if expr.func in logic else sympy.Ne(in_sympy(expr), 0)
    )


def in_sympy(expr: Expr) -> Expr:
    """An expression in SymPy's own functions, which `lambdify` and `simplify` know."""
    if isinstance(expr, scalars.Where):
        condition, chosen, otherwise = expr.args
        return sympy.Piecewise((in_sympy(chosen), _condition(condition)), (in_sympy(otherwise), True))
    if isinstance(expr, scalars.Truth):
        return sympy.Piecewise((1, _condition(expr)), (0, True))
    if isinstance(expr, scalars.Constant):
        return expr.value
    args = [in_sympy(each) for each in expr.args]
    own = {
        scalars.absolute: sympy.Abs,
        scalars.sign: sympy.sign,
        scalars.maximum: sympy.Max,
        scalars.minimum: sympy.Min,
    }
    if expr.func in own:
        return own[expr.func](*args)
    if expr.func is scalars.erfc:
        return sympy.erfc(*args, evaluate=False)
    if isinstance(expr, scalars.Defined):
        return in_sympy(expr.expanded())
    if isinstance(expr, scalars.detach):
        return args[0]
    return scalars.rebuilt(expr, args) if args else expr


def scalar_expression(program: Program, value: Node) -> Expr:
    """A value of a pointwise program in terms of its inputs, as symbols with their names."""

    def opened(node: Node) -> Node:
        if isinstance(node, Var) and node in program.definitions:
            return inline(program.definitions[node])
        return node

    inline = build.rewriter(opened)
    expr, operands = build.expression(inline(value))
    if not all(isinstance(each, Var) for each in operands) or not isinstance(inline(value), Pointwise | Var):
        raise InputError("only a model that works element by element has a scalar derivative")
    names = {each.symbol: sympy.Symbol(each.name, real=True) for each in operands if isinstance(each, Var)}
    return transform(expr, lambda part: names.get(part, part))
