import random
import re
import unicodedata

import pytest
import sympy
from sympy.parsing.sympy_parser import implicit_multiplication, parse_expr, standard_transformations

from showgrad.derive import scalars
from showgrad.reports import maths, symbols
from showgrad.reports.expressions import expression

x, y, z = sympy.symbols("x y z", real=True)


@pytest.mark.parametrize(
    ("name", "tex"),
    [
        ("W_xh", r"\mathbf{W}_{xh}"),
        ("W_xi", r"\mathbf{W}_{xi}"),
        ("Wxh", r"\mathbf{W}_{xh}"),
        ("h_tilde", r"\tilde{\mathbf{h}}"),
        ("y_hat", r"\hat{\mathbf{y}}"),
        ("ŷ", r"\hat{\mathbf{y}}"),
        ("lambda_", r"\boldsymbol{\lambda}"),
        ("theta_1", r"\boldsymbol{\theta}_{1}"),
        ("θ", r"\boldsymbol{\theta}"),
        ("W2", r"\mathbf{W}_{2}"),
        ("W_out", r"\mathbf{W}_{\mathrm{out}}"),
        ("log_probs", r"\mathbf{log\_probs}"),
        ("log_tau", r"\mathbf{log\_tau}"),
        ("x_prime", r"\mathbf{x}^{\prime}"),
    ],
)
def test_names_become_symbols(name, tex):
    assert symbols.parse(name).math(bold=True).tex == tex


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (1 - z, "1 − z"),
        (z - 1, "z − 1"),
        (sympy.Rational("0.01") * x, "0.01 x"),
        (x + sympy.Rational("1e-5"), "x + 10⁻⁵"),
        (sympy.Rational("3e-4"), "3 × 10⁻⁴"),
        (-scalars.expm1(x), "1 − e^x"),
        (sympy.Symbol("W", integer=True) - sympy.Symbol("V", integer=True) + 1, "W − V + 1"),
        (x / 2, "x/2"),
        (x / (y * z), "x/(y z)"),
        (1 - sympy.tanh(x) ** 2, "1 − tanh²(x)"),
        ((1 - scalars.sigmoid(x)) * scalars.sigmoid(x), "σ(x) (1 − σ(x))"),
        (scalars.relu(x).diff(x), "𝕀[x > 0]"),
        (sympy.Eq(y, sympy.Sum(x**z, (z, 0, 3))), "y = Σ_{z=0}³ x^z"),
    ],
)
def test_expressions_read_as_a_person_writes_them(expr, text):
    assert expression(expr).text == text


def test_neighbouring_bars_stand_apart():
    assert expression(abs(x) * abs(y + 1) ** z).tex.startswith(r"\lvert x\rvert \,\lvert")


def test_terms_and_factors_keep_the_order_given():
    assert expression(z * y + (1 - z) * x, tensors=[z, y, x]).text == "z ⊙ y + (1 − z) ⊙ x"


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(
            [x, y, z, x, y, sympy.Rational(rng.choice(["2", "-3", "1/2", "0.01", "-2/3", "1/5"]))]
        )
    a, b = random_expression(rng, depth - 1), random_expression(rng, rng.randrange(depth))
    return rng.choice([a + b, a - b, scalars.times(a, b), a / b if b != 0 else a, a**2, -a, sympy.tanh(a)])


@pytest.mark.parametrize("order", [{}, {"order": [z, x]}, {"tensors": [y, x]}])
def test_no_needed_bracket_or_sign_is_lost(order):
    rng, point = random.Random(0), {x: 0.7, y: -1.3, z: 0.4}
    for _ in range(120):
        expr = random_expression(rng, 4)
        text = expression(expr, **order).text
        if re.search("tanh[^(]|10⁻", text):
            continue
        code = re.sub("[⁰¹²³⁴-⁹]+", lambda found: f"**{unicodedata.normalize('NFKC', found[0])}", text)
        code = code.translate(str.maketrans("−⊙·×", "-***"))
        rules = (*standard_transformations, implicit_multiplication)
        read = parse_expr(code, {"x": x, "y": y, "z": z}, rules)
        assert float(read.subs(point)) == pytest.approx(float(expr.subs(point))), text


def test_long_formulas_break_at_operators_and_lose_nothing():
    terms = sympy.symbols("a:z")
    piece = expression(x * sympy.tanh(sum(each / (1 + y) for each in terms)))
    lines = maths.lines(piece, 20)
    assert len(lines) > 3
    assert all(each.width <= 20 and r"\left" not in each.tex for each in lines)
    assert all(each.text.startswith(" + ") for each in lines[1:])
    assert "".join(each.text for each in lines) == piece.text


def test_nested_calls_break_after_a_bracket():
    nested = x
    for _ in range(16):
        nested = sympy.tanh(nested)
    assert max(each.width for each in maths.lines(expression(nested), 20)) <= 20
