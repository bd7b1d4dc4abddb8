"""What can be derived about a model besides its gradients.

A module named after one of the catalog's groups holds the results of that group's entries, as functions
marked `@result`. Each computes its statements from the model, checks them, and returns a section.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from showgrad.derive.derivation import Derivation
from showgrad.models import catalog
from showgrad.reports import formats, report
from showgrad.reports.document import Section
from showgrad.reports.sections.context import Context
from showgrad.reports.style import Style
from showgrad.results import closed_forms

if TYPE_CHECKING:
    from showgrad.numeric.verification.verdict import Verdict

Writer = Callable[[Context], Section]


@dataclass(frozen=True)
class _Result:
    write: Writer
    entries: tuple[str, ...]
    shared: bool


_results: list[_Result] = []


def result(*entries: str, shared: bool = False) -> Callable[[Writer], Writer]:
    """Add a section to these entries' reports. The book prints a `shared` one for the first entry only."""

    def declare(write: Writer) -> Writer:
        _results.append(_Result(write, entries, shared))
        return write

    return declare


def sections(derivation: Derivation, style: Style, once: bool = False) -> list[Section]:
    """The results for a model. Only closed forms are found for a model that is not the catalog's."""
    found = closed_forms.sections(Context(derivation, style))
    model = derivation.model
    entry = catalog.entry_of(model)
    if entry is None or not find_spec(f"{__name__}.{entry.group}"):
        return found
    import_module(f"{__name__}.{entry.group}")
    whole = Derivation(model)
    context = Context(derivation if derivation.wrt == whole.wrt else whole, style)
    return found + [
        each.write(context)
        for each in _results
        if model.name in (each.entries[:1] if once and each.shared else each.entries)
    ]


def render(
    derivation: Derivation, suffixes: Iterable[str], verdict: "Verdict | None" = None, **options: Any
) -> dict[str, bytes]:
    """A model's report with its results, in each of some formats."""
    style = Style.of(**options)
    failed = verdict is not None and verdict.status == "failed"  # Nothing follows from wrong equations.
    document = report.document(derivation, verdict, style, () if failed else sections(derivation, style))
    return {suffix: formats.write(document, suffix, style.fragment) for suffix in suffixes}
