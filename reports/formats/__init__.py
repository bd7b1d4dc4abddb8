"""Any document, in any format."""

from showgrad.reports.document import Document, numbered
from showgrad.reports.formats import to_html, to_latex, to_markdown, to_text, to_typst
from showgrad.reports.style import ReportError

SUFFIXES = (".tex", ".pdf", ".html", ".md", ".txt")


def check_suffix(suffix: str) -> None:
    if suffix.lower() not in SUFFIXES:
        raise ReportError(f"a report's name must end in {', '.join(SUFFIXES[:-1])} or .txt, not {suffix!r}")


def write(document: Document, suffix: str, fragment: bool = False) -> bytes:
    """The bytes of the file with this suffix. `fragment` matters to `.tex` alone."""
    check_suffix(suffix)
    document = numbered(document)
    match suffix.lower():
        case ".pdf":
            return to_typst.pdf(document)
        case ".tex":
            return to_latex.write(document, fragment).encode()
        case ".html":
            return to_html.write(document).encode()
        case ".md":
            return to_markdown.write(document).encode()
    return to_text.write(document).encode()
