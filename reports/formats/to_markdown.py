"""A document as Markdown with `$$`, as GitHub, Jupyter and pandoc read it."""

import re
from collections.abc import Iterator, Sequence

from showgrad.reports.document import (
    Block,
    Code,
    Display,
    Document,
    Equation,
    Figure,
    Inline,
    Items,
    Listing,
    Paragraph,
    Ref,
    Section,
    Strong,
    Table,
    Text,
    outline,
)
from showgrad.reports.formats import layout
from showgrad.reports.formats.to_html import image_url
from showgrad.reports.maths import Math

_WIDTH = 44.0
# Entities where a backslash would start mathematics in some readers.
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "[": "&#91;", "]": "&#93;"}


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_#$|~^<>&\[\]]", lambda found: _ENTITIES.get(found[0], "\\" + found[0]), text)


def _inline(piece: Inline) -> str:
    match piece:
        case Math():
            return f"${piece.tex.strip()}$"
        case Ref():
            return f"({piece.number})"
        case Code():
            return _escaped(piece.text) if set(piece.text) & set("`|") else f"`{piece.text}`"
        case Strong():
            return f"**{_escaped(piece.text)}**"
    return _escaped(piece)


def _text(text: Text) -> str:
    """Running text whose start cannot be taken for a list or a rule."""
    return re.sub(r"^(\d*)([-+=:.)])", r"\1\\\2", "".join(map(_inline, text)).strip())


def _equation(equation: Equation) -> str:
    rows = layout.rows([equation], _WIDTH)
    body = rows[0].left.tex + rows[0].right.tex
    if len(rows) > 1:
        lines = " \\\\\n".join(f"{row.left.tex} &{row.right.tex}".strip() for row in rows)
        body = f"\\begin{{aligned}}\n{lines}\n\\end{{aligned}}"
    tag = rf"\tag{{{equation.number}}} " if equation.number else ""
    return f"$$\n{tag}{body}\n$$"


def _blocks(blocks: Sequence[Block], depth: int, images: list[str]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Section():
                yield f"{'#' * min(depth, 6)} {block.number} {_escaped(block.title)}"
                yield from _blocks(block.blocks, depth + 1, images)
            case Paragraph():
                yield _text(block.text)
            case Items():
                yield "\n".join(f"- {_text(each)}" for each in block.items)
            case Display():
                yield from map(_equation, block.equations)
            case Table():
                rows = [
                    map(_escaped, block.header),
                    ["---"] * len(block.header),
                    *(map(_text, each) for each in block.rows),
                ]
                yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
            case Figure():
                images.append(f"[figure-{block.number}]: {image_url(block.drawing)}")
                yield f"![Figure {block.number}][figure-{block.number}]"
                yield f"**Figure {block.number}.** {_text(block.caption)}"
            case Listing():
                yield f"**Algorithm {block.number}.** {_text(block.caption)}"
                yield "\n".join(
                    f"{number}. {'&emsp;' * line.depth}{_text(line.text)}"
                    + f" &emsp;{_text(line.remark)}" * bool(line.remark)
                    for number, line in enumerate(block.lines, 1)
                )


def write(document: Document) -> str:
    """Figures are inside the file, at its end."""
    images: list[str] = []
    contents = [
        f"{'  ' * depth}- {each.number} {_escaped(each.title)}" for depth, each in outline(document.blocks)
    ]
    front = [f"# {_escaped(document.title)}", *["\n".join(contents)] * document.contents]
    body = list(_blocks(document.blocks, 2, images))
    return "\n\n".join([*front, *body, *images]) + "\n"
