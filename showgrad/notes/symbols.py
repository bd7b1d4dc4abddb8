"""Which of the model's names a symbol in the notes stands for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

from sympy import Function

from showgrad.derive.errors import InputError
from showgrad.derive.nodes import Contract, Pointwise, Var, walk
from showgrad.derive.signature import nearest
from showgrad.derive.sweep import gradient_of
from showgrad.notes.tokens import Token, Tokens, flat, split, tokens_of
from showgrad.numeric.checking.names import Names, NotJudged, Refused
from showgrad.numeric.functions import FUNCTIONS
from showgrad.numeric.verification.sampling import fan_ins
from showgrad.reports import symbols as typeset
from showgrad.reports.notation.names import Notation

_AS_SPELLED = (
    "sigmoid tanh relu elu gelu silu softplus exp expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh "
    "arcsin arccos arctan arcsinh arccosh arctanh erf erfc sign abs clamp clip"
)
ENTRYWISE = {
    **{name: name for name in _AS_SPELLED.split()},
    **dict.fromkeys(("sigma", "logistic", "sigm"), "sigmoid"),
    **dict.fromkeys(("leakyrelu", "lrelu", "leaky_relu"), "leaky_relu"),
    "ln": "log",
    "sgn": "sign",
    "swish": "silu",
}
"""Spellings in lower case, and the function of the model language that each means."""
OTHERS = (
    *("softmax", "logsumexp", "max", "min", "tr", "trace", "det", "inv", "diag", "prod", "mean", "var"),
    *("sech", "onehot", "reshape", "conv", "corr", "maxpool", "avgpool", "route", "spread", "sum", "cumsum"),
)
LOSSES = ("L", "ℒ", "J", "Loss", "loss")
Key: TypeAlias = tuple[str, tuple[str, ...], str, str]
"""A stem, its accents, and the text below and above it."""


@dataclass(frozen=True)
class Scripts:
    """What stands below and above a symbol, between commas."""

    below: tuple[Tokens, ...] = ()
    above: tuple[Tokens, ...] = ()

    @classmethod
    def of(cls, scripts: Tokens) -> "Scripts":
        below = [item for each in scripts if each.kind == "SUB" for item in split(each.parts[0], "COMMA")]
        raised = (
            (each,) if each.kind == "PRIME" else each.parts[0] for each in scripts if each.kind != "SUB"
        )
        return cls(tuple(below), tuple(item for each in raised for item in _raised(each)))

    def cuts(self) -> Iterator[tuple["Scripts", "Scripts"]]:
        """Each way to divide them into a part of the name and the rest, the longest name first."""
        ways = [
            (m, n) for m in range(min(len(self.below), 4) + 1) for n in range(min(len(self.above), 4) + 1)
        ]
        for m, n in sorted(ways, key=sum, reverse=True):
            yield Scripts(self.below[:m], self.above[:n]), Scripts(self.below[m:], self.above[n:])


def _raised(tokens: Tokens) -> Iterator[Tokens]:
    """The items of a superscript. A transpose may follow another without a comma, as in h^{(t)T}."""
    for item in split(tokens, "COMMA"):
        ends = (
            len(item) > 1
            and item[-2].kind == "CLOSE"
            and (item[-1].kind == "transpose" or item[-1].text == "T")
        )
        yield from (item[:-1], item[-1:]) if ends else (item,)


def key_of(head: Token, scripts: Scripts) -> Key:
    below, above = ("".join(map(flat, each)) for each in (scripts.below, scripts.above))
    return head.text, tuple(sorted(head.accents)), below, above.replace("[", "(")


def _loose(key: Key) -> Key:
    """Without regard to letter case, to whether a label is below or above, or to brackets round it."""
    return key[0].lower(), key[1], (key[2] + key[3].replace("(", "")).lower(), ""


class Symbols:
    """`given` maps symbols to the model's names, or the other way round; a name may also be a function's."""

    def __init__(self, names: Names, given: Mapping[str, str]) -> None:
        self.names, self.truth = names, names.truth
        self.notation = notation = Notation(self.truth.forward)
        stems = {typeset.parse(name).light.text for name in (*names.own, *names.numbers)}
        longer = {each.lower() for each in (*stems, *names.own, *given, *given.values()) if len(each) > 1}
        self.words = {*ENTRYWISE, *OTHERS, "loss", "undefined", "otherwise", "else", "if", *longer}
        self.words.discard("sigma")
        self.values: dict[Key, str] = {}
        self.numbers: dict[Key, str] = {}
        self.functions: dict[Key, str] = {}
        self.deltas: dict[Key, str] = {}
        for name in names.own:
            self._add(self.values, name, name, typeset.parse(name).math().tex)
        for var in self.truth.values:
            self._add_variable(var)
        for name, number in names.numbers.items():
            printed = [notation.size(number).tex] if number.is_Symbol and number.name == name else []
            self._add(self.numbers, name, name, typeset.parse(name).math().tex, *printed)
        for symbol, name in given.items():
            self._give(symbol, name)
        everything = list(walk(*self.truth.forward.definitions.values()))
        self.has_products = any(isinstance(each, Contract) for each in everything)
        self.weights = set(fan_ins(self.truth.model))
        calls = {
            type(call).__name__
            for each in everything
            if isinstance(each, Pointwise)
            for call in each.expr.atoms(Function)
        }
        self.activations = sorted(calls & {"sigmoid", "tanh", "relu", "gelu", "silu", "softplus"})
        self.indices = self._indices()

    def _indices(self) -> set[str]:
        """The letters that may count steps or entries, and those of the sizes."""
        letters = {*"ijktTN", *(each for each in ("tau", *"lmns") if (each, (), "", "") not in self.values)}
        constants = set()
        for (stem, *_), name in self.numbers.items():
            if name in self.truth.model.constants:
                constants.add(stem)
            elif self.names.numbers[name].is_integer and self.names.numbers[name].free_symbols:
                letters.add(stem)
        return letters - constants

    def key(self, tex: str) -> Key | None:
        with suppress(NotJudged):
            head, *scripts = tokens_of(tex, self.words) or (Token(""),)
            if head.kind == "name" and all(each.kind in ("SUB", "SUP", "PRIME") for each in scripts):
                return key_of(head, Scripts.of(tuple(scripts)))
        return None

    def _add(self, table: dict[Key, str], name: str, word: str | None, *spellings: str) -> None:
        for key in (word and (word, (), "", ""), *map(self.key, spellings)):
            if key:
                table.setdefault(key, name)

    def _add_variable(self, var: Var) -> None:
        """A variable under the symbol that reports give it."""
        name, symbol = self.names.spelled(var), self.notation.symbol(var)
        if key := self.key(symbol.math().tex):
            shared = self.values.get(key)
            meaning = self.names.own.get(shared or "")
            if not meaning or var not in (*meaning.bare, *meaning.stepped) or name != var.name:
                self.values[key] = name
        if var.role == "preactivation":
            self._add(
                self.deltas, self.names.spelled(gradient_of(var)), None, self.notation.gradient(var).tex
            )

    def _knows(self, name: str) -> bool:
        with suppress(Refused):
            return bool(self.names.lookup(name)) or name in self.names.numbers or name in FUNCTIONS
        return False

    def _give(self, symbol: str, name: str) -> None:
        if not self._knows(name) and self._knows(symbol):
            symbol, name = name, symbol
        if not self._knows(name):
            hint = nearest(name, self.names.known()) or nearest(symbol, self.names.known())
            raise InputError(f"the model has neither {name} nor {symbol}{hint}")
        spelled = typeset.parse(symbol).math().tex if symbol.isidentifier() else symbol
        if (key := self.key(spelled)) is None:
            raise InputError(f"{symbol}, given for {name}, is not a single symbol")
        own = self.names.lookup(name)
        (self.values if own else self.numbers if name in self.names.numbers else self.functions)[key] = name

    def value(self, head: Token, scripts: Scripts, skip: Sequence[str] = ()) -> tuple[str, Scripts] | None:
        """The name that a symbol means, and the scripts left over. `skip` holds the indices in use."""
        cuts = list(scripts.cuts())
        cuts.sort(key=lambda cut: any(flat(each) in skip for each in cut[0].below))
        for own, rest in cuts:
            key = key_of(head, own)
            if name := self.values.get(key):
                longer = (
                    self._loosely(key_of(head, cuts[0][0]))
                    if rest.below and not self._is_stepped(name)
                    else None
                )
                return (longer, cuts[0][1]) if longer and not skip else (name, rest)
        return next(((name, rest) for own, rest in cuts if (name := self._loosely(key_of(head, own)))), None)

    def _is_stepped(self, name: str) -> bool:
        return bool((meaning := self.names.lookup(name)) and meaning.stepped)

    def _loosely(self, key: Key) -> str | None:
        loose = _loose(key)
        found = {
            name
            for each, name in self.values.items()
            if each[0].lower() == loose[0] and _loose(each) == loose
        }
        if len(found) > 1:
            raise NotJudged(f"{key[0]} could be {' or '.join(sorted(found))}; say which with --name")
        return next(iter(found), None)

    def barred(self, head: Token, scripts: Scripts) -> tuple[str, Scripts] | None:
        """A bar over a value stands for its gradient."""
        if "bar" not in head.accents:
            return None
        found = self.value(
            replace(head, accents=tuple(each for each in head.accents if each != "bar")), scripts
        )
        return found and (f"d{found[0]}", found[1])

    def unknown(self, text: str) -> NotJudged:
        hint = nearest(re.sub(r"[~^]", "_", text), self.names.own)
        return NotJudged(f"the model has no symbol {text}{hint or '; map it with --name'}")
