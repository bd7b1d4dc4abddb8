"""The structure of one side of an equation, by the grammar in mathematics.lark."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeAlias

import lark

from showgrad.notes.tokens import DEEPEST, Token, Tokens
from showgrad.numeric.checking.names import NotJudged

_ATOMS = ("name", "number", "frac", "root", "operator", "table")


@dataclass(frozen=True)
class Factor:
    """An atom or a bracket, with its scripts. `join` is the sign before it in a product, if there is one."""

    head: Token
    items: tuple["Item", ...] = ()
    scripts: Tokens = ()
    join: Token | None = None
    separator: str = ""

    @property
    def fence(self) -> str | None:
        return self.head.text if self.head.kind == "OPEN" else None


Term: TypeAlias = tuple[Factor, ...]


@dataclass(frozen=True)
class Sum:
    terms: tuple[tuple[str, Term], ...]

    @property
    def factors(self) -> Term:
        """Its factors, if it is one term with no sign."""
        return self.terms[0][1] if len(self.terms) == 1 and self.terms[0][0] == "+" else ()


@dataclass(frozen=True)
class Relation:
    sides: tuple[Sum, ...]
    signs: tuple[str, ...]


@dataclass(frozen=True)
class Span:
    """`a:b` in a subscript. With no ends it is a whole axis."""

    ends: tuple[Sum | None, ...]


Item: TypeAlias = Sum | Relation | Span


class _Builder(lark.Transformer[Any, Any]):
    def __default_token__(self, token: Any) -> Any:
        return token.value

    def items(self, parts: list[Any]) -> list[Any]:
        return parts

    def relation(self, parts: list[Any]) -> Relation:
        return Relation(tuple(parts[::2]), tuple(each.text for each in parts[1::2]))

    def span(self, parts: list[Any]) -> Span:
        ends: list[Sum | None] = [None]
        for each in parts:
            ends = [*ends, None] if isinstance(each, Token) else [*ends[:-1], each]
        return Span(tuple(ends))

    def sum(self, parts: list[Any]) -> Sum:
        signed: list[Any] = parts if isinstance(parts[0], Token) else [Token("SIGN", "+"), *parts]
        return Sum(tuple((sign.text, term) for sign, term in zip(signed[::2], signed[1::2], strict=True)))

    def term(self, parts: list[Any]) -> Term:
        factors, signs = [], []
        for each in parts:
            if isinstance(each, Token):
                signs.append(each)
                continue
            if len(signs) == 2:  # As in a · -b.
                each = Factor(Token("OPEN", "("), (Sum(((signs[1].text, (each,)),)),))
            factors.append(
                Factor(each.head, each.items, each.scripts, signs[0] if signs else None, each.separator)
            )
            signs = []
        return tuple(factors)

    def factor(self, parts: list[Any]) -> Factor:
        first = parts[0] if isinstance(parts[0], Factor) else Factor(parts[0])
        return Factor(first.head, first.items, tuple(parts[1:]), separator=first.separator)

    def fenced(self, parts: list[Any]) -> Factor:
        opening, inner, closing = parts
        if opening.text != closing.text:
            raise NotJudged("its brackets do not pair up")
        return Factor(
            opening, tuple(inner[::2]), separator="".join(sorted({each.text for each in inner[1::2]}))
        )


@cache
def _parser() -> lark.Lark:
    return lark.Lark.open("mathematics.lark", rel_to=__file__, start="items", parser="lalr")


@lru_cache(maxsize=4096)
def items(tokens: Tokens) -> tuple[Item, ...]:
    """What stands between the commas."""
    depths = [0]
    for each in tokens:
        depths.append(depths[-1] + (each.kind == "OPEN") - (each.kind == "CLOSE"))
    if depths[-1] or min(depths):
        raise NotJudged("its brackets do not pair up")
    if max(depths) > DEEPEST:
        raise NotJudged(f"a formula is limited to {DEEPEST} levels of brackets")
    parser: Any = _parser().parse_interactive("")
    current = None
    try:
        for current in tokens:
            token = lark.Token("ATOM" if current.kind in _ATOMS else current.kind, "")
            token.value = current
            parser.feed_token(token)
        current = None
        return tuple(_Builder().transform(parser.feed_eof())[::2])
    except lark.UnexpectedToken:
        raise NotJudged(
            f"cannot read {current.text or 'a script'} here" if current else "a side is incomplete"
        ) from None
    except lark.exceptions.VisitError as error:
        raise error.orig_exc from None


def only(found: tuple[Item, ...]) -> Sum:
    if len(found) != 1 or not isinstance(found[0], Sum):
        raise NotJudged("a list or a comparison stands where a value belongs")
    return found[0]


def parse(tokens: Tokens) -> Sum:
    return only(items(tokens))
