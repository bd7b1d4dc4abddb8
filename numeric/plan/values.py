"""The values of a plan: a graph without names in between, whose only cycles pass through a `Shift`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from showgrad.derive import nodes
from showgrad.derive.nodes import Node, Pointwise, Var
from showgrad.derive.sizes import Expr, Shape, Size

T = TypeVar("T")

VIEWS = (
    nodes.Transpose,
    nodes.Reshape,
    nodes.Flip,
    nodes.Slice,
    nodes.Window,
    nodes.At,
    nodes.Stack,
    nodes.Edge,
)
"""Nodes that compute nothing: they are another way to address their operand."""


@dataclass(eq=False, repr=False)
class Value:
    """One operation. `node` says which, and its own operands are ignored in favour of `operands`.

    A `Var` is an input. In a `Pointwise`, `terms` holds the subexpression that each operand stands for.
    There is no `Total`: a product, sum or scatter that has no steps, while an operand has, adds over them.
    `targets` are the left sides of the equations that the value computes.
    """

    node: Any
    operands: list["Value"] = field(default_factory=list)
    terms: list[Expr] = field(default_factory=list)
    name: str = ""
    targets: tuple[Var, ...] = ()
    backward: bool = False

    @property
    def shape(self) -> Shape:
        return self.node.shape  # type: ignore[no-any-return]

    @property
    def steps(self) -> Size | None:
        return self.node.steps

    @property
    def is_view(self) -> bool:
        return isinstance(self.node, VIEWS)

    @property
    def is_index(self) -> bool:
        """Whether the elements are integers."""
        if isinstance(self.node, nodes.Rearrangement):
            return self.operands[0].is_index
        if isinstance(self.node, nodes.Reduce):
            return self.node.op in ("argmax", "argmin")
        return self.node.classes is not None

    @property
    def base(self) -> "Value":
        """The value that holds this one's elements."""
        return self.operands[0].base if self.is_view else self

    @property
    def span(self) -> Size | None:
        """The number of steps that the operation runs over, whether it keeps them or adds over them."""
        if self.steps is not None or self.is_view:
            return self.steps
        return next((each.steps for each in self.operands if each.steps is not None), None)

    def is_a(self, *kinds: type[Node]) -> bool:
        return isinstance(self.node, kinds)

    def clone(self, **changes: Any) -> "Value":
        return replace(self, **{"operands": list(self.operands), "terms": list(self.terms), **changes})

    def __repr__(self) -> str:
        return f"<{type(self.node).__name__} {self.name} {self.steps} {self.shape}>"


@dataclass(eq=False)
class Loop:
    """A recurrence: values computed step by step, from the first step if `lag` is 1, else from the last."""

    body: list[Value]
    steps: Size
    lag: int

    @property
    def backward(self) -> bool:
        return self.body[0].backward


def members(unit: Value | Loop) -> list[Value]:
    return unit.body if isinstance(unit, Loop) else [unit]


def elementwise(expr: Expr, bound: dict[Expr, Value], shape: Shape, steps: Size | None) -> Value:
    """`expr`, in which each key of `bound` stands for a value."""
    return Value(Pointwise(shape, steps, (), expr), list(bound.values()), list(bound))


def postorder(roots: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything reachable from the roots, each after its neighbours unless a cycle prevents it."""
    order: list[T] = []
    seen: set[T] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        current, ready = pending.pop()
        if ready:
            order.append(current)
        elif current not in seen:
            seen.add(current)
            pending.append((current, True))
            pending.extend((each, False) for each in reversed(list(neighbours(current))))
    return order


def ancestors(roots: Iterable[Value]) -> list[Value]:
    return postorder(roots, lambda value: value.operands)


def readers_of(values: Iterable[Value]) -> dict[Value, list[Value]]:
    """For each value, those that read it, once for each time that they do."""
    values = list(values)
    readers: dict[Value, list[Value]] = {value: [] for value in values}
    for value in values:
        for operand in value.operands:
            readers.setdefault(operand, []).append(value)
    return readers
