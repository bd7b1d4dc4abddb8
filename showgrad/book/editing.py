"""What an editor would do to reports that are bound together: say each thing once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from showgrad.numeric.verification.verdict import Verdict
from showgrad.reports.document import (
    Block,
    Code,
    Figure,
    Inline,
    Items,
    Paragraph,
    Section,
    Strong,
    Text,
    series,
)
from showgrad.reports.formats.layout import plain
from showgrad.results.writing import rounded, text

_COMMON = 4
"""A notation that this many models use is explained once, at the front."""


def _notes(report: Section) -> Iterator[Text]:
    """The explanations of notation, which are the list in a report's first section."""
    first = next(each for each in report.blocks if isinstance(each, Section))
    return (item for block in first.blocks if isinstance(block, Items) for item in block.items)


def _explains_method(section: Section, block: Paragraph) -> bool:
    return section.title == "Backward pass" and plain(block.text).startswith("By the chain rule")


def common_notation(reports: Iterable[Section]) -> list[Text]:
    notes = [note for each in reports for note in _notes(each)]
    counts = Counter(map(plain, notes))
    return list({plain(each): each for each in notes if counts[plain(each)] >= _COMMON}.values())


def verdict_in_brief(verdict: Verdict) -> Paragraph:
    """A verdict that passed, in a few sentences."""
    passed = [each for each in verdict.checks if each.status == "passed"]
    errors: list[Inline | list[Inline]] = []
    for dtype in verdict.dtypes:
        found = [
            error for each in passed if each.backend and each.dtype == dtype for error in each.errors.values()
        ]
        errors.append(text("{} in {}", rounded(max(found, default=0), 1), dtype))
    sentences = text(
        "{} Against PyTorch, the largest relative error is {}.", Strong("Verified."), series(errors)
    )
    kernels = {f"{backend}, {dtype}" for backend in verdict.backends for dtype in verdict.dtypes}
    if references := [Code(each.subject) for each in passed if each.backend and each.subject not in kernels]:
        sentences += text(" The model also agrees with {}.", series(references))
    for evidence, name in (("symbolic", "SymPy"), ("mpmath", "mpmath")):
        if check := next((each for each in verdict.checks if each.evidence == evidence), None):
            skipped = "" if check.status == "passed" else f"{check.status}, since "
            sentences.append(f" {name}: {skipped}{check.finding}.")
    return Paragraph(sentences)


class Editor:
    """Takes the reports in the book's order, and leaves out what the reader has met before."""

    def __init__(self, notation: Sequence[Text]) -> None:
        self._said = set(map(plain, notation))
        self._figures: list[Figure] = []

    def reserve(self, reports: Iterable[Section]) -> None:
        """Keep the figures of these reports for them, even where an earlier report has the same one."""
        for report in reports:
            sections = (each for each in report.blocks if isinstance(each, Section))
            self._figures += [
                block for each in sections for block in each.blocks if isinstance(block, Figure)
            ]

    def _kept(self, section: Section) -> Iterator[Block]:
        for block in section.blocks:
            if isinstance(block, Items):
                if items := [each for each in block.items if plain(each) not in self._said]:
                    yield Items(items)
            elif isinstance(block, Figure):
                if all(each is block for each in self._figures if each.drawing == block.drawing):
                    self._figures.append(block)
                    yield block
            elif isinstance(block, Paragraph) and _explains_method(section, block):
                if (words := plain(block.text)) not in self._said:
                    self._said.add(words)
                    yield block
            else:
                yield block

    def edited(self, report: Section, verdict: Verdict | None, one_step: bool) -> Section:
        """A model of `one_step` needs no summary. Only a verdict that did not pass keeps its section."""
        opening: list[Block] = [each for each in report.blocks if not isinstance(each, Section)]
        *sections, evidence = (each for each in report.blocks if isinstance(each, Section))
        spare = ("Closed forms", "Summary") if one_step else ("Closed forms",)
        kept = [replace(each, blocks=list(self._kept(each))) for each in sections if each.title not in spare]
        if verdict is None:
            return replace(report, blocks=[*opening, *evidence.blocks, *kept])
        if verdict.ok:
            return replace(report, blocks=[*opening, verdict_in_brief(verdict), *kept])
        return replace(report, blocks=[*opening, *kept, evidence])
