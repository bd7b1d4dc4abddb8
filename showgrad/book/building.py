"""Putting the book together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from showgrad import results
from showgrad.book.contents import CHAPTERS, TITLE, Chapter
from showgrad.derive.derivation import Derivation
from showgrad.models import catalog
from showgrad.numeric.verification.verdict import Verdict
from showgrad.reports import report
from showgrad.reports.document import Block, Code, Document, Figure, Section, paragraph
from showgrad.reports.style import Style
from showgrad.results.writing import table


def _model(name: str, verdict: Verdict | None, style: Style) -> Section:
    derivation = Derivation(catalog[name])
    failed = verdict is not None and verdict.status == "failed"
    extra = () if failed else results.sections(derivation, style, once=True)
    return report.chapter(derivation, verdict, replace(style, title=None), extra)


def _overview(chapter: Chapter, verdicts: Mapping[str, Verdict]) -> list[Block]:
    rows = [
        [Code(name), catalog[name].doc, verdicts[name].status if name in verdicts else "not run"]
        for name in chapter.models
    ]
    return [table(["Model", "What it is", "Verdict"], rows)] if len(rows) > 1 else []


def _topic(write: Callable[[], Section], style: Style) -> Section:
    section = write()
    return replace(
        section, blocks=[each for each in section.blocks if style.figures or not isinstance(each, Figure)]
    )


def document(
    verdicts: Mapping[str, Verdict],
    style: Style,
    chapters: Sequence[Chapter] = CHAPTERS,
    starting: Callable[[str], object] = lambda title: None,
) -> Document:
    """The book, with the verdicts that there are. `starting` hears of each chapter and model as it is begun."""
    written = []
    for chapter in chapters:
        starting(chapter.title)
        blocks = [paragraph(chapter.opening), *_overview(chapter, verdicts)]
        blocks += [_topic(each, style) for each in chapter.topics]
        for name in chapter.models:
            starting(name)
            blocks.append(_model(name, verdicts.get(name), style))
        written.append(Section(chapter.title, blocks, chapter=True, key=chapter.title))
    return Document(style.title or TITLE, written, contents=True)
