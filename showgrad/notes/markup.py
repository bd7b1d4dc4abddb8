"""A copy of the notes as HTML, with the verdict beside each equation."""

import ast
import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.notes.checking import Notes
from showgrad.notes.document import MARK, nodes, pandoc
from showgrad.numeric.checking.result import Finding, Result
from showgrad.numeric.files import write_atomically
from showgrad.reports import maths, symbols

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
_OPERATORS: dict[type, tuple[str, int]] = {
    ast.Add: (" + ", 1),
    ast.Sub: (" - ", 1),
    ast.Mult: (r" \odot ", 2),
    ast.MatMult: (r"\,", 3),
}
_COMPARISONS: dict[type, str] = {
    ast.Gt: ">",
    ast.GtE: r"\ge",
    ast.Lt: "<",
    ast.LtE: r"\le",
    ast.Eq: "=",
    ast.NotEq: r"\ne",
}


class _Typesetter:
    """A claim as LaTeX."""

    def __init__(self, notes: Notes) -> None:
        self.names = notes.judge.names

    def claim(self, text: str) -> str:
        left, _, right = text.partition(" for ")[0].partition(" = ")
        return " = ".join(self.tex(ast.parse(each, mode="eval").body) for each in (left, right))

    def _variable(self, name: str, step: str | None) -> str:
        meaning = self.names.lookup(name)
        var = (*meaning.stepped, *meaning.bare)[0] if meaning else None
        symbol = symbols.parse(self.names.spelled(var.of) if var and var.of else name)
        tex = (symbol if step is None else symbol.under(maths.atom(step))).math().tex
        return rf"\frac{{\partial L}}{{\partial {tex}}}" if var and var.of else tex

    def _is_scalar(self, tree: ast.expr) -> bool:
        meanings = (self.names.lookup(each.id) for each in ast.walk(tree) if isinstance(each, ast.Name))
        return not any(var.ndim for each in meanings if each for var in (*each.bare, *each.stepped))

    def tex(self, tree: ast.expr, level: int = 0) -> str:
        text, own = self._tex(tree)
        return rf"\left({text}\right)" if own < level else text

    def _tex(self, tree: ast.expr) -> tuple[str, int]:
        match tree:
            case ast.Name(id=name):
                return (tex := self._variable(name, None)), 4 if "frac" in tex else 5
            case ast.Subscript(value=ast.Name(id=name), slice=key) if not isinstance(key, ast.Tuple):
                return (tex := self._variable(name, self.tex(key))), 4 if "frac" in tex else 5
            case ast.Subscript(value=inner, slice=key):
                return rf"\left[{self.tex(inner)}\right]_{{{self.tex(key)}}}", 5
            case ast.Attribute(value=inner, attr="T" | "mT"):
                return rf"{{{self.tex(inner, 5)}}}^{{\top}}", 4
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return rf"\frac{{{self.tex(left)}}}{{{self.tex(right)}}}", 4
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                return f"{{{self.tex(left, 5)}}}^{{{self.tex(right)}}}", 4
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                sign, level = _OPERATORS[type(op)]
                sign = r"\," if level == 2 and (self._is_scalar(left) or self._is_scalar(right)) else sign
                return self.tex(left, level) + sign + self.tex(right, level + isinstance(op, ast.Sub)), level
            case ast.UnaryOp(op=ast.USub(), operand=inner):
                return f"-{self.tex(inner, 2)}", 1
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return rf"\mathbb{{I}}[{self.tex(left)} {_COMPARISONS[type(op)]} {self.tex(right)}]", 5
            case ast.Call(func=ast.Name(id="outer"), args=[left, right]):
                return rf"{self.tex(left, 3)}\,{{{self.tex(right, 5)}}}^{{\top}}", 3
            case ast.Call(func=ast.Name(id=name), args=[body, *limits]) if name.startswith("sum_"):
                ends = "={}}}^{{{}".format(*map(self.tex, limits)) if limits else ""
                return rf"\sum_{{{name[4:]}{ends}}} {self.tex(body, 2)}", 1
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords):
                parts = [*map(self.tex, arguments), *(rf"\text{{{ast.unparse(each)}}}" for each in keywords)]
                head = (
                    r"\sigma"
                    if name == "sigmoid"
                    else rf"\operatorname{{{name.replace('_', chr(92) + '_')}}}"
                )
                return rf"{head}\left({', '.join(parts)}\right)", 5
            case ast.Tuple(elts=parts_) | ast.List(elts=parts_):
                return ", ".join(map(self.tex, parts_)), 0
        return ast.unparse(tree), 5


def _element(kind: str, content: Any) -> dict[str, Any]:
    return {"t": kind, "c": content}


def _verdict(finding: Finding, typesetter: _Typesetter) -> dict[str, Any]:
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
    kind, content = node["t"], node.get("c")
    if kind in ("RawInline", "RawBlock"):
        content[:] = ["text", ""]  # type: ignore[index]
    elif kind == "Image" or (kind == "Link" and not content[2][0].startswith(("http://", "https://", "#"))):  # type: ignore[index]
        node.update(_element("Span", [["", [], []], content[1]]))  # type: ignore[index]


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
    typesetter = _Typesetter(notes)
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
    if html is not None and Path(html).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the marked-up copy is HTML, so its name must end in .html, unlike {html}")
    notes = Notes(model, given, names, wrt, sizes, seed)
    if html is not None:
        write_atomically({Path(html).expanduser(): page(notes, f"Notes on {model.name}, checked").encode()})
    return notes.result
