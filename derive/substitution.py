"""A model in which some named values are replaced, such as a GRU with z = 0 and r = 1.

The replacement is made in the function's source, so the result is an ordinary model: it runs as Python, and
verification compares it with PyTorch. Its equations are then simplified by carrying the constants through.
"""

import ast
import copy
import linecache
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from hashlib import blake2b
from numbers import Real
from typing import Any

from showgrad.derive import build, nodes
from showgrad.derive.errors import InputError, ShapeError
from showgrad.derive.model import Model
from showgrad.derive.nodes import Node, Pointwise, Var
from showgrad.derive.program import Equation, Program
from showgrad.derive.reading.formula import parse
from showgrad.derive.reading.function import Reading
from showgrad.derive.reading.source import surroundings, syntax
from showgrad.derive.reading.statements import is_helper
from showgrad.derive.signature import nearest
from showgrad.derive.sizes import shape_text

_ZEROS = "zeros_shaped_like"
_LINEAR = (
    *(nodes.Contract, nodes.Convolution, nodes.Reshape, nodes.Transpose),
    *(nodes.Slice, nodes.Flip, nodes.At, nodes.Pool),
)
_IN_TIME = (nodes.Shift, nodes.Stack, nodes.Edge)


def folded(program: Program) -> Program:
    """The program with its constants carried through, and without what no result needs any longer."""
    constants: dict[Node, Node] = {}
    done: dict[Node, Node] = {}

    def simplified(value: Node, keep_name: bool = False) -> Node:
        if isinstance(value, Var):
            return value if keep_name else constants.get(value, value)
        if value not in done:
            operands = [simplified(each, isinstance(value, _IN_TIME)) for each in value.operands]
            vanishes = isinstance(value, _LINEAR) and any(map(build.is_zero, operands))
            done[value] = (
                build.full(value.shape, steps=value.steps)
                if vanishes
                else build.with_operands(value, operands)
            )
        return done[value]

    equations = []
    for equation in program.equations:
        value = simplified(equation.value)
        if isinstance(value, Pointwise) and not value.operands:
            constants[equation.target] = value
        equations.append(replace(equation, value=value))
    return _renumbered(replace(program, equations=tuple(equations)).pruned())


def _renumbered(program: Program) -> Program:
    """Without the version of a name that is now assigned only once."""

    def key(var: Var) -> tuple[str, bool, bool]:
        return var.name, var.steps is None, var.role == "preactivation"

    counts = Counter(map(key, (*program.inputs, *program.definitions)))
    names = {var: replace(var, version=0) if counts[key(var)] == 1 else var for var in program.definitions}
    rename = build.replacer(names)
    equations = (Equation(names[each.target], rename(each.value), each.source) for each in program.equations)
    return Program(program.inputs, tuple(equations), tuple(names[each] for each in program.outputs))


class Substituted(Model):
    """A model whose equations are simplified by the constants that were put into it."""

    def _reading(self) -> Reading:
        reading = super()._reading()
        return replace(reading, program=folded(reading.program))

    def bind(self, /, **constants: Any) -> Model:
        return Substituted(self.written, self.shapes, super().bind(**constants).constants)


def _names(tree: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}


def _stored(tree: ast.AST) -> list[str]:
    names = (each for each in ast.walk(tree) if isinstance(each, ast.Name))
    return list(dict.fromkeys(each.id for each in names if isinstance(each.ctx, ast.Store)))


class _Replacer(ast.NodeTransformer):
    """Gives each name its value wherever it is assigned, in the shape that it had. `seen` are all names."""

    def __init__(self, values: Mapping[str, ast.expr]) -> None:
        self.values = values
        self.seen: set[str] = set()

    def _like(self, old: ast.expr, name: str) -> ast.expr:
        return ast.BinOp(ast.Call(ast.Name(_ZEROS), [old], []), ast.Add(), self.values[name])

    def held(self, names: list[str]) -> list[ast.stmt]:
        self.seen.update(names)
        return [
            ast.Assign([ast.Name(name, ast.Store())], self._like(ast.Name(name), name), lineno=0)
            for name in names
            if name in self.values
        ]

    def _assignment(self, node: ast.Assign | ast.AugAssign | ast.AnnAssign) -> list[ast.stmt]:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) if name in self.values:
                self.seen.add(name)
                node.value = self._like(node.value, name)
                return [node]
            case ast.AnnAssign(value=None):
                return [node]
            case ast.Assign():
                return [node, *self.held([name for each in node.targets for name in _stored(each)])]
        return [node, *self.held(_stored(node.target))]

    visit_Assign = visit_AugAssign = visit_AnnAssign = _assignment

    def visit_For(self, node: ast.For) -> ast.For:
        self.generic_visit(node)
        node.body[:0] = self.held(_stored(node.target))
        return node


def _definition(function: Callable[..., Any], name: str) -> ast.FunctionDef:
    """The function's syntax, without the decorators, defaults and annotations that were run with it."""
    tree = copy.deepcopy(syntax(function)[0])
    arguments = tree.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    made = ast.parse(f"def {name}({ast.unparse(arguments)}): pass").body[0]
    assert isinstance(made, ast.FunctionDef)
    made.body = tree.body if isinstance(tree, ast.FunctionDef) else [ast.Return(tree.body)]
    return made


class _Rewriting:
    """Rewrites a function, and its helpers for the names that it does not assign itself."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.functions = functions
        self.seen: set[str] = set()
        self._open: set[object] = set()

    def function(
        self, old: Callable[..., Any], name: str, values: Mapping[str, ast.expr], inputs: tuple[str, ...] = ()
    ) -> Any:
        tree, replacer = _definition(old, name), _Replacer(values)
        own = _names(tree)
        replacer.generic_visit(tree)
        documented = ast.get_docstring(tree) is not None
        tree.body[documented:documented] = replacer.held(
            [each for each in inputs if each not in replacer.seen]
        )
        self.seen |= replacer.seen
        names = {**surroundings(old), _ZEROS: self.functions["zeros_like"]}
        names |= {key: each for key, each in self.functions.items() if key not in own}
        if rest := {key: value for key, value in values.items() if key not in replacer.seen}:
            self._open.add(old)
            names |= {key: self._helper(names[key], rest) for key in sorted(own & names.keys())}
            self._open.remove(old)
        code = f"{ast.unparse(tree)}\n"
        file = f"<{blake2b(code.encode(), digest_size=8).hexdigest()}>/{name}"
        linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
        defined: dict[str, Any] = {}
        exec(compile(code, file, "exec"), names, defined)  # Defines the function; does not run it.
        made = defined[name]
        made.__defaults__, made.__kwdefaults__ = old.__defaults__, old.__kwdefaults__
        return made

    def _helper(self, value: Any, values: Mapping[str, ast.expr]) -> Any:
        if isinstance(value, Model):
            return Model(self._helper(value.reading.frozen, values), value.shapes, value.constants)
        if is_helper(value) and value not in self._open and value.__name__.isidentifier():
            return self.function(value, value.__name__, values)
        return value


def _value(name: str, given: object) -> ast.expr:
    if isinstance(given, str):
        return parse(given)
    if isinstance(given, Real) and math.isfinite(given):
        return parse(repr(int(float(given)) if float(given).is_integer() else float(given)))
    raise InputError(f'{name} must be given a finite number, or a formula such as "1 - f", not {given!r}')


def _check_shapes(before: Program, after: Program) -> None:
    """A formula is broadcast to the value that it replaces, and never the other way."""
    for var in after.definitions:
        shapes = [each.shape for each in (*before.definitions, *before.inputs) if each.name == var.name]
        if shapes and var.shape not in shapes:
            old, new = shape_text(shapes[0]), shape_text(var.shape)
            raise ShapeError(f"{var.name} is {old}, and this substitution would make it {new}")


def substitute(
    model: Model, values: Mapping[str, object], functions: Mapping[str, Callable[..., Any]]
) -> Model:
    """The model with a number or a formula in place of each named value. Formulas may name `functions`."""
    if not values:
        raise InputError(f"say what to substitute into {model.name}, as in z=0")
    for name in values:
        if name in model.constants:
            raise InputError(f"{name} is a constant of {model.name}: set it with model.bind({name}=...)")
    trees = {name: _value(name, given) for name, given in values.items()}
    rewriting = _Rewriting(functions)
    title = f"{model.name.removesuffix('_substituted')}_substituted"

    def rewritten(replacements: Mapping[str, ast.expr]) -> Any:
        return rewriting.function(model.reading.frozen, title, replacements, tuple(model.specs))

    function = rewritten(trees)
    for name in values:
        if name not in rewriting.seen:
            raise InputError(f"{model.name} has no value named {name}{nearest(name, rewriting.seen)}")
    given = ", ".join(f"{name} = {ast.unparse(tree)}" for name, tree in trees.items())
    function.__doc__ = f"{model.doc}\n\nHere {given}.".strip()
    result = Substituted(function, model.shapes, model.constants)
    _check_shapes(model.program, result.program)
    if any(isinstance(tree, ast.Name) for tree in trees.values()):
        # A mere copy has no equation whose shape could be checked, but a sum has.
        sums = {name: ast.BinOp(tree, ast.Add(), ast.Constant(1)) for name, tree in trees.items()}
        _check_shapes(model.program, Model(rewritten(sums), model.shapes, model.constants).program)
    return result
