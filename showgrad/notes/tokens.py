"""LaTeX mathematics as tokens, without what only affects its look: fonts, spacing, sizes and spare braces."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from showgrad.notes.document import MARK, line_of
from showgrad.numeric.checking.names import NotJudged
from showgrad.reports.symbols import GREEK

LONGEST = 20_000
DEEPEST = 40
Tokens: TypeAlias = tuple["Token", ...]


@dataclass(frozen=True)
class Token:
    """`kind` is a terminal of the grammar, or a kind of atom. `parts` are a command's arguments."""

    kind: str
    text: str = ""
    parts: tuple[Tokens, ...] = ()
    accents: tuple[str, ...] = ()
    bold: bool = False
    line: int = 0
    start: int = 0


def _commands(names: str) -> set[str]:
    return {f"\\{each}" for each in names.split()}


_RAW = re.compile(r"%[^\n]*|\\(?:begin|end)\s*\{[A-Za-z*]*\}|\\[A-Za-z]+|\\?.", re.S)
_ASIDE = re.compile(
    r"(?:(?:\\ |~|\\;|\\hfill|\\eqno|\\hspace\*?\{[^{}]*\})\s*\(\d+(?:\.\d+)?[a-z]?\)"
    r"|\\in\s*\\(?:mathbb\s*\{R\}|mathbb R|R)(?:\^(?:\{[^{}]*\}|\w))?)"
    r"(?=[\s.,]*(?:$|\\\\|\\end\b|\\q?quad))"
)
"""What may end an equation and is no part of it: a number typed by hand, or the space that it lies in."""
_IGNORED = _commands(
    ", ; : ! > left right middle big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr Biggl Biggr bigm "
    "displaystyle textstyle scriptstyle limits nolimits nonumber notag allowbreak thinspace enspace "
    "bf rm it cal hline small"
) | {"~", "\\ ", "\\\n", "\u200b"}
_DROPPED = _commands(
    "tag label hspace vspace phantom hphantom vphantom color textcolor intertext shortintertext"
)
_BOLD = _commands("mathbf boldsymbol bm pmb vec textbf")
_FONTS = _commands(
    "mathit mathsf mathtt mathnormal underline boxed mathop ensuremath smash underbrace overbrace"
)
_WORDS = _commands("mathrm operatorname text textrm textit textsf mbox")
_LINKS = ("if", "for", "when", "where", "with", "and", "so", "then", "otherwise", "else", "hence", "since")
_ACCENTS = {
    **{f"\\{prefix}{name}": name for name in ("hat", "tilde") for prefix in ("", "wide")},
    "\\bar": "bar",
    "\\overline": "bar",
    "\\dot": "dot",
    "\\check": "check",
    "\u0302": "hat",
    "\u0303": "tilde",
    "\u0304": "bar",
}
_TABLES = ("cases", "dcases", "matrix", "pmatrix", "bmatrix", "vmatrix", "Bmatrix", "smallmatrix")
_SIGNS = {
    "SIGN": {"+": "+", "-": "- − –"},
    "TIMES": {
        "⊙": r"⊙ ∘ \odot \circ",
        "·": r"* ∗ · ⋅ • × \ast \cdot \bullet \times \star",
        "/": r"/ ÷ \div",
        "⊗": r"⊗ \otimes",
    },
    "RELATION": {
        "=": r"= ≔ \coloneqq \triangleq \equiv",
        "<": r"< \lt",
        ">": r"> \gt",
        "<=": r"≤ \le \leq \leqslant",
        ">=": r"≥ \ge \geq \geqslant",
        "!=": r"≠ \ne \neq",
    },
    "OPEN": {
        "(": "(",
        "[": r"[ \lbrack",
        "{": r"\{ \lbrace",
        "<": r"\langle ⟨",
        "|": r"\lvert",
        "‖": r"\lVert",
    },
    "CLOSE": {
        "(": ")",
        "[": r"] \rbrack",
        "{": r"\} \rbrace",
        "<": r"\rangle ⟩",
        "|": r"\rvert",
        "‖": r"\rVert",
    },
    "bar": {"|": r"| \vert", "‖": r"‖ \| \Vert \parallel"},
    "COMMA": {",": ", 、", ";": ";"},
    "COLON": {":": r": \colon"},
    "PRIME": {"′": r"' ′ ’ \prime"},
    "operator": {"sum": r"\sum ∑", "prod": r"\prod ∏", "partial": r"\partial ∂", "nabla": r"\nabla ∇"},
    "transpose": {"⊤": r"\top \intercal ⊤ ⊺"},
    "dots": {"…": r"\ldots \cdots \dots \dotsc …"},
    "stop": {".": ". 。"},
    "row": {"\\\\": r"\\ \cr \newline"},
    "column": {"&": "&"},
    "gap": {" ": r"\quad \qquad"},
    "break": {"⇒": r"\Rightarrow \implies \Longrightarrow \iff \Leftrightarrow \therefore"},
}
_MEANINGS = {
    spelling: (kind, text)
    for kind, texts in _SIGNS.items()
    for text, spellings in texts.items()
    for spelling in spellings.split()
}
_LETTERS = {
    **{
        unicodedata.normalize("NFKC", letter): name
        for name, letter in GREEK.items()
        if name[:3] not in ("var", "ell")
    },
    "ε": "epsilon",
    "ℓ": "ell",
}
_TYPOGRAPHY = str.maketrans(
    {"²": "^2", "³": "^3", "ᵀ": r"^\top ", "ℒ": r"\mathcal L", "ℓ": r"\ell ", "…": r"\dots "}
)


def _argument(raw: list[tuple[int, str]], depth: int) -> list[Token]:
    while raw and raw[-1][1].isspace():
        raw.pop()
    if not raw or raw[-1][1] == "}":
        raise NotJudged("a command lacks its argument")
    return list(_next(raw, depth + 1))


def _until(raw: list[tuple[int, str]], end: str | None, depth: int) -> list[Token]:
    found: list[Token] = []
    while raw and not (end and raw[-1][1].startswith(end)):
        found += _next(raw, depth + 1)
    if end and not raw:
        raise NotJudged("a brace or an environment is not closed")
    del raw[-1 if end else len(raw) :]
    over = next((n for n, each in enumerate(found) if each.text == "\\over"), None)
    return found if over is None else [Token("frac", parts=(tuple(found[:over]), tuple(found[over + 1 :])))]


def _skip_option(raw: list[tuple[int, str]]) -> str:
    """What stands in square brackets right after a command."""
    text = ""
    while raw and (text or raw[-1][1] == "[") and not text.endswith("]"):
        text += raw.pop()[1]
    return text[1:-1]


def _next(raw: list[tuple[int, str]], depth: int) -> Iterator[Token]:
    if depth > 3 * DEEPEST:
        raise NotJudged(f"a formula is limited to {DEEPEST} levels of braces")
    start, word = raw.pop()
    if word in _IGNORED or word.isspace() or word[0] == "%":
        if word in ("\\left", "\\right") and raw and raw[-1][1] == ".":
            raw.pop()
        yield Token("space")
    elif MARK.fullmatch(word):
        yield Token("mark", line=line_of(word))
    elif word == "{":
        yield from _until(raw, "}", depth)
    elif word in ("_", "^"):
        yield Token("SUB" if word == "_" else "SUP", parts=(tuple(_argument(raw, depth)),), start=start)
    elif word in _MEANINGS:
        if word == "\\\\" and re.match(r"\[-?[\d.]+[a-z]{2}\]", "".join(each for _, each in raw[:-12:-1])):
            _skip_option(raw)
        yield Token(*_MEANINGS[word], start=start)
    elif word.startswith("\\begin"):
        yield _environment(word[word.find("{") + 1 : -1], raw, depth, start)
    elif word in _ACCENTS and word[0] != "\\":
        yield Token("combining", _ACCENTS[word])
    elif word[0] == "\\" and len(word) > 1:
        yield from (replace(each, start=each.start or start) for each in _command(word, raw, depth))
    elif word in _LETTERS:
        yield Token("name", _LETTERS[word], start=start)
    else:
        kind = "digit" if word in "0123456789" else "letter" if word.isalpha() and word.isascii() else "other"
        yield Token("prose" if kind == "other" and word.isalpha() else kind, word, start=start)


def _environment(name: str, raw: list[tuple[int, str]], depth: int, start: int) -> Token:
    if name.rstrip("*") in ("array", "alignat", "alignedat"):
        _skip_option(raw)
        _argument(raw, depth)
    return Token(
        "table" if name in _TABLES else "rows", name, (tuple(_until(raw, "\\end", depth)),), start=start
    )


def _command(word: str, raw: list[tuple[int, str]], depth: int) -> Iterator[Token]:
    if raw and raw[-1][1] == "*" and word in ("\\operatorname", "\\tag", "\\hspace"):
        raw.pop()
    if word in _DROPPED:
        _argument(raw, depth)
    elif word in ("\\frac", "\\dfrac", "\\tfrac", "\\cfrac"):
        yield Token("frac", parts=(tuple(_argument(raw, depth)), tuple(_argument(raw, depth))))
    elif word in ("\\pdv", "\\dv") and raw and raw[-1][1] == "{":
        parts = ((Token("operator", "partial"), *_argument(raw, depth)) for _ in range(2))
        yield Token("frac", parts=tuple(parts))
    elif word in ("\\overset", "\\stackrel", "\\underset"):
        _argument(raw, depth)
        inner = _argument(raw, depth)
        yield from inner if any(each.kind == "RELATION" for each in inner) else [Token("command", word)]
    elif word == "\\sqrt":
        yield Token("root", _skip_option(raw) or "2", (tuple(_argument(raw, depth)),))
    elif word in _BOLD:
        yield from (replace(each, bold=True) for each in _argument(raw, depth))
    elif word in _FONTS:
        inner = _argument(raw, depth)
        if word.endswith("brace") and raw and raw[-1][1] in "_^":
            raw.pop()
            _argument(raw, depth)
        yield from inner
    elif word in ("\\mathcal", "\\mathscr", "\\mathbb", "\\mathds", "\\mathbbm"):
        text = flat(_argument(raw, depth))
        yield Token("name", "ℒ" if text == "L" else "𝕀" if text in ("I", "1") and "c" not in word else text)
    elif word in _WORDS:
        yield from _words(_argument(raw, depth), word)
    elif word in _ACCENTS:
        yield Token("accent", _ACCENTS[word], (tuple(_argument(raw, depth)),))
    elif word[1:].removeprefix("var") in (*GREEK, "epsilon"):
        yield Token("name", word[1:].removeprefix("var"))
    else:
        yield Token("letter", "_") if word == "\\_" else Token("command", word)


def _words(inner: list[Token], command: str) -> Iterator[Token]:
    """One upright word is a name. Anything else in `\\text` is prose."""
    words = "".join(" " if each.kind == "space" else each.text for each in inner)
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]+", words.strip()) and all(
        each.kind in ("letter", "digit", "space") for each in inner
    ):
        linking = words.strip().lower() in _LINKS and command != "\\operatorname"
        yield Token("prose", words, (tuple(inner),)) if linking else Token("name", words.strip())
    elif command in ("\\mathrm", "\\operatorname") or len(words.strip()) == 1:
        yield from inner
    elif words.strip():
        yield Token("prose", words, (tuple(inner),))


def flat(tokens: Iterable[Token]) -> str:
    """Tokens as plain text, by which two spellings of a label compare equal."""
    return "".join(
        each.text + "".join(f"~{accent}" for accent in each.accents) + "".join(map(flat, each.parts))
        for each in tokens
        if each.kind != "COMMA"
    )


def _split_run(run: list[Token], words: Collection[str]) -> Iterator[Token]:
    """Letters in a row: known words where there are any, and otherwise a product of single letters."""
    text = "".join(each.text for each in run)
    if "_" in text or (len(text) > 3 and (run[0].bold or not any(each in text.lower() for each in words))):
        yield replace(run[0], kind="name", text=text)
        return
    place = 0
    while place < len(run):
        end = next(
            (n for n in range(min(len(run), place + 30), place + 1, -1) if text[place:n].lower() in words),
            place + 1,
        )
        yield replace(run[place], kind="name", text=text[place:end])
        place = end


def _merged(tokens: Tokens, words: Collection[str]) -> Iterator[Token]:
    """Letters as names, and digits as numbers."""
    kinds = "".join({"letter": "a", "digit": "0", "stop": "."}.get(each.kind, " ") for each in tokens)
    for found in re.finditer(r"a+|0+(?:\.0+)?|.", kinds):
        run = list(tokens[found.start() : found.end()])
        if found[0][0] == "a":
            yield from _split_run(run, words)
        elif found[0][0] == "0":
            yield replace(run[0], kind="number", text="".join(each.text for each in run))
        elif run[0].kind != "space":
            yield replace(run[0], parts=tuple(_finished(each, words) for each in run[0].parts))


def _finished(tokens: Tokens, words: Collection[str]) -> Tokens:
    found: list[Token] = []
    bars: list[str] = []
    for token in _merged(tokens, words):
        last, inner = found[-1] if found else Token("OPEN"), token.parts[0] if token.parts else ()
        if token.kind == "mark":
            found[-1:] = (
                [replace(last, line=token.line) if last.kind == "RELATION" else last] if found else []
            )
        elif token.kind == "combining" and found:
            found[-1] = replace(last, accents=(*last.accents, token.text))
        elif token.kind == "accent" and inner and all(each.kind in ("SUB", "SUP") for each in inner[1:]):
            found += [
                replace(inner[0], accents=(*inner[0].accents, token.text), start=token.start),
                *inner[1:],
            ]
        elif token.kind == "SUP" and all(each.kind == "PRIME" for each in inner):
            found += inner
        elif token.kind == "RELATION" and token.text == "=" and last.kind == "COLON":
            found[-1] = token
        elif token.kind == "rows" and (last.kind, last.text) == ("OPEN", "{"):
            found[-1] = replace(token, kind="table", text="cases")
        elif token.kind == "bar":
            _add_bar(token, found, bars)
        elif token.kind == "command" and token.text[1:].lower() in words:
            found.append(replace(token, kind="name", text=token.text[1:]))
        else:
            found.append(token)
    return tuple(found)


def _add_bar(token: Token, found: list[Token], bars: list[str]) -> None:
    """A bar closes the last one if a value stands before it. Two in a row are a norm."""
    last = found[-1] if found else Token("OPEN")
    if token.text == last.text == "|" and token.start == last.start + 1:
        found[-1] = replace(last, text="‖")
        bars[-1:] = ["‖"] if last.kind == "OPEN" else bars[-1:]
        return
    closes = bool(bars) and last.kind not in ("OPEN", "SIGN", "TIMES", "COMMA", "RELATION")
    bars[:] = bars[:-1] if closes else [*bars, token.text]
    found.append(replace(token, kind="CLOSE" if closes else "OPEN"))


def plain(tex: str) -> str:
    """The text that positions in tokens refer to."""
    return unicodedata.normalize("NFKD", tex.translate(_TYPOGRAPHY)).replace("=\u0338", "≠")


def tokens_of(tex: str, words: Collection[str]) -> Tokens:
    """`words` are the names of several letters that may stand bare, in lower case."""
    if len(tex) > LONGEST:
        raise NotJudged(f"a formula is limited to {LONGEST} characters")
    text = _ASIDE.sub(lambda found: " " * len(found[0]), plain(tex))
    raw = [(each.start(), each[0]) for each in _RAW.finditer(text)][::-1]
    return _finished(tuple(_until(raw, None, 0)), words)


def split(tokens: Tokens, *kinds: str) -> list[Tokens]:
    """The stretches between tokens of these kinds, outside any brackets."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for each in tokens:
        depth += (each.kind == "OPEN") - (each.kind == "CLOSE")
        if each.kind in kinds and depth <= 0:
            parts.append([])
        else:
            parts[-1].append(each)
    return [tuple(each) for each in parts]
