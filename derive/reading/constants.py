"""Limits on the numbers in a model, which SymPy holds exactly and would work on for ever."""

import sympy

from showgrad.derive.errors import ModelError
from showgrad.derive.scalars import by_value
from showgrad.derive.sizes import Expr

LARGEST_BITS = 8192


def digits(expr: Expr) -> int:
    """The most bits in any numerator or denominator."""
    return max((max(abs(each.p), each.q).bit_length() for each in expr.atoms(sympy.Rational)), default=1)


def rounded(number: Expr) -> Expr:
    """To more digits than a float has."""
    value = number.evalf(25)
    return sympy.Rational(str(value)) if value.is_Float else value


def check_digits(expr: Expr) -> None:
    if digits(expr) > LARGEST_BITS + 100:  # A number that was `rounded` has 25 digits besides its magnitude.
        raise ModelError(f"the numbers here multiply out to more than {LARGEST_BITS:,} bits; round them")


def check_magnitude(expr: Expr) -> None:
    number = by_value(expr)
    if number.is_number and not number.is_Number:
        value = number.evalf(5)
        if value.is_Float and abs(value) > sympy.Float(2) ** LARGEST_BITS:
            raise ModelError("this number is far beyond the range of floats")
