"""The one structure that every output format is written from.

Running text is a sequence of inlines: plain strings, which always print as typed, `Math`, `Ref`, `Code` and
`Strong`. A document is a tree of blocks. `numbered` fills in its numbers and references.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from showgrad.reports.drawing import Drawing
from showgrad.reports.maths import Math
from showgrad.reports.style import ReportError


@dataclass(frozen=True)
class Ref:
    """The number of the equation with this key, in this chapter or in the one whose key is `chapter`.

    In a model's report an equation's key is the variable that it defines.
    """

    key: Hashable
    chapter: Hashable = None
    number: str = ""


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Strong:
    text: str


Inline: TypeAlias = str | Math | Ref | Code | Strong
Text: TypeAlias = Sequence[Inline]


@dataclass(frozen=True)
class Paragraph:
    text: Text

    @property
    def headed(self) -> bool:
        """Whether it opens with a heading in bold, and so wants more space above."""
        return bool(self.text) and isinstance(self.text[0], Strong)


@dataclass(frozen=True)
class Items:
    """A bulleted list."""

    items: Sequence[Text]


@dataclass(frozen=True)
class Equation:
    """`left = rights[0] = rights[1] ...`, with another `relation` if given.

    An equation with a `key` is numbered: by `number` if given, and otherwise after all those that have one.
    One that `repeats` a key shows that key's number again. `note` is a short condition, such as a range of t.
    One that is `beside` the one before shares its line where there is room.
    """

    left: Math
    rights: Sequence[Math]
    key: Hashable = None
    number: str = ""
    repeats: Hashable = None
    note: Math | None = None
    relation: str = "="
    beside: bool = False


@dataclass(frozen=True)
class Display:
    """Equations aligned at their first relation, in a frame if `boxed`."""

    equations: Sequence[Equation]
    boxed: bool = False


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Text]]


@dataclass(frozen=True)
class Figure:
    drawing: Drawing
    caption: Text
    number: str = ""


@dataclass(frozen=True)
class Line:
    """A line of an algorithm, indented by `depth`, with a remark in the margin."""

    text: Text
    depth: int = 0
    remark: Text = ()


@dataclass(frozen=True)
class Listing:
    caption: Text
    lines: Sequence[Line]
    number: str = ""


@dataclass(frozen=True)
class Section:
    """A heading and what follows it.

    A `chapter` numbers its equations afresh; an outermost one starts a page.
    """

    title: str
    blocks: Sequence["Block"]
    chapter: bool = False
    key: Hashable = None
    number: str = ""


Block: TypeAlias = Paragraph | Items | Display | Table | Figure | Listing | Section


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]
    contents: bool = False


def paragraph(*text: Inline) -> Paragraph:
    return Paragraph(text)


def equation(left: Math, *rights: Math, key: Hashable = None, relation: str = "=") -> Display:
    """One displayed equation, numbered if it has a key."""
    return Display([Equation(left, rights, key, relation=relation)])


def series(items: Sequence[Inline | list[Inline]], last: str = " and ") -> list[Inline]:
    """The items as running text: a, b and c."""
    text: list[Inline] = []
    for position, item in enumerate(items):
        if position:
            text.append(last if position == len(items) - 1 else ", ")
        text.extend(item if isinstance(item, list) else [item])
    return text


def outline(blocks: Sequence[Block], depth: int = 0) -> Iterator[tuple[int, Section]]:
    """The sections of the first two levels, which a table of contents lists."""
    for block in blocks:
        if isinstance(block, Section) and depth < 2:
            yield depth, block
            yield from outline(block.blocks, depth + 1)


def _printable(text: str) -> str:
    """Text on one line, with control characters spelled as they were typed: "\\beta" holds a backspace."""
    spelled = {"\a": "\\a", "\b": "\\b", "\f": "\\f", "\v": "\\v"}
    visible = re.sub(
        "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]",
        lambda found: spelled.get(found[0], ascii(found[0])[1:-1]),
        text,
    )
    return re.sub("[\t\n\r\u2028\u2029]+", " ", visible)


@dataclass
class _Chapter:
    prefix: str
    equations: dict[Hashable, str] = field(default_factory=dict)
    counts: dict[type, int] = field(default_factory=dict)


class _Numbering:
    def __init__(self, document: Document) -> None:
        self.chapters: dict[Hashable, _Chapter] = {}
        self.by_number: dict[str, _Chapter] = {}
        self.top = self._chapter(self._sections(document.blocks, ""), "")

    def _sections(self, blocks: Sequence[Block], prefix: str) -> list[Block]:
        """Number the sections, and the equations of each chapter among them."""
        result, count = list(blocks), 0
        for position, block in enumerate(blocks):
            if isinstance(block, Section):
                count += 1
                number = f"{prefix}{count}"
                inner = self._sections(block.blocks, f"{number}.")
                result[position] = replace(block, title=_printable(block.title), blocks=inner, number=number)
                if block.chapter:
                    self.by_number[number] = self.chapters[block.key] = self._chapter(inner, f"{number}.")
        self.blocks = result
        return result

    def _chapter(self, blocks: Sequence[Block], prefix: str) -> _Chapter:
        chapter = _Chapter(prefix)
        keyed = [each for each in self._equations(blocks) if each.key is not None]
        last = max((int(each.number) for each in keyed if each.number), default=0)
        for each in keyed:
            if each.key in chapter.equations:
                raise ReportError(f"two equations of one chapter have the key {each.key!r}")
            last += not each.number
            chapter.equations[each.key] = f"{prefix}{each.number or last}"
        return chapter

    def _equations(self, blocks: Sequence[Block]) -> Iterator[Equation]:
        for block in blocks:
            if isinstance(block, Display):
                yield from block.equations
            elif isinstance(block, Section) and not block.chapter:
                yield from self._equations(block.blocks)

    def _number(self, ref: Ref, chapter: _Chapter) -> str:
        home = chapter if ref.chapter is None else self.chapters.get(ref.chapter)
        if home is None or ref.key not in home.equations:
            raise ReportError(f"the text cites an equation that is not there: {ref.key!r}")
        return home.equations[ref.key]

    def resolved(self, block: Block, chapter: _Chapter) -> Block:
        def inline(each: Inline) -> Inline:
            if isinstance(each, Ref):
                return replace(each, number=self._number(each, chapter))
            if isinstance(each, Code | Strong):
                return replace(each, text=_printable(each.text))
            return _printable(each) if isinstance(each, str) else each

        def text(inlines: Text) -> Text:
            return [inline(each) for each in inlines]

        def tagged(each: Equation) -> Equation:
            key = each.repeats if each.key is None else each.key
            return each if key is None else replace(each, number=self._number(Ref(key), chapter))

        chapter.counts[type(block)] = count = chapter.counts.get(type(block), 0) + 1
        match block:
            case Paragraph():
                return Paragraph(text(block.text))
            case Items():
                return Items([text(each) for each in block.items])
            case Display():
                return replace(block, equations=[tagged(each) for each in block.equations])
            case Table():
                return replace(block, rows=[[text(cell) for cell in row] for row in block.rows])
            case Figure():
                return replace(block, caption=text(block.caption), number=f"{chapter.prefix}{count}")
            case Listing():
                lines = [Line(text(each.text), each.depth, text(each.remark)) for each in block.lines]
                return Listing(text(block.caption), lines, f"{chapter.prefix}{count}")
            case Section():
                inner = self.by_number.get(block.number, chapter)
                return replace(block, blocks=[self.resolved(each, inner) for each in block.blocks])


def numbered(document: Document) -> Document:
    """The document with the numbers of its sections, equations, figures, listings and references."""
    numbering = _Numbering(document)
    blocks = [numbering.resolved(each, numbering.top) for each in numbering.blocks]
    return replace(document, title=_printable(document.title), blocks=blocks)
