"""A model's report, as blocks of a document."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from showgrad.derive.derivation import Derivation
from showgrad.reports import figures
from showgrad.reports.document import Block, Document, Items, Section, Strong, Table, paragraph
from showgrad.reports.sections import backward, closed, forward, summary, working
from showgrad.reports.sections.context import Context
from showgrad.reports.style import ReportError, Style

if TYPE_CHECKING:
    from showgrad.numeric.verification.verdict import Verdict


def _verification(context: Context, verdict: "Verdict | None") -> Iterator[Block]:
    if verdict is None:
        yield paragraph("This derivation was not verified when the report was made.")
        return
    from showgrad.numeric.verification.verdict import HEADINGS

    if verdict.model != context.derivation.model.name:
        raise ReportError(f"this verdict is about {verdict.model}, not {context.derivation.model.name}")
    yield paragraph("Verdict: ", Strong(verdict.status), ". ", verdict.conditions())
    yield Table(HEADINGS, [[[cell] for cell in row] for row in verdict.rows()])
    if failures := verdict.failures():
        yield Items([[each] for each in failures])
    if context.style.figures:
        yield from figures.errors(context, verdict)


def _description(docstring: str) -> Iterator[Block]:
    """Its paragraphs. One that opens with a bullet, or with a line such as "Args:", is a list."""
    for part in filter(str.strip, re.split(r"\n\s*\n", docstring)):
        lead, *items = re.split(r"^ *[-*•] +|^ +(?=\w+(?: \(.*\))?: )|^(?=:\w.*: )", part, flags=re.MULTILINE)
        if lead.strip() and not lead.rstrip().endswith(":"):  # A line of a formula may start with a minus.
            lead, items = part, []
        lead, *items = (re.sub(r" *\n *", " ", each).strip(" ") for each in (lead, *items))
        if lead:
            yield paragraph(lead)
        if items:
            yield Items([[each] for each in items])


def _blocks(context: Context, verdict: "Verdict | None", extra: Sequence[Block]) -> list[Block]:
    description = list(_description(context.derivation.model.doc))
    if verdict is not None and not verdict.ok:
        description.insert(
            0, paragraph(Strong(f"Verification: {verdict.status}."), " The last section says why.")
        )
    sections: list[Block] = [forward.section(context)]
    if context.style.detail == "full":
        sections += working.section(context)
    sections += [backward.section(context), *closed.sections(context), summary.section(context)]
    if context.style.figures and context.printer.starts:
        from showgrad.reports import memory

        sections += memory.section(context)
    evidence = Section("Verification", list(_verification(context, verdict)))
    return [*description, forward.symbols(context), *sections, *extra, evidence]


def document(
    derivation: Derivation,
    verdict: "Verdict | None" = None,
    style: Style | None = None,
    extra: Sequence[Block] = (),
) -> Document:
    """A model's report. `extra` blocks follow the summary, and may cite its equations."""
    context = Context(derivation, style)
    title = context.style.title or f"The backward pass of {derivation.model.name}"
    return Document(title, _blocks(context, verdict, extra))


def chapter(
    derivation: Derivation,
    verdict: "Verdict | None" = None,
    style: Style | None = None,
    extra: Sequence[Block] = (),
) -> Section:
    """The same report as a chapter of a longer document. Its key is the model's name."""
    context, name = Context(derivation, style), derivation.model.name
    return Section(context.style.title or name, _blocks(context, verdict, extra), chapter=True, key=name)


def sheet(derivation: Derivation, style: Style) -> Document:
    """The derivation alone, as a terminal or a notebook shows it: no figures, algorithm or verdict."""
    whole = document(derivation, style=replace(style, figures=False))
    return replace(whole, blocks=whole.blocks[:-2])
