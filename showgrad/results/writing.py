"""Short ways of writing sentences and equations around computed values."""

from collections.abc import Sequence
from string import Formatter
from typing import Any

import sympy

from showgrad.derive.sizes import Expr
from showgrad.reports import maths, symbols
from showgrad.reports.document import Code, Display, Equation, Inline, Paragraph, Strong, Table
from showgrad.reports.expressions import expression
from showgrad.reports.maths import Level, Math

EXPECTATION = maths.atom(r"\mathbb{E}", "𝔼")


def math(value: Any) -> Math:
    """Mathematics, a name such as `W_hh`, a SymPy expression, or a float to three digits."""
    if isinstance(value, Math):
        return value
    if isinstance(value, str):
        return symbols.parse(value).math()
    return expression(rounded(value) if isinstance(value, float) else sympy.S(value))


def rounded(value: Any, digits: int = 3) -> Expr:
    return sympy.Float(f"{float(value):.{digits}g}") if value else sympy.S.Zero


def bold(name: str) -> Math:
    return symbols.parse(name).math(bold=True)


def related(left: Any, relation: str, *rights: Any) -> Math:
    return maths.relation(math(left), relation, *map(math, rights))


def equal(left: Any, *rights: Any) -> Math:
    return related(left, "=", *rights)


def applied(function: Any, *arguments: Any) -> Math:
    return maths.call(math(function), *map(math, arguments))


def product(*factors: Any) -> Math:
    return maths.juxtaposed([math(each) for each in factors])


def total(*terms: Any) -> Math:
    return maths.added([(False, math(each)) for each in terms])


def difference(left: Any, right: Any) -> Math:
    return maths.added([(False, math(left)), (True, math(right))])


def expected(value: Any) -> Math:
    return maths.glue(EXPECTATION, maths.fenced(math(value), "[]"))


def variance(value: Any) -> Math:
    return maths.glue(maths.operator("Var"), maths.fenced(math(value), "[]"))


def matrices(expr: Expr) -> Math:
    """A sum of products of symbols that do not commute, longest first."""
    terms = sorted(sympy.Add.make_args(expr), key=lambda each: (-len(each.args), str(each)[::-1]))
    return total(*(product(*(bold(each.name) for each in sympy.Mul.make_args(term))) for term in terms))


def extent(shape: Sequence[Any]) -> Math:
    return maths.infix("×", [math(each) for each in shape], Level.PRODUCT)


def text(template: str, *values: Any) -> list[Inline]:
    """Running text in which `{W_hh}` is a symbol, and each `{}` is the next value. A string stays words."""
    pieces: list[Inline] = []
    remaining = iter(values)
    for words, field, _, _ in Formatter().parse(template):
        pieces += [words.replace("'", "’")] if words else []
        if field:
            pieces.append(math(field))
        elif field is not None:
            value = next(remaining)
            plain = isinstance(value, str | Code | Strong)
            pieces += value if isinstance(value, list) else [value if plain else math(value)]
    return pieces


def say(template: str, *values: Any) -> Paragraph:
    return Paragraph(text(template, *values))


def line(left: Any, *rights: Any, relation: str = "=", note: Math | None = None) -> Equation:
    return Equation(math(left), [math(each) for each in rights], relation=relation, note=note)


def shown(left: Any, *rights: Any, relation: str = "=") -> Display:
    return Display([line(left, *rights, relation=relation)])


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Table:
    """A table whose cells are anything that `text` takes."""
    return Table(header, [[text("{}", cell) for cell in row] for row in rows])
