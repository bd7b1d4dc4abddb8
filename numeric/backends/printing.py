"""Scalar expressions and sizes as Python code. Every back end prints its pointwise work with this."""

import keyword
import math
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

import sympy
from sympy.printing.numpy import NumPyPrinter
from sympy.printing.precedence import PRECEDENCE

from showgrad.derive import scalars
from showgrad.derive.sizes import Expr, Size
from showgrad.numeric.plan import expressions

SUM, PRODUCT, POWER, ATOM = (PRECEDENCE[each] for each in ("Add", "Mul", "Pow", "Atom"))
COMPARISON = PRECEDENCE["Relational"]
SIZE_FUNCTIONS = (sympy.floor, sympy.ceiling, sympy.Mod, sympy.Min, sympy.Max)

_COMPARISONS = {scalars.Greater: ">", scalars.GreaterEqual: ">=", scalars.Equal: "=="}


class Code(str):
    """A Python expression that knows how tightly it binds."""

    level: int

    def __new__(cls, text: str, level: int = ATOM) -> Self:
        made = super().__new__(cls, text)
        made.level = level
        return made


def wrapped(code: str, level: int = ATOM) -> str:
    """`code`, in brackets if it binds less tightly than `level`."""
    return f"({code})" if getattr(code, "level", ATOM) < level else code


def tuple_text(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


class Names:
    """Hands out distinct Python names."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)

    def new(self, *wishes: str) -> str:
        """The first free wish, or else the last with a number."""
        cleaned = [_identifier(wish) for wish in wishes]
        name = next((each for each in cleaned if each not in self.taken), None)
        number = 1
        while name is None or name in self.taken:
            number += 1
            name = f"{cleaned[-1]}_{number}"
        self.taken.add(name)
        return name


def _identifier(wish: str) -> str:
    name = "".join(each if f"_{each}".isidentifier() else "_" for each in unicodedata.normalize("NFKC", wish))
    return f"{name}_" if keyword.iskeyword(name) else name if name.isidentifier() else f"v{name}"


def size_code(size: Size, names: Mapping[str, str]) -> Code:
    """A size, in integer arithmetic."""
    if size.is_Integer or size.is_Symbol:
        return Code(names[size.name]) if size.is_Symbol else Code(str(size), SUM if size < 0 else ATOM)
    if isinstance(size, sympy.ceiling):
        return size_code(-sympy.floor(-size.args[0], evaluate=False), names)
    if isinstance(size, sympy.Min | sympy.Max):
        return Code(
            f"{type(size).__name__.lower()}({', '.join(size_code(each, names) for each in size.args)})"
        )
    if isinstance(size, sympy.Mod):
        return Code("({} % {})".format(*(wrapped(size_code(each, names)) for each in size.args)))
    above, below = (size.args[0] if isinstance(size, sympy.floor) else size).as_numer_denom()
    if below != 1:
        return Code(
            f"{wrapped(size_code(above, names), PRODUCT)} // {wrapped(size_code(below, names))}", SUM + 1
        )
    if isinstance(size, sympy.floor):
        return size_code(above, names)
    if size.is_Add:
        terms = sorted(size.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())
        return _sum([size_code(term, names) for term in terms])
    if size.is_Pow:
        return Code(f"{wrapped(size_code(size.base, names))}**{wrapped(size_code(size.exp, names))}", POWER)
    if size.could_extract_minus_sign():
        return Code(f"-{wrapped(size_code(-size, names), PRODUCT)}", SUM)
    return Code(" * ".join(wrapped(size_code(each, names), PRODUCT) for each in size.args), PRODUCT)


def _sum(terms: list[str] | list[Code]) -> Code:
    return Code(terms[0] + "".join(f" - {a[1:]}" if a[0] == "-" else f" + {a}" for a in terms[1:]), SUM)


class sigmoid_slope(scalars.Scalar):
    """σ(x) σ(-x), for back ends that get it from one exponential."""


_EVALUATED: tuple[Any, ...] = (*scalars.PRIMITIVES, sigmoid_slope)


class ScalarPrinter(NumPyPrinter):  # type: ignore[misc]
    """SymPy's NumPy printer, made to keep an expression's order of evaluation and its operands' precision.

    `terms` gives the code of each operand, and `integers` says which of them hold integers.
    """

    prefix = "np."
    helpers: Collection[str] = ("sigmoid", "erf", "erfc")
    """Functions that the library lacks, and that the generated module defines."""

    def __init__(
        self, terms: Mapping[Expr, str], integers: Collection[Expr], sizes: Mapping[str, str]
    ) -> None:
        super().__init__()
        self.terms, self.integers, self.sizes = terms, integers, sizes
        self.places = {term: place for place, term in enumerate(terms)}

    def as_real(self, code: str) -> Code:
        """Integers or truth values as floats."""
        return Code(f"{wrapped(code)}.astype(dtype)")

    def as_array(self, code: str) -> Code:
        """A Python number as an array with no axes."""
        return Code(f"dtype.type({code})")

    def call(self, name: str, *arguments: str) -> Code:
        return Code(f"{'' if name in self.helpers else self.prefix}{name}({', '.join(arguments)})")

    def code(self, expr: Expr) -> str:
        return self._print(expr)

    def is_array(self, expr: Expr) -> bool:
        """Whether the code of `expr` gives an array, and not a Python number."""
        return bool(expressions.leaves(expr, self.terms)) or (
            not expr.is_number and expr.has(*scalars.PRIMITIVES)
        )

    def array(self, expr: Expr) -> str:
        return self._print(expr) if self.is_array(expr) else self.as_array(self._print(expr))

    def _print(self, expr: Expr, **settings: Any) -> str:
        if expr in self.terms:
            return self.as_real(self.terms[expr]) if expr in self.integers else self.terms[expr]
        if isinstance(expr, scalars.Constant):
            return self._print(expr.value)
        if expr.is_number:
            return self._number(expr)
        if expr.is_Symbol or isinstance(expr, SIZE_FUNCTIONS):
            return size_code(expr, self.sizes)
        if isinstance(expr, scalars.Truth):
            return self.as_real(self._condition(expr))
        if isinstance(expr, scalars.plus):
            first, last = map(self._print, expr.args)
            return _sum([wrapped(first, SUM), wrapped(last, PRODUCT)])
        if isinstance(expr, scalars.grouped):
            return self._print(expr.args[0])
        if expr.is_Function and not isinstance(expr, scalars.Where):
            return self._function(expr)
        printed: str = super()._print(expr, **settings)
        return printed

    def _number(self, expr: Expr) -> Code:
        if expr.is_Integer and abs(expr) < 2**31:
            text = str(expr)
        else:
            number = complex(expr.evalf(30)) if expr is not sympy.zoo else complex(math.inf)
            text = repr(math.nan if number.imag else number.real)
            text = text.replace("inf", f"{self.prefix}inf").replace("nan", f"{self.prefix}nan")
        return Code(text, SUM if text[0] == "-" else ATOM)

    def _function(self, expr: Expr) -> Code:
        if not isinstance(expr, _EVALUATED):
            raise NotImplementedError(f"no back end evaluates {type(expr).__name__}")
        name = type(expr).__name__
        name = self.known_functions.get(name, name) if name not in self.helpers else name
        return self.call(name.rpartition(".")[2], *map(self.array, expr.args))

    def _place(self, expr: Expr) -> int:
        return min((self.places[each] for each in expressions.leaves(expr, self.terms)), default=-1)

    def factor_place(self, factor: Expr) -> tuple[int, ...]:
        """Factors are multiplied in the order of this key."""
        return (self._place(factor),)

    def _term_place(self, term: Expr) -> tuple[int, int]:
        """Operands are numbered as they were met, so terms in this order are most likely as written."""
        places = [self.places[each] for each in expressions.leaves(term, self.terms)]
        return max(places, default=len(self.places)), len(places)

    def _print_Add(self, expr: Expr) -> Code:
        ordered = sorted(expr.args, key=self._term_place)
        texts = [self._print(each) for each in ordered]
        texts = [f"({text})" if each.is_Add and getattr(text, "level", ATOM) <= SUM else text
                 for each, text in zip(ordered, texts, strict=True)]  # fmt: skip
        first = next((text for text in texts if text[0] != "-"), texts[0])
        texts.remove(first)
        return _sum([first, *texts])

    def _print_Mul(self, expr: Expr) -> Code:
        return self._product(sympy.Mul.make_args(expr))

    def _paired(self, factors: Iterable[Expr]) -> list[Expr]:
        factors = list(factors)
        calls = [each for each in factors if each.func is scalars.sigmoid and each not in self.terms]
        for call in calls if "sigmoid_slope" in self.helpers else []:
            (x,) = call.args
            if (other := scalars.sigmoid(-x)) in calls and not (x.is_number or x.could_extract_minus_sign()):
                factors = [sigmoid_slope(x) if each == call else each for each in factors if each != other]
        return factors

    def _product(self, factors: Iterable[Expr]) -> Code:
        factors = sorted(self._paired(factors), key=self.factor_place)
        number = sympy.Mul(*(each for each in factors if each.is_number))
        sign = "-" if number.is_extended_negative else ""
        number = -number if sign else number
        above, below = [], []
        divides = number.is_Rational and number.p == 1 and 1 < number.q < 1000
        if number != 1 and not divides:
            above.append(wrapped(self._print(number), POWER))
        for factor in factors:
            if factor.is_number:
                continue
            if factor in self.terms or not (
                factor.is_Pow and factor.exp.is_number and factor.exp.is_negative
            ):
                above.append(wrapped(self._print(factor), POWER))
            elif factor.exp == -2 and factor.base in self.terms:  # The square may overflow.
                below += [wrapped(self._print(factor.base), POWER)] * 2
            else:
                below.append(wrapped(self._power(factor.base, -factor.exp), POWER))
        if divides:  # At once, or the rest of the product might overflow.
            above[:1] = [f"{above[0] if above else 1} / {number.q}"]
        return Code(sign + " / ".join([" * ".join(above) or "1", *below]), SUM if sign else PRODUCT)

    def _print_Pow(self, expr: Expr, rational: bool = False) -> str:
        if expr.exp.is_number and expr.exp.is_negative and (expr.exp >= -2 or not self.is_array(expr)):
            return self._product([expr])
        return self._power(expr.base, expr.exp)

    def _power(self, base: Expr, exponent: Expr) -> str:
        plain = not self.is_array(base) and base.is_positive  # Python raises where arrays give inf or NaN.
        text = self._print(base) if plain else self.array(base)
        if exponent == 1:
            return text
        if exponent == sympy.S.Half and not plain:
            return self.call("sqrt", text)
        return Code(f"{wrapped(text)}**{wrapped(self._print(exponent))}", POWER)

    def _print_Where(self, expr: Expr) -> Code:
        condition, chosen, otherwise = expr.args
        if (
            isinstance(condition, scalars.Equal)
            and condition not in self.terms
            and len(set(condition.args)) == 1
        ):
            is_nan = self.call("isnan", self.array(condition.args[0]))
            return self.call("where", is_nan, self._print(otherwise), self.array(chosen))
        first = self._print(chosen) if self.is_array(otherwise) else self.array(chosen)
        return self.call("where", self._condition(condition), first, self._print(otherwise))

    def _condition(self, expr: Expr) -> Code:
        """Code for whether `expr` is not zero."""
        if expr in self.terms or not isinstance(expr, scalars.Truth):
            return Code(f"{self.terms.get(expr) or self.array(expr)} != 0", COMPARISON)
        if type(expr) in _COMPARISONS:
            left, right = expr.args
            if all(map(self._is_integer, expr.args)) and any(map(self.is_array, expr.args)):
                texts = [self.terms.get(each) or self._print(each) for each in expr.args]
            else:
                texts = [self._print(left) if self.is_array(right) else self.array(left), self._print(right)]
            return Code(f" {_COMPARISONS[type(expr)]} ".join(texts), COMPARISON)
        conditions = [wrapped(self._condition(each)) for each in expr.args]
        if isinstance(expr, scalars.Not):
            return Code(f"~{conditions[0]}", SUM)
        return Code((" & " if isinstance(expr, scalars.And) else " | ").join(conditions), COMPARISON)

    def _is_integer(self, expr: Expr) -> bool:
        return expr in self.integers or (not self.is_array(expr) and bool(expr.is_integer))
