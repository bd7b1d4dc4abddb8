"""A copy of the notes as HTML, with the verdict beside each equation."""

import copy
import json
from collections.abc import Mapping, Sequence
from html import escape
from os import PathLike
from typing import Any

from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.notes.checking import Notes
from showgrad.notes.document import MARK, Formula, nodes, pandoc
from showgrad.notes.typesetting import Typesetter
from showgrad.numeric.checking.result import Finding, Result
from showgrad.numeric.files import check_writable, path_of, write_atomically

_PAGE = """<!DOCTYPE html>
<html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title><style>
body {{ max-width: 52em; margin: 2em auto; padding: 0 1em; font: 1.05em/1.5 Georgia, serif; color: #1a1a1a }}
header, .verdict {{ font: 0.85rem/1.5 system-ui, sans-serif }}
header {{ border-bottom: 1px solid #ccc; margin-bottom: 2em }}
math[display="block"] {{ overflow-x: auto; padding: 0.3em 0 }}
.verdict {{ display: block; margin: 0.3em 0; padding: 0.2em 0.7em; border-left: 3px solid }}
.verdict math {{ font-size: 1.25em; math-style: normal; padding: 0.4em 0 }}
.faulty {{ background: #fbe0dd }}
.right {{ color: #17632e }} .not-judged {{ color: #5c5c5c }} .wrong {{ color: #9c1010; background: #fdf0ef }}
</style></head><body><header>{header}</header>
{body}</body></html>
"""


def _element(kind: str, content: Any) -> dict[str, Any]:
    return {"t": kind, "c": content}


def _span(classes: list[str], content: list[Any]) -> dict[str, Any]:
    return _element("Span", [["", classes, []], content])


def _verdict(finding: Finding, typesetter: Typesetter) -> dict[str, Any]:
    parts = [_element("Strong", [_element("Str", f"Line {finding.line}: {finding.status}. ")])]
    if why := str(finding.diagnosis or finding.reason):
        parts.append(_element("Str", f"{why[0].upper()}{why[1:]}. "))
    if finding.reading:
        parts += [_element("Str", "Read as "), _element("Code", [["", [], []], finding.reading])]
    for each in finding.correction.split(", and ") if finding.correction else ():
        claim, word, conditions = each.partition(" for ")
        formula = _element("Math", [{"t": "InlineMath"}, typesetter.claim(claim)])
        parts += [{"t": "LineBreak"}, _element("Str", "Right: "), formula, _element("Str", word + conditions)]
    return _span(["verdict", finding.status.replace(" ", "-")], parts)


def _harmless(node: dict[str, Any]) -> None:
    """The user's text stays text: no raw HTML, attributes, images or scripts."""
    match node:
        case {"t": "RawInline" | "RawBlock"}:
            node["c"] = ["text", ""]
        case {"t": "Image" | "Link" as kind, "c": [_, words, [target, _]]}:
            if kind == "Image" or not target.startswith(("http://", "https://", "#")):
                node.update(_span([], words))


def _cleared(value: Any) -> Any:
    """A tree without marks, and with empty attributes."""
    match value:
        case [str(), list(classes), list(pairs)] if {*map(type, classes)} <= {str} and {
            *map(type, pairs)
        } <= {list}:
            return ["", [], []]
        case list():
            value[:] = [_cleared(each) for each in value]
        case dict():
            value.update({key: _cleared(each) for key, each in value.items()})
        case str():
            return MARK.sub("", value)
    return value


def _mark(
    node: dict[str, Any], formula: Formula, findings: Sequence[Finding], typesetter: Typesetter
) -> None:
    """Put a formula, and the verdicts on it, in place of its node."""
    style = "DisplayMath" if formula.display else "InlineMath"
    math = _element("Math", [{"t": style}, MARK.sub("", formula.tex)])
    if not formula.display and any(each.status == "wrong" for each in findings):
        math = _span(["faulty"], [math])
    span = _span([style], [math, *(_verdict(each, typesetter) for each in findings)])
    node.update(span if node["t"] in ("Math", "RawInline") else _element("Para", [span]))


def _defer_verdicts(paragraph: dict[str, Any]) -> None:
    """Keep sentences whole: a verdict on inline mathematics waits for the next display, or for the end."""
    content, waiting = [], []
    for child in paragraph["c"]:
        for node in nodes(child):
            match node:
                case {"t": "Span", "c": [[_, ["InlineMath"], _], parts]}:
                    waiting += parts[1:]
                    del parts[1:]
                case {"t": "Span", "c": [[_, ["DisplayMath"], _], _]}:
                    content += waiting
                    waiting = []
        content.append(child)
    paragraph["c"] = content + waiting


def page(notes: Notes, title: str) -> str:
    formulas, result = notes.document.formulas, notes.result
    tree, places = copy.deepcopy((notes.document.tree, [each.node for each in formulas]))
    typesetter = Typesetter(notes.judge.names)
    _cleared(tree)
    for formula, node in zip(formulas, places, strict=True):
        _mark(node, formula, notes.verdicts[formula], typesetter)
    for node in [each for each in nodes(tree) if each["t"] in ("Para", "Plain")]:
        _defer_verdicts(node)
    for node in nodes(tree):
        _harmless(node)
    body = pandoc(["--from=json", "--to=html", "--mathml", "--wrap=none"], json.dumps(tree))
    missed = [
        f"Line {number} is not marked as mathematics: {text}"
        for number, text in notes.document.missed.items()
    ]
    wrong = [f"Wrong: line {', '.join(map(str, result.wrong))}."] * bool(result.wrong)
    header = "".join(
        f"<p>{escape(each)}</p>" for each in (result.summary(), *wrong, *result.remarks, *missed)
    )
    return _PAGE.format(title=escape(title), header=header, body=body)


def check_notes(
    model: Model,
    given: str | PathLike[str],
    names: Mapping[str, str] | None,
    html: str | PathLike[str] | None,
    wrt: Sequence[str],
    sizes: Mapping[str, int] | None,
    seed: int,
) -> Result:
    """Judge notes, and write the marked-up copy if `html` says where."""
    path = None if html is None else path_of(html)
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the marked-up copy is HTML, so its name must end in .html, unlike {path}")
    if path:
        check_writable(path)
    notes = Notes(model, given, names, wrt, sizes, seed)
    if path:
        write_atomically({path: page(notes, f"Notes on {model.name}, checked").encode()})
    return notes.result
