"""A loop of symbolic length, read once and turned into a recurrence."""

import ast
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import sympy

from showgrad.derive import build, indexing, sizes
from showgrad.derive.errors import ModelError, ShapeError, Source
from showgrad.derive.nodes import Node, Pointwise, Var, walk
from showgrad.derive.reading import subscripts
from showgrad.derive.reading.scope import Frame, Ledger
from showgrad.derive.reading.values import (
    Items,
    Run,
    Unreadable,
    Value,
    describe,
    is_number,
    leaves,
    mapped,
    position,
    require,
    tensor,
)
from showgrad.derive.sizes import Shape


@dataclass
class Carry:
    """A state. While the body is read, `previous` stands for its value from the step before."""

    name: str
    initial: Value
    previous: Var
    next: Value = None
    changed_in_place: bool = False


@dataclass(frozen=True)
class Filling(Unreadable):
    """An array that the loop fills, one row at each step."""

    array: Node
    result: Node | None = None


class Loop:
    """Reads a loop's body with its states replaced by stand-ins, then ties each to its next value.

    Which lists grow, and which states broadcast to a larger shape, shows only on reading the body. It is then
    read again with that known.
    """

    def __init__(
        self, ledger: Ledger, frames: list[Frame], run: Run, body: list[ast.AST], source: Source
    ) -> None:
        self.ledger, self.frames, self.frame, self.run, self.source = ledger, frames, frames[-1], run, source
        trees = [each for statement in body for each in ast.walk(statement)]
        stores = [each for each in trees if isinstance(getattr(each, "ctx", None), ast.Store)]
        self.assigned = self._existing([each for each in stores if isinstance(each, ast.Name)])
        self.updated = self._existing([each.value for each in stores if isinstance(each, ast.Subscript)])
        grown = self._existing(
            [each.value for each in trees if isinstance(each, ast.Attribute) and each.attr == "append"]
        )
        extended = self._existing([each.target for each in trees if isinstance(each, ast.AugAssign)])
        self.before = dict(self.frame.names)
        self.lists: dict[int, tuple[Items, list[Value]]] = {}
        for name in grown + extended:
            if isinstance(items := self.before[name], Items):
                self.lists[id(items)] = items, list(items)
                self.assigned = [each for each in self.assigned if each != name or name in grown]
        self.states = {
            name: list(self.before[name]) for name in self.updated if isinstance(self.before[name], Items)
        }
        self.shapes: dict[int, Shape] = {}
        self.carries: list[Carry] = []
        self.first = len(ledger.equations)
        self.prepended: dict[int, list[Value]] = {}
        self.ends: dict[int, list[Value]] = {}
        self.surprised = False

    def _existing(self, trees: Iterable[ast.AST]) -> list[str]:
        names = dict.fromkeys(each.id for each in trees if isinstance(each, ast.Name))
        return [name for name in names if name in self.frame.names]

    def append(self, items: Items, value: Value) -> None:
        require(id(items) not in self.prepended, "a loop can add to each list once per step")
        self._watch(items)
        items.append(value)

    def _watch(self, items: Items) -> None:
        if items.loop is not self and id(items) not in self.lists:
            self.lists[id(items)], self.surprised = (items, list(items)), True

    def prepend(self, items: Items, value: Value) -> None:
        """`items.insert(0, value)`. Such a list cannot be read until the loop is over."""
        if id(items) not in self.prepended:
            self.surprised = True
        self._watch(items)
        self.prepended.setdefault(id(items), []).append(value)

    def fill(self, name: str, key: Value, value: Value) -> None:
        """`name[t] = value`, or `name[:, t] = value`."""
        filling, keys = self.frame.names[name], list(key) if isinstance(key, tuple) else [key]
        array, step = filling.array, position(self.run.length)
        axis = next((axis for axis, each in enumerate(keys) if each != subscripts.EVERYTHING), 0)
        require(
            keys[axis] == step
            and all(each in (subscripts.EVERYTHING, ...) for each in keys[axis + 1 :])
            and array.shape[axis : axis + 1] == (self.run.length,),
            f"an array can only be filled whole, one row at each step, as in {name}[t] = ...",
        )
        shape, row = indexing.resized(array.shape, axis), tensor(value)
        if sizes.broadcast(shape, row.shape) != shape:
            raise ShapeError(
                f"a row of {name} is {sizes.shape_text(shape)}, and the value is {describe(row)}"
            )
        rows = indexing.stack(build.spread(row, shape, self.run.length))
        self.frame.names[name] = replace(filling, result=indexing.move_axis(rows, 0, axis))

    def restore(self) -> None:
        """Undo a reading of the body."""
        self.frame.names = dict(self.before)
        for items, content in self.lists.values():
            items[:] = content
        for name, content in self.states.items():
            self.before[name][:], self.before[name].loop = content, None
        while len(self.ledger.equations) > self.first:
            self.ledger.equations.popitem()

    def read(self, body: Callable[[], None]) -> None:
        for _ in range(8):
            starts = self._enter()
            body()
            if self.surprised or self._broadened(starts):
                self.restore()
            else:
                return self._leave()
        raise ShapeError("the loop's states keep changing shape")

    def _stand_in(self, name: str, value: Value) -> Value:
        if isinstance(value, bool) or not (isinstance(value, Node) or is_number(value)):
            return Unreadable(f"{name} is {describe(value)} before the loop, and only tensors can be carried")
        shape = self.shapes.get(len(self.carries), tensor(value).shape)
        previous = self.ledger.variable(name, build.full(shape, steps=self.run.length))
        self.carries.append(Carry(name, value, previous))
        return previous

    def _stand_ins(self, name: str, value: Value) -> Value:
        result = mapped(lambda leaf: self._stand_in(name, leaf), value)
        return next((each for each in leaves(result) if isinstance(each, Unreadable)), result)

    def _enter(self) -> dict[str, Value]:
        self.carries, self.surprised = [], False
        names = self.frame.names
        for name in self.updated:
            if name in self.states:
                names[name][:] = [self._stand_ins(name, each) for each in names[name]]
                names[name].loop = self
            elif isinstance(names[name], Node):
                self.ledger.check_unshared(name, names[name], others(self.frames, name))
                names[name] = Filling(f"{name} cannot be read while the loop fills it", names[name])
        for name in self.assigned:
            if name not in self.states and not isinstance(names[name], Unreadable):
                names[name] = self._stand_ins(name, names[name])
                if isinstance(names[name], Items) and not names[name]:
                    names[name] = Unreadable(f"{name} is rebuilt in the loop; add to it with {name}.append")
        for items, content in self.lists.values():
            known = content[-1:] if content and not isinstance(content[-1], Run) else []
            if id(items) in self.prepended:
                known, self.prepended[id(items)] = [], []
            earlier = Run(subscripts.length_of(Items(content)) - len(known) + self.run.ordinal, False, None)
            items[:] = self.ends[id(items)] = [earlier, *(self._stand_ins("state", each) for each in known)]
        starts = {name: names[name] for name in (*self.assigned, *self.states)}
        return {name: Items(value) if isinstance(value, Items) else value for name, value in starts.items()}

    def _pair(self, start: Value, end: Value, used: set[Node]) -> None:
        """Give each carry in `start` the matching part of `end` as its next value."""
        if not used.intersection(self.ledger.tensors(start)):
            return
        if isinstance(start, Var):
            carry = next(each for each in self.carries if each.previous == start)
            require(
                isinstance(end, Node) or is_number(end), f"{carry.name} is a tensor, then {describe(end)}"
            )
            carry.next = end
            return
        require(
            isinstance(end, tuple | Items)
            and len(end) == len(start)
            and not any(isinstance(e, Run) for e in end),
            "a carried list or tuple must keep its length from step to step",
        )
        for part, following in zip(start, end, strict=True):
            self._pair(part, following, used)

    def _added(self, items: Items) -> list[Value]:
        added = items[len(self.ends[id(items)]) :] + self.prepended.get(id(items), [])
        require(len(added) <= 1, "a loop can add to each list once per step")
        return added

    def _roots(self) -> list[Node]:
        """Everything that the body computed and that may still be read."""
        kept: list[Value] = [self.frame.names, *(self._added(items) for items, _ in self.lists.values())]
        kept += [each.result for each in self.frame.names.values() if isinstance(each, Filling)]
        equations = list(self.ledger.equations.values())[self.first :]
        return [each.value for each in equations] + list(self.ledger.tensors(kept))

    def _broadened(self, starts: dict[str, Value]) -> bool:
        """Find each state's next value. Say whether one of them is larger than the state was taken to be."""
        nodes = list(walk(*self._roots()))
        used = set(nodes)
        for name, start in starts.items():
            self._pair(start, self.frame.names[name], used)
        for items, _ in self.lists.values():
            self._pair(self.ends[id(items)][-1], items[-1], used)
        grew = False
        for index, carry in enumerate(self.carries):
            old = carry.previous.shape
            if carry.next is None or (new := tensor(carry.next).shape) == old:
                continue
            message = (
                f"{carry.name} is {sizes.shape_text(old)} before a step and {sizes.shape_text(new)} after "
                "it; a state must keep its shape"
            )
            fits = len(old) <= len(new) and all(
                a in (1, b) for a, b in zip(old[::-1], new[::-1], strict=False)
            )
            if not fits or not self._only_broadcast(carry.previous, new, nodes):
                raise ShapeError(message)
            self.shapes[index], grew = new, True
        return grew

    def _only_broadcast(self, previous: Var, shape: Shape, nodes: list[Node]) -> bool:
        """Whether the first step gives the same results if the state is broadcast to `shape` beforehand."""
        narrow: set[Node] = {previous}
        for value in nodes:
            inner = self.ledger.resolved(value)
            if inner in narrow or narrow.intersection(inner.operands):
                if inner != previous and not isinstance(inner, Pointwise):
                    return False
                if sizes.broadcast(value.shape, shape) != value.shape:
                    narrow.add(value)
        added = [self._added(items) for items, _ in self.lists.values()]
        return not narrow.intersection(self.ledger.tensors(added))

    def _leave(self) -> None:
        ledger, length = self.ledger, self.run.length
        carries = [each for each in self.carries if each.next is not None]
        for carry in carries:
            if carry.changed_in_place:
                outer = [each.names for each in self.frames[:-1]], {**self.before, carry.name: None}
                ledger.check_unshared(carry.name, carry.initial, (outer, [c for _, c in self.lists.values()]))
                ledger.check_unshared(carry.name, carry.next, others(self.frames, carry.name))
        sums = {
            carry.name: total
            for carry in list(carries)
            if (total := self._as_sum(carry, carries)) is not None
        }
        shifts: dict[Node, Node] = {}
        for carry in carries:
            following = carry.next
            if not (
                following in ledger.equations and following.steps is not None and following.classes is None
            ):
                repeated = build.spread(tensor(following), carry.previous.shape, length)
                following = ledger.define(carry.name, repeated, self.source)
            shifts[carry.previous] = indexing.shift(
                following, tensor(carry.initial), -1 if self.run.backwards else 1
            )
        tied = build.replacer(shifts)
        for target, equation in list(ledger.equations.items())[self.first :]:
            ledger.equations[target] = replace(equation, value=tied(equation.value))

        def whole(value: Value) -> Run:
            return replace(self.run, item=mapped(lambda v: tied(v) if isinstance(v, Node) else v, value))

        for items, content in self.lists.values():
            runs = [whole(each) for each in self._added(items)]
            items[:] = (
                [*map(Run.reversed, runs), *content] if id(items) in self.prepended else [*content, *runs]
            )
        for name, value in self.frame.names.items():
            if name in sums:
                value = ledger.define(name, tied(sums[name][0]), sums[name][1])
            elif isinstance(value, Filling):
                value = (
                    value.array
                    if value.result is None
                    else ledger.define(name, tied(value.result), self.source)
                )
            elif isinstance(value, Unreadable):
                value = self.before.get(name, value)
            elif name in self.states:
                value[:], value.loop = subscripts.element(whole(tuple(value)), length - 1), None
            elif isinstance(value, dict) and value is not self.before.get(name):
                value = {key: subscripts.element(whole(each), length - 1) for key, each in value.items()}
            elif value is not self.before.get(name):
                value = subscripts.element(whole(value), length - 1)
            self.frame.names[name] = value

    def _as_sum(self, carry: Carry, carries: list[Carry]) -> tuple[Node, Source | None] | None:
        """A state that is only ever added to is a sum over steps. Take it out of the recurrence."""
        if self.frame.names.get(carry.name) is not carry.next:
            return None
        readers = Counter(each for root in self._roots() for each in walk(root) if isinstance(each, Var))
        chain, terms, link = [], [], carry.next
        while link != carry.previous:
            if link not in self.ledger.equations or readers[link] != 1:
                return None
            chain.append(self.ledger.equations[link])
            expr, operands = build.expression(chain[-1].value)
            links = [each for each in operands if isinstance(each, Var) and each.name == carry.name]
            if len(links) != 1 or links[0].symbol not in sympy.Add.make_args(expr):
                return None
            link = links[0]
            terms.append(build.pointwise(expr - link.symbol, operands, carry.previous.shape, self.run.length))
            if link in walk(terms[-1]) or link.steps is None:
                return None
        if readers[carry.previous] != 1 or not chain:
            return None
        for equation in chain:
            del self.ledger.equations[equation.target]
        carries.remove(carry)
        initial = tensor(carry.initial)
        start = 0 if build.is_zero(self.ledger.resolved(initial)) else initial
        return build.add(start, indexing.total(build.add(*reversed(terms)))), chain[0].source


def others(frames: list[Frame], name: str) -> Value:
    """Everything that is held by a name other than this one."""
    if name not in frames[-1].names:
        raise ModelError(f"{name} belongs to an outer function, and cannot be changed here")
    return [each.names for each in frames[:-1]], {**frames[-1].names, name: None}
