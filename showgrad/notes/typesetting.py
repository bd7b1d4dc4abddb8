"""A claim as LaTeX, in the symbols that reports use."""

import ast

from showgrad.numeric.checking.names import Names
from showgrad.reports import maths, symbols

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


class Typesetter:
    def __init__(self, names: Names) -> None:
        self.names = names

    def claim(self, text: str) -> str:
        left, _, right = text.partition(" = ")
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

    def _raised(self, base: ast.expr, exponent: str) -> str:
        tex = self.tex(base, 5)
        return f"{{{tex}}}^{{{exponent}}}" if "^" in tex else f"{tex}^{{{exponent}}}"

    def _tex(self, tree: ast.expr) -> tuple[str, int]:
        match tree:
            case ast.Name(id=name):
                return (tex := self._variable(name, None)), 4 if "frac" in tex else 5
            case ast.Subscript(value=ast.Name(id=name), slice=key) if not isinstance(key, ast.Tuple):
                return (tex := self._variable(name, self.tex(key))), 4 if "frac" in tex else 5
            case ast.Subscript(value=inner, slice=key):
                return rf"\left[{self.tex(inner)}\right]_{{{self.tex(key)}}}", 5
            case ast.Attribute(value=inner, attr="T" | "mT"):
                return self._raised(inner, r"\top"), 4
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return rf"\frac{{{self.tex(left)}}}{{{self.tex(right)}}}", 4
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                return self._raised(left, self.tex(right)), 4
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                sign, level = _OPERATORS[type(op)]
                sign = r"\," if level == 2 and (self._is_scalar(left) or self._is_scalar(right)) else sign
                return self.tex(left, level) + sign + self.tex(right, level + isinstance(op, ast.Sub)), level
            case ast.UnaryOp(op=ast.USub(), operand=inner):
                return f"-{self.tex(inner, 2)}", 1
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return rf"\mathbb{{I}}[{self.tex(left)} {_COMPARISONS[type(op)]} {self.tex(right)}]", 5
            case ast.Call(func=ast.Name(id="outer"), args=[left, right]):
                return self.tex(left, 3) + r"\," + self._raised(right, r"\top"), 3
            case ast.Call(func=ast.Name(id=name), args=[body, *limits]) if name.startswith("sum_"):
                ends = "={}}}^{{{}".format(*map(self.tex, limits)) if limits else ""
                return rf"\sum_{{{name[4:]}{ends}}} {self.tex(body, 2)}", 1
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords):
                parts = [*map(self.tex, arguments), *(rf"\text{{{ast.unparse(each)}}}" for each in keywords)]
                word = name.replace("_", r"\_")
                head = r"\sigma" if name == "sigmoid" else rf"\operatorname{{{word}}}"
                return rf"{head}\left({', '.join(parts)}\right)", 5
            case ast.Tuple(elts=parts_) | ast.List(elts=parts_):
                return ", ".join(map(self.tex, parts_)), 0
        return ast.unparse(tree), 5
