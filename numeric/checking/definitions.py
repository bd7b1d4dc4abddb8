"""Names that the claims define for themselves, as in `delta[t] = dh[t] * (1 - h[t]**2)`."""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from showgrad.derive import sizes
from showgrad.derive.nodes import Var
from showgrad.derive.reading.values import is_number
from showgrad.derive.sizes import Expr, Shape, Size
from showgrad.numeric.checking.lines import Claim
from showgrad.numeric.checking.names import Meaning, Names, NotJudged, Refused
from showgrad.numeric.checking.reading import Misshapen, Scope, parse
from showgrad.numeric.checking.terms import UNEVALUABLE, Evaluation, Indices, Leaf, Term, index_symbol
from showgrad.numeric.checking.truth import Sample
from showgrad.numeric.eager import Array

_STEP = index_symbol("t").name


@dataclass(eq=False)
class Definition:
    """A name with its lines: one with no subscript, or one for step t and any for particular steps."""

    name: str
    lines: dict[str, Claim] = field(default_factory=dict)
    terms: list[tuple[Expr | None, Term]] = field(default_factory=list)
    shape: Shape | None = None
    length: Size | None = None
    uses: set[str] = field(default_factory=set)

    @property
    def timed(self) -> bool:
        return "" not in self.lines


@dataclass(frozen=True)
class _Use:
    definition: Definition
    step: Expr | None

    def value(self, run: Evaluation, indices: Indices) -> Array:
        step, own = None if self.step is None else int(run.number(self.step, indices)), self.definition
        term = next((term for at, term in own.terms if at is not None and run.number(at, {}) == step), None)
        if term is None and step is not None and not 1 <= step <= run.values.size(own.length):
            return run.zeros(own.shape or ())
        if (term := term or next((term for at, term in own.terms if at is None), None)) is None:
            raise NotJudged(f"no line defines {own.name}[{step}]")
        if run.done.get(key := (own, step), 0) is None:
            raise NotJudged(f"{own.name} is defined in terms of itself")
        run.done[key] = None
        run.done[key] = np.broadcast_to(
            term.value(run, {_STEP: step or 0}), sizes.concrete(own.shape or (), run.values.sizes)
        )
        return run.done[key]


class _Recurs(Exception):
    """A definition was met again before its shape was known."""


def subject(claim: Claim) -> tuple[str, str] | None:
    """The name on the left and its subscript, if the left is no more than that."""
    try:
        tree = parse(claim.left)
    except NotJudged:
        return None
    match tree:
        case ast.Name(id=name):
            return name, ""
        case ast.Subscript(value=ast.Name(id=name), slice=key):
            return name, ast.unparse(key)
    return None


class Definitions:
    """`aliases` are the names that have turned out to be variables of the model."""

    def __init__(
        self, names: Names, claims: Iterable[Claim], sample: Sample, aliases: Mapping[str, Var]
    ) -> None:
        self.names, self.sample, self.aliases = names, sample, aliases
        self.all: dict[str, Definition] = {}
        self.used: set[str] = set()
        self._reading: list[Definition] = []
        self._equals: dict[str, Var | None] = {}
        for claim in claims:
            if (found := subject(claim)) and self._is_new(found[0]):
                lines = self.all.setdefault(found[0], Definition(found[0])).lines
                again = found[1] in lines and lines[found[1]].line != claim.line
                bare_and_stepped = lines and ("" in lines) != (not found[1])
                if again or bare_and_stepped:
                    raise Refused(f"the claims assign {found[0]} twice; give each value a name of its own")
                lines.setdefault(found[1], claim)
        for name in [each for each in self.all if each.startswith("d") and self.meaning(each)]:
            del self.all[name]

    def _is_new(self, name: str) -> bool:
        if name in self.names.numbers and not self.names.lookup(name):
            return False
        timed = name.endswith("_t") and self.names.truth.lengths and self.names.lookup(name[:-2])
        return not (name in self.aliases or timed or self.names.lookup(name))

    def __contains__(self, name: str) -> bool:
        return name in self.all

    def meaning(self, name: str) -> Meaning | None:
        """A name that is an alias, or the gradient of a definition that equals a value of the model."""
        if name in self.aliases:
            return self.names.meaning_of(self.aliases[name])
        if name.startswith("d") and (name[1:] in self.all or name[1:] in self.aliases):
            var = self.aliases.get(name[1:]) or self.equals(name[1:])
            return self.names.meaning_of(var).gradient() if var and var.of is None else None
        return None

    def read(self, name: str, step: Expr | None) -> tuple[Leaf, Shape, Size | None] | None:
        definition = self.all[name]
        if definition.timed != (step is not None):
            if definition.timed:
                raise NotJudged(f"{name} changes from step to step; write {name}[t]")
            return None
        try:
            shape = self.shape_of(definition)
        except (NotJudged, Misshapen):
            raise NotJudged(f"it uses {name}, whose definition cannot be read") from None
        for each in (self.used, *(outer.uses for outer in self._reading)):
            each |= {name, *definition.uses}
        return _Use(definition, step), shape, definition.length

    def shape_of(self, definition: Definition) -> Shape:
        """Read a definition. One that recurs is tried with each shape that the model's own steps have."""
        if definition.shape is not None:
            return definition.shape
        if definition in self._reading:
            raise _Recurs(definition)
        try:
            return self._read(definition, None)
        except _Recurs as error:
            if error.args[0] is not definition:
                raise
        failure: Exception = NotJudged(f"{definition.name} is defined in terms of itself")
        for guess in dict.fromkeys(each.shape for each in self.names.truth.values if each.steps is not None):
            settled = [each for each in self.all.values() if each.shape is not None]
            try:
                return self._read(definition, guess)
            except (NotJudged, Misshapen) as error:
                failure = error
                for each in self.all.values():
                    each.shape = each.shape if each in settled else None
        raise failure

    def _read(self, definition: Definition, guess: Shape | None) -> Shape:
        definition.shape, definition.terms = guess, []
        lengths = sorted(self.names.truth.lengths, key=str)
        if definition.timed and not lengths:
            raise NotJudged(f"{definition.name} is not a name of the model, which has no loop")
        definition.length = lengths[0] if definition.timed else None
        self._reading.append(definition)
        try:
            for key, claim in definition.lines.items():
                scope = Scope(self.names, self, {_STEP: []} if key == "t" else {})
                step = None if key in ("", "t") else scope.value(parse(key))
                if step is not None and not is_number(step):
                    raise NotJudged(f"{key} is not a step")
                term = scope.term(parse(claim.right))
                definition.terms.append((None if step is None else sizes.size(step), term))
                definition.length = scope.range(_STEP)[1] if scope.ranges.get(_STEP) else definition.length
        finally:
            self._reading.pop()
        shapes = {term.node.shape for _, term in definition.terms} | ({guess} if guess is not None else set())
        if len(shapes - {()}) > 1:
            raise Misshapen(f"the shape of {definition.name} changes from step to step")
        definition.shape = max(shapes, key=len)
        return definition.shape

    def like(self, name: str) -> list[Var]:
        """The model's variables that have a definition's shape and steps."""
        definition = self.all[name]
        shape = self.shape_of(definition)
        return [
            each for each in self.names.variables() if (each.shape, each.steps) == (shape, definition.length)
        ]

    def equals(self, name: str) -> Var | None:
        """The variable of the model that has a definition's values, if there is one."""
        if name not in self._equals:
            self._equals[name] = None
            definition, true = self.all[name], self.sample.true
            run = Evaluation(self.names, true, true.arithmetic)
            try:
                candidates = self.like(name)
                steps = range(1, true.size(definition.length) + 1) if definition.timed else [None]
                values = np.stack([_Use(definition, t and sizes.size(t)).value(run, {}) for t in steps])
            except (NotJudged, Misshapen, _Recurs, *UNEVALUABLE):
                return None
            same = (each for each in candidates if np.allclose(values, true[each], rtol=1e-9, atol=0))
            self._equals[name] = next(same, None)
        return self._equals[name]
