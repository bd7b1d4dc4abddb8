"""Any formula is read and differentiated, or refused with an sg.Error.

SHOWGRAD_FORMULAS sets how many are tried.
"""

import os
import random
from contextlib import suppress

import pytest

import showgrad as sg
from showgrad.derive.reading.registry import OPERATIONS

SHAPES = {
    "x": "n",
    "A": "n n",
    "W": "m n",
    "s": "",
    "i": "m: index n",
    "e": "... n",
    "c": "2 2 4 4",
    "k": "n: mask",
}
ATOMS = [
    *SHAPES,
    *SHAPES,
    "0",
    "1",
    "-1",
    "2",
    "0.5",
    "1e999",
    "None",
    "True",
    "'ij'",
    "'i,i'",
    "()",
    "[]",
    "...",
    "exp",
]
FUNCTIONS = sorted(name for space, name in OPERATIONS if space == "sg")
METHODS = sorted({name for space, name in OPERATIONS if space in ("ndarray", "Tensor")})
OPERATORS = [*"+-*/@%&|<", "**", "//", "==", "in", "is"]
SUBSCRIPTS = ["{}", "{}:", ":{}", "::{}", "{0}, {0}", "..., {}"]
KEYWORDS = [
    "axis",
    "dim",
    "keepdims",
    "ddof",
    "min",
    "reduction",
    "stride",
    "padding",
    "dtype",
    "weight",
    "eps",
]


def expression(rng, depth):
    def part():
        return expression(rng, rng.randrange(depth))

    def arguments():
        named = [f"{rng.choice(KEYWORDS)}={part()}"] * (rng.random() < 0.15)
        return ", ".join([part() for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))] + named)

    if depth == 0:
        return rng.choice(ATOMS)
    return rng.choice(
        [
            lambda: f"{rng.choice(FUNCTIONS)}({arguments()})",
            lambda: f"{rng.choice(FUNCTIONS)}({rng.choice(list(SHAPES))}, {arguments()})",
            lambda: f"({rng.choice([part(), *SHAPES])}).{rng.choice(METHODS)}({arguments()})",
            lambda: f"({part()} {rng.choice(OPERATORS)} {part()})",
            lambda: f"({rng.choice(['-', '~', 'not '])}{part()})",
            lambda: f"({part()}).{rng.choice(['T', 'mT', 'shape', 'size', 'ndim', 'values'])}",
            lambda: f"({part()})[{rng.choice(SUBSCRIPTS).format(part())}]",
            lambda: rng.choice(["[{}, {}]", "({}, {})"]).format(part(), part()),
        ]
    )()


def formulas(count):
    rng = random.Random(int(os.environ.get("SHOWGRAD_FORMULAS_SEED", "0")))
    for _ in range(count):
        text = expression(rng, rng.randint(1, 3))
        cut = rng.randrange(len(text))
        yield text[:cut] + rng.choice("(,.\0é−\n:=") + text[cut:] if rng.random() < 0.05 else text


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_nothing_but_a_refusal_is_raised():
    accepted, crashes = 0, {}
    for text in formulas(int(os.environ.get("SHOWGRAD_FORMULAS", "600"))):
        try:
            with suppress(sg.Error):
                derivation = sg.differentiate(sg.formula(text, **SHAPES))
                accepted += bool(derivation.steps and sg.kernel(derivation, "numpy").source)
        except Exception as error:
            crashes.setdefault(repr(error)[:70], text)
    assert crashes == {}
    assert accepted > 20
