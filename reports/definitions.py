"""Scalar definitions and pseudocode, typeset by latexify from the source of the functions that are run.

latexify prints `A * B` and `A @ B` alike, so it is never given tensor code. Where it is not installed, as on
Python 3.14, SymPy's expression of the same function takes its place.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import sympy

from showgrad.reports import maths, symbols
from showgrad.reports.document import Code, Inline, Line, Listing, Strong
from showgrad.reports.expressions import Expressions
from showgrad.reports.maths import Math
from showgrad.reports.style import ReportError

_COMPARISONS = {"Greater": ast.Gt, "GreaterEqual": ast.GtE, "Equal": ast.Eq}
_RESPELLED = {
    r"\mathopen{}": "",
    r"\mathclose{}": "",
    r" \cdot ": r"\,",
    r"\left\{ \begin{array}{ll}": r"\begin{cases}",
    r"\end{array} \right.": r"\end{cases}",
    r"\mathrm{if} \ ": r"\text{if }",
    r"\mathrm{otherwise}": r"\text{otherwise}",
}


class _AsPython(ast.NodeTransformer):
    """Conditions as Python writes them, and functions without their module."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func).rpartition(".")[2]
        arguments = [self.visit(each) for each in node.args]
        if name == "Where":
            return ast.IfExp(*arguments)
        if name in _COMPARISONS:
            return ast.Compare(arguments[0], [_COMPARISONS[name]()], arguments[1:])
        if name == "expm1":
            return ast.BinOp(ast.Call(ast.Name("exp"), arguments, []), ast.Sub(), ast.Constant(1))
        if name == "log1p":
            return ast.Call(ast.Name("log"), [ast.BinOp(ast.Constant(1), ast.Add(), arguments[0])], [])
        return ast.Call(ast.Name(name), arguments, node.keywords)


def _typeset(tree: ast.expr, show: Expressions) -> str | None:
    """latexify's LaTeX for an expression, with our symbols and plain brackets; None if it has none."""
    try:
        from latexify.codegen import ExpressionCodegen
        from latexify.exceptions import LatexifyError
    except ImportError:
        return None

    class WithSymbols(ExpressionCodegen):  # type: ignore[misc]
        def visit_Name(self, node: ast.Name) -> str:
            return symbols.parse(node.id).math().tex

        def visit_Call(self, node: ast.Call) -> str:
            name = ast.unparse(node.func)
            if name in ("sqrt", "abs"):
                return str(super().visit_Call(node))
            arguments = [maths.from_latex(self.visit(each), "") for each in node.args]
            return maths.call(show.name(type(name, (), {})), *arguments).tex

    try:
        tex: str = WithSymbols().visit(_AsPython().visit(tree))
    except LatexifyError:
        return None
    for theirs, ours in _RESPELLED.items():
        tex = tex.replace(theirs, ours)
    return tex


def _source(function: Callable[..., Any]) -> ast.FunctionDef:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        tree = None
    if not isinstance(tree, ast.FunctionDef) or tree.name != function.__name__:  # The file may have changed.
        raise ReportError(f"the source of {function!r} cannot be found; define it with def in a file")
    if ast.get_docstring(tree) is not None:
        tree.body = tree.body[1:]
    return tree


def arguments(function: Any) -> list[sympy.Symbol]:
    """Symbols for the parameters of a named scalar function."""
    return [sympy.Symbol(each, real=True) for each in inspect.signature(function.definition).parameters]


def definition(function: Any, show: Expressions | None = None) -> Math:
    """The right side of a named scalar function's definition, in its own parameters."""
    show = show or Expressions()
    by_sympy = show(function.definition(*arguments(function)))
    try:
        body = _source(function.definition).body
    except ReportError:
        return by_sympy
    match body:
        case [ast.Return(value=ast.expr() as value)] if tex := _typeset(value, show):
            return replace(maths.from_latex(tex, by_sympy.text), level=by_sympy.level)
    return by_sympy


def _inline(tree: ast.expr) -> Inline:
    if isinstance(tree, ast.Tuple):
        parts = [_inline(each) for each in tree.elts]
        if all(isinstance(each, Math) for each in parts):
            return maths.listed([each for each in parts if isinstance(each, Math)])
    code = ast.unparse(tree)
    if any(isinstance(each, ast.MatMult | ast.keyword) for each in ast.walk(tree)):
        return Code(code)
    text = re.sub(r"[^\W\d]\w*", lambda name: symbols.parse(name[0]).math().text, code).replace(" * ", " ")
    tex = _typeset(tree, Expressions())
    return Code(code) if tex is None else maths.from_latex(tex, text.replace("-", "−"))


def _lines(body: Sequence[ast.stmt], depth: int) -> Iterator[Line]:
    arrow = maths.atom(r"\leftarrow", "←", 1)
    for statement in body:
        match statement:
            case ast.Assign(targets=[target], value=value):
                yield Line([_inline(target), " ", arrow, " ", _inline(value)], depth)
            case ast.AugAssign(target=target, op=op, value=value):
                yield Line([_inline(target), " ", arrow, " ", _inline(ast.BinOp(target, op, value))], depth)
            case ast.Return(value=ast.expr() as value):
                yield Line([Strong("return"), " ", _inline(value)], depth)
            case ast.If() | ast.While():
                yield Line([Strong(type(statement).__name__.lower()), " ", _inline(statement.test)], depth)
                yield from _lines(statement.body, depth + 1)
                if statement.orelse:
                    yield Line([Strong("else")], depth)
                    yield from _lines(statement.orelse, depth + 1)
            case ast.For(target=target, iter=over, orelse=[]):
                yield Line(
                    [Strong("for"), " ", _inline(target), " ", Strong("in"), " ", _inline(over)], depth
                )
                yield from _lines(statement.body, depth + 1)
            case _:
                yield Line([Code(ast.unparse(statement))], depth)


def pseudocode(function: Callable[..., Any], caption: str | None = None) -> Listing:
    """A function of scalars, such as an optimiser's update, as an algorithm listing."""
    tree = _source(function)
    inputs = maths.listed(
        [symbols.parse(each.arg).math() for each in tree.args.args] or [maths.words("nothing")]
    )
    return Listing([caption or tree.name], [Line([Strong("given"), " ", inputs]), *_lines(tree.body, 0)])
