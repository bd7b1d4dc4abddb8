"""From text to claims: where each begins and ends, and its sides."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from showgrad.numeric.checking.names import Refused

LONGEST = 500_000
LONGEST_LINE = 50_000
MOST_LINES = 2_000
MOST_SIGNS = 5_000
_TYPOGRAPHY = str.maketrans(
    {
        **dict.fromkeys("\ufeff\u200b", ""),
        **dict(zip("₀₁₂₃₄₅₆₇₈₉＝（），；−–“”‘’", "0123456789=(),;--\"\"''", strict=True)),
        "ᵀ": ".T",
        "²": "**2",
        "³": "**3",
        "≤": "<=",
        "≥": ">=",
        "≠": "!=",
        "…": "...",
        "≔": "=",
    }
)
_SPELLINGS = {
    re.compile(r"\bd(?:L|J|ℒ|[Ll]oss) ?/ ?d(?=\w)|∂ ?(?:L|J|ℒ|[Ll]oss) ?/ ?∂ ?"): "d",
    re.compile(r"\^(?:T\b|\{T\}|⊤)"): ".T",
    re.compile(":="): "=",
}
_RULE = re.compile(r"```.*|[-=*_]{3,}")
_BULLET = re.compile(r"([-*•]|\d+[.)]|\(\d+\)) (?=.*=)")
_NUMBER = re.compile(r"(?<=[\w)\]])(\s\s|\t)\s*\(\d+(\.\d+)?\)$")
"""An equation's number, set apart at the end of its line."""
_CONDITION = re.compile(r"(?:,? (?:for|if)|,) ([a-z] ?(?:[<>]=?|[=!]=)[\w +-]+)$")
_STEPS = re.compile(r",? for ([a-z]) ?= ?([\w +-]+)(?:,[\w ,+-]*\.\.\.,?([\w +-]+))?$")
_UPDATE = re.compile(r"(\w+)(\[.*\])? ?(?<![<>=!])([-+*/@]?)=(?!=) ?(.*)")
_WORD = re.compile(r"\w+")
_COMPARISON = re.compile(r"[<>]|[=!]=")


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
    """A line, or several that belong together. A chain a = b = c is the claims a = b and a = c.

    `problem` says why there are no claims, if there are none.
    """

    number: int
    text: str
    claims: tuple[Claim, ...]
    problem: str = "it is not an equation"


def _depth(text: str) -> int:
    return sum(map(text.count, "([")) - sum(map(text.count, ")]"))


def _split(text: str, separator: str) -> list[str]:
    """The parts between the matches of a pattern, outside any brackets."""
    parts, start, depth = [], 0, 0
    for found in re.finditer(rf"({separator})|[()\[\]]", text):
        depth += _depth(found[0])
        if found[1] and depth == 0:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]


def _sides(text: str) -> list[str]:
    return _split(text, r"(?<![<>=!+*/@-])=(?!=)")


def _cleaned(raw: str) -> str:
    """A line without its comment, bullet or number, and in the language's own spelling."""
    line = " ".join(_NUMBER.sub("", raw.partition("#")[0].rstrip()).split())
    for pattern, spelling in _SPELLINGS.items():
        line = pattern.sub(spelling, line)
    if (bullet := _BULLET.match(line)) and len(_sides(rest := line[bullet.end() :])) > 1:
        return rest
    return "" if _RULE.fullmatch(line) else line


def _continues(held: str, line: str) -> bool:
    """An open bracket or an operator at the join continues a line, unless a new equation starts."""
    if len(_sides(line)) > 1 and _depth(line) >= 0 and not line.startswith("="):
        return False
    return _depth(held) > 0 or held[-1] in "+-*/@=\\" or line[0] in "+-*/@="


def _joined(text: str) -> Iterator[tuple[int, str]]:
    start, held = 0, ""
    for number, line in enumerate(map(_cleaned, re.split(r"\r\n|\r|\n", text)), 1):
        if held and line and _continues(held, line):
            held = held.removesuffix("\\") + " " + line
        elif line:
            if held:
                yield start, held
            start, held = number, line
    if held:
        yield start, held


def _conditioned(text: str) -> tuple[str, tuple[str, ...]]:
    """An equation, and what a `for` after it says of an index."""
    if found := _STEPS.search(text[-200:]):
        index, first, last = found[1], found[2].strip(), (found[3] or found[2]).strip()
        downwards = int(first) > int(last) if (first + last).isdecimal() else last.isdecimal()
        low, high = (last, first) if downwards else (first, last)
        return text.removesuffix(found[0]), (f"{index} >= {low}", f"{index} <= {high}")
    if found := _CONDITION.search(text[-200:]):
        return text.removesuffix(found[0]), (found[1],)
    return text.removesuffix(" for all t"), ()


def _claims(text: str, number: int) -> Iterator[Claim]:
    body, conditions = _conditioned(text.rstrip(";,"))
    equations = _split(body, ";")
    if all(len(_sides(each)) > 1 for each in _split(body, "[;,]")):
        equations = _split(body, "[;,]")
    for left, *rights in map(_sides, equations):
        yield from (Claim(left, right, conditions, line=number) for right in rights)


def _updated(earlier: Line, update: re.Match[str], number: int) -> Line | None:
    """An earlier line, with an update in place such as `dW += ...` or `da[a < 0] = 0` made part of it."""
    name, key, operator, value = update.groups("")
    claim, masked = earlier.claims[-1], bool(_COMPARISON.search(key))
    text = f"{earlier.text}; {update[0]}"
    if operator and claim.left == name + key:
        right = f"({claim.right}) {operator} ({value})"
    elif claim.left == name and masked:
        chosen = f"({claim.right}) {operator} ({value})" if operator else value
        right = f"where({key[1:-1]}, {chosen}, {claim.right})"
    elif claim.left.partition("[")[0] == name and operator:
        return Line(earlier.number, text, (), f"line {number} changes a part of it; write it whole")
    else:
        return None
    return replace(earlier, text=text, claims=(*earlier.claims[:-1], replace(claim, right=right)))


def _merged(lines: list[Line], text: str, number: int) -> bool:
    """Make an update part of the line that it updates, if there is one."""
    update = _UPDATE.fullmatch(text.rstrip(";"))
    if not update or not (update[3] or _COMPARISON.search(update[2] or "")):
        return False
    for place in reversed(range(len(lines))):
        if lines[place].claims and (line := _updated(lines[place], update, number)):
            lines[place] = line
            return True
        if update[1] in _WORD.findall(lines[place].text.partition("=")[2]):
            break  # That line reads the value as it was before.
    return False


def _check_limits(text: str) -> None:
    rows = [each.partition("#")[0].strip() for each in text[: LONGEST + 1].splitlines()]
    for count, most, what in (
        (len(text), LONGEST, "characters"),
        (sum(map(bool, rows)), MOST_LINES, "lines"),
        (max(map(len, rows), default=0), LONGEST_LINE, "characters in a line"),
        (sum(each.count("=") for each in rows), MOST_SIGNS, "equals signs"),
    ):
        if count > most:
            raise Refused(f"claims are limited to {most} {what}")


def lines_of(text: str) -> list[Line]:
    _check_limits(text)
    lines: list[Line] = []
    for number, each in _joined(text.translate(_TYPOGRAPHY)):
        if not _merged(lines, each, number):
            lines.append(Line(number, each, tuple(_claims(each, number))))
            if "+=" in each:
                lines[-1] = replace(
                    lines[-1], problem="write the whole sum on one line, with sum_t for steps"
                )
    return lines
