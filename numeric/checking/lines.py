"""From text to claims: where each begins and ends, and its sides."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from showgrad.numeric.checking.names import Refused

LONGEST = 500_000
MOST_LINES = 2_000
_TYPOGRAPHY = str.maketrans(
    {
        "\ufeff": "",
        "ᵀ": ".T",
        "²": "**2",
        "³": "**3",
        "≤": "<=",
        "≥": ">=",
        "＝": "=",
        "（": "(",
        "）": ")",
        "，": ",",
        **dict.fromkeys("“”", '"'),
        **dict.fromkeys("‘’", "'"),
    }
)
_CONDITION = re.compile(r"(?:,?\s+(?:for|if)|,)\s+([a-z]\s*(?:[<>]=?|[=!]=)[\w\s+-]+)$")
_CONTINUED = re.compile(r"[-+*/@=\\−]$")


@dataclass(frozen=True)
class Claim:
    """`left = right`, wherever the `conditions` on its indices hold. Each is text in the model language."""

    left: str
    right: str
    conditions: tuple[str, ...] = ()
    loose: bool = False
    """Whether the right side may be broadcast, or differ by axes of size 1, as in mathematical notation."""
    line: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return f"{self.left} = {self.right}" + "".join(f" for {each}" for each in self.conditions)


@dataclass(frozen=True)
class Line:
    """A line, or several that belong together. A chain a = b = c is the claims a = b and a = c."""

    number: int
    text: str
    claims: tuple[Claim, ...]


def _depth(text: str) -> int:
    return sum(map(text.count, "([")) - sum(map(text.count, ")]"))


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments. An open bracket or an operator at the join continues a line."""
    start, held = 0, ""
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = " ".join(raw.partition("#")[0].split())
        if not line or line.startswith("```"):
            continue
        fresh = len(_sides(line)) > 1 and _depth(line) >= 0 and not line.startswith("=")
        if held and not fresh and (_depth(held) > 0 or _CONTINUED.search(held) or line[0] in "+-−*/@="):
            held = f"{held.removesuffix(chr(92))} {line}"
            continue
        if held:
            yield start, held
        start, held = number, line
    if held:
        yield start, held


def _sides(text: str) -> list[str]:
    sides, start, depth = [], 0, 0
    for found in re.finditer(r"[()\[\]]|(?<![<>=!+*/@-])=(?!=)", text):
        depth += _depth(found[0])
        if found[0] == "=" and depth == 0:
            sides.append(text[start : found.start()].strip())
            start = found.end()
    return [*sides, text[start:].strip()]


def lines_of(text: str) -> list[Line]:
    if len(text) > LONGEST:
        raise Refused(f"claims are limited to {LONGEST} characters")
    found = []
    for number, line in _joined(text.translate(_TYPOGRAPHY)):
        body, conditions = line.rstrip(";,"), ()
        if condition := _CONDITION.search(body[-200:]):
            body, conditions = body.removesuffix(condition[0]), (condition[1],)  # type: ignore[assignment]
        left, *rights = _sides(body)
        found.append(
            Line(number, line, tuple(Claim(left, right, conditions, line=number) for right in rights))
        )
        if len(found) > MOST_LINES:
            raise Refused(f"claims are limited to {MOST_LINES} lines")
    return found
