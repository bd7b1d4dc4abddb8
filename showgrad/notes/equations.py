"""The separate equations in one formula: its rows, what continues them, and the conditions beside them."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from showgrad.notes.document import MARK, Formula
from showgrad.notes.tokens import Token, Tokens, flat, plain, split, tokens_of

_JOINS = ("SIGN", "TIMES", "RELATION")
_BETWEEN = ("prose", "gap", "column")
_CONDITIONAL = re.compile(r"\s*(if|when|for(?!\s+(all|each|every|any|which)\b)|assuming|provided|at)\b", re.I)
_WRAPPERS = re.compile(r"(\{|\\(math[a-z]+|boldsymbol|bm|vec|left)\s*)+$")
_LAYOUT = re.compile(r"\\(begin|end)\{(?!d?cases|array)\w+\*?\}|\\(tag|label)\*?\{[^{}]*\}|\\nonumber")


@dataclass
class Equation:
    """A chain of `sides`, with the line of each. `hedged`: words beside it say when it holds."""

    text: str
    sides: list[Tokens]
    lines: list[int]
    conditions: list[Tokens] = field(default_factory=list)
    hedged: bool = False
    passage: int = 0


def _outermost(tokens: Tokens) -> Iterator[tuple[int, Token]]:
    depth = 0
    for place, each in enumerate(tokens):
        depth += (each.kind == "OPEN") - (each.kind == "CLOSE")
        if depth <= 0:
            yield place, each


def _is_equals(token: Token) -> bool:
    return (token.kind, token.text) == ("RELATION", "=")


def _opened(tokens: Tokens) -> Iterator[Token]:
    """With the rows of `aligned` and the like in place of their environment."""
    for place, each in enumerate(tokens):
        if each.kind == "rows" or (each.text.endswith("cases") and len(tokens) == 1 and not place):
            yield from _opened(each.parts[0])
        else:
            yield each


def _compares(tokens: Tokens) -> bool:
    return any(each.kind == "RELATION" for each in tokens)


def _continues(last: Token, row: list[Token], solid: list[Token]) -> bool:
    """Whether a row goes on from the one before. `solid` is the row without its spaces and column marks."""
    whole = any(_is_equals(each) for _, each in _outermost(split(tuple(solid), "COMMA")[0]))
    indented = row[0].kind in ("column", "gap")
    if solid[0].kind in _JOINS:
        return _is_equals(solid[0]) or indented or not whole
    return last.kind in _JOINS or (not whole and (indented or last.kind == "OPEN"))


def _statements(tokens: Tokens, indices: Collection[str]) -> list[Tokens]:
    """Rows, joined where one continues the one before."""
    rows: list[list[Token]] = [[]]
    for each in _opened(tokens):
        if each.kind == "row":
            rows.append([])
        else:
            rows[-1].append(each)
    joined: list[list[Token]] = []
    for row in rows:
        solid = [each for each in row if each.kind not in ("column", "gap")]
        if not solid:
            continue
        if joined and _is_about_indices(head := split(tuple(solid), "COMMA")[0], indices) and _compares(head):
            joined[-1] += [Token("COMMA", ","), *solid]
        elif joined and _continues(joined[-1][-1], row, solid):
            joined[-1] += row[row.index(solid[0]) :]
        else:
            joined.append(row)
    return [tuple(each) for each in joined]


def _without_remarks(row: Tokens) -> Tokens:
    """Words in the middle of a sum, as in a (from above) + b, do not end it."""
    kept: list[Token] = []
    for token in row:
        if token.kind == "SIGN":
            words = [*itertools.takewhile(lambda each: each.kind in _BETWEEN, reversed(kept))]
            if any(each.kind == "prose" and each.text.strip().startswith("(") for each in words):
                del kept[-len(words) :]
        kept.append(token)
    return tuple(kept)


def _segments(row: Tokens) -> Iterator[Tokens]:
    """The stretches between commas, wide spaces and words, with each word as a stretch of its own."""
    start = 0
    for place, each in _outermost(row):
        before = next((x for x in reversed(row[start:place]) if x.kind not in ("column", "gap")), None)
        after = next((x for x in row[place + 1 :] if x.kind not in ("column", "gap")), None)
        apart = before and after and before.kind not in _JOINS and after.kind not in _JOINS
        ended = each.kind == "gap" or any(map(_is_equals, row[start:place]))
        if each.kind in ("COMMA", "COLON", "prose", "break") or (
            each.kind in ("gap", "column") and apart and ended
        ):
            yield row[start:place]
            yield (each,) if each.kind == "prose" else ()
            start = place + 1
    yield row[start:]


def _is_about_indices(segment: Tokens, is_index: Collection[str]) -> bool:
    kinds = ("number", "SIGN", "RELATION", "dots")
    return all(each.kind in kinds or (each.kind == "name" and each.text in is_index) for each in segment)


def equations(formula: Formula, words: Collection[str], indices: Collection[str]) -> list[Equation]:
    """`indices` are the letters that may count steps or entries, and the sizes."""
    found: list[Equation] = []
    source, rows = plain(formula.tex), _statements(tokens_of(formula.tex, words), indices)
    starts: list[int] = []
    for row in map(_without_remarks, rows):
        own: Equation | None = None
        conditional = False
        for segment in _segments(row):
            segment = tuple(each for each in segment if each.kind not in ("column", "gap"))
            segment = segment[:-1] if segment and segment[-1].kind == "stop" else segment
            if (
                segment
                and segment[0].text == segment[-1].text == "("
                and _is_about_indices(segment[1:-1], indices)
            ):
                segment = segment[1:-1]
            signs = [place for place, each in _outermost(segment) if _is_equals(each)]
            if segment and segment[0].kind == "prose":
                conditional = bool(own and _CONDITIONAL.match(segment[0].text))
                if own and conditional and len(segment[0].text.split()) > 1:
                    own.hedged = True
            elif _is_about_indices(segment, indices):
                if own and segment:
                    own.conditions.append(segment)
            elif own and (conditional or (not signs and any(each.kind == "RELATION" for each in segment))):
                own.hedged = True
            elif signs:
                sides = [
                    segment[a + 1 : b] for a, b in zip([-1, *signs], [*signs, len(segment)], strict=True)
                ]
                lines = [segment[place].line for place in (signs[0], *signs)]
                found.append(own := Equation("", sides, lines, passage=formula.passage))
                starts.append(_start(source, segment[0].start))
    stretches = zip(starts, [*starts[1:], len(source)], strict=False)
    return [replace(each, text=shown(source[a:b])) for each, (a, b) in zip(found, stretches, strict=True)]


def _start(source: str, position: int) -> int:
    """Back over the fonts and braces in front of a token."""
    found = _WRAPPERS.search(source, max(position - 60, 0), position)
    return found.start() if found else position


def shown(tex: str) -> str:
    """An equation as it was typed, on one line."""
    text = " ".join(_LAYOUT.sub("", MARK.sub("", tex)).split())
    return re.sub(r"(\\\\|[,& ])+$", "", text if "\\begin" in text else text.replace("\\end{array}", ""))


def label(tokens: Tokens) -> str:
    """A symbol as a message names it."""
    return "".join({"SUB": "_", "SUP": "^"}.get(each.kind, "") + flat([each]) for each in tokens)
