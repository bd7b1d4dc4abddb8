"""A document as LaTeX for pdflatex. One run settles every number; only a table of contents needs two."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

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
from showgrad.reports.formats import layout
from showgrad.reports.formats.latex_text import escaped, in_formula
from showgrad.reports.maths import Math

_PAGE_WIDTH, _FRAGMENT_WIDTH = 41.0, 32.5
_PAGE_LINES, _FRAGMENT_LINES, _TABLE_LINES = 40, 26, 24
_HEADINGS = ("section", "subsection", "subsubsection", "paragraph")
_PREAMBLE = r"""\documentclass[11pt,a4paper]{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern}
\usepackage[margin=25mm]{geometry}
\usepackage{amsmath,amssymb,booktabs,graphicx,xcolor}
\IfFileExists{pict2e.sty}{\usepackage{pict2e}}{}"""
_CONTENTS = (
    r"\setcounter{tocdepth}{2}"
    r"\makeatletter\renewcommand*\l@subsection{\@dottedtocline{2}{1.5em}{3em}}\makeatother"
    r"\tableofcontents"
)
_CHINESE = r"""\usepackage{iftex}
\ifPDFTeX
  \IfFileExists{CJKutf8.sty}{}{\PackageError{showgrad}{Chinese text needs the CJK package and its fonts:
    install latex-cjk-chinese (Debian, Ubuntu), or cjk and arphic (TeX Live)}{}}
  \usepackage{CJKutf8}
  \DeclareRobustCommand{\chinese}[1]{\begin{CJK}{UTF8}{gbsn}#1\end{CJK}}
\else
  \usepackage[scheme=plain]{ctex}
\fi"""
_FALLBACKS = {
    r"\toprule": r"\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}"
    r"\providecommand{\bottomrule}{\hline}",
    r"\color": r"\providecommand{\color}[2][]{}",
    r"\resizebox": r"\providecommand{\resizebox}[3]{\mbox{#3}}",
    r"\chinese": r"\providecommand{\chinese}[1]{#1}",
    r"\anychar": r"\providecommand{\anychar}[2]{\ifdefined\Umathcode#2\else[U+#1]\fi}",
}
_SETTINGS = r"""\allowdisplaybreaks\csname @beginparpenalty\endcsname=10000 \clubpenalty=10000
\setlength{\parindent}{0pt}\setlength{\parskip}{0.5em}\setlength{\emergencystretch}{\textwidth}"""


def _inline(piece: Inline) -> str:
    match piece:
        case Math():
            return r"\allowbreak".join(f"${in_formula(each.tex.strip())}$" for each in layout.chunks(piece))
        case Ref():
            return f"({piece.number})"
        case Code():
            return rf"\texttt{{{escaped(piece.text)}}}"
        case Strong():
            return rf"\textbf{{{escaped(piece.text)}}}"
    return escaped(piece)


def _text(text: Text) -> str:
    return "".join(map(_inline, text))


def _batches(heights: Sequence[float], limit: float, ends: Sequence[bool]) -> Iterator[slice]:
    """Runs of rows of about equal height that each fit a page, ending only where `ends` allows."""
    target = sum(heights) / math.ceil(sum(heights) / limit)
    start = 0
    for stop in range(1, len(heights) + 1):
        height = sum(heights[start:stop])
        if stop == len(heights) or (height >= target and ends[stop - 1]) or height > 1.1 * limit:
            yield slice(start, stop)
            start = stop


def _point(point: Point) -> str:
    return f"({point[0]:.1f},{point[1]:.1f})"


def _picture(drawing: Drawing) -> Iterator[str]:
    yield rf"\setlength{{\unitlength}}{{1pt}}\fontsize{{{LABEL_SIZE:g}}}{{11}}\selectfont"
    yield rf"\begin{{picture}}({drawing.width:.0f},{drawing.height:.0f})"
    for mark in drawing.marks:
        match mark:
            case Stroke():
                yield rf"\color[HTML]{{{mark.colour}}}\linethickness{{{mark.thickness}pt}}"
                yield from (_segment(start, end) for start, end in pairwise(mark.points))
            case Dot():
                yield rf"\color[HTML]{{{mark.colour}}}\put{_point(mark.at)}{{\circle*{{4}}}}"
            case Label():
                side = {"left": "[l]", "centre": "", "right": "[r]"}[mark.anchor]
                box = rf"\makebox(0,0){side}{{{_inline(mark.content)}}}"
                yield rf"\color{{black}}\put{_point(mark.at)}{{{box}}}"
    yield r"\end{picture}"


def _segment(start: Point, end: Point) -> str:
    """LaTeX's own \\line has only a few slopes, but its Bézier curve has any."""
    across, up = (round(b - a, 1) for a, b in zip(start, end, strict=True))
    if across and up:
        middle = (start[0] + across / 2, start[1] + up / 2)
        return rf"\qbezier{_point(start)}{_point(middle)}{_point(end)}"
    direction = f"({(across > 0) - (across < 0)},{(up > 0) - (up < 0)})"
    return rf"\put{_point(start)}{{\line{direction}{{{abs(across + up):.1f}}}}}" if across or up else "%"


class _Writer:
    def __init__(self, document: Document, fragment: bool) -> None:
        self.width = _FRAGMENT_WIDTH if fragment else _PAGE_WIDTH
        self.lines = _FRAGMENT_LINES if fragment else _PAGE_LINES
        self.label = "-".join(re.findall("[a-z0-9]+", document.title.lower())[-4:]) or "eq"

    def blocks(self, blocks: Sequence[Block], depth: int = 0) -> str:
        """Blocks with blank lines between them, except that a display continues its paragraph."""
        text = ""
        for before, block in zip([None, *blocks], blocks, strict=False):
            runs_on = isinstance(before, Paragraph) and isinstance(block, Display) and not block.boxed
            gap = "\n" if runs_on else "\n\n"
            if isinstance(before, Items) and isinstance(block, Display):
                gap = "\\nopagebreak\\vspace{-1.2em}\n"
            elif isinstance(before, Paragraph) and not runs_on and isinstance(block, Items | Display):
                gap = "\\par\\nopagebreak\n"
            text += gap + "\n".join(self.block(block, depth))
        return text.lstrip("\n")

    def block(self, block: Block, depth: int) -> Iterator[str]:
        match block:
            case Section():
                page = "\\clearpage\n" * (block.chapter and depth == 0)
                yield rf"{page}\{_HEADINGS[min(depth, 3)]}{{{escaped(block.title)}}}" + "\n"
                yield self.blocks(block.blocks, depth + 1)
            case Paragraph():
                yield "\\medskip\n" * block.headed + _text(block.text)
            case Items():
                yield r"\begin{itemize}\raggedright\setlength{\itemsep}{0pt}\setlength{\parskip}{2pt}"
                yield from (rf"\item {_text(each)}" for each in block.items)
                yield r"\csname @endparpenalty\endcsname=9000 \end{itemize}"
            case Display():
                yield from self._display(block)
            case Table():
                yield from self._table(block)
            case Figure():
                yield r"\begin{figure}[htbp]\centering{"
                yield from _picture(block.drawing)
                caption = _text([Strong(f"Figure {block.number}."), " ", *block.caption])
                yield rf"}}\par\medskip{{\small {caption}\par}}"
                yield r"\end{figure}"
            case Listing():
                yield from self._listing(block)

    def _align(self, rows: Sequence[layout.Row], width: float) -> str:
        room = width + 1 - max(each.left.width for each in rows)
        lines = []
        for row in rows:
            right = row.right.tex.strip()
            if row.right.width > room:  # Nothing in it can break.
                right = rf"\resizebox{{{room - 3:.0f}em}}{{!}}{{$\displaystyle {{}}{right}$}}"
            tag = rf"\tag{{{escaped(row.number)}}}" if row.number else ""
            label = rf"\label{{{self.label}:{row.number}}}" if row.first_use else ""
            lines.append(in_formula(f"{row.left.tex} &{right} {tag}{label}".strip()))
        return "\\begin{align*}\n" + " \\\\\n".join(lines) + "\n\\end{align*}"

    def _display(self, display: Display) -> Iterator[str]:
        width = self.width - 2 * display.boxed
        rows = layout.rows(display.equations, width)
        if not display.boxed:
            yield self._align(rows, width)
            return
        heights = [max(each.left.height, each.right.height) + 0.5 for each in rows]
        for batch in _batches(heights, self.lines, [bool(each.left.tex) for each in rows[1:]]):
            yield r"{\setlength{\fboxsep}{0.7em}\fbox{\begin{minipage}{\dimexpr\linewidth-1.5em}"
            yield r"\setlength{\abovedisplayskip}{0pt}\setlength{\jot}{0.5em}"
            yield self._align(rows[batch], width)
            yield "\\vspace{-1.3em}\\end{minipage}}}\\par"

    def _table(self, table: Table) -> Iterator[str]:
        widths, heights = layout.columns(table, self.width)

        def line(cells: Sequence[Text]) -> str:
            written = [
                rf"\raggedright {_text(cell)}" if wraps else _text(cell)
                for cell, wraps in zip(cells, widths, strict=True)
            ]
            return " & ".join(written) + r" \tabularnewline"

        for batch in _batches(heights, _TABLE_LINES, [True] * len(heights)) if heights else ():
            columns = "".join(f"p{{{each:.1f}em}}" if each else "l" for each in widths)
            yield r"\begin{center}\renewcommand{\arraystretch}{1.15}"
            yield rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}\toprule"
            yield line([[Strong(each)] for each in table.header]) + r"\midrule"
            yield from map(line, table.rows[batch])
            yield r"\bottomrule\end{tabular}\end{center}"

    def _listing(self, listing: Listing) -> Iterator[str]:
        yield r"\bigskip\hrule\nobreak"
        yield rf"\textbf{{Algorithm {listing.number}.}} {_text(listing.caption)}"
        yield r"\par\nobreak\medskip\hrule\nobreak"
        yield r"{\raggedright\setlength{\parskip}{0.35em}"
        for number, line in enumerate(listing.lines, 1):
            indent = 1.5 * line.depth
            remark = rf"\hspace*{{\fill}}\mbox{{\quad {_text(line.remark)}}}" if line.remark else ""
            start = (
                rf"\hangindent={indent + 4}em\makebox[2em][l]{{\footnotesize {number}}}\hspace{{{indent}em}}"
            )
            yield rf"{start}{_text(line.text)}{remark}\par"
        yield r"}\nobreak\medskip\hrule\medskip"


def write(document: Document, fragment: bool = False) -> str:
    """A whole file, or with `fragment` what can be `\\input` where amsmath and amssymb are loaded."""
    body = _Writer(document, fragment).blocks(document.blocks)
    title = escaped(document.title)
    needed = [each for command, each in _FALLBACKS.items() if command in title + body]
    if fragment:
        comment = (
            "% Needs amsmath and amssymb. Uses booktabs, graphicx, pict2e and xcolor if they are loaded."
        )
        return "\n".join([comment, r"\begingroup", *needed, _SETTINGS, "", body, "", r"\par\endgroup", ""])
    preamble = [_PREAMBLE, *[_CHINESE] * (r"\chinese" in title + body)]
    preamble += [each for each in needed if r"\chinese" in each or r"\anychar" in each]
    front = [rf"\begin{{center}}\LARGE {title}\end{{center}}", *[_CONTENTS] * document.contents]
    return "\n".join([*preamble, _SETTINGS, r"\begin{document}", *front, "", body, "", r"\end{document}", ""])
