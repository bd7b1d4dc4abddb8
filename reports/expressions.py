"""SymPy expressions as a person would write them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import sympy

from showgrad.derive import guards, scalars
from showgrad.derive.sizes import Expr
from showgrad.reports import maths, symbols
from showgrad.reports.maths import Level, Math, atom

_NAMED = {
    sympy.pi: atom(r"\pi", "π"),
    sympy.E: atom("e"),
    sympy.oo: atom(r"\infty", "∞", 1),
    sympy.nan: maths.words("NaN"),
}
_RELATIONS = {"==": "=", "!=": "≠", "<": "<", ">": ">", "<=": "≤", ">=": "≥"}
_COMPARISONS = {scalars.Greater: (">", "≤"), scalars.GreaterEqual: ("≥", "<"), scalars.Equal: ("=", "≠")}
_FENCED = {"absolute": "||", "Abs": "||", "floor": "⌊⌋", "ceiling": "⌈⌉"}
_SPELLED = {
    "relu": "ReLU",
    "leaky_relu": "LeakyReLU",
    "elu": "ELU",
    "silu": "SiLU",
    "gelu": "GELU",
    "maximum": "max",
    "minimum": "min",
    "Max": "max",
    "Min": "min",
    **scalars.ARCS,
    "Mod": "mod",
}
_LETTERS = {"sigmoid": "sigma", "normal_cdf": "Phi"}
_POWER_ON_NAME = (sympy.tanh, sympy.sinh, sympy.cosh, sympy.sin, sympy.cos, sympy.tan)


@dataclass(frozen=True)
class Leaf:
    """What a symbol stands for. A `square` matrix needs its entrywise powers told from matrix powers."""

    math: Math
    tensor: bool = False
    gradient: bool = False
    square: bool = False


def number(value: Expr) -> Math:
    """A number that is not negative: ½, 0.01, 10⁻⁵."""
    if value.is_Rational and value.q > 1 and (value.q in (2, 4, 8) or 10**400 % value.q):
        return maths.fraction(atom(str(value.p)), atom(str(value.q)))
    exact = (
        Decimal(int(value.p)) / Decimal(int(value.q)) if value.is_Rational else Decimal(repr(float(value)))
    )
    exact = exact.normalize()
    exponent = exact.adjusted()
    if len(exact.as_tuple().digits) > 12 and -4 < exponent < 6:
        return maths.glue(atom(f"{exact:f}"[:10]), maths.DOTS)
    if -4 < exponent < 6 or (exponent > 0 and len(exact.as_tuple().digits) > 3):
        return atom(f"{exact:f}")
    scale = maths.power(atom("10"), atom(str(exponent), str(exponent).replace("-", "−")))
    mantissa = f"{exact.scaleb(-exponent):f}"
    return (
        scale if mantissa == "1" else maths.glue(atom(mantissa), maths.sign("×"), scale, level=Level.PRODUCT)
    )


def _reciprocal(power: Expr) -> Expr:
    return power.base if power.exp == -1 else sympy.Pow(power.base, -power.exp, evaluate=False)


def _roots_below(coefficient: Expr, factors: list[Expr]) -> tuple[Expr, list[Expr]]:
    """SymPy's √2 / (2 √π) as 1 / √(2π)."""
    roots = [each for each in factors if each.is_Pow and each.is_number and abs(each.exp) == sympy.S.Half]
    above = sympy.Mul(*(each.base for each in roots if each.exp > 0))
    if not roots or not (coefficient.is_Rational and above.is_Integer and coefficient.q % above == 0):
        return coefficient, factors
    below = sympy.Pow(sympy.Mul(*(each.base for each in roots)), -sympy.S.Half, evaluate=False)
    return coefficient * above, [below, *(each for each in factors if each not in roots)]


def is_one_sided(expr: Expr) -> bool:
    """Whether it is a clamp with one bound, which is written as a maximum or a minimum."""
    return isinstance(expr, scalars.clamp) and any(each in (sympy.oo, -sympy.oo) for each in expr.args[1:])


def indicator(condition: Math) -> Math:
    return maths.glue(atom(r"\mathbb{I}", "𝕀"), maths.fenced(condition, "[]"))


class Expressions:
    """Prints expressions whose symbols are `leaves`, in the leaves' order, or else stand for themselves.

    Functions and constants whose letter is `taken` are spelled out. `used` collects the notations that
    need a word of explanation.
    """

    def __init__(
        self,
        leaves: Mapping[Expr, Leaf] | None = None,
        named: Callable[[Expr], Math] = lambda symbol: symbols.parse(symbol.name).math(),
        taken: frozenset[str] = frozenset(),
        used: set[str] | None = None,
    ) -> None:
        self.leaves = leaves or {}
        self.named = named
        self.taken = taken
        self.used = set() if used is None else used
        self._zeros = {
            symbol for symbol, leaf in self.leaves.items() if leaf.gradient and leaf.math.text == "0"
        }
        self._rank = {symbol: rank for rank, symbol in enumerate(self.leaves)}

    def __call__(self, expr: Expr) -> Math:
        if isinstance(expr, sympy.MatrixBase) or not isinstance(expr, sympy.Expr) or expr.is_Matrix:
            return self._other(expr)
        if zeros := {each: sympy.S.Zero for each in expr.free_symbols if each in self._zeros}:
            return self(scalars.substitute(expr, zeros))
        if expr.is_Add:
            return self._sum(expr)
        minus, body = self._signed(expr)
        return maths.negated(body) if minus else body

    def _leaves(self, expr: Expr) -> list[Leaf]:
        return [self.leaves[each] for each in expr.free_symbols if each in self.leaves]

    def _tensor(self, expr: Expr) -> bool:
        return any(each.tensor for each in self._leaves(expr))

    def _place(self, expr: Expr) -> list[int]:
        return sorted(self._rank[each] for each in expr.free_symbols if each in self._rank)

    def _sum(self, expr: Expr) -> Math:
        def place(term: Expr) -> tuple[int, list[int]]:
            if term == 1 and not expr.is_integer:
                return 0, []
            return (1, self._place(term)) if self._leaves(term) else (3 if term.is_number else 2, [])

        ordered = [each for term in expr.as_ordered_terms() for each in guards.terms(term)]
        terms = [self._signed(each) for each in sorted(ordered, key=place)]
        positive = [position for position, (minus, _) in enumerate(terms) if not minus]
        if positive and (len(terms) == 2 or expr.is_integer):  # Start with a term that needs no sign.
            terms.insert(0, terms.pop(positive[0]))
        return maths.added(terms)

    def _signed(self, expr: Expr) -> tuple[bool, Math]:
        """Whether a term is negative, and the term without its sign."""
        factors = sympy.Mul.make_args(expr)
        coefficient = sympy.Mul(*(each for each in factors if each.is_Number))
        rest = [each for each in factors if not each.is_Number]
        for position, each in enumerate(rest):  # A count divides as n - 1, not as -(1 - n).
            if each.is_Pow and each.exp == -1 and each.base.is_integer and each.base.is_nonpositive:
                coefficient, rest[position] = -coefficient, 1 / -each.base
            elif isinstance(each, scalars.expm1) and coefficient.is_extended_negative:
                coefficient, rest[position] = -coefficient, 1 - sympy.exp(each.args[0], evaluate=False)
        minus = bool(coefficient.is_extended_negative)
        return minus, self._product(-coefficient if minus else coefficient, rest)

    def _product(self, coefficient: Expr, factors: list[Expr]) -> Math:
        if not factors:
            return _NAMED.get(coefficient) or number(coefficient)
        coefficient, factors = _roots_below(coefficient, factors)
        factors = sorted(factors, key=self._factor_place)
        top = [each for each in factors if not self._divides(each)]
        bottom = [_reciprocal(each) for each in factors if self._divides(each)]
        decimal = not coefficient.is_Rational or number(coefficient).level != Level.QUOTIENT
        if decimal and coefficient.is_Rational and coefficient.p == 1 and bottom:
            decimal = coefficient.q > 1000
        numerator, denominator = (coefficient, 1) if decimal else (coefficient.p, coefficient.q)
        top = [sympy.S(numerator)] * (numerator != 1) + top
        bottom = [sympy.S(denominator)] * (denominator != 1) + bottom
        pieces = [(each, self._factor(each)) for each in top]
        if not bottom:
            return self._joined([(self._tensor(each), piece) for each, piece in pieces])
        # Only small factors go above the bar, and over a plain number only other plain numbers.
        varying = any(self._leaves(each) for each in bottom)
        before, above, after = (list[tuple[bool, Math]]() for _ in range(3))
        for each, piece in pieces:
            leaves = self._leaves(each)
            small = not piece.tall and not any(leaf.gradient for leaf in leaves)
            early = varying and piece.level != Level.OPERATOR
            plain = (
                each.is_Symbol and piece.level == Level.ATOM and piece.width < 1.5 and not self._tensor(each)
            )
            group = above if not leaves or (small and (varying or plain)) else before if early else after
            group.append((self._tensor(each), piece))
        below = [(self._tensor(each), self._factor(each)) for each in bottom]
        quotient = maths.fraction(self._joined(above) if above else atom("1"), self._joined(below))
        if any(tensor for tensor, _ in below):
            self.used.add("entrywise")
        return self._joined([*before, (any(tensor for tensor, _ in above + below), quotient), *after])

    def _factor_place(self, factor: Expr) -> tuple[bool, bool, list[int], int, Any]:
        leaves = self._leaves(factor)
        gradient = any(each.gradient for each in leaves)
        return (
            bool(leaves),
            not gradient,
            self._place(factor),
            2 * factor.is_Add + (not factor.is_Symbol),
            factor.sort_key(),
        )

    @staticmethod
    def _divides(factor: Expr) -> bool:
        return bool(factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative)

    def _joined(self, factors: Sequence[tuple[bool, Math]]) -> Math:
        """Numbers side by side, and then the tensors with ⊙ between them."""
        numbers = [piece for tensor, piece in factors if not tensor]
        tensors = [piece for tensor, piece in factors if tensor]
        if not tensors:
            return maths.juxtaposed(sorted(numbers, key=lambda each: each.level == Level.OPERATOR))
        if len(tensors) > 1:
            self.used.add("hadamard")
        numbers = [
            maths.tight(each, Level.QUOTIENT) if "⊤" in each.text or "ᵀ" in each.text else each
            for each in numbers
        ]
        product = maths.hadamard(tensors)
        if len(tensors) == 1 or not numbers:
            return maths.juxtaposed([*numbers, product])
        return replace(maths.juxtaposed([*numbers, replace(product, level=Level.ATOM)]), level=product.level)

    def _factor(self, expr: Expr) -> Math:
        if expr in self.leaves:
            return self.leaves[expr].math
        if expr in _NAMED:
            return number(expr.evalf()) if _NAMED[expr].text in self.taken else _NAMED[expr]
        if expr.is_Number or expr.is_Add or expr.is_Mul:
            return self(expr)
        if isinstance(expr, sympy.Indexed):
            return symbols.parse(expr.base.name).under(*map(self, expr.indices)).math()
        if isinstance(expr, sympy.Symbol):
            return self.named(expr)
        if expr.is_Pow:
            return self._power(expr.base, expr.exp)
        if isinstance(expr, scalars.Truth):
            return self._indicator(expr)
        if isinstance(expr, scalars.Where):
            return self._where(expr)
        if isinstance(expr, sympy.Function | sympy.Max | sympy.Min) and not isinstance(expr, sympy.Piecewise):
            return self._function(expr)
        return self._other(expr)

    def _power(self, base: Expr, exponent: Expr) -> Math:
        if exponent == sympy.S.Half:
            return maths.root(self(base))
        raised = atom(str(exponent)) if exponent.is_Rational and exponent.q in (2, 3, 4) else self(exponent)
        if isinstance(base, _POWER_ON_NAME) and exponent.is_Integer:
            return replace(
                maths.call(maths.power(self.name(base.func), raised), self(base.args[0])), level=Level.RAISED
            )
        if raised.width > maths.UNBREAKABLE / 2:
            return maths.call("pow", self(base), raised)
        if self._tensor(base):
            self.used.add("entrywise")
        if any(each.square for each in self._leaves(base)):
            self.used.add("entrywise power")
            raised = maths.glue(atom(r"\odot", "⊙", 0.8), maths.tight(raised, Level.PRODUCT))
        return maths.power(self(base), raised)

    def name(self, function: Any) -> Math:
        """The name of a SymPy function."""
        name = function.__name__
        if name in _LETTERS and symbols.GREEK[_LETTERS[name]] not in self.taken:
            return symbols.parse(_LETTERS[name]).math()
        if isinstance(function, sympy.core.function.UndefinedFunction):
            return symbols.parse(name).math()
        return maths.operator(_SPELLED.get(name, name))

    def _function(self, expr: Expr) -> Math:
        name = type(expr).__name__
        if isinstance(expr, scalars.keeping_nan):
            return self(expr.args[1])
        if isinstance(expr, scalars.log1p):
            return maths.call("log", maths.added([(False, atom("1")), self._signed(expr.args[0])]))
        if isinstance(expr, scalars.expm1):
            return maths.added([(False, self(sympy.exp(expr.args[0], evaluate=False))), (True, atom("1"))])
        if self._tensor(expr):
            self.used.add("entrywise")
        if is_one_sided(expr):
            x, low, high = expr.args
            return (
                maths.call("max", self(x), self(low))
                if high == sympy.oo
                else maths.call("min", self(x), self(high))
            )
        rounds = isinstance(expr, sympy.floor | sympy.ceiling)
        arguments = [self(sympy.together(each) if rounds else each) for each in expr.args]
        self.used.add(name)
        if name in _FENCED:
            return maths.fenced(arguments[0], _FENCED[name])
        fits_above = not (self._tensor(expr) or arguments[0].tall or arguments[0].width > 6)
        if name == "exp" and fits_above and "e" not in self.taken:
            return maths.power(atom("e"), arguments[0])
        return maths.call(self.name(expr.func), *arguments)

    def condition(self, expr: Expr, negate: bool = False) -> Math:
        """A truth value as a statement."""
        if isinstance(expr, scalars.Not):
            return self.condition(expr.args[0], not negate)
        if signs := next((each for kind, each in _COMPARISONS.items() if isinstance(expr, kind)), None):
            (left, right), symbol = expr.args, signs[negate]
            if not self._leaves(left) and (self._leaves(right) or left.is_number):
                left, right, symbol = right, left, symbol.translate(str.maketrans("<>≤≥", "><≥≤"))
            return maths.relation(self(left), symbol, self(right))
        if isinstance(expr, scalars.And | scalars.Or):
            parts = [maths.fenced(self.condition(each, negate)) for each in expr.args]
            return maths.infix("∧" if isinstance(expr, scalars.And) != negate else "∨", parts, Level.RELATION)
        return maths.relation(self(expr), "=" if negate else "≠", atom("0"))

    def _indicator(self, condition: Expr, negate: bool = False) -> Math:
        self.used.add("indicator")
        return indicator(self.condition(condition, negate))

    def _where(self, whole: Expr) -> Math:
        condition, chosen, otherwise = whole.args
        tested = condition.args[0] if isinstance(condition, scalars.Greater) else None
        if self.leaves and tested is not None and scalars.sign.definition(tested) == whole:
            return self._function(scalars.sign(tested))
        more_cases = isinstance(otherwise, scalars.Where)
        if 0 in (chosen, otherwise) and not more_cases and (self.leaves or 1 in (chosen, otherwise)):
            kept = otherwise if chosen == 0 else chosen
            mask = self._indicator(condition, negate=chosen == 0)
            if kept == 1:
                return mask
            if not kept.has(sympy.oo, -sympy.oo):
                return self._joined([(self._tensor(kept), self(kept)), (self._tensor(condition), mask)])
        branches: list[tuple[Math, Math | None]] = [(self(chosen), self.condition(condition))]
        rest = otherwise
        while isinstance(rest, scalars.Where):
            branches.append((self(rest.args[1]), self.condition(rest.args[0])))
            rest = rest.args[2]
        by_cases = maths.cases([*branches, (self(rest), None)])
        if by_cases.width <= maths.UNBREAKABLE:
            if self._tensor(condition):
                self.used.add("entrywise")
            return by_cases
        self.used.add("where")
        return maths.call("where", self.condition(condition), self(chosen), self(otherwise))

    def _other(self, expr: Expr) -> Math:
        """What only hand-written SymPy holds: relations, cases, sums, derivatives, and the rest by SymPy."""
        if isinstance(expr, sympy.core.relational.Relational):
            return maths.relation(self(expr.lhs), _RELATIONS[expr.rel_op], self(expr.rhs))
        if isinstance(expr, sympy.Piecewise):
            return maths.cases(
                [(self(value), None if when is sympy.true else self(when)) for value, when in expr.args]
            )
        if isinstance(expr, sympy.Sum | sympy.Product):
            body = self(expr.function)
            for index, low, high in expr.limits:
                start = maths.relation(self(index), "=", self(low))
                body = maths.over("Σ" if isinstance(expr, sympy.Sum) else "Π", start, body, self(high))
            return body
        if isinstance(expr, sympy.Derivative) and expr.derivative_count == 1:
            return maths.partial(maths.tight(self(expr.expr), Level.RAISED), self(expr.variables[0]))
        return maths.from_latex(sympy.latex(expr), sympy.sstr(expr))


def expression(expr: Expr, order: Sequence[Expr] = (), tensors: Sequence[Expr] = ()) -> Math:
    """Any SymPy expression or relation. Symbols in `order` lead, in that order, and `tensors` are bold."""
    leaves = {
        each: Leaf(symbols.parse(each.name).math(bold=each in tensors), tensor=each in tensors)
        for each in (*order, *tensors)
    }
    return Expressions(leaves)(sympy.sympify(expr, strict=True))
