"""Matrix expressions as sums of products, with the identities that hold for every matrix.

A vector is a column, and a 1 × 1 product is a coefficient. Sums inside a product stay bracketed.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

from showgrad.derive.nodes import Node
from showgrad.derive.scalars import times
from showgrad.derive.sizes import ONE, Expr, Size


@dataclass(frozen=True)
class Factor:
    """A node or a bracketed sum, perhaps inverted, perhaps transposed. `size` is that of the whole factor."""

    content: "Node | Sum"
    size: tuple[Size, Size]
    inverted: bool = False
    turned: bool = False
    symmetric: bool = False

    @property
    def T(self) -> "Factor":
        return self if self.symmetric else replace(self, size=self.size[::-1], turned=not self.turned)

    @property
    def inverse(self) -> "Factor":
        return replace(self, inverted=not self.inverted)


Word: TypeAlias = tuple[Factor, ...]
"""A product. The empty one is the identity."""


def turned(word: Word) -> Word:
    return tuple(each.T for each in reversed(word))


@dataclass(frozen=True, eq=False)
class Sum:
    """Coefficients by product. The order of the terms is kept for printing, and ignored in comparisons."""

    terms: dict[Word, Expr]
    size: tuple[Size, Size]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sum) and (self.terms, self.size) == (other.terms, other.size)

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    @property
    def T(self) -> "Sum":
        return Sum({turned(word): number for word, number in self.terms.items()}, self.size[::-1])

    @property
    def common(self) -> Expr:
        """The coefficient that all terms have, up to their signs; otherwise 1."""
        numbers = set(self.terms.values())
        if len(numbers) == 1:
            return numbers.pop()
        sizes = {-each if each.could_extract_minus_sign() else each for each in numbers}
        return sizes.pop() if len(sizes) == 1 else ONE

    def scaled(self, number: Expr) -> "Sum":
        return added([(word, times(number, each)) for word, each in self.terms.items()], self.size)


def added(terms: Iterable[tuple[Word, Expr]], size: tuple[Size, Size]) -> Sum:
    merged: dict[Word, Expr] = {}
    for word, number in terms:
        merged[word] = merged.get(word, 0) + number
    return Sum({word: number for word, number in merged.items() if number != 0}, size)


def single(factor: Factor) -> Sum:
    return Sum({(factor,): ONE}, factor.size)


def _undone(factor: Factor) -> Word | None:
    """The product of which this factor is the inverse."""
    if not factor.inverted:
        return None
    if isinstance(factor.content, Sum) and len(factor.content.terms) == 1:
        (word,) = factor.content.terms
        return turned(word) if factor.turned else word
    return (factor.inverse,)


def cancelled(word: Word) -> Word:
    """A product without any inverse that stands beside what it inverts."""
    for place, factor in enumerate(word):
        if (inner := _undone(factor)) is not None:
            before, after = word[:place], word[place + 1 :]
            if before[-len(inner) :] == inner:
                return cancelled(before[: -len(inner)] + after)
            if after[: len(inner)] == inner:
                return cancelled(before + after[len(inner) :])
    return word


class Brackets:
    """Makes factors of sums. A sum met again, transposed or scaled, gives the factor that it first did."""

    def __init__(self) -> None:
        self.known: list[Sum] = []

    def factor(self, value: Sum) -> tuple[Expr, Factor]:
        """A coefficient and a factor whose product is `value`."""
        for known in self.known:
            for form, is_turned in ((known, False), (known.T, True)):
                if form.terms.keys() == value.terms.keys() and form.size == value.size:
                    ratios = {number / form.terms[word] for word, number in value.terms.items()}
                    if len(ratios) == 1:
                        found = Factor(known, known.size, symmetric=known == known.T)
                        return ratios.pop(), found.T if is_turned else found
        common = value.common
        self.known.append(value.scaled(1 / common))
        return common, Factor(self.known[-1], value.size, symmetric=value == value.T)

    def word(self, value: Sum) -> tuple[Expr, Word]:
        """`value` as one product."""
        if len(value.terms) == 1:
            ((word, number),) = value.terms.items()
            return number, word
        number, factor = self.factor(value)
        return number, (factor,)
