"""A document as Unicode text for a terminal. Figures are left out."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from showgrad.reports.document import (
    Block,
    Display,
    Document,
    Items,
    Listing,
    Paragraph,
    Section,
    Table,
    Text,
)
from showgrad.reports.formats import layout
from showgrad.reports.maths import Math

_COLUMNS = 100
_EMS = 34.0


def _length(text: str) -> int:
    return sum(
        1 + (unicodedata.east_asian_width(each) == "W") - bool(unicodedata.combining(each)) for each in text
    )


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _length(text))


def _wrapped(text: Text, first: str = "", rest: str = "") -> str:
    """Running text, with short formulas kept on one line."""
    bound = [
        each.text.replace(" ", "\u00a0") if isinstance(each, Math) and len(each.text) < 50 else each
        for each in text
    ]
    filled = textwrap.fill(
        layout.plain(bound),
        _COLUMNS,
        break_long_words=False,
        break_on_hyphens=False,
        initial_indent=first,
        subsequent_indent=rest,
    )
    return filled.replace("\u00a0", " ")


def _display(display: Display) -> Iterator[str]:
    rows = layout.rows(display.equations, _EMS)
    width = max(_length(each.left.text) for each in rows)
    for row in rows:
        line = f"  {'│' if display.boxed else ' '} {_padded(row.left.text, width)}{row.right}"
        yield f"{_padded(line, _COLUMNS - 8)}  ({row.number})" if row.number else line


def _table(table: Table) -> Iterator[str]:
    rows = [list(table.header), *([layout.plain(cell) for cell in row] for row in table.rows)]
    widths = [max(map(_length, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["─" * each for each in widths])
    return (f"    {'  '.join(map(_padded, row, widths))}".rstrip() for row in rows)


def _blocks(blocks: Sequence[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Section():
                yield f"{block.title}\n{'─' * _length(block.title)}"
                yield from _blocks(block.blocks)
            case Paragraph():
                yield _wrapped(block.text)
            case Items():
                yield "\n".join(_wrapped(each, "  • ", "    ") for each in block.items)
            case Display():
                yield "\n".join(_display(block))
            case Table():
                yield "\n".join(_table(block))
            case Listing():
                yield _wrapped([f"Algorithm {block.number}. ", *block.caption])
                yield "\n".join(
                    _wrapped(
                        [*line.text, "   ", *line.remark], f"{number:5}  {'    ' * line.depth}", " " * 15
                    )
                    for number, line in enumerate(block.lines, 1)
                )


def write(document: Document) -> str:
    title = f"{document.title}\n{'═' * _length(document.title)}"
    return "\n\n".join([title, *_blocks(document.blocks)]) + "\n"
