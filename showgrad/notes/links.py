"""The verdict on each `=` of an equation, from all the ways in which it can be read."""

import ast
import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import sympy

from showgrad.derive.nodes import Var
from showgrad.derive.sizes import Expr
from showgrad.notes import functions, readings, syntax
from showgrad.notes.equations import Equation, label
from showgrad.notes.judge import Judge
from showgrad.notes.pieces import Piece, solid
from showgrad.notes.readings import Layout, Reading
from showgrad.notes.references import Definition
from showgrad.notes.symbols import Key, Scripts, Symbols, key_of
from showgrad.notes.tokens import Token, Tokens, flat
from showgrad.notes.translation import Translator
from showgrad.numeric.checking.judge import Ruling
from showgrad.numeric.checking.lines import Claim
from showgrad.numeric.checking.names import NotJudged, Refused
from showgrad.numeric.checking.result import DEFINES
from showgrad.numeric.checking.writing import unparse

_ZERO = (Token("number", "0"),)


@dataclass(frozen=True)
class Link:
    """The verdict on one `=` of a chain. `ruling` is None if there is no claim to rule on."""

    line: int
    reason: str
    ruling: Ruling | None = None
    reading: Reading | None = None

    @property
    def status(self) -> str:
        if self.ruling is None:
            return "not judged"
        return "wrong" if self.reading and self.reading.flaws else self.ruling.status


def _tidied(text: str) -> str:
    try:
        return unparse(ast.parse(text, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, ValueError):
        raise NotJudged("it is too long or too deeply nested") from None


def _holds_sign(tokens: Tokens, sign: str) -> bool:
    return any(each.text == sign or any(_holds_sign(part, sign) for part in each.parts) for each in tokens)


class Reader:
    """Goes through a document's equations in order, in one layout, learning the symbols that they define."""

    def __init__(self, judge: Judge, symbols: Symbols, layout: Layout) -> None:
        self.judge, self.symbols, self.layout = judge, symbols, layout
        self.defined: dict[Key, Definition] = {}
        self.settings: dict[Var, Expr] = {}
        """The values that this passage has last set, by equations such as z_t = 0."""
        self._setting, self._passage = False, 0

    def _translator(self, reading: Reading, equation: Equation) -> Translator:
        strict = any(_holds_sign(side, "⊙") for side in equation.sides)
        return Translator(self.judge, self.symbols, self.defined, reading, strict)

    def _claim(self, reading: Reading, equation: Equation, first: Tokens, second: Tokens) -> Claim:
        reader = self._translator(reading, equation)
        reader.vanishing = flat(second) == "0"
        tree = functions.bind_arguments(reader, syntax.parse(first), second)
        with reader.setting(opening=True):
            left = reader.sum(tree)
        other = syntax.parse(second)
        if left.linear and (not left.text or _holds_sign(second, "diag") or flat(second) == "I"):
            probe = Piece(f"arbitrary('G', ones(({', '.join(map(str, left.shape))},)))", left.shape)
            if not left.text:
                probe = replace(probe, text=f"arbitrary('G', {_operand(left.linear(probe).text)})")
            left, right, reading.rough = left.linear(probe), reader.applied(other, probe), True
        else:
            left = solid(left)
            right = solid(reader.sum(other), left.shape)
        if left.text.endswith(".T") and self.judge.is_value(left.text[:-2], reader.indices.values()):
            left, right = replace(left, text=left.text[:-2]), replace(right, text=f"{right.text}.T")
        if (
            self.layout.everything
            and right.shape[1:] == left.shape != right.shape
            and left.text.startswith("d")
        ):
            reading.remark("it is summed over the batch")
            right = Piece(f"sum({right.text}, axis=0)")
        conditions = tuple(map(_tidied, _conditions(reader, equation.conditions)))
        return Claim(_tidied(left.text), _tidied(right.text), conditions, loose=True)

    def _readings(self, equation: Equation, first: Tokens, second: Tokens) -> list[tuple[Reading, Claim]]:
        def read(reading: Reading) -> Claim:
            try:
                return self._claim(reading, equation, first, second)
            except Refused as error:
                raise NotJudged(str(error)) from None
            except RecursionError:
                raise NotJudged("it is nested too deeply") from None

        found = list(readings.every(self.layout, read))
        claims = [(reading, claim) for reading, claim in found if isinstance(claim, Claim)]
        if not claims:
            raise NotJudged(str(found[0][1]))
        return claims

    def _rule(self, claim: Claim) -> Ruling:
        try:
            return self.judge.rule(claim)
        except Refused as error:
            return Ruling(claim, "not judged", readable(str(error)))

    def _best(self, group: Sequence[tuple[Reading, Claim]]) -> tuple[Reading, Ruling]:
        """Among conventions: one in which the claim holds, or else the first in which its shapes fit."""
        holding = [*itertools.islice((each for each in group if self.judge.holds(each[1])), 1)]
        rulings = ((reading, self._rule(claim)) for reading, claim in holding or group)
        first = next(rulings)
        return first if first[1].statement else next((each for each in rulings if each[1].statement), first)

    def _link(self, equation: Equation, first: Tokens, place: int) -> Link:
        line = equation.lines[place]
        groups: dict[tuple[object, object], list[tuple[Reading, Claim]]] = {}
        for reading, claim in self._readings(equation, first, equation.sides[place]):
            groups.setdefault((reading.picks("usual"), reading.picks("doubt")), []).append((reading, claim))
        found = [self._best(group) for (unusual, _), group in groups.items() if not unusual]
        if not found or any(ruling.status != "right" for _, ruling in found):
            others = [self._best(group) for (unusual, _), group in groups.items() if unusual]
            found += [each for each in others if each[1].status == "right" or not found]
        fitting = [each for each in found if each[1].statement] or found[:1]
        reading, ruling = fitting[0]
        if len({each.status for _, each in fitting}) > 1:
            ways = "; ".join(f"{each.status} as {each.claim.right}" for _, each in fitting[:3])
            return Link(line, f"it is ambiguous: {ways}")
        self._note_setting(ruling)
        if ruling.status == "wrong":
            if not self._setting and (case := self._special_case(reading, ruling.claim)):
                return Link(line, case, replace(ruling, status="right"), reading)
            if excuse := _excuse(self.judge, equation, reading, ruling):
                return Link(line, excuse)
        if ruling.status == "not judged":
            return Link(line, "; ".join([*map(str, reading.flaws), ruling.reason]))
        return Link(line, "; ".join(reading.remarks), ruling, reading)

    def _note_setting(self, ruling: Ruling) -> None:
        target, number = ruling.statement and ruling.statement.target, ruling.claim.right
        sets = bool(target and target.var in self.judge.truth.forward.definitions and number in ("0", "1"))
        if sets and target:
            self.settings = {**(self.settings if self._setting else {}), target.var: sympy.Integer(number)}
        self._setting = sets

    def _special_case(self, reading: Reading, claim: Claim) -> str:
        """The case that the notes are speaking of, if the claim holds in it."""
        if self.settings and self.judge.holds_if(claim, self.settings, {}):
            given = (f"{self.judge.names.spelled(var)} = {number}" for var, number in self.settings.items())
            return f"it holds where {' and '.join(given)}, as set before it"
        if reading.batch and self.judge.holds_if(claim, {}, reading.batch):
            return "it speaks of one example, and holds for a batch of one"
        return ""

    def links(self, equation: Equation) -> list[Link]:
        """Each later side is compared with the first that can be read, so that one slip marks one side."""
        sides, found = equation.sides, []
        if equation.passage != self._passage:
            self._passage, self.settings = equation.passage, {}
        start = 0
        if defined := self._definition(equation):
            found, start = [Link(equation.lines[0], defined)] if len(sides) == 2 else [], 1
        while start < len(sides) - 1 and (problem := self._problem(equation, sides[start])):
            found, start = [*found, Link(equation.lines[start], problem)], start + 1
        for place in range(start + 1, len(sides)):
            try:
                found.append(self._link(equation, sides[start], place))
            except NotJudged as error:
                found.append(Link(equation.lines[place], str(error)))
        return found

    def lefts(self, found: Iterable[Equation]) -> list[Claim]:
        """What the equations speak of, since a line for one step takes that step from the general line."""
        claims = []
        for equation in found:
            with contextlib.suppress(NotJudged):
                claims.append(self._readings(equation, equation.sides[0], _ZERO)[0][1])
        return [*dict.fromkeys(claims)]

    def _problem(self, equation: Equation, side: Tokens) -> str:
        """Why a side cannot stand on the left, if it cannot."""
        try:
            self._readings(replace(equation, conditions=[]), side, _ZERO)
        except NotJudged as error:
            return "" if "no argument" in str(error) else str(error)
        return ""

    def _definition(self, equation: Equation) -> str:
        """Learn a symbol that the model lacks from an equation that has it alone on the left."""
        with contextlib.suppress(NotJudged, Refused, RecursionError):
            factors = syntax.parse(equation.sides[0]).factors
            if len(factors) == 1 and factors[0].head.kind == "name":
                return self._learn(equation, factors[0])
        return ""

    def _learn(self, equation: Equation, symbol: syntax.Factor) -> str:
        scripts, reader = Scripts.of(symbol.scripts), self._translator(Reading(self.layout), equation)
        timed = any(flat(each).strip("(") == "t" for each in (*scripts.below, *scripts.above))
        step, own = reader.step(scripts) if timed else (None, scripts)
        key, value = key_of(symbol.head, own), syntax.parse(equation.sides[1])
        with reader.setting(indices={"t": "t"} if step else {}):
            piece = solid(reader.sum(value))
        named = self.judge.is_value(piece.text, ["t"])
        unknown = self._problem(equation, equation.sides[0]) or (key[0] == "delta" and named)
        if key in self.defined or not unknown or not re.search("[A-Za-z]", piece.text):
            return ""
        if self.symbols.value(symbol.head, scripts) or functions.meaning(reader, symbol, False):
            return ""
        equal = None if named else self.judge.equal_to(_tidied(piece.text), piece.shape, bool(step))
        if equal and not piece.turned:
            self.symbols.values[key] = equal
        else:
            self.defined[key] = Definition(value, "t" if step else None)
        return f"{DEFINES} {label(equation.sides[0])}" + (f", which is {equal}" if equal else "")


def _operand(chain: str) -> str:
    """The value that a chain starts from."""
    if not chain.startswith("chain("):
        raise NotJudged("the left side is not a derivative of one of the model's values")
    call = ast.parse(chain.removesuffix(".T"), mode="eval").body
    assert isinstance(call, ast.Call)
    return ast.unparse(call.args[1])


def _conditions(reader: Translator, segments: Sequence[Tokens]) -> Iterator[str]:
    """Conditions on indices. A range is written t = 1, …, T, and comes as three segments."""
    texts = [flat(each) for each in segments]
    for place, segment in enumerate(segments):
        letter = next((each.text for each in segment if each.text in reader.indices), None)
        ranged = any("…" in each for each in texts[place : place + 3])
        if letter is None or not any(each.kind == "RELATION" for each in segment):
            continue
        if not ranged:
            yield reader.condition(syntax.items(segment)[0]).text
        elif letter in reader.steps and "…" not in texts[place] and "…" not in texts[-1]:
            ends = [reader.position(syntax.parse(each)).text for each in (segment[2:], segments[-1])]
            low, high = ends[::-1] if "T" in ends[0] else ends
            if (low, high) != ("1", "T"):
                yield from (f"{reader.indices[letter]} >= {low}", f"{reader.indices[letter]} <= {high}")


def _excuse(judge: Judge, equation: Equation, reading: Reading, ruling: Ruling) -> str:
    """Why an equation that does not hold in general may still be no mistake."""
    constant = not re.search("[A-Za-z]", ruling.claim.right.replace("e-", ""))
    if constant and (not ruling.claim.left.startswith(("d", "chain", "slope")) or ruling.claim.right == "0"):
        return "it does not hold in general, and is read as setting a value"
    if (target := judge.target(ruling.claim)) and target.var in judge.truth.forward.inputs:
        return f"it does not hold in general, and is read as setting the input {ruling.claim.left}"
    if (last := reading.last_step) and judge.holds(replace(ruling.claim, conditions=(f"{last} == T",))):
        return "it holds if τ is the last step; if it is, say so with --name tau=T"
    if equation.hedged:
        return "it does not hold in general, and its condition is not read"
    if reading.rough and not ruling.statement:
        return f"it is not read at the model's shapes: {ruling.reason}"
    return ""


def readable(claim: str) -> str:
    """A claim with its arbitrary numbers under their own letters."""
    return re.sub(r"arbitrary\('(\w+)', (?:ones\(16\)|[^()]*)\)", r"\1", claim)
