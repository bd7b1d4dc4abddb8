"""Where lines break and how wide columns are, for the formats that have a fixed width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from showgrad.reports import maths
from showgrad.reports.document import Code, Equation, Ref, Strong, Table, Text
from showgrad.reports.maths import Math, atom

_INDENT = atom(r"\quad ", " ", 1)
_GAP = atom(r",\qquad ", ",   ", 2.4)
_NUMBER_WIDTH = 3.5
_OVERESTIMATE = 1.06
"""TeX sets a line of mathematics at least this much narrower than `Math.width` says."""
_CHUNK_WIDTH = 12.0


@dataclass(frozen=True)
class Row:
    """One printed line of a display. `right` starts with the relation, or continues the row above."""

    left: Math
    right: Math
    number: str = ""
    first_use: bool = False


def whole(equation: Equation) -> Math:
    """An equation on one line."""
    return (
        maths.relation(equation.left, equation.relation, *equation.rights)
        if equation.rights
        else equation.left
    )


def _continued(line: Math) -> Math:
    """A line that goes on from the one above. A product that has no sign gets a dot where it breaks."""
    if line.text.startswith(" ") and not maths.starts_with_sign(line):
        line = maths.glue(atom("{}", ""), maths.sign("·"), replace(line, text=line.text[1:]))
    return maths.glue(_INDENT, line)


def _sides(equation: Equation, room: float) -> list[Math]:
    sides = [maths.glue(maths.sign(equation.relation), each) for each in equation.rights] or [maths.NOTHING]
    if sum(each.width for each in sides) <= room:
        sides = [maths.glue(*sides)]
    lines = []
    for side in sides:
        first, *rest = maths.lines(side, room - _INDENT.width, room)
        lines += [first, *map(_continued, rest)]
    if equation.note is not None:
        note = maths.glue(_GAP, equation.note)
        fits = lines[-1].width + note.width <= room
        lines[-1:] = (
            [maths.glue(lines[-1], note)] if fits else [lines[-1], maths.glue(_INDENT, equation.note)]
        )
    return lines


def rows(equations: Sequence[Equation], width: float) -> list[Row]:
    """Equations as aligned lines of at most `width` ems. A long left side takes lines of its own."""
    width *= _OVERESTIMATE
    left_width = max((each.left.width for each in equations if each.left.width <= width / 2.5), default=0)
    room = width - left_width - _NUMBER_WIDTH
    result: list[Row] = []
    for before, equation in zip([None, *equations], equations, strict=False):
        if equation.beside and before and not before.note and not equation.note:
            joined = maths.glue(result[-1].right, _GAP, whole(equation))
            if result[-1].left.tex and joined.width <= room - 1:
                first = result[-1].number.partition("–")[0]
                result[-1] = Row(result[-1].left, joined, f"{first}–{equation.number.rpartition('.')[2]}")
                continue
        left, lines = equation.left, _sides(equation, room)
        if left.width > left_width:
            left, lines = maths.NOTHING, [*maths.lines(left, room), *(each for each in lines if each.tex)]
        own = [Row(left if position == 0 else maths.NOTHING, line) for position, line in enumerate(lines)]
        own[-1] = replace(own[-1], number=equation.number, first_use=equation.key is not None)
        result += own
    return result


def chunks(piece: Math) -> list[Math]:
    """Mathematics in short runs, between which running text may wrap."""
    return maths.lines(piece, _CHUNK_WIDTH)


def plain(text: Text) -> str:
    """Running text as Unicode."""
    return "".join(
        each if isinstance(each, str) else f"({each.number})" if isinstance(each, Ref) else each.text
        for each in text
    )


def _width(text: Text) -> float:
    per_letter = {Code: 0.53, Strong: 0.62}
    return sum(
        each.width
        if isinstance(each, Math)
        else sum(1 if ord(letter) > 0x2E7F else per_letter.get(type(each), 0.54) for letter in plain([each]))
        for each in text
    )


def _narrowest(cell: Text) -> float:
    """The widest run of a cell that cannot wrap."""
    runs = [run.width + 0.3 for each in cell if isinstance(each, Math) for run in chunks(each)]
    words = [
        min(_width([word]), _CHUNK_WIDTH / 2)
        for each in cell
        if not isinstance(each, Math)
        for word in plain([each]).split()
    ]
    return max(runs + words, default=0)


def columns(table: Table, width: float) -> tuple[list[float | None], list[int]]:
    """The width of each column that must wrap (None for the others), and the lines that each row takes."""
    rows = [[[Strong(each)] for each in table.header], *table.rows]
    natural = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    least = [max(map(_narrowest, column)) for column in zip(*rows, strict=True)]
    # Each column gets what it cannot do without. The rest is shared, the least needy column first.
    spare, widths = max(width - 1.2 * len(natural) - sum(least), 0), list(least)
    for done, column in enumerate(sorted(range(len(natural)), key=lambda each: natural[each] - least[each])):
        extra = min(natural[column] - least[column], spare / (len(natural) - done))
        widths[column] += extra
        spare -= extra
    heights = [
        max(math.ceil(_width(cell) / (room + 0.01)) for cell, room in zip(row, widths, strict=True)) or 1
        for row in table.rows
    ]
    return [room if room < need - 0.01 else None for room, need in zip(widths, natural, strict=True)], heights
