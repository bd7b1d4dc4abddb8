"""A document as PDF, and a drawing as SVG, by Typst. Text goes in as string literals, never as markup."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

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
#let roomy = text.with(top-edge: "bounds", bottom-edge: "bounds")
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
#show math.equation: set text(top-edge: "bounds", bottom-edge: "bounds")
"""
# What pandoc writes, and what today's Typst needs in its place.
_CORRECTIONS = (
    (r"\bdot\.circle\b", "⊙"),
    (r'upright\(" ?([^"]*?) ?"\)', r'upright("\1")'),
    (r" & ", " quad & "),
    (r'(?<!upright\()("[A-Za-z]\w*")(?=[ _^])', r"op(\1)"),
    (r"#scale\(x: \d+%, y: \d+%\)\[(.+?)\](?!\])", r"stretch(\1, size: #2.2em)"),
    (r'op\("(logsumexp|Var|norm|argmax|argmin)"\)_', r'op("\1", limits: #true)_'),
)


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
        written = self.convert(piece.tex, False)[1:-1].strip()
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
            f"align(center, table(columns: ({columns}), align: left, stroke: none, inset: (x: 0.6em, y: "
            f"0.42em), "
            f"table.hline(stroke: 0.8pt), table.header({header}, table.hline(stroke: 0.4pt)), {cells}"
            "table.hline(stroke: 0.8pt))))"
        )

    def _listing(self, listing: Listing) -> str:
        caption = self.text([Strong(f"Algorithm {listing.number}."), " ", *listing.caption])
        lines = "".join(
            f" + block(width: 100%, spacing: 0.75em, par(justify: false, hanging-indent: "
            f"{1.5 * line.depth + 4}em, "
            f"box(width: 2em, text(size: 0.8em)[{number}]) + h({1.5 * line.depth}em) + {self.text(line.text)}"
            f" + h(1fr) + {self.text(line.remark)}))"
            for number, line in enumerate(listing.lines, 1)
        )
        return (
            f"#block(width: 100%, above: 1.6em, sticky: true, stroke: (top: 0.8pt, bottom: 0.4pt), inset: "
            f"(y: 0.6em), {caption})\n"
            f"#block(width: 100%, above: 0.8em, stroke: none, []{lines} + line(length: 100%, stroke: 0.8pt))"
        )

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


def _require_fonts(source: str) -> None:
    """Typst prints an empty box for a character that no font has, but refuses one in an archival PDF."""
    import typst

    letters = "".join(sorted(each for each in set(source) if not each.isascii() and each.isprintable()))
    probe = (
        f"#set document(date: datetime(year: 2000, month: 1, day: 1))\n#{_string(' '.join(letters) + '.')}"
    )
    try:
        typst.compile(probe.encode(), pdf_standards=["a-2b"])
    except typst.TypstError as error:
        missing = re.findall('`"(.*?)"`', str(error))[0]
        font = "Noto Serif CJK (fonts-noto-cjk" if CHINESE.search(missing) else "the Noto fonts (fonts-noto"
        raise ReportError(
            f"no font on this system can print {missing!r}: install {font} on Debian and Ubuntu)"
        ) from None


def _compiled(build: Callable[[_Writer], str], to: str) -> bytes:
    import typst

    source = pandoc.with_formulas(lambda convert: _COMMON + build(_Writer(convert)), "typst")
    _require_fonts(source)
    try:
        result = typst.compile(source.encode(), format="svg" if to == "svg" else "pdf")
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
