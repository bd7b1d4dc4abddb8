"""A scalar SymPy expression as the text of a formula."""

import keyword

import sympy
from sympy.printing.str import StrPrinter

from showgrad.derive.errors import ModelError
from showgrad.derive.scalars import ARCS
from showgrad.derive.sizes import Expr


def _name(symbol: Expr) -> str:
    name = f"{symbol.name}_" if keyword.iskeyword(symbol.name) else str(symbol.name)
    if not name.isidentifier():
        raise ModelError(f"the symbol {symbol.name!r} needs a name that Python would accept")
    return name


class _Printer(StrPrinter):
    def _print_Symbol(self, expr: Expr) -> str:
        return _name(expr)

    def _print_NumberSymbol(self, expr: Expr) -> str:
        return repr(float(expr))

    _print_Float = _print_Exp1 = _print_Pi = _print_EulerGamma = _print_GoldenRatio = _print_NumberSymbol

    def _print_Infinity(self, expr: Expr) -> str:
        return "1e999"

    def _print_NegativeInfinity(self, expr: Expr) -> str:
        return "-1e999"

    def _print_ImaginaryUnit(self, expr: Expr) -> str:
        raise ModelError("a formula must be real")

    def _print_Function(self, expr: Expr) -> str:
        name = {"Abs": "abs", **ARCS}.get(expr.func.__name__, expr.func.__name__)
        return f"{name}({self.stringify(expr.args, ', ')})"

    def _print_LatticeOp(self, expr: Expr) -> str:
        first, *rest = map(self._print, sympy.ordered(expr.args))
        form = {"Max": "maximum({}, {})", "Min": "minimum({}, {})", "And": "({}) & ({})", "Or": "({}) | ({})"}
        for each in rest:
            first = form[expr.func.__name__].format(first, each)
        return str(first)

    _print_And = _print_Or = _print_LatticeOp

    def _print_Relational(self, expr: Expr) -> str:
        return f"({self._print(expr.lhs)}) {expr.rel_op} ({self._print(expr.rhs)})"

    def _print_Piecewise(self, expr: Expr) -> str:
        *cases, (text, last) = ((self._print(value), condition) for value, condition in expr.args)
        if last is not sympy.true:
            raise ModelError("a Piecewise needs a last case whose condition is True")
        for value, condition in reversed(cases):
            text = f"where({self._print(condition)}, {value}, {text})"
        return str(text)


def as_text(expr: Expr) -> tuple[str, list[str]]:
    """The formula, and the names of its symbols in alphabetical order."""
    if expr.has(sympy.MatrixExpr, sympy.Indexed):
        raise ModelError(
            "only a scalar SymPy expression can be read; write matrices as text, as in 'x @ A @ x'"
        )
    names = sorted(map(_name, expr.free_symbols))
    if len(set(names)) < len(names):
        raise ModelError("two different symbols have the same name")
    return _Printer().doprint(expr), names
