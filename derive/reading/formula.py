"""A formula as a model. Its text is read like any function's, and is run only once that has accepted it."""

import ast
import keyword
import linecache
import math
import unicodedata
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any

import sympy

from showgrad.derive.errors import ModelError
from showgrad.derive.model import Model
from showgrad.derive.reading.from_sympy import as_text
from showgrad.derive.reading.source import FORMULA

LONGEST = 20_000
DEEPEST = 150
NUMBERS = {"pi": math.pi, "inf": math.inf}
_TYPOGRAPHY = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "⊙": "*", "∗": "*", "÷": "/", "\ufeff": "", "\u200b": ""}
)
_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword, ast.Name, ast.Attribute, ast.Constant),
    *(ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Load, ast.operator, ast.unaryop, ast.cmpop),
)


def parse(text: str) -> ast.expr:
    """One expression of the model language, as typed or as pasted from a page."""
    if len(text) > LONGEST:
        raise ModelError(f"a formula is limited to {LONGEST} characters")
    plain = " ".join(text.translate(_TYPOGRAPHY).split())
    if "·" in plain:  # Python would read it as a letter.
        raise ModelError(f"· may be * or @; write the one that is meant\n    {plain}")
    try:
        tree = ast.parse(plain, mode="eval").body
    except SyntaxError as error:
        raise ModelError(f"cannot read the formula: {error.msg}\n    {plain}") from None
    except (RecursionError, MemoryError, ValueError):
        raise ModelError("cannot read the formula: it is nested too deeply, or is not text") from None
    level: list[ast.AST] = [tree]
    for _ in range(DEEPEST):
        for part in level:
            if isinstance(part, ast.BitXor):
                raise ModelError(f"write a power with **, not ^\n    {plain}")
            if not isinstance(part, _SYNTAX) or (
                isinstance(part, ast.Attribute) and part.attr.startswith("_")
            ):
                raise ModelError(f"{ast.unparse(part)} is not part of the formula language\n    {plain}")
        level = [child for part in level for child in ast.iter_child_nodes(part)]
    if level:
        raise ModelError(
            f"a formula is limited to {DEEPEST} levels of nesting; each term of a sum is one, "
            "so put brackets around groups of terms"
        )
    return tree


def formula(text: Any, shapes: Mapping[str, str], functions: Mapping[str, Callable[..., Any]]) -> Model:
    """`functions` are the ones that the formula may name. Nothing else is within its reach."""
    if isinstance(text, sympy.Expr):
        text, symbols = as_text(text)
        shapes = {**dict.fromkeys(symbols, ""), **shapes}
    if not isinstance(text, str):
        raise ModelError(f"a formula is text or a scalar SymPy expression, not {type(text).__name__}")
    for name in shapes:
        if not name.isidentifier() or keyword.iskeyword(name) or unicodedata.normalize("NFKC", name) != name:
            hint = f"; write {name}_" if keyword.iskeyword(name) else ""
            raise ModelError(f"{name!r} cannot be the name of an input{hint}")
    body = ast.unparse(parse(text))
    code = f"def {FORMULA}({', '.join(shapes)}): return {body}\n"
    file = f"<{blake2b(code.encode(), digest_size=8).hexdigest()}>/{FORMULA}"
    linecache.cache[file] = (len(code), None, [code], file)
    names: dict[str, Any] = {**NUMBERS, **functions, "__builtins__": {"len": len}}
    exec(compile(code, file, "exec"), names)  # Defines the function; does not run it.
    model = Model(names.pop(FORMULA), shapes)
    model.reading  # noqa: B018  A formula has no later definitions to wait for.
    model.doc = body
    return model
