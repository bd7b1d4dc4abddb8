"""Random formulas in matrix notation, read back by the report's own conventions and compared with NumPy."""

import random
import re

import numpy as np

import showgrad as sg
from showgrad import reports

SHAPES = {"s": "", "r": "1 1", "u": "n", "v": "m", "c": "n 1", "A": "n m", "B": "m n", "C": "n n"}
SIZES = {"1": 1, "n": 2, "m": 3}
TOKEN = re.compile(r"Σ_[a-z]|\]_\{[a-z:,]+\}|\^\{⊙2\}|tanh²?|[\d.]+| ⊙ |\S")
UNREAD = re.compile(r"[^\]Σ]_|Σ_\{|\]_[^{]|\]_\{[a-z,]+\}|[³⁴-⁹]|⊙[3-9]|^0$")
"""Index notation, which has tests of its own, higher powers, and a bare zero."""


def formula(rng, shape, depth):
    """A formula whose value has this shape."""
    names = [name for name, each in SHAPES.items() if each == shape]
    if depth == 0 and names:
        return rng.choice(names)

    def of(*sizes):
        return formula(rng, " ".join(sizes), max(depth - 1 - rng.randrange(2), 0))

    axes, k = shape.split(), rng.choice("nm")
    if depth == 0:
        return {"1 n": "c.T", "m 1": "(B @ c)", "1 m": "(c.T @ A)", "m m": "(B @ A)"}[shape]
    forms = [
        lambda: f"({of(*axes)} {rng.choice(['+', '- 3 *', '*', '*', '/'])} {of(*axes)})",
        lambda: f"({rng.choice(['2', '-0.7', 's'])} * {of(*axes)})",
        lambda: f"tanh({of(*axes)})",
    ]
    if len(axes) == 2:
        forms += [lambda: f"({of(axes[0], k)} @ {of(k, axes[1])})", lambda: f"{of(*axes[::-1])}.T"]
        forms += [lambda: f"({of(axes[0], '1')} @ inv({of('1', '1')}) @ {of('1', axes[1])})"]
    elif axes:
        other = "nm".replace(shape, "")
        forms += [lambda: f"({of(shape, k)} @ {of(k)})", lambda: f"({of(k)} @ {of(k, shape)})"]
        forms += [lambda: f"sum({of(other, shape)}, axis=0)", lambda: f"sum({of(shape, other)}, axis=1)"]
    else:
        forms += [lambda: f"({of(k)} @ {of(k)})"]
    return rng.choice(forms)()


class Reader:
    """Every value is a matrix: a number is 1 × 1, and a vector is a column unless they are `rows`."""

    def __init__(self, text, values, rows):
        self.tokens, self.values, self.rows = [*TOKEN.findall(text), "end"], values, rows

    def skip(self, *wanted):
        return self.tokens.pop(0) if self.tokens[0] in wanted else None

    def matrix(self, value):
        return np.atleast_2d(value).T if np.ndim(value) == 1 and not self.rows else np.atleast_2d(value)

    def sum(self):
        value = -self.term() if self.skip("−") else self.term()
        while sign := self.skip("+", "−"):
            value = value + self.term() * (1 if sign == "+" else -1)
        return value

    def term(self):
        """A matrix product beside ⊙ has no agreed reading, so there it must stand in brackets."""
        parts = [self.product()]
        while self.skip(" ⊙ "):
            parts.append(self.product())
        assert len(parts) == 1 or all(arrays < 2 for _, arrays in parts)
        return np.prod(np.broadcast_arrays(*(value for value, _ in parts)), axis=0)

    def product(self):
        value, arrays = np.ones((1, 1)), 0
        while self.tokens[0] not in ("+", "−", " ⊙ ", ")", "/", "end") and self.tokens[0][0] != "]":
            self.skip("·")
            factor = self.factor()
            arrays += factor.size > 1
            value = value * factor if 1 in (value.size, factor.size) else value @ factor
        return (value / self.factor(), 1) if self.skip("/") else (value, arrays)

    def factor(self):
        token = self.tokens.pop(0)
        if token.startswith("Σ"):
            self.skip("[")
            value = self.sum()
            value = self.matrix(value.sum(axis=int(self.tokens.pop(0).startswith("]_{:"))))
        elif token == "(":
            value = self.sum()
            assert self.skip(")")
        elif token.startswith("tanh"):
            self.skip("(")
            value = np.tanh(self.sum()) ** (1 + token.endswith("²"))
            assert self.skip(")")
        else:
            value = self.matrix(self.values[token] if token.isalpha() else float(token))
        while mark := self.skip("ᵀ", "²", "^{⊙2}"):
            value = value.T if mark == "ᵀ" else value**2
        return value


def test_a_printed_formula_has_one_reading_and_it_is_right():
    rng, read = random.Random(0), 0
    draw = np.random.default_rng(0).uniform
    for _ in range(120):
        text = formula(rng, rng.choice(["n", "n", "n m", "n 1", ""]), 4)
        shapes = {name: each for name, each in SHAPES.items() if re.search(rf"\b{name}\b", text)}
        values = {name: draw(0.5, 1, [SIZES[k] for k in each.split()]) for name, each in shapes.items()}
        model = sg.formula(text, **shapes)
        derivation = sg.differentiate(model)
        printer = reports.printer_for(derivation)
        printed = printer.node(model.program.equations[-1].value).text
        if len(model.program.equations) == 1 and not UNREAD.search(printed):
            got = Reader(printed, values | SIZES, printer.notation.rows).sum()
            np.testing.assert_allclose(got.squeeze(), np.squeeze(model(**values)), err_msg=printed)
            read += 1
    assert read > 80
