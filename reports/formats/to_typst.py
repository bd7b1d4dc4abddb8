"""A document as PDF, and a drawing as SVG, by Typst. Text goes in as string literals, never as markup."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from showgrad.reports.document import (
    Block,
    Code,
    Display,
    Document,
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
)
from showgrad.reports.drawing import LABEL_SIZE, Dot, Drawing, Label, Point, Stroke
from showgrad.reports.formats import layout, pandoc
from showgrad.reports.formats.latex_text import CHINESE
from showgrad.reports.maths import Math
from showgrad.reports.style import ReportError

_WIDTH = 43.0
_PRIVATE_USE = 0xE000
_COMMON = """
#set text(font: "New Computer Modern", size: 10.5pt, ligatures: false)
#let label-at(x, y, share, body) = context {
  let size = measure(body)
  place(dx: x - share * size.width, dy: y - size.height / 2, box(width: size.width + 1pt, body))
}
"""
_PAGE = """
#set page(paper: "a4", margin: 25mm, numbering: "1")
#set par(justify: true, spacing: 1em, leading: 0.6em)
#set heading(numbering: (..parts) => numbering("1.1", ..parts) + h(0.6em))
#show heading: set block(above: 1.6em, below: 1em)
#show outline.entry.where(level: 1): set text(weight: "bold")
#show outline.entry.where(level: 1): set block(above: 1em)
#show raw: set text(size: 1.05em)
#show list: set par(justify: false)
#show table: set par(justify: false)
#show table.cell: set align(horizon)
#set list(indent: 1em, spacing: 0.9em)
// Rows of (left, right, number), aligned between left and right, centred, and shrunk if they must be.
#let aligned(..rows) = layout(page => {
  let big(side) = box(math.equation(math.display(side.body)))
  let rows = rows.pos().map(((left, right, number)) => (big(left), big(right), number))
  let widest(side) = calc.max(..rows.map(row => measure(row.at(side)).width))
  let (before, after, tag) = (widest(0), widest(1) + 4pt, widest(2) + 8pt)
  let shrink = calc.min(1, (page.width - tag) / (before + after))
  let spare = page.width - shrink * (before + after)
  let margin = calc.max(0pt, calc.min(spare / 2, spare - tag))
  set par(justify: false)
  set text(size: shrink * 0.999em)
  for (left, right, number) in rows {
    let offset = margin + shrink * (before - measure(left).width)
    block(width: 100%, spacing: 0.8em, h(offset) + left + h(0.28em) + right + h(1fr) + number)
  }
})
#let ruled(columns, header, ..cells) = align(center, table(
  columns: columns, align: left, stroke: none, inset: (x: 0.6em, y: 0.42em),
  table.hline(stroke: 0.8pt), table.header(..header, table.hline(stroke: 0.4pt)),
  ..cells, table.hline(stroke: 0.8pt),
))
// Lines of (depth, text, remark). A short algorithm stays on one page.
#let algorithm(caption, ..lines) = block(width: 100%, above: 1.6em, breakable: lines.pos().len() > 12, {
  block(width: 100%, sticky: true, stroke: (top: 0.8pt, bottom: 0.4pt), inset: (y: 0.6em), caption)
  for (number, (depth, body, remark)) in lines.pos().enumerate(start: 1) {
    let start = box(width: 2em, text(size: 0.8em, str(number))) + h(1.5em * depth)
    let words = par(justify: false, hanging-indent: 1.5em * depth + 4em, start + body + h(1fr) + remark)
    block(width: 100%, spacing: 0.75em, sticky: number >= lines.pos().len() - 1, words)
  }
  line(length: 100%, stroke: 0.8pt)
})
#show math.equation: set text(top-edge: "bounds", bottom-edge: "bounds")
"""
# What pandoc writes, and what today's Typst needs in its place.
_CORRECTIONS = (
    (r"\bdot\.circle\b", "⊙"),
    (r'upright\(" ?([^"]*?) ?"\)', r'upright("\1")'),
    (r" & ", " quad & "),
    (r'(?<!upright\()("[A-Za-z]\w*")(?=[ _^])', r"op(\1)"),
    (r"#scale\(x: \d+%, y: \d+%\)\[(.+?)\](?!\])", r"stretch(\1, size: #2.2em)"),
    (r'op\("(logsumexp|Var|SampleVar|argmax|argmin)"\)_', r'op("\1", limits: #true)_'),
)
# pandoc forgets which side a bar stands on, so bars pass through it as characters of private use.
_BARS = {
    f"{size}\\{side}{name}": template.format(f'class("{role}", {glyph})')
    for name, glyph in (("vert", "bar.v"), ("Vert", "bar.v.double"))
    for size, side, role, template in (
        (r"\left", "l", "opening", "lr({}"),
        (r"\right", "r", "closing", "{})"),
        (r"\biggl", "l", "opening", "stretch({}, size: #2.2em)"),
        (r"\biggr", "r", "closing", "stretch({}, size: #2.2em)"),
        ("", "l", "opening", "{}"),
        ("", "r", "closing", "{}"),
    )
}


def _string(text: str, name: bool = False) -> str:
    """A string literal. Very long words get places to break, and so does a long `name`."""
    text = re.sub(r"\w{12,}", lambda name: name[0].replace("_", "_\u200b"), text) if name else text
    return json.dumps(re.sub(r"([!-~]{30})(?=[!-~])", "\\1\u200b", text), ensure_ascii=False)


class _Writer:
    def __init__(self, convert: Callable[[str, bool], str]) -> None:
        self.convert = convert

    def formula(self, piece: Math) -> str:
        if not piece.tex:
            return "$$"
        tex = piece.tex
        for code, bar in enumerate(_BARS, _PRIVATE_USE):
            tex = tex.replace(bar, rf"\text{{{chr(code)}}}")
        written = self.convert(tex, False)[1:-1].strip()
        for code, bar in enumerate(_BARS.values(), _PRIVATE_USE):
            written = written.replace(f'upright("{chr(code)}")', bar)
        for pattern, replacement in _CORRECTIONS:
            written = re.sub(pattern, replacement, written)
        if re.match(r"(\\quad )?\{\}", piece.tex):  # An operator that continues a formula is still binary.
            written = re.sub("^(quad )?", r'\1"" ', written)
        return f"${written}$"

    def inline(self, piece: Inline) -> str:
        match piece:
            case Math():
                runs = (f"#{self.formula(each)};" for each in layout.chunks(piece))
                return "#box()".join(runs)
            case Ref():
                return f'#link(label("eq{piece.number}"), "({piece.number})");'
            case Code():
                return f"#raw({_string(piece.text, name=True)});"
            case Strong():
                return f"#strong({_string(piece.text)});"
        return f"#{_string(piece)};"

    def text(self, text: Text) -> str:
        return f"[{''.join(map(self.inline, text))}]"

    def blocks(self, blocks: Sequence[Block], depth: int = 1) -> Iterator[str]:
        for block, after in zip(blocks, [*blocks[1:], None], strict=False):
            match block:
                case Section():
                    yield "#pagebreak(weak: true)" * (block.chapter and depth == 1)
                    yield f"#heading(level: {depth}, {_string(block.title)})"
                    yield from self.blocks(block.blocks, depth + 1)
                case Paragraph():
                    sticky = "true" if isinstance(after, Display | Items) else "false"
                    space = "1.7em" if block.headed else "auto"
                    body = self.text(block.text)
                    yield f"#block(width: 100%, above: {space}, sticky: {sticky}, par({body}))"
                case Items():
                    sticky = "true" if isinstance(after, Display) and len(block.items) < 3 else "false"
                    yield f"#block(sticky: {sticky}, list({', '.join(map(self.text, block.items))}))"
                case Display():
                    yield self._display(block)
                case Table():
                    yield self._table(block)
                case Figure():
                    caption = self.text([Strong(f"Figure {block.number}."), " ", *block.caption])
                    yield (
                        f"#block(breakable: false, width: 100%, spacing: 1.6em, align(center, "
                        f"{self.drawing(block.drawing)})"
                        f" + pad(x: 5%, text(size: 0.92em, {caption})))"
                    )
                case Listing():
                    yield self._listing(block)

    def _display(self, display: Display) -> str:
        rows = []
        for row in layout.rows(display.equations, _WIDTH - 2 * display.boxed):
            anchor = f"#metadata(none)<eq{row.number}>" if row.first_use else ""
            number = f'[#"({row.number})";{anchor}]' if row.number else "[]"
            rows.append(f"({self.formula(row.left)}, {self.formula(row.right)}, {number})")
        frame = ", stroke: 0.6pt, inset: 0.9em" if display.boxed else ""
        breakable = "true" if len(rows) > (16 if display.boxed else 3) else "false"
        return (
            f"#block(width: 100%, spacing: 1.2em, breakable: {breakable}{frame}, aligned({', '.join(rows)}))"
        )

    def _table(self, table: Table) -> str:
        widths, _ = layout.columns(table, _WIDTH)
        columns = "".join(f"{each:.1f}em, " if each else "auto, " for each in widths)
        header = ", ".join(self.text([Strong(each)]) for each in table.header)
        cells = "".join(f"{self.text(cell)}, " for row in table.rows for cell in row)
        return (
            f"#block(width: 100%, breakable: {'true' if len(table.rows) > 12 else 'false'}, "
            f"ruled(({columns}), ({header},), {cells}))"
        )

    def _listing(self, listing: Listing) -> str:
        caption = self.text([Strong(f"Algorithm {listing.number}."), " ", *listing.caption])
        lines = ", ".join(
            f"({line.depth}, {self.text(line.text)}, {self.text(line.remark)})" for line in listing.lines
        )
        return f"#algorithm({caption}, {lines})"

    def drawing(self, drawing: Drawing) -> str:
        def point(at: Point, offset: float = 0) -> tuple[str, str]:
            return f"{at[0] + offset:.2f}pt", f"{drawing.height - at[1] + offset:.2f}pt"

        marks = []
        for mark in drawing.marks:
            match mark:
                case Stroke():
                    start, *rest = (", ".join(point(each)) for each in mark.points)
                    path = "".join(f", curve.line(({each}))" for each in rest)
                    pen = f'(paint: rgb("{mark.colour}"), thickness: {mark.thickness}pt, join: "round")'
                    marks.append(f"place(curve(stroke: {pen}, curve.move(({start})){path}))")
                case Dot():
                    x, y = point(mark.at, -2)
                    marks.append(f'place(dx: {x}, dy: {y}, circle(radius: 2pt, fill: rgb("{mark.colour}")))')
                case Label():
                    share = {"left": 0, "centre": 0.5, "right": 1}[mark.anchor]
                    marks.append(
                        f"label-at({', '.join(point(mark.at))}, {share}, {self.text([mark.content])})"
                    )
        body = "\n".join([f"set text(size: {LABEL_SIZE}pt)", "set align(left + top)", *marks])
        return f"box(width: {drawing.width:.1f}pt, height: {drawing.height:.1f}pt, {{\n{body}\n}})"


def _missing_character(source: str, system_fonts: bool) -> str | None:
    """Typst prints an empty box for a character that no font has, but refuses one in an archival PDF."""
    import typst

    letters = " ".join(sorted(each for each in set(source) if not each.isascii() and each.isprintable()))
    probe = f"#set document(date: datetime(year: 2000, month: 1, day: 1))\n#{_string(letters + '.')}"
    try:
        typst.compile(probe.encode(), pdf_standards=["a-2b"], ignore_system_fonts=not system_fonts)
    except typst.TypstError as error:
        return str(re.findall('`"(.*?)"`', str(error))[0])
    return None


def _compiled(build: Callable[[_Writer], str], to: Literal["pdf", "svg"]) -> bytes:
    import typst

    source = pandoc.with_formulas(lambda convert: _COMMON + build(_Writer(convert)), "typst")
    # Finding the system's fonts takes longer than setting a figure, so they are used only if they must be.
    self_contained = _missing_character(source, system_fonts=False) is None
    if not self_contained and (missing := _missing_character(source, system_fonts=True)):
        font = "Noto Serif CJK (fonts-noto-cjk" if CHINESE.search(missing) else "the Noto fonts (fonts-noto"
        raise ReportError(
            f"no font on this system can print {missing!r}: install {font} on Debian and Ubuntu)"
        )
    try:
        result = typst.compile(source.encode(), format=to, ignore_system_fonts=self_contained)
    except typst.TypstError as error:
        raise ReportError(f"the report cannot be typeset: {error}") from None
    return result[0] if isinstance(result, list) else result


def pdf(document: Document) -> bytes:
    title = _string(document.title)
    front = [
        f"#set document(title: {title}, date: none){_PAGE}",
        f"#block(width: 100%, below: 2em, align(center, par(justify: false, text(size: 1.7em, {title}))))",
        "#outline(depth: 2)" * document.contents,
    ]
    return _compiled(lambda writer: "\n\n".join([*front, *writer.blocks(document.blocks)]), "pdf")


def svg(drawing: Drawing) -> bytes:
    page = "#set page(width: auto, height: auto, margin: 4pt)\n#"
    return _compiled(lambda writer: page + writer.drawing(drawing), "svg")
