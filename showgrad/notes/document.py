"""Finding the mathematics in Markdown or LaTeX, with pandoc.

Pandoc keeps no positions, so each `=` is given a private character that holds its line. The marks are
read back from what pandoc finds.
"""

import json
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from showgrad.derive.errors import InputError

LONGEST = 5_000_000
MOST_LINES = 130_000
MOST_SIGNS = 10_000
_DEEPEST = 200
"""Levels of pandoc's tree. A quotation takes two, and a list three."""
_FIRST_MARK = 0xF0000
MARK = re.compile("[\U000f0000-\U0010ffff]")
_SECONDS = 20
_CHARACTERS_A_SECOND = 30_000
"""Far fewer than pandoc reads of real notes."""
_MARKDOWN = (
    "markdown+tex_math_single_backslash+tex_math_double_backslash+lists_without_preceding_blankline"
    "-yaml_metadata_block-simple_tables-multiline_tables-grid_tables-citations-blank_before_header-smart"
)
_MARKED = re.compile(r"(?<![=\\])=(?!=)|＝|≔|\\(?:coloneqq|triangleq|equiv)(?![A-Za-z])|\$\$")
_OPENS = re.compile(r"\$|\\[\[(]|\\begin\{")
_ENVIRONMENT = re.compile(
    r"\s*\\begin\{(equation|align|alignat|aligned|flalign|gather|multline|eqnarray|array)\*?\}"
)
MACRO = re.compile(r"\\(?:(?:re)?newcommand|def|DeclareMathOperator)(?![A-Za-z])")
_LOOKS_LIKE_MATHS = re.compile(
    r"\$.*=|=.*\$|\\(frac|partial|odot|nabla|sigma|tanh|top|mathbf)(?![A-Za-z])|[_^]\{|&=|\^T"
)
_INLINE = re.compile(r"\$\$[^$]*\$\$|(?<![\\$])\$([^$]+)\$")
_BOX = re.compile(r"\\(?:fbox|resizebox\*?\{[^{}]*\}\{[^{}]*\}|(?:only|uncover|visible|onslide)<[^<>]*>)\{")


@dataclass(frozen=True, eq=False)
class Formula:
    """`tex` has its marks. `node` is its place in pandoc's tree, and `heading` the title above it.

    `passage` numbers the paragraph of prose that it stands in or follows.
    """

    tex: str
    display: bool
    node: dict[str, Any]
    heading: str
    passage: int


@dataclass(frozen=True)
class Document:
    """`missed` holds the lines that look like equations, and in which no mathematics was found."""

    tree: dict[str, Any]
    formulas: list[Formula]
    headings: list[str]
    missed: dict[int, str]
    includes: bool


def line_of(mark: str) -> int:
    return ord(mark) - _FIRST_MARK


def pandoc(arguments: Sequence[str], source: str) -> str:
    """Pandoc with no access to files, and with bounds on its time and memory, since macros can run away."""
    import pypandoc

    command = [pypandoc.get_pandoc_path(), "+RTS", "-M400m", "-RTS", "--sandbox", "--quiet", *arguments]
    if os.name == "posix":  # Processor time, unlike the time that passes, does not depend on the load.
        budget = 1 + len(source) // _CHARACTERS_A_SECOND
        command = ["/bin/sh", "-c", f'ulimit -t {budget}; exec "$0" "$@"', *command]
    endless = InputError("cannot read the notes: a macro expands too far, or brackets are nested too deeply")
    try:
        run = subprocess.run(
            command, input=source, capture_output=True, encoding="utf-8", errors="replace", timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise endless from None
    if run.returncode < 0 or "Heap" in run.stderr:
        raise endless
    if run.returncode:
        raise InputError(f"cannot read the notes: {' '.join(MARK.sub('', run.stderr).split())[:300]}")
    return run.stdout


def nodes(tree: Any) -> Iterator[dict[str, Any]]:
    """Every element of pandoc's tree, in the order of the text."""
    pending = [tree]
    while pending:
        current = pending.pop()
        if isinstance(current, dict):
            if "t" in current:
                yield current
            pending.extend(reversed(current.values()))
        elif isinstance(current, list):
            pending.extend(reversed(current))


def _as_typed(line: str) -> str:
    """Notebooks allow what pandoc does not: indented mathematics, and spaces just inside `$`."""
    line = _INLINE.sub(lambda found: f"${found[1].strip()}$" if "=" in (found[1] or "") else found[0], line)
    return line.lstrip() if _OPENS.search(line) else line


def _unboxed(line: str) -> str:
    """Pandoc skips what is in a box, and would see two formulas where a line may break."""
    return _BOX.sub(r"\\par {", re.sub(r"\$\\allowbreak\s*\$", "", line))


def _marked(number: int, line: str) -> str:
    return _MARKED.sub(lambda found: found[0] + chr(_FIRST_MARK + number), line)


def _as_formula(node: dict[str, Any]) -> tuple[str, bool] | None:
    match node:
        case {"t": "Math", "c": [style, tex]}:
            return tex, style["t"] == "DisplayMath"
        case {"t": "RawInline" | "RawBlock", "c": ["tex" | "latex", tex]} if _ENVIRONMENT.match(tex):
            return tex, True
        case {"t": "CodeBlock", "c": [[_, ["math"], _], tex]}:
            return tex, True
    return None


def _depth(tree: Any) -> int:
    level, depth = [tree], 0
    while level:
        inner = (a for each in level for a in (each.values() if isinstance(each, dict) else each))
        level, depth = [each for each in inner if isinstance(each, dict | list)], depth + 1
    return depth


def _parsed(source: str, latex: bool) -> Any:
    with suppress(RecursionError):
        tree = json.loads(pandoc([f"--from={'latex' if latex else _MARKDOWN}", "--to=json"], source))
        if _depth(tree) <= _DEEPEST:
            return tree
    raise InputError("cannot read the notes: they are nested too deeply")


def read(text: str, latex: bool) -> Document:
    lines = re.split(r"\r\n|\r|\n", MARK.sub("", text.replace("\ufeff", "")))
    if len(text) > LONGEST or len(lines) > MOST_LINES or text.count("=") > MOST_SIGNS:
        raise InputError(
            f"notes are limited to {LONGEST} characters, {MOST_LINES} lines and {MOST_SIGNS} equals signs"
        )
    source = "\n".join(
        _marked(n, (_unboxed if latex else _as_typed)(line)) for n, line in enumerate(lines, 1)
    )
    tree = _parsed(source, latex)
    inside = [found[0] for each in nodes(tree) if (found := _as_formula(each)) and MACRO.search(found[0])]
    if inside:  # A notebook defines its macros inside mathematics, where pandoc does not look for them.
        definitions = (MARK.sub("", each) for each in inside if "=" not in each)
        tree = _parsed("\n\n".join([*definitions, source]), latex)
    formulas, headings, seen = [], [""], Counter[int]()
    passage = 0
    for node in nodes(tree):
        passage += node["t"] in ("Para", "Plain") and any(
            each["t"] == "Str" and MARK.sub("", each["c"]) for each in node["c"]
        )
        if node["t"] == "Header":
            words = (each["c"] for each in nodes(node["c"]) if each["t"] == "Str")
            headings.append(" ".join(words).lstrip("0123456789. "))
        elif found := _as_formula(node):
            formulas.append(Formula(*found, node, headings[-1], passage))
        if node["t"] in ("Math", "Code", "CodeBlock") or _as_formula(node) or _is_comment(node):
            seen.update(map(line_of, MARK.findall(node["c"][1])))
    missed = {n: line.strip() for n, line in enumerate(lines, 1) if _is_missed(line, latex, seen[n])}
    return Document(tree, formulas, headings, missed, latex and bool(re.search(r"\\(input|include)\{", text)))


def _is_comment(node: dict[str, Any]) -> bool:
    return node["t"] in ("RawBlock", "RawInline") and node["c"][1].startswith("<!--")


def _is_missed(line: str, latex: bool, seen: int) -> bool:
    """Whether a line looks like an equation that pandoc did not find. It found `seen` of the line's marks."""
    line = (re.split(r"(?<!\\)%", line)[0] if latex else line)[:2000]
    rest = re.sub(r"\\\$|\$[^$=]+\$", "", line)
    if "=" not in rest or MACRO.search(rest) or not _LOOKS_LIKE_MATHS.search(rest):
        return False
    if line.count("$") % 2:
        return seen < len(_MARKED.findall(line))
    spans = (found[0].removesuffix("$") for found in _INLINE.finditer(line))
    return not seen or seen < sum(len(_MARKED.findall(each)) for each in spans)
