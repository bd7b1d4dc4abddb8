"""Judging a whole document: its convention, and a finding for each equation."""

import copy
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.notes import document
from showgrad.notes.document import MACRO, MARK, Formula, line_of
from showgrad.notes.equations import Equation, equations, shown
from showgrad.notes.judge import Judge
from showgrad.notes.links import Link, Reader, readable
from showgrad.notes.readings import Layout
from showgrad.notes.symbols import Symbols
from showgrad.numeric.checking.names import Names, NotJudged
from showgrad.numeric.checking.result import Finding, Result
from showgrad.numeric.checking.samples import Samples
from showgrad.numeric.checking.texts import is_path, text_of
from showgrad.numeric.checking.truth import Truth

_MOST_TRIED = 12
_OPERATOR = re.compile(r"(\\q?quad|\s)*([-+−]|\\(odot|cdot|times)\b)")
_DERIVATION = {"Forward pass", "Backward pass", "Closed forms", "Summary"}
_REPORT = {"Symbols and shapes", "Forward pass", "Backward pass", "Verification"}
_LAYOUTS = {
    Layout(
        everything=True
    ): "every matrix is the transpose of the model's, so products come in reverse order",
    Layout(weights=True): "each weight matrix is the transpose of the model's",
    Layout(True, True): "the weights are as in the model, and its rows are columns",
}


def _outcome(links: Sequence[Link]) -> str:
    """Whether the shapes and numbers of an equation agree, flaws in its notation aside."""
    found = {each.ruling.status for each in links if each.ruling}
    return "wrong" if "wrong" in found else "right" if found else "not judged"


def _findings(judge: Judge, equation: Equation, links: Sequence[Link]) -> Iterator[Finding]:
    """One for the part of a chain that was judged, and one for any part that was not."""
    wrong = [each for each in links if each.status == "wrong"]
    right = [each for each in links if each.status == "right"]
    if wrong:
        yield _of_wrong(judge, equation, wrong[-1])
    elif right:
        claims = [each.ruling.claim for each in right if each.ruling]
        reading = (
            " = ".join([claims[0].left, *(each.right for each in claims[:-1])])
            + str(claims[-1])[len(claims[-1].left) :]
        )
        remarks = dict.fromkeys(each.reason for each in right if each.reason)
        yield Finding(equation.text, "right", right[0].line, "; ".join(remarks), readable(reading))
    if unread := [each for each in links if each.status == "not judged"]:
        yield Finding(
            equation.text,
            "not judged",
            unread[0].line,
            "in one side of it, " * bool(wrong or right) + unread[0].reason,
        )


def _of_wrong(judge: Judge, equation: Equation, link: Link) -> Finding:
    assert link.ruling and link.reading
    found = replace(
        judge.finding(link.ruling, equation.text, link.line), reading=readable(str(link.ruling.claim))
    )
    if example := found.counterexample:
        found = replace(found, counterexample=replace(example, element=readable(example.element)))
    reason = "; ".join(filter(None, (found.reason, link.reason)))
    if not (flaws := link.reading.flaws):
        return replace(found, reason=reason)
    diagnosis = replace(flaws[0], text="; ".join(map(str, [*flaws, *filter(None, [found.diagnosis])])))
    correction = found.correction if found.status == "wrong" else found.reading
    return replace(found, status="wrong", reason=reason, diagnosis=diagnosis, correction=correction)


def _continued(formulas: Sequence[Formula]) -> list[tuple[Formula, Formula]]:
    """Each formula, and the same with the displays that go on from it, as `$$+ b$$` does from `$$a$$`."""
    found: list[tuple[Formula, Formula]] = []
    for each in formulas:
        goes_on = each.display and "=" not in each.tex and _OPERATOR.match(shown(each.tex))
        if goes_on and found and found[-1][0].display and found[-1][0].passage == each.passage:
            first, whole = found.pop()
            found.append((first, replace(whole, tex=f"{whole.tex}\n{each.tex}")))
        else:
            found.append((each, each))
    return found


def _read(given: object) -> document.Document:
    text = text_of(given, "notes")
    suffix = PurePath(str(given)).suffix.lower() if is_path(given) else ""
    return document.read(text, latex=suffix == ".tex" or (not suffix and "\\begin{document}" in text))


def _checked(names: object) -> dict[str, str]:
    if names is None:
        return {}
    if not isinstance(names, Mapping) or not all(isinstance(x, str) for x in (*names, *names.values())):
        raise InputError(f'names must map symbols to names, as in {{"U": "W_hh"}}, not {names!r}')
    return dict(names)


class Notes:
    """A document, judged against a model. `verdicts` holds the findings on each of its formulas."""

    def __init__(
        self,
        model: Model,
        given: object,
        names: Mapping[str, str] | None,
        wrt: Sequence[str],
        sizes: Mapping[str, int] | None,
        seed: int,
    ) -> None:
        self.document, self._names = _read(given), _checked(names)
        truth = Truth(model, unit=True)
        self.judge = Judge(Samples(truth, sizes, seed), Names(truth), [])
        self.verdicts: dict[Formula, list[Finding]] = {each: [] for each in self.document.formulas}
        found = self._equations(Symbols(self.judge.names, self._names))
        lefts = self._reader(Layout()).lefts(x for _, x in found)
        self.judge = Judge(self.judge.samples, self.judge.names, lefts)
        layout, links = self._layout([equation for _, equation in found])
        for (formula, equation), own in zip(found, links, strict=True):
            self.verdicts[formula] += _findings(self.judge, equation, self._in_context(formula, own))
        findings = self._in_order()
        unchecked = self.judge.unchecked((x.ruling for each in links for x in each if x.ruling), wrt)
        remarks = (
            tuple(self._remarks(layout))
            if findings or self.document.includes
            else ("No equations were found.",)
        )
        self.result = Result(model.name, "notes", findings, unchecked, remarks, seed=seed)

    def _in_order(self) -> tuple[Finding, ...]:
        reason = "it is not marked as mathematics; look for a blank line or an unpaired delimiter"
        missed = [Finding(line[:200], "not judged", n, reason) for n, line in self.document.missed.items()]
        return tuple(sorted(itertools.chain(*self.verdicts.values(), missed), key=lambda x: x.line or 0))

    def _remarks(self, layout: Layout) -> Iterator[str]:
        if layout in _LAYOUTS:
            yield f"The notes use the transposed convention, and were judged in it: {_LAYOUTS[layout]}."
        if self.document.includes:
            yield "Files that the notes include were not read."

    def _equations(self, symbols: Symbols) -> list[tuple[Formula, Equation]]:
        found: list[tuple[Formula, Equation]] = []
        for formula, whole in _continued(self.document.formulas):
            if not (marks := MARK.findall(formula.tex)):
                continue
            line = line_of(marks[0])
            try:
                own = equations(whole, symbols.words, symbols.indices)
                if not own and formula.display and "=" not in formula.tex and not MACRO.search(formula.tex):
                    raise NotJudged("it is not an equation")
            except NotJudged as error:
                self.verdicts[formula].append(
                    Finding(shown(formula.tex)[:200], "not judged", line, str(error))
                )
                continue
            for each in own:
                each.lines = [known or line for known in each.lines]
            if own and not own[0].sides[0] and formula.display and found and found[-1][0].display:
                own[0].sides[0] = found[-1][1].sides[0]  # It goes on from the display before.
            found += [(formula, each) for each in own]
        return found

    def _reader(self, layout: Layout) -> Reader:
        return Reader(self.judge, Symbols(self.judge.names, self._names), layout)

    def _layout(self, found: Sequence[Equation]) -> tuple[Layout, list[list[Link]]]:
        """The layout in which most equations hold. One gradient that holds only when transposed is a slip."""
        plain = self._reader(Layout())
        best = Layout(), [plain.links(each) for each in found]
        failed = [each for each, links in zip(found, best[1], strict=True) if _outcome(links) == "wrong"]
        for layout in _LAYOUTS:
            trial = copy.copy(plain)
            trial.layout = layout
            mended = [
                links for each in failed[:_MOST_TRIED] if _outcome(links := trial.links(each)) == "right"
            ]
            gained = {each.ruling.claim.left for links in mended for each in links if each.ruling}
            if len(gained) > 1 or any(not each.startswith(("d", "chain")) for each in gained):
                other = layout, list(map(self._reader(layout).links, found))
                best = max(best, other, key=lambda each: [*map(_outcome, each[1])].count("right"))
        return best

    def _in_context(self, formula: Formula, links: Sequence[Link]) -> Sequence[Link]:
        """Beside its derivation, a report has rules in letters of their own, and variants of the model."""
        if not set(self.document.headings) >= _REPORT:
            return links
        local = any(each.ruling and each.ruling.claim.left.startswith("chain(arbitrary") for each in links)
        if formula.heading in _DERIVATION and (formula.display or local):
            return links
        reason = "it is an aside of the report, about a general rule or a variant of the model"
        return [Link(each.line, reason) if each.status == "wrong" else each for each in links]
