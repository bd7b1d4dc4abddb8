"""Reports: one document structure, written as LaTeX, PDF, HTML, Markdown or Unicode text.

Each function takes the options of `Style` as keywords.
"""

from typing import TYPE_CHECKING, Any

from showgrad.derive.derivation import Derivation
from showgrad.derive.nodes import Node, Var
from showgrad.reports import formats, report
from showgrad.reports.formats import layout
from showgrad.reports.maths import Math
from showgrad.reports.notation.printer import Printer
from showgrad.reports.sections.context import Context
from showgrad.reports.style import Style

if TYPE_CHECKING:
    from showgrad.numeric.verification.verdict import Verdict

__all__ = ["equation", "latex", "notebook", "printer_for", "render", "text"]


def render(
    derivation: Derivation, suffix: str, verdict: "Verdict | None" = None, detail: str = "brief", **style: Any
) -> bytes:
    """The report as the bytes of a `.tex`, `.pdf`, `.html`, `.md` or `.txt` file."""
    formats.check_suffix(suffix)
    chosen = Style.of(detail=detail, **style)
    return formats.write(report.document(derivation, verdict, chosen), suffix, chosen.fragment)


def latex(derivation: Derivation, **style: Any) -> str:
    """The report as LaTeX."""
    return render(derivation, ".tex", **style).decode()


def text(derivation: Derivation, **style: Any) -> str:
    """The derivation in Unicode, for a terminal."""
    return formats.write(report.sheet(derivation, Style.of(**style)), ".txt").decode()


def notebook(derivation: Derivation, **style: Any) -> dict[str, str]:
    """The derivation as a MIME bundle."""
    sheet = report.sheet(derivation, Style.of(**style))
    return {
        kind: formats.write(sheet, suffix).decode()
        for kind, suffix in (("text/markdown", ".md"), ("text/plain", ".txt"))
    }


def printer_for(derivation: Derivation, **style: Any) -> Printer:
    """A printer in the model's notation. Its `node(node)` has `.tex` and `.text`."""
    return Context(derivation, Style.of(**style)).printer


def equation(derivation: Derivation, target: Var, value: Node, **style: Any) -> Math:
    """`target = value` in the model's notation, with `.tex` and `.text`."""
    return layout.whole(Context(derivation, Style.of(**style)).equation(target, value))
