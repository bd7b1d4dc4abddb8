"""Pieces of mathematics, and the ways of putting them together.

A piece knows its LaTeX, its Unicode text, how tightly it binds, roughly how much room it takes, and where a
line may break inside it. Every output format starts from these.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from itertools import pairwise
from string import digits


class Level(IntEnum):
    """How tightly a piece binds, loosest first."""

    RELATION = 0
    SUM = 1
    OPEN = 2  # A slash, or a product that ends in an operator: a factor on either side would be ambiguous.
    OPERATOR = 3  # A sum sign or the like, after which another factor would be ambiguous.
    HADAMARD = 4
    PRODUCT = 5
    QUOTIENT = 6
    DERIVATIVE = 7
    RAISED = 8
    ATOM = 9


@dataclass(frozen=True)
class Math:
    """`width` is in ems and `height` in lines. A line may break between `parts`, which make up the whole."""

    tex: str
    text: str
    width: float
    level: Level = Level.ATOM
    height: float = 1
    parts: tuple["Math", ...] = ()

    def __str__(self) -> str:
        return self.text

    @property
    def tall(self) -> bool:
        return self.height > 1


UNBREAKABLE = 18.0
"""The width above which fractions, roots and cases give way to forms that can break across lines."""

_SCRIPT = 0.76
_WIDTHS = {"W": 1.1, "M": 1.1, "m": 0.9, "w": 0.76, **dict.fromkeys("ijlt ,.", 0.42)}
_RAISED = str.maketrans("0123456789−⊤", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ")
_FENCES = {
    "()": ("(", ")"),
    "[]": ("[", "]"),
    "||": (r"\lvert ", r"\rvert "),
    "‖‖": (r"\lVert ", r"\rVert "),
    "⌊⌋": (r"\lfloor ", r"\rfloor "),
    "⌈⌉": (r"\lceil ", r"\rceil "),
}
_INFIX = {
    "+": "+",
    "−": "-",
    "=": "=",
    "<": "<",
    ">": ">",
    "≥": r"\geq",
    "≤": r"\leq",
    "≠": r"\neq",
    "≈": r"\approx",
    "∈": r"\in",
    "←": r"\leftarrow",
    "→": r"\rightarrow",
    "↦": r"\mapsto",
    "⊙": r"\odot",
    "×": r"\times",
    "·": r"\cdot",
    "∧": r"\wedge",
    "∨": r"\vee",
    "⋆": r"\star",
    "/": "/",
}
FUNCTIONS = {"exp", "log", "tanh", "sinh", "cosh", "sin", "cos", "tan", "max", "min", "det", "lim"}
FUNCTIONS |= {"arcsin", "arccos", "arctan"}
"""The functions that LaTeX has a command for."""


def text_width(text: str) -> float:
    """A slight overestimate of the width of some letters in Computer Modern."""
    return sum(
        _WIDTHS.get(each) or (1.0 if ord(each) > 0x2E7F else 0.85 if each.isupper() else 0.56)
        for each in text
    )


def atom(tex: str, text: str | None = None, width: float | None = None) -> Math:
    text = tex if text is None else text
    return Math(tex, text, text_width(text) if width is None else width)


def words(text: str) -> Math:
    """Plain words of our own inside a formula."""
    escaped = text.replace("_", r"\_")
    return atom(rf"\text{{{escaped}}}", text, 0.5 * len(text))


def operator(name: str) -> Math:
    escaped = name.replace("_", r"\_")
    return atom(rf"\{name}" if name in FUNCTIONS else rf"\operatorname{{{escaped}}}", name)


NOTHING = atom("")
DOTS = atom(r"\ldots", "…", 1.3)
MINUS = atom("-", "−", 0.8)
COLON = atom("{:}", ":", 0.3)
THIN = atom(r"\,", " ", 0.17)


def _glue(left: Math, right: Math) -> Math:
    if not left.tex or not right.tex:
        return left if left.tex else right
    gap = " " if re.search(r"\\[A-Za-z]+$", left.tex) and right.tex[0].isalpha() else ""
    parts: tuple[Math, ...] = ()
    if left.parts or right.parts:
        before, after = left.parts or (left,), right.parts or (right,)
        parts = (*before[:-1], _glue(before[-1], after[0]), *after[1:])
    tex, height = left.tex + gap + right.tex, max(left.height, right.height)
    return Math(tex, left.text + right.text, left.width + right.width, Level.ATOM, height, parts)


def glue(*pieces: Math, level: Level = Level.ATOM) -> Math:
    """Pieces side by side, with no break between them."""
    whole = reduce(_glue, pieces, NOTHING)
    return whole if whole.level == level else replace(whole, level=level)


def row(parts: Sequence[Math], level: Level) -> Math:
    """Pieces side by side, with a possible break between each two."""
    if len(parts) == 1:
        return parts[0]
    whole = glue(*(replace(each, parts=()) if each.parts else each for each in parts))
    return replace(whole, level=level, parts=tuple(parts))


def sign(symbol: str) -> Math:
    """A binary operator or a relation, with its spaces."""
    return atom(f" {_INFIX[symbol]} ", f" {symbol} ", 1.35)


def starts_with_sign(piece: Math) -> bool:
    return piece.text[:3] in (f" {each} " for each in _INFIX)


def infix(symbol: str, operands: Sequence[Math], level: Level) -> Math:
    return row([operands[0], *(glue(sign(symbol), each) for each in operands[1:])], level)


def relation(left: Math, symbol: str, *rights: Math) -> Math:
    return infix(symbol, [left, *rights], Level.RELATION)


def listed(items: Sequence[Math], separator: str = ",") -> Math:
    mark = atom(f"{separator} ", width=0.5)
    return row([*(glue(each, mark) for each in items[:-1]), items[-1]], Level.RELATION)


def _head(piece: Math) -> Math:
    """What comes before the first possible break."""
    return _head(piece.parts[0]) if piece.parts else piece


def fenced(inner: Math, fences: str = "()") -> Math:
    """Brackets grow with their contents. Split across lines, they take a fixed size instead."""
    left, right = _FENCES[fences]
    width = 0.8 if inner.tall else 0.45

    def around(opening: str, closing: str) -> Math:
        start = atom(opening + left, fences[0], width)
        rest = glue(inner, atom(closing + right, fences[1], width))
        # Deeply nested calls have no operator to break at, so they may break after a bracket.
        return row([start, rest], Level.ATOM) if _head(inner).width > UNBREAKABLE / 2 else glue(start, rest)

    if not inner.tall:
        return around("", "")
    return replace(around(r"\left", r"\right"), parts=around(r"\biggl", r"\biggr").parts)


def tight(piece: Math, level: Level) -> Math:
    """`piece`, in brackets if it binds less tightly than `level`."""
    return piece if piece.level >= level else fenced(piece)


def negated(piece: Math) -> Math:
    return glue(MINUS, tight(piece, Level.OPEN), level=Level.SUM)


def added(terms: Sequence[tuple[bool, Math]]) -> Math:
    """A sum of terms, each with whether it is subtracted."""
    (minus, first), *rest = terms
    parts = [negated(first) if minus else first]
    for minus, term in rest:
        bare = term.level > Level.SUM or not (minus or term.text.startswith("−"))
        parts.append(glue(sign("−" if minus else "+"), term if bare else fenced(term)))
    return row(parts, Level.SUM)


def _factors(factors: Sequence[Math], loosest: Level) -> tuple[list[Math], bool]:
    """Factors in brackets where needed, and whether the last is a sum sign left open."""
    open_ended = factors[-1].level == Level.OPERATOR
    last = factors[-1] if open_ended else tight(factors[-1], loosest)
    closed = [*(tight(each, loosest) for each in factors[:-1]), last]
    # In text a fraction is a slash, which binds less tightly than a bar.
    slashed = [
        replace(each, text=f"({each.text})") if each.level == Level.QUOTIENT else each for each in closed
    ]
    return slashed, open_ended


def juxtaposed(factors: Sequence[Math], loosest: Level = Level.PRODUCT) -> Math:
    """A product written without a sign."""
    if len(factors) == 1:
        return factors[0]
    closed, open_ended = _factors(factors, loosest)
    parts = [closed[0]]
    for before, factor in pairwise(closed):
        wordy = any(
            re.search(r"\\math(rm|bf)\{[A-Za-z]{2}|\\text", each.tex[:12]) for each in (before, factor)
        )
        bars = before.text[-1] in "|‖" and factor.text[0] in "|‖"
        gap = atom(r"\," if wordy or bars or before.tall or factor.tall else " ", " ", 0.2)
        parts.append(glue(sign("·") if factor.text[0] in digits else gap, factor))
    return row(parts, Level.OPEN if open_ended else min(Level.PRODUCT, *(each.level for each in closed)))


def hadamard(factors: Sequence[Math]) -> Math:
    """An entrywise product. Matrix products inside it get brackets, since readers differ on which binds."""
    if len(factors) == 1:
        return factors[0]
    flat = [replace(each, level=Level.ATOM) if each.level == Level.HADAMARD else each for each in factors]
    closed, open_ended = _factors(flat, Level.QUOTIENT)
    return infix("⊙", closed, Level.OPEN if open_ended else Level.HADAMARD)


def fraction(top: Math, bottom: Math) -> Math:
    if max(top.width, bottom.width) > UNBREAKABLE:
        return infix("/", [tight(top, Level.RAISED), tight(bottom, Level.RAISED)], Level.OPEN)
    return Math(
        rf"\frac{{{top.tex}}}{{{bottom.tex}}}",
        f"{tight(top, Level.PRODUCT).text}/{tight(bottom, Level.RAISED).text}",
        max(top.width, bottom.width) + 0.3,
        Level.QUOTIENT,
        top.height + bottom.height,
    )


def partial(top: Math, bottom: Math) -> Math:
    """The partial derivative of `top` with respect to `bottom`."""
    mark = atom(r"\partial", "∂")
    return replace(fraction(glue(mark, top), glue(mark, bottom)), level=Level.DERIVATIVE)


def _script_text(mark: str, script: Math) -> str:
    text = script.text.replace(" ", "")
    if mark == "^" and re.fullmatch("−?[0-9]+|−?⊤|′+", text):
        return text.translate(_RAISED)
    simple = re.fullmatch(r"[\w\u0300-\u036f]+|\([^()]*\)|\[[^\[\]]*\]", text) and "_" not in text
    return mark + (text if simple else f"{{{text}}}")


def scripts(base: Math, below: Math | None = None, above: Math | None = None) -> Math:
    """A subscript and a superscript, on a base that has none."""
    given = [(mark, each) for mark, each in (("_", below), ("^", above)) if each is not None]
    if not given:
        return base
    tex = "".join(f"{mark}{{{each.tex}}}" for mark, each in given)
    texts = [_script_text(mark, each) for mark, each in given]
    if texts[-1][0] == "^":
        texts.reverse()
    width = max(each.width - 0.55 * len(re.findall(" [+−=×] ", each.text)) for _, each in given)
    tail = Math(tex, "".join(texts), _SCRIPT * width + 0.1)
    return glue(base, tail, level=Level.ATOM if above is None else Level.RAISED)


def power(base: Math, exponent: Math) -> Math:
    return scripts(tight(base, Level.ATOM), above=exponent)


def transposed(base: Math) -> Math:
    return power(base, atom(r"\top", "⊤", 0.8))


def commas(items: Iterable[Math]) -> Math:
    """A list as it stands in a subscript."""
    return glue(*[piece for each in items for piece in (atom(",", width=0.3), each)][1:])


def indexed(base: Math, indices: Sequence[Math]) -> Math:
    """An entry or a part of any tensor."""
    return scripts(fenced(base, "[]"), commas(indices)) if indices else base


def root(inner: Math) -> Math:
    if inner.width > UNBREAKABLE:
        return power(inner, atom("1/2"))
    text = f"√{tight(inner, Level.ATOM).text}"
    return Math(rf"\sqrt{{{inner.tex}}}", text, inner.width + 1.1, Level.RAISED, inner.height)


def call(function: Math | str, *arguments: Math) -> Math:
    name = operator(function) if isinstance(function, str) else function
    return glue(name, fenced(listed(arguments)))


def logarithm(argument: Math) -> Math:
    """A logarithm without brackets, as in log det(A)."""
    gap = NOTHING if argument.text.startswith("|") else atom(" ", width=0.2)
    return glue(operator("log"), gap, argument, level=Level.OPERATOR)


def over(name: str, below: Math, body: Math, above: Math | None = None) -> Math:
    """A sum, a product, a maximum or the like, over the indices `below`."""
    signs = {"Σ": atom(r"\sum", "Σ", 1.5), "Π": atom(r"\prod", "Π", 1.3)}
    bare = signs.get(name) or operator(name)
    head = scripts(bare, below, above)
    if name in signs:
        head = replace(head, width=max(bare.width, head.width - bare.width), height=2.5)
    if above is not None and below.text.endswith("= 1"):
        head = replace(head, text=f"{name}_{below.text.removesuffix(' = 1')}")
    return glue(head, atom(" ", width=0.2), tight(body, Level.OPEN), level=Level.OPERATOR)


def cases(branches: Sequence[tuple[Math, Math | None]]) -> Math:
    """Values with their conditions. A condition of None means otherwise."""
    rows = [
        (value, words("otherwise") if condition is None else glue(words("if "), condition))
        for value, condition in branches
    ]
    body = r" \\ ".join(f"{value.tex} & {condition.tex}" for value, condition in rows)
    return Math(
        rf"\begin{{cases}} {body} \end{{cases}}",
        "{" + "; ".join(f"{value} {condition}" for value, condition in rows) + "}",
        2.2 + max(value.width for value, _ in rows) + max(condition.width for _, condition in rows),
        Level.OPERATOR,
        1.2 * sum(max(value.height, condition.height) for value, condition in rows),
    )


def from_latex(tex: str, text: str) -> Math:
    """Mathematics that something else has typeset. It cannot break, and its width is a guess."""
    visible = re.sub(r"\\(left|right|math\w+|operatorname|frac|begin\{\w+\}|end\{\w+\})|[{}^_ ]", "", tex)
    lines = re.sub(r"\\[A-Za-z]+", "x", visible.replace(r"\\", "\n")).split("\n")
    width = max(text_width(line) + 0.6 * len(re.findall("[-+=<>&]", line)) for line in lines)
    tall = re.search(r"\\(frac|sum|prod|int|lim)", tex)
    return Math(tex, text, width, Level.SUM, len(lines) * (2 if tall else 1))


def lines(piece: Math, width: float, first: float | None = None) -> list[Math]:
    """`piece` in lines of at most `width`, broken at the outermost operators that will do.

    `first` is the room on the first line, where that differs.
    """
    room = width if first is None else first
    if piece.width <= room:
        return [piece]
    done: list[Math] = []
    current, pending = NOTHING, [piece]
    while pending:
        part = pending.pop()
        if current.width + part.width <= room:
            current = glue(current, replace(part, parts=()))
        elif part.parts and (not current.tex or (part.width > width and current.width < room / 2)):
            pending.extend(reversed(part.parts))
        elif current.tex:
            done.append(current)
            current, room = NOTHING, width
            pending.append(part)
        else:
            current = part
    done.append(current)
    return [done[0], *(replace(each, tex="{}" + each.tex) for each in done[1:])]
