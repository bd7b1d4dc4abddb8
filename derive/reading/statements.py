"""Execution of statements and of calls to the user's own functions."""

import ast
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from showgrad.derive import sizes
from showgrad.derive.errors import ModelError, ShapeError
from showgrad.derive.nodes import Node
from showgrad.derive.reading import sequences
from showgrad.derive.reading.expressions import Expressions, Function
from showgrad.derive.reading.loops import Filling, Loop, others
from showgrad.derive.reading.scope import Frame, Ledger
from showgrad.derive.reading.source import surroundings, syntax
from showgrad.derive.reading.values import (
    Items,
    Run,
    Value,
    describe,
    has_runs,
    imported,
    integer,
    require,
    truth,
)

DEEPEST_CALL = 40
_LIBRARIES = ("numpy", "scipy", "torch", "jax", "showgrad.numeric", "functools", "contextlib")


@dataclass(frozen=True)
class Returned:
    value: Value


def is_helper(function: object) -> bool:
    """Whether this is a function of the user's, whose source is read."""
    module = f"{getattr(function, '__module__', '')}."
    return inspect.isfunction(function) and not module.startswith(tuple(f"{each}." for each in _LIBRARIES))


class Reader(Expressions):
    """Runs a function over symbolic tensors. `helpers` collects the Python functions that it entered."""

    def __init__(self, ledger: Ledger, library: str | None) -> None:
        super().__init__(ledger, library)
        self.helpers: dict[Callable[..., Any], Function] = {}

    def call_function(self, function: Any, arguments: list[Value], named: dict[str, Value]) -> Value:
        if inspect.isfunction(getattr(function, "written", None)):  # Another model.
            given = list(inspect.signature(function.written).parameters)[: len(arguments)]
            constants = {
                name: imported(v, name) for name, v in function.constants.items() if name not in given
            }
            function, named = function.reading.frozen, {**constants, **named}
        if not isinstance(function, Function):
            name = getattr(function, "__name__", None) or describe(function)
            name = re.sub(r"^(special|linalg|fft)_", r"\1.", name)  # PyTorch's inner names
            require(is_helper(function), f"{name} is not a supported operation")
            function = self.helpers.get(function) or self.helper(function)
        try:
            bound = function.signature.bind(*arguments, **named)
        except TypeError as error:
            raise ModelError(f"wrong arguments: {error}") from None
        bound.apply_defaults()
        return self.enter(function, dict(bound.arguments))

    def helper(self, function: Callable[..., Any]) -> Function:
        tree, text = syntax(function)
        signature = inspect.signature(function, follow_wrapped=False)
        parameters = [
            each.replace(default=imported(each.default, name)) for name, each in signature.parameters.items()
        ]
        self.helpers[function] = Function(
            tree, Frame(text, surroundings(function)), inspect.Signature(parameters)
        )
        return self.helpers[function]

    def enter(self, function: Function, names: dict[str, Value]) -> Value:
        require(len(self.frames) < DEEPEST_CALL, f"calls are nested more than {DEEPEST_CALL} deep")
        self.frames.append(Frame(function.frame.text, function.frame.outside, function.frame, names))
        try:
            if isinstance(function.tree, ast.Lambda):
                return self.evaluate(function.tree.body)
            returned = self.block(function.tree.body)
            return returned and returned.value
        finally:
            self.frames.pop()

    def block(self, statements: list[ast.stmt]) -> Returned | None:
        for statement in statements:
            with self.located(statement):
                if returned := self._execute(statement):
                    return returned
        return None

    def _execute(self, tree: ast.stmt) -> Returned | None:
        since = self.ledger.count
        match tree:
            case ast.Return(value=value):
                return Returned(value and self.evaluate(value))
            case ast.Assign(targets=[first, *rest], value=value):
                result = self.assign(first, self.evaluate(value), since)
                for target in rest:
                    self.assign(target, result, self.ledger.count)
            case ast.AnnAssign(target=target, value=value):
                if value is not None:
                    self.assign(target, self.evaluate(value), since)
            case ast.AugAssign():
                self._augment(tree)
            case ast.Expr(value=value):
                result = self.evaluate(value)
                require(not isinstance(result, Node), "this computes a tensor and throws it away")
            case ast.If(test=test, body=body, orelse=otherwise):
                return self.block(body if truth(self.evaluate(test)) else otherwise)
            case ast.For(target=target, iter=source, body=body, orelse=[]):
                self.repeat(tree, target, self.evaluate(source), list(body), lambda: self._loop_body(body))
            case ast.FunctionDef(name=name, decorator_list=[]):
                self.frames[-1].names[name] = self.function(tree)
            case ast.Pass() | ast.Assert():
                pass
            case ast.For():
                raise ModelError("for ... else is not part of the model language")
            case _:
                raise self.unsupported(tree)
        return None

    def _loop_body(self, body: list[ast.stmt]) -> None:
        require(self.block(body) is None, "a loop cannot return")

    def assign(self, target: ast.expr, value: Value, since: int) -> Value:
        frame = self.frames[-1]
        match target:
            case ast.Name(id=name):
                value = frame.names[name] = self.ledger.named(name, value, frame.text.at(target), since)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                parts = sequences.unrolled(value)
                for place, each in enumerate(targets):
                    if isinstance(each, ast.Starred):
                        stop = max(place, len(parts) - (len(targets) - place - 1))
                        parts[place:stop] = [self.new_list(parts[place:stop])]
                require(
                    len(parts) == len(targets), f"cannot unpack {len(parts)} values into {len(targets)} names"
                )
                for each, part in zip(targets, parts, strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, part, since)
            case ast.Subscript(value=ast.Name(id=name), slice=key):
                value = self._store(name, self.evaluate(key), value, target, since)
            case _:
                raise ModelError("only names, and elements of named lists, can be assigned to")
        return value

    def _store(self, name: str, key: Value, value: Value, target: ast.expr, since: int) -> Value:
        frame = self.frames[-1]
        if self.loop is not None and isinstance(frame.names.get(name), Filling):
            self.loop.fill(name, key, value)
            return value
        items = frame.lookup(name)
        require(
            isinstance(items, Items),
            f"part of {name} cannot be assigned to; build it with where, concatenate or stack",
        )
        require(
            self.loop is None or items.loop is self.loop,
            f"change the elements of {name} in the loop's own body",
        )
        index = integer(key)
        require(not has_runs(items) and -len(items) <= index < len(items), f"{name} has no element {index}")
        items[index] = self.ledger.named(f"{name}_{index % len(items)}", value, frame.text.at(target), since)
        return items[index]

    def _augment(self, tree: ast.AugAssign) -> None:
        target = tree.target
        require(isinstance(target, ast.Name), "only a plain name can be updated in place")
        assert isinstance(target, ast.Name)
        old, change = self.evaluate(target), self.evaluate(tree.value)
        if isinstance(old, Items) and isinstance(tree.op, ast.Add):
            for each in sequences.list_(change):
                self.append(old, each)
            return
        self.ledger.check_unshared(target.id, old, others(self.frames, target.id))
        new = self.binary(tree, tree.op, (target, old), (tree.value, change))
        if isinstance(old, Node):
            storage = self.ledger.storage(old)
            carry = (
                next((each for each in self.loop.carries if each.previous == storage), None)
                if self.loop
                else None
            )
            if carry is not None:
                carry.changed_in_place = True
            if new.shape != old.shape and (carry is None or isinstance(carry.initial, Node)):
                shapes = f"{sizes.shape_text(old.shape)} to {sizes.shape_text(new.shape)}"
                raise ShapeError(f"an update in place cannot grow {target.id} from {shapes}")
        self.assign(target, new, self.ledger.count)

    def repeat(
        self,
        tree: ast.expr | ast.stmt,
        target: ast.expr,
        source: Value,
        trees: list[ast.AST],
        body: Callable[[], None],
    ) -> None:
        """Run a loop: as a recurrence if its length comes from a tensor, else step by step."""

        def step(item: Value) -> None:
            self.assign(target, item, self.ledger.count)
            body()

        run = sequences.elements(source)
        if isinstance(run, Run) and (self.loop is None or not run.length.is_Integer):
            require(self.loop is None, "a loop over a symbolic size cannot stand inside another")
            loop = self.loop = Loop(
                self.ledger, self.frames, run, [target, *trees], self.frames[-1].text.at(tree)
            )
            try:
                return loop.read(lambda: step(loop.run.item))
            except ModelError:
                if not run.length.is_Integer:
                    raise
                loop.restore()  # Its length is a number, so the steps may differ from one another.
            finally:
                self.loop = None
        for item in sequences.unrolled(source):
            step(item)
        return None

    def comprehend(self, tree: ast.ListComp | ast.GeneratorExp) -> Items:
        result, outer = self.new_list(()), self.frames[-1]

        def level(depth: int) -> None:
            if depth == len(tree.generators):
                return self.append(result, self.evaluate(tree.elt))
            part = tree.generators[depth]

            def body() -> None:
                if all(truth(self.evaluate(each)) for each in part.ifs):
                    level(depth + 1)

            return self.repeat(tree, part.target, self.evaluate(part.iter), [], body)

        self.frames.append(Frame(outer.text, outer.outside, outer))
        try:
            level(0)
        finally:
            self.frames.pop()
        return result
