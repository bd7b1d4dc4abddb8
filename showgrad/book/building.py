"""Putting the book together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from showgrad import results
from showgrad.book.contents import CHAPTERS, PREFACE, TITLE, Chapter
from showgrad.book.editing import Editor, common_notation
from showgrad.derive.derivation import Derivation
from showgrad.models import catalog
from showgrad.numeric.verification.verdict import Verdict
from showgrad.reports import report
from showgrad.reports.document import Block, Code, Document, Items, Section, Text, paragraph, series
from showgrad.reports.style import Style
from showgrad.results.activations import NAMES as ACTIVATIONS
from showgrad.results.writing import say, table


def _report(name: str, title: str, verdict: Verdict | None, style: Style) -> Section:
    derivation = Derivation(catalog[name])
    failed = verdict is not None and verdict.status == "failed"
    extra = () if failed else results.sections(derivation, style, once=True)
    return report.chapter(derivation, verdict, replace(style, title=title), extra)


def _overview(chapter: Chapter, verdicts: Mapping[str, Verdict]) -> list[Block]:
    rows = [
        [title, Code(name), verdicts[name].status if name in verdicts else "not verified"]
        for name, title in chapter.models.items()
    ]
    return [table(["Model", "In the catalog", "Verdict"], rows)] if rows else []


def _front(notation: Sequence[Text], verdicts: Mapping[str, Verdict]) -> Section:
    blocks: list[Block] = [*map(paragraph, PREFACE)]
    if notation:
        blocks.append(
            Section("Notation", [paragraph("Tensors are bold. Throughout the book:"), Items(notation)])
        )
    if first := next(iter(verdicts.values()), None):
        versions = ", ".join(f"{name} {version}" for name, version in first.versions.items())
        how = say(
            "Each forward function is also run by PyTorch, on random inputs of several sizes and scales. "
            "Its values, and the gradients that autograd finds, are compared with those of the generated {} "
            "kernels. SymPy checks the printed equations at small sizes, and mpmath checks them to many "
            "digits. The file {} holds every finding.",
            series(first.backends),
            Code("book.json"),
        )
        tally = f"{sum(each.ok for each in verdicts.values())} of {len(verdicts)} models passed"
        blocks.append(
            Section("Verification", [how, paragraph(f"{tally}, with seed {first.seed} and {versions}.")])
        )
    return Section("About this book", blocks, chapter=True, key=TITLE)


def document(
    verdicts: Mapping[str, Verdict],
    style: Style,
    chapters: Sequence[Chapter] = CHAPTERS,
    starting: Callable[[str], object] = lambda title: None,
) -> Document:
    """The book, with the verdicts that there are. `starting` is told of each model and chapter in turn."""
    reports = {}
    for name, title in (each for chapter in chapters for each in chapter.models.items()):
        starting(name)
        reports[name] = _report(name, title, verdicts.get(name), style)
    notation = common_notation(reports.values())
    editor = Editor(notation)
    editor.reserve(each for name, each in reports.items() if name in ACTIVATIONS)
    written = [_front(notation, verdicts)]
    for chapter in chapters:
        starting(chapter.title)
        blocks = [
            paragraph(chapter.opening),
            *_overview(chapter, verdicts),
            *(each() for each in chapter.topics),
        ]
        blocks += [
            editor.edited(reports[name], verdicts.get(name), len(catalog[name].program.equations) == 1)
            for name in chapter.models
        ]
        written.append(Section(chapter.title, blocks, chapter=True, key=chapter.title))
    return Document(style.title or TITLE, written, contents=True)
