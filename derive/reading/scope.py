"""Names while a function is read: the frames that hold them, and the equations that they become."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from showgrad.derive.build import expression, rewriter
from showgrad.derive.errors import ModelError, Source
from showgrad.derive.nodes import At, Edge, Gather, Node, Rearrangement, Stack, Var, walk
from showgrad.derive.program import Equation
from showgrad.derive.reading.source import Text, UndefinedName
from showgrad.derive.reading.values import Hint, Run, Unreadable, Value, imported, leaves, require
from showgrad.derive.scalars import Truth, detach
from showgrad.derive.signature import Spec, nearest
from showgrad.derive.sizes import LEADING

MOST_EQUATIONS = 20_000


@dataclass
class Frame:
    """One call's variables. Other names come from the frame that defined the function, then from Python."""

    text: Text
    outside: Mapping[str, Any]
    parent: "Frame | None" = None
    names: dict[str, Value] = field(default_factory=dict)

    def lookup(self, name: str) -> Value:
        frame: Frame | None = self
        while frame is not None:
            if name in frame.names:
                if isinstance(value := frame.names[name], Unreadable):
                    raise ModelError(value.reason)
                return value
            frame = frame.parent
        if name not in self.outside:
            raise UndefinedName(f"{name} is not defined{nearest(name, [*self.names, *self.outside])}")
        return imported(self.outside[name], name)


class Ledger:
    """The equations read so far. Every variable gets a version of its own, and final names come later."""

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        self.specs = specs
        self.inputs = {
            name: Var(spec.shape, None, (), name, "input", bound=spec.classes) for name, spec in specs.items()
        }
        self.equations: dict[Var, Equation] = {}
        self.renamed: dict[Var, str] = {}
        self.count = 0

    def variable(self, name: str, like: Node) -> Var:
        self.count += 1
        require(self.count <= MOST_EQUATIONS, f"a model is limited to {MOST_EQUATIONS} equations")
        return Var(like.shape, like.steps, (), name, version=self.count, bound=like.classes)

    def define(self, name: str, value: Node, source: Source | None) -> Var:
        target = self.variable(name, value)
        self.equations[target] = Equation(target, value, source)
        return target

    def named(self, name: str, value: Value, source: Source, since: int) -> Value:
        """What `name` holds once `value` is assigned to it.

        A mere reference stays one. A variable that a helper made after `since` takes the caller's name.
        """
        if isinstance(value, Var) and value.version > since:
            self.renamed[value] = name
        if not isinstance(value, Node) or isinstance(value, Var | At | Edge) or name == "_":
            return value
        require(
            LEADING not in value.shape[1:], "the axes written ... must stay in front of the others; name them"
        )
        return self.define(name, value, source)

    def adopted(self, value: Node, source: Source) -> Node:
        """`value` with an equation for each hint in it."""
        if not any(isinstance(each, Hint) for each in walk(value)):
            return value
        return rewriter(
            lambda each: self.define(each.name, each.value, source) if isinstance(each, Hint) else each
        )(value)

    def resolved(self, value: Node) -> Node:
        while isinstance(value, Var) and value in self.equations:
            value = self.equations[value].value
        return value

    def origin(self, value: Node) -> Node:
        """What `value` is a mere rearrangement of."""
        while isinstance(value := self.resolved(value), Rearrangement):
            value = value.value
        return value

    def is_comparison(self, value: Value) -> bool:
        return isinstance(value, Node) and isinstance(expression(self.origin(value))[0], Truth)

    def is_condition(self, value: Value) -> bool:
        if not isinstance(value, Node):
            return isinstance(value, bool)
        origin = self.origin(value)
        if isinstance(origin, Var):
            return origin.role == "input" and "mask" in self.specs[origin.name].properties
        return self.is_comparison(value)

    def storage(self, value: Node) -> Node:
        """The value whose memory this one may share when the function really runs."""
        inner = self.resolved(value)
        expr, operands = expression(inner)
        if isinstance(inner, Rearrangement) and not isinstance(inner, Stack | Gather):
            return self.storage(inner.value)
        if isinstance(expr, detach) and expr.args[0].is_Symbol:
            return self.storage(operands[0])
        return value

    def tensors(self, value: Value) -> Iterator[Node]:
        for leaf in leaves(value):
            if isinstance(leaf, Run):
                yield from self.tensors(leaf.item)
            elif isinstance(leaf, Node):
                yield leaf

    def check_unshared(self, name: str, value: Value, others: Value) -> None:
        """Refuse to change `value` in place if the change would show in an input or in `others`."""
        if not isinstance(value, Node):
            return
        storage = self.storage(value)
        advice = f"write {name} = {name} + ... instead"
        if isinstance(storage, Var) and storage.role == "input":
            raise ModelError(f"this changes the input {storage.name} in place; {advice}")
        if any(self.storage(each) == storage for each in self.tensors(others)):
            raise ModelError(
                f"this changes {name} in place, and another name or a list holds it too; {advice}"
            )
