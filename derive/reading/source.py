"""Finding a function's syntax tree, and the values of the names around it."""

import ast
import inspect
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from showgrad.derive.errors import ModelError, Source

FORMULA = "formula"
"""The name of a formula's file, and of the one-line function that it holds."""


class UndefinedName(ModelError):
    """The function uses a name that does not exist, or not yet."""


@dataclass(frozen=True)
class Text:
    """A file of source code, or a formula."""

    name: str
    lines: tuple[str, ...]

    def at(self, tree: ast.expr | ast.stmt) -> Source:
        line = self.lines[tree.lineno - 1].strip()
        return Source(
            self.name, tree.lineno, line.partition(": return ")[2] if self.name == FORMULA else line
        )


@lru_cache(maxsize=32)
def _functions(lines: tuple[str, ...]) -> list[ast.FunctionDef | ast.Lambda]:
    return [
        each for each in ast.walk(ast.parse("".join(lines))) if isinstance(each, ast.FunctionDef | ast.Lambda)
    ]


def _fit(tree: ast.Lambda, code: types.CodeType) -> tuple[int, int]:
    """How well a lambda matches compiled code: by the instructions in its body, then by being innermost."""
    body = tree.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    inside = sum(
        start <= (line, column) and (last, stop) <= end
        for line, last, column, stop in code.co_positions()
        if line and last and column is not None and stop
    )
    return inside, body.col_offset


def syntax(function: Callable[..., Any]) -> tuple[ast.FunctionDef | ast.Lambda, Text]:
    code = function.__code__
    missing = ModelError(
        f"cannot find the source of {code.co_name}: define it in a file or a notebook cell, or use sg.formula"
    )
    try:
        lines = tuple(inspect.findsource(code)[0])
        candidates = _functions(lines)
    except (OSError, SyntaxError):
        raise missing from None
    found: list[ast.FunctionDef | ast.Lambda]
    if code.co_name == "<lambda>":
        lambdas = [
            each for each in candidates if isinstance(each, ast.Lambda) and each.lineno == code.co_firstlineno
        ]
        found = [*sorted(lambdas, key=lambda each: _fit(each, code))]
    else:
        named = [
            each for each in candidates if isinstance(each, ast.FunctionDef) and each.name == code.co_name
        ]
        found = [
            each
            for each in named
            if min([each.lineno, *(d.lineno for d in each.decorator_list)]) == code.co_firstlineno
        ]
    if not found:
        raise missing
    return found[-1], Text(PurePath(code.co_filename).name, lines)


def surroundings(function: Any) -> dict[str, Any]:
    """Every name that the function can see from outside."""
    names = {**function.__builtins__, **function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        names.pop(name, None)
        with suppress(ValueError):  # The enclosing function has not assigned it yet.
            names[name] = cell.cell_contents
    return names


def frozen(function: Callable[..., Any], helpers: Iterable[Callable[..., Any]]) -> Callable[..., Any]:
    """A copy of the function, and of its helpers, that later assignments to outer names do not reach."""
    copies: dict[int, types.FunctionType] = {}
    originals = [function, *helpers]
    for each in originals:
        cells = tuple(types.CellType() for _ in each.__closure__ or ())
        copy = types.FunctionType(
            each.__code__, dict(each.__globals__), each.__name__, each.__defaults__, cells
        )
        copy.__kwdefaults__, copy.__doc__, copy.__module__ = (
            each.__kwdefaults__,
            each.__doc__,
            each.__module__,
        )
        copies.setdefault(id(each), copy)
    for each in originals:
        copy, outside = copies[id(each)], surroundings(each)
        copy.__globals__.update(
            {name: copies[id(v)] for name, v in each.__globals__.items() if id(v) in copies}
        )
        for name, cell in zip(each.__code__.co_freevars, copy.__closure__ or (), strict=True):
            if name in outside:
                cell.cell_contents = copies.get(id(outside[name]), outside[name])
    return copies[id(function)]
