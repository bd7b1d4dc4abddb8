"""Tables of results, for the terminal and for notebooks."""

import io
import shutil
from collections.abc import Iterable, Sequence
from html import escape


def text(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Aligned columns of plain text, of which the last wraps at the terminal's width."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(each, overflow="fold") for each in headings), box=None)
    for row in rows:
        table.add_row(*map(Text, row))
    buffer = io.StringIO()
    width = max(shutil.get_terminal_size((120, 24)).columns, 72)
    Console(file=buffer, width=width, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def html(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
            + "</tr>"
        )

    body = line("th", headings) + "".join(line("td", row) for row in rows)
    after = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<p><strong>{escape(title)}</strong></p><table>{body}</table>{after}"
