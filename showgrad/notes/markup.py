"""A copy of the notes as HTML, with the verdict beside each equation."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from os import PathLike
from typing import Any

from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.notes.checking import Notes
from showgrad.notes.document import MARK, nodes, pandoc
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
.verdict {{ display: block; margin: 0.3em 0; padding: 0.2em 0.7em; border-left: 3px solid; overflow-x: auto }}
.verdict math {{ font-size: 1.25em }}
.right {{ color: #17632e }} .not-judged {{ color: #5c5c5c }} .wrong {{ color: #9c1010; background: #fdf0ef }}
</style></head><body><header>{header}</header>
{body}</body></html>
"""


def _element(kind: str, content: Any) -> dict[str, Any]:
    return {"t": kind, "c": content}


def _verdict(finding: Finding, typesetter: Typesetter) -> dict[str, Any]:
    def parts() -> Iterator[dict[str, Any]]:
        why = finding.diagnosis or finding.reason
        yield _element("Strong", [_element("Str", f"Line {finding.line}: {finding.status}. ")])
        yield _element("Str", f"{str(why)[:1].upper()}{str(why)[1:]}. " if why else "")
        if finding.reading:
            yield from (_element("Str", "Read as "), _element("Code", [["", [], []], finding.reading]))
        for each in finding.correction.split(", and ") if finding.correction else ():
            yield from ({"t": "LineBreak"}, _element("Str", "Right: "))
            yield _element("Math", [{"t": "InlineMath"}, rf"\displaystyle {typesetter.claim(each)}"])
            yield _element("Str", "".join(f" for {condition}" for condition in each.split(" for ")[1:]))

    return _element("Span", [["", ["verdict", finding.status.replace(" ", "-")], []], list(parts())])


def _harmless(node: dict[str, Any]) -> None:
    """The user's text stays text: no raw HTML, attributes, images or scripts."""
    match node:
        case {"t": "RawInline" | "RawBlock"}:
            node["c"] = ["text", ""]
        case {"t": "Image" | "Link" as kind, "c": [_, words, [target, _]]}:
            if kind == "Image" or not target.startswith(("http://", "https://", "#")):
                node.update(_element("Span", [["", [], []], words]))


def _cleared(value: Any) -> Any:
    """A tree without marks, and with empty attributes."""
    match value:
        case [str(), list(classes), list(pairs)] if all(isinstance(each, str) for each in classes) and all(
            isinstance(x, list) for x in pairs
        ):
            return ["", [], []]
        case list():
            value[:] = [_cleared(each) for each in value]
        case dict():
            value.update({key: _cleared(each) for key, each in value.items()})
        case str():
            return MARK.sub("", value)
    return value


def _marked(node: dict[str, Any], tex: str, display: bool, verdicts: Sequence[dict[str, Any]]) -> None:
    formula = _element("Math", [{"t": "DisplayMath" if display else "InlineMath"}, MARK.sub("", tex)])
    inline = node["t"] in ("Math", "RawInline")
    node.update(
        _element("Span", [["", [], []], [formula, *verdicts]])
        if inline
        else _element("Para", [formula, *verdicts])
    )


def page(notes: Notes, title: str) -> str:
    formulas, result = notes.document.formulas, notes.result
    tree, places = copy.deepcopy((notes.document.tree, [each.node for each in formulas]))
    typesetter = Typesetter(notes.judge.names)
    _cleared(tree)
    for formula, node in zip(formulas, places, strict=True):
        _marked(
            node,
            formula.tex,
            formula.display,
            [_verdict(each, typesetter) for each in notes.verdicts[formula]],
        )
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
