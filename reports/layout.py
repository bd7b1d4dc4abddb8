"""Where lines break and how wide columns are, for the formats that have a fixed width."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from showgrad.reports import maths
from showgrad.reports.document import Code, Equation, Ref, Strong, Table, Text
from showgrad.reports.maths import Math, atom

_INDENT = atom(r"\quad ", " ", 1)
_NUMBER_WIDTH = 4.0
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


def _sides(equation: Equation, room: float) -> list[Math]:
    sides = [maths.glue(maths.sign(equation.relation), each) for each in equation.rights] or [maths.NOTHING]
    if sum(each.width for each in sides) <= room:
        sides = [maths.glue(*sides)]
    lines = []
    for side in sides:
        first, *rest = maths.lines(side, room - _INDENT.width, room)
        lines += [first, *(maths.glue(_INDENT, each) for each in rest)]
    if equation.note is not None:
        note = maths.glue(atom(r",\qquad ", ",   ", 2.4), equation.note)
        fits = lines[-1].width + note.width <= room
        lines[-1:] = (
            [maths.glue(lines[-1], note)] if fits else [lines[-1], maths.glue(_INDENT, equation.note)]
        )
    return lines


def rows(equations: Sequence[Equation], width: float) -> list[Row]:
    """Equations as aligned lines of at most `width` ems. A long left side takes lines of its own."""
    left_width = max((each.left.width for each in equations if each.left.width <= width / 2.5), default=0)
    room = width - left_width - _NUMBER_WIDTH
    result = []
    for equation in equations:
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


def columns(table: Table, width: float) -> tuple[list[float | None], list[int]]:
    """The width of each column that must wrap (None for the others), and the lines that each row takes."""
    cells = [
        [_width([Strong(each)]) for each in table.header],
        *([_width(cell) for cell in row] for row in table.rows),
    ]
    natural = [max(column) for column in zip(*cells, strict=True)]
    room, widths = width - 1.2 * len(natural), dict[int, float]()
    for done, column in enumerate(sorted(range(len(natural)), key=natural.__getitem__)):
        widths[column] = min(natural[column], room / (len(natural) - done))
        room -= widths[column]
    heights = [
        max(
            int(cell / (widths[column] + 0.01) * (1 + 0.1 * (cell > widths[column]))) + 1
            for column, cell in enumerate(row)
        )
        for row in cells[1:]
    ]
    return [widths[column] if widths[column] < each else None for column, each in enumerate(natural)], heights
