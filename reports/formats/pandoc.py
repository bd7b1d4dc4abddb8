"""LaTeX mathematics as MathML or Typst, by one run of pandoc for a whole document."""

import json
import subprocess
from collections.abc import Callable, Sequence
from functools import cache

from showgrad.reports.style import ReportError

_BREAK = "\n\n\u241e\n\n"


def _run(arguments: Sequence[str], source: str) -> "subprocess.CompletedProcess[str]":
    import pypandoc

    command = [pypandoc.get_pandoc_path(), *arguments]
    return subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=False)


@cache
def _empty_document() -> str:
    """Its JSON names the version of the syntax tree that this pandoc reads."""
    return _run(["--from=markdown", "--to=json"], "").stdout


def convert(formulas: Sequence[tuple[str, bool]], to: str) -> list[str]:
    """Each formula, given with whether it is displayed, as "html" or "typst"."""
    if not formulas:
        return []
    blocks = []
    for tex, display in formulas:
        math = {"t": "Math", "c": [{"t": "DisplayMath" if display else "InlineMath"}, tex]}
        blocks += [{"t": "Plain", "c": [math]}, {"t": "RawBlock", "c": [to, _BREAK]}]
    source = json.dumps(json.loads(_empty_document()) | {"blocks": blocks})
    result = _run(["--from=json", f"--to={to}", "--mathml", "--wrap=none", "--fail-if-warnings"], source)
    if result.returncode:
        raise ReportError(f"a formula cannot be typeset: {' '.join(result.stderr.split())[:300]}")
    return [each.strip() for each in result.stdout.split(_BREAK.strip())[:-1]]


def with_formulas(write: Callable[[Callable[[str, bool], str]], str], to: str) -> str:
    """Run a writer that is given a converter of formulas. A first run only learns which it will ask for."""
    wanted: dict[tuple[str, bool], str] = {}
    write(lambda tex, display: wanted.setdefault((tex, display), ""))
    converted = dict(zip(wanted, convert(list(wanted), to), strict=True))
    return write(lambda tex, display: converted[tex, display])


def check(tex: str, description: str) -> None:
    """Refuse anything that is not plain LaTeX mathematics."""
    try:
        if not tex.strip() or set(tex) & set("%$#&"):
            raise ReportError
        convert([(tex, False)], "html")
    except ReportError:
        raise ReportError(f"{description} is neither a name such as W_hat nor LaTeX mathematics") from None
