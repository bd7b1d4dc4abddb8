"""Named equations, and programs made of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from showgrad.derive.errors import Source
from showgrad.derive.nodes import Node, Var, reachable, variables


@dataclass(frozen=True)
class Equation:
    """`target = value`. Both sides have the same shape and steps."""

    target: Var
    value: Node
    source: Source | None = None


@dataclass(frozen=True)
class Program:
    """Equations in an order in which they can be computed: only a `Shift` reads a later one."""

    inputs: tuple[Var, ...]
    equations: tuple[Equation, ...]
    outputs: tuple[Var, ...]

    @cached_property
    def definitions(self) -> dict[Var, Node]:
        return {each.target: each.value for each in self.equations}

    @cached_property
    def reads(self) -> dict[Var, list[Var]]:
        return {each.target: variables(each.value) for each in self.equations}

    def needed_by(self, targets: Iterable[Var]) -> set[Var]:
        return reachable(targets, lambda var: self.reads.get(var, ()))

    def influenced_by(self, sources: Iterable[Var]) -> set[Var]:
        readers: dict[Var, list[Var]] = {}
        for target, read in self.reads.items():
            for var in read:
                readers.setdefault(var, []).append(target)
        return reachable(sources, lambda var: readers.get(var, ()))

    def pruned(self) -> "Program":
        """Without the equations that no output needs."""
        needed = self.needed_by(self.outputs)
        return replace(self, equations=tuple(each for each in self.equations if each.target in needed))

    def rewritten(self, change: Callable[[Node], Node]) -> "Program":
        """With `change` applied to each right side."""
        return replace(
            self, equations=tuple(replace(each, value=change(each.value)) for each in self.equations)
        )
