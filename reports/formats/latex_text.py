"""Any text, written so that pdflatex prints it as typed."""

import re
import unicodedata

from showgrad.reports.symbols import GREEK

_ESCAPES = {
    **{each: f"\\{each}" for each in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "]": "{]}",
    "\u00a0": "~",
    "–": "--",
    "—": "---",
    "‘": "`",
    "’": "'",
    "“": "``",
    "”": "''",
    "…": r"\ldots{}",
}
_MATH_NAMES = (
    "odot otimes oplus partial nabla infty leq geq neq approx in rightarrow leftarrow mapsto top surd star"
)
_MATH = {
    **{letter: f"\\{name}" for name, letter in GREEK.items()},
    **{letter: f"\\{name}" for name, letter in zip(_MATH_NAMES.split(), "⊙⊗⊕∂∇∞≤≥≠≈∈→←↦⊤√⋆", strict=True)},
    "−": "-",
    "∑": r"\Sigma",
    "∏": r"\Pi",
    "‖": r"\Vert",
    "′": "'",
    "⌊": r"\lfloor",
    "⌋": r"\rfloor",
    "ℝ": r"\mathbb{R}",
}
_ACCENTS = {"\u0302": r"\^", "\u0303": r"\~", "\u0304": r"\=", "\u0307": r"\."}
_LATIN_WITHOUT_GLYPH = "ĦħĸĿŀŉŦŧſ"
CHINESE = re.compile("[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef]+")


def _character(letter: str) -> str:
    if letter in _ESCAPES:
        return _ESCAPES[letter]
    if letter in _MATH:
        return rf"\ensuremath{{{_MATH[letter]}}}"
    if (ord(letter) < 0x180 and letter not in _LATIN_WITHOUT_GLYPH) or CHINESE.match(letter):
        return letter
    kind = unicodedata.decomposition(letter).split(" ")[0]
    if kind in ("<super>", "<sub>"):
        command = "textsuperscript" if kind == "<super>" else "textsubscript"
        return rf"\{command}{{{escaped(unicodedata.normalize('NFKC', letter))}}}"
    return rf"\anychar{{{ord(letter):04X}}}{{{letter}}}"


def _cluster(found: re.Match[str]) -> str:
    letter, marks = found[1], found[2]
    written = _character(letter)
    for mark in marks:
        written = f"{_ACCENTS[mark]}{{{written}}}" if mark in _ACCENTS else written + _character(mark)
    ligature = letter in "-<>,'" and found.string[found.end() : found.end() + 1] == letter
    return written + "{}" * ligature


def _word(word: str) -> str:
    """A long name may break after an underscore, and a very long word anywhere."""
    clusters = [_cluster(each) for each in re.finditer("(.)([\u0300-\u036f]*)", word)]
    if len(clusters) > 30 and not CHINESE.search(word):
        return r"\allowbreak{}".join(clusters)
    return "".join(clusters).replace(r"\_", r"\_\allowbreak{}" if len(clusters) > 11 else r"\_")


def escaped(text: str) -> str:
    words = re.split(r"[ \t\n]+", unicodedata.normalize("NFC", text))
    return CHINESE.sub(lambda found: rf"\chinese{{{found[0]}}}", " ".join(map(_word, words)))


def in_formula(tex: str) -> str:
    """A formula whose names may hold letters from outside ASCII."""
    return re.sub(r"[^\x00-\x7f]+", lambda found: escaped(found[0]), tex)
