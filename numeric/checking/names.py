"""What each name in a claim stands for."""

from dataclasses import dataclass, replace

import sympy

from showgrad.derive.errors import InputError
from showgrad.derive.nodes import Node, Pointwise, Shift, Var, walk
from showgrad.derive.scalars import Constant
from showgrad.derive.sizes import LEADING, Expr
from showgrad.derive.sweep import gradient_of
from showgrad.numeric.checking.truth import Truth


class Refused(InputError):
    """A claim that proves nothing, could mean two things, or is not in the language."""


class NotJudged(Exception):
    """A claim that can be called neither right nor wrong, and why."""


@dataclass(frozen=True)
class Meaning:
    """The variables of one name: those that it may mean bare, and those that it may mean with a step."""

    bare: tuple[Var, ...] = ()
    stepped: tuple[Var, ...] = ()

    def gradient(self) -> "Meaning":
        return Meaning(*(tuple(gradient_of(each) for each in group) for group in (self.bare, self.stepped)))


class Names:
    """The names of a model's values, gradients, sizes and constants.

    A value that the model's name does not single out has another: `h_v2` for the second `h` (an input is
    `h_v0`), and `a_h` for the pre-activation that feeds `h`.
    """

    def __init__(self, truth: Truth) -> None:
        self.truth = truth
        everything = list(walk(*truth.values, *truth.forward.definitions.values()))
        self.edges: dict[tuple[Var, int], Node] = {}
        """What a state is just before its first step (1) or just after its last (-1)."""
        for node in everything:
            if isinstance(node, Shift) and isinstance(node.value, Var):
                self.edges.setdefault((node.value, node.lag), start := node.operands[1])
                if isinstance(start, Var):
                    self.edges.setdefault((gradient_of(node.value), node.lag), gradient_of(start))
        self.own: dict[str, Meaning] = {}
        self.spellings: dict[Var, str] = {}
        self._name_values()
        self.numbers = self._numbers(everything)
        self.given: dict[str, Meaning] = {}
        """Names that the language adds. The model's own come first."""
        self._name_the_rest()

    def meaning_of(self, var: Var) -> Meaning:
        if var.steps is None:
            return Meaning((var,), (var,) if self.truth.time_of(var) is not None else ())
        start = self.edges.get((var, 1)) or self.edges.get((var, -1))
        return Meaning((start,) if isinstance(start, Var) else (), (var,))

    def _name_values(self) -> None:
        written = self.truth.model.program
        groups: dict[str, list[Var]] = {}
        for var in (*written.inputs, *written.definitions):
            groups.setdefault(var.name, []).append(var)
        for name, members in groups.items():
            plain = tuple(each for each in members if each.steps is None)
            timed = tuple(each for each in members if each.steps is not None)
            starts = {start for each in timed for start in self.meaning_of(each).bare}
            sequences = tuple(each for each in plain if self.meaning_of(each).stepped and each not in starts)
            self.own[name] = meaning = Meaning(plain or tuple(starts), timed + sequences)
            for number, var in enumerate(members, members[0].role != "input"):
                rivals = meaning.bare if var.steps is None else meaning.stepped
                unique = len(rivals) == 1 and (var not in sequences or len(meaning.stepped) == 1)
                self.spellings[var] = name if unique else f"{name}_v{number}"

    def _numbers(self, nodes: list[Node]) -> dict[str, Expr]:
        model = self.truth.model
        extents = [size for spec in model.specs.values() for size in (*spec.shape, spec.classes or LEADING)]
        symbols = sympy.Tuple(*extents).free_symbols
        found = {each.name: each for each in symbols if each.name in model.signature.size_names}
        if LEADING.name in found and "N" not in self.own:
            found.setdefault("N", LEADING)
        if len(self.truth.lengths) == 1:
            found.setdefault("T", *self.truth.lengths)
        for name, value in model.constants.items():
            if type(value) in (int, float) and abs(value) < float("inf"):
                found[name] = sympy.Rational(repr(value))
        for node in nodes:
            if isinstance(node, Pointwise):
                found |= {each.name: each for each in node.expr.atoms(Constant)}
        return found

    def _name_the_rest(self) -> None:
        for var in self.truth.values:
            if var not in self.spellings:
                fed = self.spellings.get(
                    replace(var, role="value"), var.name + f"_v{var.version}" * bool(var.version)
                )
                options = (f"{stem}{fed}" for stem in ("", "a_", "pre_", "pre__")[var.role != "value" :])
                self.spellings[var] = next(each for each in options if each not in self.own)
        for var, name in self.spellings.items():
            self.given[name] = self.meaning_of(var)
        for (state, lag), start in self.edges.items():
            if lag == 1 and isinstance(start, Var) and state.of is None:
                self.given |= dict.fromkeys((f"{state.name}0", f"{state.name}_0"), Meaning((start,)))
        outputs = self.truth.forward.outputs
        self.seeds: dict[str, Var] = {}
        for number, (output, seed) in enumerate(zip(outputs, self.truth.seeds, strict=True), 1):
            name = f"out{number if len(outputs) > 1 else ''}"
            self.given[name], self.seeds[f"d{name}"] = self.meaning_of(output), seed
        if self.truth.scalar:
            self.given |= dict.fromkeys(("L", "loss"), Meaning(outputs))

    def _value(self, name: str) -> Meaning | None:
        return self.own.get(name) or (None if name in self.numbers else self.given.get(name))

    def lookup(self, name: str) -> Meaning | None:
        """A value, or with `d` in front its gradient."""
        value, of = self._value(name), self._value(name[1:]) if name.startswith("d") else None
        if of and any(each.classes is not None for each in (*of.bare, *of.stepped)):
            of = None
        if of and (name in self.own or name in self.numbers):
            raise Refused(
                f"{name} is one of the model's own names, and also the gradient of {name[1:]}; "
                "rename one of them in the model"
            )
        if seed := self.seeds.get(name):
            if name[1:] in self.own and self.own[name[1:]].bare != (seed.of,):
                raise Refused(
                    f"{name} is the incoming gradient, and also the gradient of the model's own {name[1:]}; "
                    f"rename {name[1:]} in the model"
                )
            return self.meaning_of(seed)
        return value or (of and of.gradient())

    def chosen(self, name: str, among: tuple[Var, ...]) -> Var:
        """The one variable that a name means."""
        if len(among) > 1:
            raise Refused(
                f"the model assigns {among[0].name} more than once, so {name} could be any of them; "
                f"write {' or '.join(map(self.spelled, among))}"
            )
        return among[0]

    def spelled(self, var: Var) -> str:
        """The name that a claim gives a variable."""
        seed = next((name for name, each in self.seeds.items() if each == var), None)
        return seed or (f"d{self.spellings[var.of]}" if var.of else self.spellings[var])

    def known(self) -> list[str]:
        values = [*self.own, *self.given]
        return [*values, *(f"d{each}" for each in values), *self.numbers]

    def variables(self) -> list[Var]:
        """Every gradient and value."""
        real = [each for each in self.truth.values if each.classes is None]
        return [*map(gradient_of, real), *self.truth.seeds, *real]
