"""A document as one HTML file with MathML. It loads nothing, and its formulas wrap to any width."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from html import escape
from importlib import resources

from showgrad.reports import maths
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
from showgrad.reports.drawing import Drawing
from showgrad.reports.formats import layout, pandoc, to_typst
from showgrad.reports.maths import Math

_STYLE = """
body { max-width: 46rem; margin: 0 auto; padding: 1rem; color: #111; background: #fff;
  font: 1.05rem/1.55 Charter, Georgia, serif; overflow-wrap: anywhere }
h1 { font-weight: normal; text-align: center; line-height: 1.2 }
h2, h3, h4 { margin-top: 1.8em; line-height: 1.25 }
a { color: #0072b2; text-decoration: none }
ul { padding-left: 1.3em }
code { font-size: 0.85em }
math { font-family: "Report Math", math; font-size: 1.08em }
.whole { white-space: nowrap }
.name { margin-left: 0.17em }
.prime { position: relative; top: 0.4em; font-size: 1em }
p, li, .line { overflow-x: auto; overflow-y: hidden }
li { overflow: visible }
.display { display: grid; grid-template-columns: fit-content(45%) minmax(0, 1fr) auto; gap: 0.5em 0;
  align-items: baseline; margin: 1em 0 1em min(2em, 3vw) }
.boxed { margin-left: 0; padding: 0.7em; border: 1px solid }
.left { grid-column: 1; text-align: right }
.right { grid-column: 2 }
.left, .right { overflow: auto hidden; padding: 0.3em 0 }
.right math { margin: 0.15em 0 }
.display math { math-style: normal }
.tag { grid-column: 3; padding-left: 0.4em; white-space: nowrap; text-align: right }
.tag label { display: block; color: #767676; font: 0.65em sans-serif; cursor: pointer }
.source { display: none; grid-column: 1 / -1; padding: 0.5em; background: #f3f3f3; user-select: all }
.tag:has(:checked) + .source { display: block }
.tag input { position: absolute; opacity: 0; width: 0 }
.tag label:has(:focus-visible) { outline: 1px solid }
.table { overflow-x: auto }
table { margin: 1em auto; border-collapse: collapse; border: solid; border-width: 2px 0;
  overflow-wrap: normal }
th, td { padding: 0.15em 0.6em; text-align: left; vertical-align: baseline }
th { border-bottom: 1px solid }
figure { margin: 1.5em 0 }
figure img { display: block; margin: 0 auto 0.5em; max-width: 100% }
figcaption { font-size: 0.92em }
.listing { border: solid; border-width: 2px 0 }
.listing figcaption { padding: 0.3em 0; border-bottom: 1px solid; font-size: 1em }
.line { display: flex; gap: 0.5em; align-items: baseline; padding: 0.25em 0 }
.line small { flex: 0 0 1.5em }
.line > span:first-of-type { flex: 1 }
.line > span:last-child { white-space: nowrap }
@media (max-width: 26rem) { .tag { font-size: 0.75em } .boxed { padding: 0.3em } }
@media print { .tag label { display: none } }
"""
_COPY = "navigator.clipboard?.writeText(this.closest('.tag').nextElementSibling.textContent)"
_FUNCTION = r"<mi [^>]*>\w+</mi><mo>&#8289;"
# What pandoc writes, and what browsers need in its place.
_CORRECTIONS = (
    ("<annotation.*?</annotation>|</?semantics>", ""),
    ("<math [^>]*>", "<math>"),
    ("<mi>([⊙⋅×⋆])</mi>", r"<mo>\1</mo>"),
    ("<mi>′</mi></msup>", '<mi class="prime">′</mi></msup>'),
    ("<mover>", '<mover accent="true">'),
    ('<mo accent="true">(?=[ˆ˜˙ˇ])', '<mo accent="true" stretchy="false">'),
    ("<msub>(<mo minsize[^>]*>.</mo>)", r"<msub><mrow>\1<mi></mi></mrow>"),
    (rf'(</m(?:i|n|row|su\w+)>|"postfix">.</mo>)<mrow>(?={_FUNCTION})', r'\1<mrow class="name">'),
)
_BOLD, _BOLD_ITALIC = ord("𝐀"), ord("𝑨")
# Bold letters are upright, as in print. Accents are characters of their own, which can be centred.
_GLYPHS = {_BOLD_ITALIC + letter: _BOLD + letter for letter in range(52)} | str.maketrans(
    "\u0302\u0303\u0307\u030c", "ˆ˜˙ˇ"
)


def image_url(drawing: Drawing) -> str:
    return f"data:image/svg+xml;base64,{b64encode(to_typst.svg(drawing)).decode()}"


class _Writer:
    def __init__(self, convert: Callable[[str, bool], str], images: dict[int, str]) -> None:
        self.convert = convert
        self.images = images

    def formula(self, piece: Math, display: bool = False) -> str:
        runs = []
        for run in layout.chunks(piece) if piece.tex else ():
            tex = ("{}" if run.tex.startswith(" ") else "") + run.tex
            mathml = self.convert(tex, display).translate(_GLYPHS)
            for pattern, replacement in _CORRECTIONS:
                mathml = re.sub(pattern, replacement, mathml)
            runs.append(mathml)
        return "<wbr>".join(runs)

    def inline(self, piece: Inline) -> str:
        match piece:
            case Math():
                return self.formula(piece)
            case Ref():
                return f'<a href="#eq{piece.number}">({piece.number})</a>'
            case Code():
                return f"<code>{escape(piece.text)}</code>"
            case Strong():
                return f"<strong>{escape(piece.text)}</strong>"
        return escape(piece)

    def text(self, text: Text) -> str:
        return "".join(map(self.inline, text))

    def blocks(self, blocks: Sequence[Block], depth: int = 2) -> Iterator[str]:
        for block in blocks:
            match block:
                case Section():
                    tag = f"h{min(depth, 6)}"
                    yield f'<{tag} id="s{block.number}">{block.number}&ensp;{escape(block.title)}</{tag}>'
                    yield from self.blocks(block.blocks, depth + 1)
                case Paragraph():
                    yield f"<p>{self.text(block.text)}</p>"
                case Items():
                    yield f"<ul>{''.join(f'<li>{self.text(each)}</li>' for each in block.items)}</ul>"
                case Display():
                    yield f'<div class="display{" boxed" * block.boxed}">'
                    yield from map(self._equation, block.equations)
                    yield "</div>"
                case Table():
                    yield '<div class="table"><table>'
                    yield f"<tr>{''.join(f'<th>{escape(each)}</th>' for each in block.header)}</tr>"
                    yield from (
                        f"<tr>{''.join(f'<td>{self.text(cell)}</td>' for cell in row)}</tr>"
                        for row in block.rows
                    )
                    yield "</table></div>"
                case Figure():
                    yield self._figure(block)
                case Listing():
                    yield from self._listing(block)

    def _equation(self, equation: Equation) -> str:
        sides = [
            self.formula(maths.glue(maths.sign(equation.relation), each), True) for each in equation.rights
        ]
        if layout.whole(equation).width < 20:
            sides = ["<wbr>".join(sides)]
        if equation.note is not None:
            sides[-1] += f",&emsp; {self.formula(equation.note)}"
        anchor = f' id="eq{equation.number}"' if equation.key is not None else ""
        number = f"({equation.number})" if equation.number else ""
        return (
            f'<div class="left"{anchor}>{self.formula(equation.left, True)}</div>'
            + "".join(f'<div class="right">{each}</div>' for each in sides)
            + f'<div class="tag">{number}<label title="Show and copy the LaTeX">'
            f'<input type="checkbox" onclick="{_COPY}">LaTeX</label></div>'
            f'<code class="source">{escape(layout.whole(equation).tex)}</code>'
        )

    def _figure(self, figure: Figure) -> str:
        drawing = figure.drawing
        if id(drawing) not in self.images:
            self.images[id(drawing)] = image_url(drawing)
        return (
            f'<figure><img width="{drawing.width * 1.6:.0f}" alt="{escape(layout.plain(figure.caption))}" '
            f'src="{self.images[id(drawing)]}">'
            f"<figcaption><strong>Figure {figure.number}.</strong> "
            f"{self.text(figure.caption)}</figcaption></figure>"
        )

    def _listing(self, listing: Listing) -> Iterator[str]:
        yield f'<figure class="listing"><figcaption><strong>Algorithm {listing.number}.</strong> '
        yield f"{self.text(listing.caption)}</figcaption>"
        for number, line in enumerate(listing.lines, 1):
            yield (
                f'<div class="line"><small>{number}</small><span style="margin-left: {line.depth}em">'
                f"{self.text(line.text)}</span><span>{self.text(line.remark)}</span></div>"
            )
        yield "</figure>"


def _contents(document: Document) -> Iterator[str]:
    yield "<nav><h2>Contents</h2>"
    for depth, section in outline(document.blocks):
        link = f'<a href="#s{section.number}">{section.number}&ensp;{escape(section.title)}</a>'
        yield f'<div style="margin-left: {1.5 * depth}em">{link}</div>'
    yield "</nav>"


def write(document: Document) -> str:
    images: dict[int, str] = {}
    body = pandoc.with_formulas(
        lambda convert: "\n".join(_Writer(convert, images).blocks(document.blocks)), "html"
    )
    body = re.sub("<math>(?:(?!</math>).)*</math>[.,;:]", r'<span class="whole">\g<0></span>', body)
    font = b64encode(resources.files("showgrad.reports.formats").joinpath("math.woff").read_bytes()).decode()
    title = escape(document.title)
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title>\n<style>{_STYLE}",
            f'@font-face {{ font-family: "Report Math"; src: url(data:font/woff;base64,{font}) }}',
            f"</style>\n</head>\n<body>\n<h1>{title}</h1>",
            *(_contents(document) if document.contents else ()),
            body,
            "</body>\n</html>\n",
        ]
    )
