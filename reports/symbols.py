"""How a name in code becomes a symbol: `W_xh`, `h_tilde`, `lambda_`, `theta1`, `scores`."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import lru_cache

from showgrad.reports import maths
from showgrad.reports.maths import Math, atom

_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
    "phi chi psi omega varphi vartheta Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega ell"
)
GREEK = dict(zip(_GREEK_NAMES.split(), "αβγδεζηθικλμνξπρστυϕχψωφϑΓΔΘΛΞΠΣΥΦΨΩℓ", strict=True))
_SPELLINGS = {
    **{letter: name for name, letter in GREEK.items()},
    **dict.fromkeys(("lam", "lamb", "lambd", "lmbda", "lamda"), "lambda"),
    **dict.fromkeys(("eps", "epsilon"), "varepsilon"),
}
_ACCENTS = {"hat": "\u0302", "tilde": "\u0303", "bar": "\u0304", "dot": "\u0307", "check": "\u030c"}
PRIME = atom(r"\prime", "′", 0.4)
_MARKS = {"prime": PRIME, "star": atom(r"\ast", "*")}


@dataclass(frozen=True)
class Symbol:
    """A stem, in its light and bold forms, with what stands below and above it."""

    light: Math
    bold: Math
    below: tuple[Math, ...] = ()
    above: tuple[Math, ...] = ()

    def math(self, bold: bool = False) -> Math:
        below, above = (maths.commas(each) if each else None for each in (self.below, self.above))
        return maths.scripts(self.bold if bold else self.light, below, above)

    def under(self, *scripts: Math) -> "Symbol":
        return replace(self, below=(*self.below, *scripts))

    def raised(self, *scripts: Math) -> "Symbol":
        return replace(self, above=(*self.above, *scripts))

    def accented(self, accent: str) -> "Symbol":
        def mark(stem: Math) -> Math:
            wide = {"bar": "overline", "hat": "widehat", "tilde": "widetilde"}.get(accent, accent)
            command = wide if len(stem.text) > 1 or accent == "bar" else accent
            letters = re.findall(".[\u0300-\u036f]*", stem.text)
            text = "".join(each + _ACCENTS[accent] for each in letters)
            return Math(rf"\{command}{{{stem.tex}}}", text, stem.width)

        return replace(self, light=mark(self.light), bold=mark(self.bold))


def fixed(stem: Math) -> Symbol:
    """A symbol that has no bold form."""
    return Symbol(stem, stem)


def word(name: str) -> Symbol:
    """A name as it is spelled."""
    escaped = re.sub(r"[^\w]", "", name).replace("_", r"\_")
    if not name.isascii():
        return fixed(atom(rf"\text{{{escaped}}}", name))
    light = atom(escaped if len(name) == 1 or name.isdigit() else rf"\mathrm{{{escaped}}}", name)
    return Symbol(light, atom(rf"\mathbf{{{escaped}}}", name, light.width * 1.1))


def _stem(name: str) -> Symbol:
    greek = _SPELLINGS.get(name, name)
    if greek not in GREEK:
        return word(name)
    return Symbol(
        atom(rf"\{greek}", GREEK[greek], 0.65), atom(rf"\boldsymbol{{\{greek}}}", GREEK[greek], 0.75)
    )


def _script(name: str) -> Math:
    """In a subscript, `xi` is x and i, as in `W_xi`."""
    short = re.fullmatch("[A-Za-z]{2}[0-9]*|[A-Za-z][0-9]+", name) and name not in ("mu", "in")
    return atom(name) if short else _stem(name).light


@lru_cache(maxsize=4096)
def parse(name: str, accents: frozenset[str] = frozenset(_ACCENTS)) -> Symbol:
    """The symbol for a Python name. A word that is not among `accents` is an ordinary subscript."""
    decomposed = unicodedata.normalize("NFD", name)
    if len(decomposed) > 1 and decomposed[1] in _ACCENTS.values():
        spelled = next(accent for accent, mark in _ACCENTS.items() if mark == decomposed[1])
        name = f"{decomposed[0]}_{spelled}_{decomposed[2:]}"
    head, *rest = [each for each in name.split("_") if each] or [name]
    if head in accents and rest:
        head, rest = rest[0], [head, *rest[1:]]
    for pattern in (r"(\D+)(\d+)", r"(\w)(hat|tilde|bar)", r"([WUV])([a-z]{1,2})", r"(b)([a-z])"):
        if found := re.fullmatch(pattern, head):
            head, rest = found[1], [found[2], *rest]
    symbol = _stem(head)
    scripts = [each for each in rest if each not in accents and each not in _MARKS]
    if scripts and head in maths.FUNCTIONS:  # log_tau is no logarithm to the base τ.
        return word(name)
    if len(symbol.light.text) > 1 and any(len(_stem(each).light.text) > 2 for each in scripts):
        return word(name)
    for each in rest:
        if each in accents:
            symbol = symbol.accented(each)
        else:
            symbol = symbol.raised(_MARKS[each]) if each in _MARKS else symbol.under(_script(each))
    return symbol


def accents_without(accent: str) -> frozenset[str]:
    return frozenset(_ACCENTS) - {accent}


def from_latex(tex: str) -> Symbol:
    """A symbol that the user typeset. It is not made bold, and a plain subscript joins the time index."""

    def piece(source: str) -> Math:
        text = re.sub(
            r"\\([A-Za-z]+)", lambda found: GREEK.get(found[1].replace("epsilon", "varepsilon"), ""), source
        )
        return atom(source, re.sub(r"[{}\s]", "", text) or source)

    argument = r"(\{(?:[^{}]|\{[^{}]*\})*\}|\\[A-Za-z]+|\w)"
    found = re.fullmatch(rf"([^_^]+)(?:_{argument})?(?:\^{argument})?", tex)
    if found is None or found[1].count("{") != found[1].count("}"):
        return fixed(piece(f"{{{tex}}}"))
    below, above = ((piece(each),) if each else () for each in found.groups()[1:])
    return Symbol(piece(found[1]), piece(found[1]), below, above)
