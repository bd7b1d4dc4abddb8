"""Evaluation of expressions."""

import ast
import inspect
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from showgrad.derive import sizes
from showgrad.derive.errors import ModelError, ShapeError
from showgrad.derive.nodes import Node
from showgrad.derive.reading import members, operators, sequences, subscripts
from showgrad.derive.reading.loops import Loop
from showgrad.derive.reading.registry import operation_of
from showgrad.derive.reading.scope import Frame, Ledger
from showgrad.derive.reading.values import Items, Value, describe, elementwise, imported, require, truth
from showgrad.derive.scalars import Not


@dataclass(frozen=True)
class Function:
    """A function that is read where it is called. `frame` holds the names around it."""

    tree: ast.FunctionDef | ast.Lambda
    frame: Frame
    signature: inspect.Signature


@dataclass(frozen=True)
class Method:
    call: Callable[..., Value]


def _construct(tree: ast.AST) -> str:
    names = {
        "NamedExpr": ":=",
        "JoinedStr": "an f-string",
        "FunctionDef": "this kind of def",
        "Delete": "del",
    }
    return names.get(type(tree).__name__, type(tree).__name__.lower())


class Expressions:
    """The half of the reader that computes values. The other half, which runs statements, extends it."""

    def __init__(self, ledger: Ledger, library: str | None) -> None:
        self.ledger, self.library = ledger, library
        self.frames: list[Frame] = []
        self.loop: Loop | None = None

    def call_function(self, function: Any, arguments: list[Value], named: dict[str, Value]) -> Value:
        raise NotImplementedError

    def comprehend(self, tree: ast.ListComp | ast.GeneratorExp) -> Items:
        raise NotImplementedError

    @contextmanager
    def located(self, tree: ast.expr | ast.stmt, verb: str = "", parts: Value = ()) -> Iterator[None]:
        """Give a refusal its line and, for a clash of shapes, the shapes of `parts`: (code, value) pairs."""
        try:
            yield
        except ModelError as error:
            if error.source is not None:
                raise
            source = self.frames[-1].text.at(tree)
            shapes = [
                f"{ast.unparse(code)} is {sizes.shape_text(value.shape)}"
                if isinstance(value, Node)
                else f"{ast.unparse(code)} holds {', '.join(sizes.shape_text(each.shape) for each in held)}"
                for code, value in parts
                if (held := list(self.ledger.tensors(value)))
            ]
            if isinstance(error, ShapeError) and shapes:
                message = f"cannot {verb} {ast.unparse(tree)}\n    {' and '.join(shapes)}; {error}"
            else:
                message = f"{error}\n    {source.text}"
            raise type(error)(f"{source}: {message}", source) from None

    def unsupported(self, tree: ast.AST) -> ModelError:
        return ModelError(f"{_construct(tree)} is not part of the model language")

    def new_list(self, values: Value) -> Items:
        items = Items(values)
        items.loop = self.loop
        return items

    def evaluate(self, tree: ast.expr) -> Value:
        with self.located(tree):
            result = self._evaluate(tree)
            if isinstance(result, Node) and sizes.LEADING in result.shape[1:]:
                raise ShapeError("the axes written ... must stay in front of the others; name them")
            return result

    def _evaluate(self, tree: ast.expr) -> Value:
        match tree:
            case ast.Constant(value=value):
                require(not isinstance(value, complex | bytes), f"{value!r} is not a real number")
                return imported(value)
            case ast.Name(id=name):
                return self.frames[-1].lookup(name)
            case ast.Tuple(elts=parts):
                return tuple(value for _, value in self._spread(parts))
            case ast.List(elts=parts):
                return self.new_list(value for _, value in self._spread(parts))
            case ast.Dict(keys=keys, values=values) if all(isinstance(key, ast.Constant) for key in keys):
                return {self.evaluate(k): self.evaluate(v) for k, v in zip(keys, values, strict=True) if k}
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(each and self.evaluate(each) for each in (lower, upper, step)))
            case ast.BinOp(left=left, op=op, right=right):
                return self.binary(tree, op, (left, self.evaluate(left)), (right, self.evaluate(right)))
            case ast.UnaryOp(op=op, operand=inner):
                return self._unary(op, self.evaluate(inner))
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                pairs = (left, self.evaluate(left)), (right, self.evaluate(right))
                with self.located(tree, "compare", pairs):
                    return operators.compare(comparison, pairs[0][1], pairs[1][1])
            case ast.Compare():
                raise ModelError("write a chain of comparisons as (a < x) & (x < b)")
            case ast.BoolOp(op=connective, values=[*firsts, last]):
                for each in firsts:
                    if truth(value := self.evaluate(each)) == isinstance(connective, ast.Or):
                        return value
                return self.evaluate(last)
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return self.evaluate(body if truth(self.evaluate(test)) else otherwise)
            case ast.Subscript(value=inner, slice=key):
                container, index = self.evaluate(inner), self.evaluate(key)
                with self.located(tree, "take", ((inner, container), (key, index))):
                    return self._own(subscripts.subscript(container, index), container)
            case ast.Attribute(value=inner, attr=name):
                owner = self.evaluate(inner)
                with self.located(tree, "take", ((inner, owner),)):
                    return self._attribute(owner, name)
            case ast.Call():
                return self._call(tree)
            case ast.Lambda():
                return self.function(tree)
            case ast.ListComp() | ast.GeneratorExp():
                return self.comprehend(tree)
        raise self.unsupported(tree)

    def _own(self, result: Value, *sources: Value) -> Value:
        """Mark a list that an operation has just made as made in the current step."""
        if isinstance(result, Items) and not any(_holds(each, result) for each in sources):
            result.loop = self.loop
        return result

    def _spread(self, trees: list[ast.expr]) -> list[tuple[ast.expr, Value]]:
        return [
            (tree, value)
            for tree in trees
            for value in (
                sequences.unrolled(self.evaluate(tree.value))
                if isinstance(tree, ast.Starred)
                else [self.evaluate(tree)]
            )
        ]

    def binary(self, tree: ast.expr | ast.stmt, op: ast.operator, *pairs: tuple[ast.expr, Value]) -> Value:
        left, right = (value for _, value in pairs)
        with self.located(tree, operators.ARITHMETIC.get(type(op), ("",))[0], pairs):
            if isinstance(op, ast.BitAnd | ast.BitOr):
                require(
                    all(map(self.ledger.is_condition, (left, right))), "& and | need comparisons or masks"
                )
            elif not isinstance(op, ast.Mult) and all(map(self.ledger.is_comparison, (left, right))):
                raise ModelError(
                    "arithmetic on two conditions is logic in NumPy and PyTorch; use &, | or where"
                )
            return self._own(operators.binary(op, left, right))

    def _unary(self, op: ast.unaryop, value: Value) -> Value:
        if isinstance(op, ast.Not):
            return not truth(value)
        if isinstance(op, ast.Invert):
            require(
                isinstance(value, Node) and self.ledger.is_condition(value), "~ needs a comparison or a mask"
            )
            return elementwise(Not, value)
        return operators.binary(ast.Mult(), -1 if isinstance(op, ast.USub) else 1, value)

    def function(self, tree: ast.FunctionDef | ast.Lambda) -> Function:
        """A function defined inside the model."""
        kinds, spec = inspect.Parameter, tree.args
        require(not spec.kwarg and not spec.kwonlyargs, "an inner function takes ordinary parameters only")
        names = [each.arg for each in (*spec.posonlyargs, *spec.args)]
        defaults = [kinds.empty] * (len(names) - len(spec.defaults)) + [
            self.evaluate(each) for each in spec.defaults
        ]
        parameters = [
            inspect.Parameter(name, kinds.POSITIONAL_OR_KEYWORD, default=default)
            for name, default in zip(names, defaults, strict=True)
        ]
        if spec.vararg:
            parameters.append(inspect.Parameter(spec.vararg.arg, kinds.VAR_POSITIONAL))
        return Function(tree, self.frames[-1], inspect.Signature(parameters))

    def append(self, items: Items, value: Value) -> None:
        if self.loop is None:
            items.append(value)
        else:
            self.loop.append(items, value)

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, types.ModuleType):
            require(hasattr(owner, name), f"{owner.__name__} has no {name}")
            return imported(getattr(owner, name))
        if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
            return getattr(owner, name)
        if isinstance(owner, Items) and name == "append":
            return Method(lambda value: self.append(owner, value))
        if isinstance(owner, Items) and name in ("reverse", "insert"):
            return Method(lambda *arguments: self._reorder(owner, name, arguments))
        if not isinstance(owner, Node):
            raise ModelError(f".{name} of {describe(owner)} is not supported")
        if (found := members.attribute(owner, name, self.library)) is not None:
            return found
        return Method(lambda *arguments, **named: self._method(owner, name, arguments, named))

    def _reorder(self, items: Items, name: str, arguments: tuple[Value, ...]) -> None:
        if name == "reverse":
            require(not arguments, "reverse takes no arguments")
            require(items.loop is self.loop or self.loop is None, "a list cannot be reversed at every step")
            items[:] = subscripts.reversed_items(items)
            return
        require(len(arguments) == 2 and arguments[0] == 0, "insert is supported at position 0 only")
        if self.loop is None or items.loop is self.loop:
            items.insert(0, arguments[1])
        else:
            self.loop.prepend(items, arguments[1])

    def _method(self, owner: Node, name: str, arguments: tuple[Value, ...], named: dict[str, Value]) -> Value:
        result, self.library = members.call_method(owner, name, arguments, named, self.library)
        return result

    def _call(self, tree: ast.Call) -> Value:
        function = self.evaluate(tree.func)
        pairs = self._spread(tree.args)
        arguments, named = [value for _, value in pairs], dict[Any, Value]()
        for keyword in tree.keywords:
            value = self.evaluate(keyword.value)
            require(keyword.arg or isinstance(value, dict), "** needs a dictionary")
            named.update({keyword.arg: value} if keyword.arg else value)
            pairs.append((keyword.value, value))
        if isinstance(function, Method):
            if isinstance(tree.func, ast.Attribute) and isinstance(tree.func.value, ast.Name):
                pairs.insert(0, (tree.func.value, self.evaluate(tree.func.value)))
            function = function.call
            try:
                inspect.signature(function).bind(*arguments, **named)
            except TypeError as error:
                raise ModelError(f"wrong arguments: {error}") from None
        elif (operation := operation_of(function)) is not None:
            function = operation
        else:
            with self.located(tree, "call", pairs):
                return self.call_function(function, arguments, named)
        with self.located(tree, "compute", pairs):
            result = self._own(function(*arguments, **named), arguments)
        return (
            self.ledger.adopted(result, self.frames[-1].text.at(tree)) if isinstance(result, Node) else result
        )


def _holds(container: Value, items: Items) -> bool:
    if isinstance(container, tuple | list | dict):
        parts = container.values() if isinstance(container, dict) else container
        return container is items or any(_holds(each, items) for each in parts)
    return False
