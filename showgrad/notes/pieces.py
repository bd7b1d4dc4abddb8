"""Parts of a claim with their shapes, and the ways in which notation joins them."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from showgrad.derive import sizes
from showgrad.derive.errors import ShapeError
from showgrad.derive.sizes import Shape
from showgrad.notes.readings import Reading
from showgrad.notes.tokens import Token
from showgrad.numeric.checking.names import NotJudged
from showgrad.numeric.checking.result import Diagnosis


@dataclass(frozen=True)
class Piece:
    """Text in the language of claims, which binds as tightly as a name does.

    A `turned` vector carries a transpose. With `each`, the notes speak of one number, and the claim of many.
    `kind` marks a multiple of the identity or a vector of ones, whose size comes from what it meets.
    `linear` multiplies a gradient into a local derivative, which may have no text of its own.
    """

    text: str
    shape: Shape = ()
    turned: bool = False
    each: bool = False
    kind: str = ""
    linear: Callable[["Piece"], "Piece"] | None = None

    @property
    def scalar(self) -> bool:
        return bool(self.text) and not self.kind and (self.each or all(size == 1 for size in self.shape))

    @property
    def square(self) -> bool:
        return not self.scalar and len(self.shape) > 1 and self.shape[-1] == self.shape[-2]


def solid(piece: Piece, like: Shape = ()) -> Piece:
    """A piece as an array. An identity takes its size from the matrices around it."""
    if not piece.text:
        raise NotJudged("a Jacobian must be multiplied by a gradient, or stand on the left")
    if piece.kind == "identity":
        if len(like) < 2:
            raise NotJudged("nothing gives the identity its size")
        return Piece(f"({piece.text} * eye({like[-1]}))".replace("(1 * ", "("), like[-1:] * 2)
    return replace(piece, kind="", linear=None)


def _aligned(piece: Piece, shape: Shape) -> Piece:
    """A value that lacks axes is repeated along them, wherever the sizes leave no doubt which they are."""
    try:
        sizes.broadcast(piece.shape, shape)
    except ShapeError:
        places = itertools.combinations(range(len(shape)), len(piece.shape))
        fits = [axes for axes in places if tuple(shape[axis] for axis in axes) == piece.shape]
        if len(fits) == 1:
            kept = [axis in fits[0] for axis in range(fits[0][0], len(shape))]
            key = ", ".join(":" if each else "None" for each in kept)
            return Piece(
                f"{piece.text}[{key}]",
                tuple(x if k else sizes.ONE for x, k in zip(shape[fits[0][0] :], kept, strict=True)),
            )
    return piece


def entrywise(template: str, *pieces: Piece) -> Piece:
    """`template` has a pair of braces for each piece."""
    shape = max((each.shape for each in pieces), key=lambda each: (len(each), sum(x != 1 for x in each)))
    parts = [_aligned(solid(each, shape), shape) for each in pieces]
    with suppress(ShapeError):  # The checker will say so, with the shapes.
        shape = sizes.broadcast(*(each.shape for each in parts))
    turned = any(each.turned for each in parts)
    return Piece(
        template.format(*(each.text for each in parts)), shape, turned, all(each.scalar for each in parts)
    )


def transposed(piece: Piece) -> Piece:
    if len(piece.shape) < 2 or piece.scalar or not piece.text:
        return replace(piece, turned=not piece.turned)
    *batch, rows, columns = piece.shape
    return Piece(f"{piece.text}.{'mT' if batch else 'T'}", (*batch, columns, rows), linear=piece.linear)


def _fits(a: Piece, b: Piece) -> bool:
    return bool(a.shape[-1] == b.shape[-2:][0])


def matrix_product(a: Piece, b: Piece) -> Piece:
    batch = max(a.shape[:-2], b.shape[:-2], key=len)
    shape = (*batch, *a.shape[-2:-1], *b.shape[-1:][: len(b.shape) > 1])
    return Piece(f"({a.text} @ {b.text})", shape, (a if len(a.shape) == 1 else b).turned and len(shape) == 1)


@dataclass(frozen=True)
class Products:
    """How one equation multiplies. `strict`: juxtaposed vectors are no entrywise product in it."""

    reading: Reading
    rows: bool
    strict: bool
    has_products: bool

    def of(self, factors: Sequence[Piece], signs: Sequence[Token | None]) -> Piece:
        """Factors that stand side by side, or have a dot between them."""
        if any(not each.text for each in factors) and len(factors) > 1:
            return self._chain(factors)
        result = factors[0]
        for sign, factor in zip(signs[1:], factors[1:], strict=True):
            result = self.pair(result, factor, sign)
        return result

    def _chain(self, factors: Sequence[Piece]) -> Piece:
        """The chain rule: a gradient times local derivatives, which stand to its right or to its left."""
        numbers = [each for each in factors if each.scalar]
        rest = [each for each in factors if not each.scalar]
        rest = rest[::-1] if not rest[0].text else rest
        start = next(n for n, each in enumerate(rest) if not each.text)
        if not start:
            raise NotJudged("a Jacobian must be multiplied by a gradient, or stand on the left")
        turned = rest[0] is not next(each for each in factors if not each.scalar)
        result = self.of(rest[:start][:: -1 if turned else 1], [None] * start)
        for each in rest[start:]:
            if not each.text and each.linear:
                result = each.linear(result)
            else:
                result = self.pair(*((each, result) if turned else (result, each)), None)
        return entrywise("(" + " * ".join(["{}"] * (len(numbers) + 1)) + ")", *numbers, result)

    def pair(self, a: Piece, b: Piece, sign: Token | None) -> Piece:
        if "identity" in (a.kind, b.kind):
            one, other = (a, b) if a.kind == "identity" else (b, a)
            product = entrywise("({} * {})", replace(one, kind=""), replace(other, kind=""))
            return replace(product, kind="identity" if other.scalar or other.kind else "")
        if a.scalar or b.scalar:
            return replace(entrywise("({} * {})", a, b), kind=a.kind or b.kind)
        if self.reading.layout.everything:
            a, b = b, a
        if "ones" in (a.kind, b.kind):
            return self._with_ones(a, b)
        if len(a.shape) == len(b.shape) == 1:
            return self._of_vectors(a, b, sign)
        if a.shape == b.shape and sign and (not _fits(a, b) or self._is_entrywise(sign)):
            return entrywise("({} * {})", a, b)
        if a.shape == b.shape and not _fits(a, b):
            return self._unmarked(a, b, flaw=self.has_products)
        if sign and not _fits(a, b) and _broadcasts(a, b):
            return entrywise("({} * {})", a, b)
        return matrix_product(a, b)

    def _is_entrywise(self, sign: Token) -> bool:
        options = ("the dot is read as a matrix product", "the dot is read as an entrywise product")
        return bool(self.reading.choose(("dot", sign.start), "doubt", *options))

    def _with_ones(self, a: Piece, b: Piece) -> Piece:
        other, axis = (b, 0) if a.kind == "ones" else (a, 1)
        if len(other.shape) == 2:
            return Piece(f"sum({other.text}, axis={axis})", (other.shape[1 - axis],))
        if len(other.shape) == 1 and a.turned and not b.turned:
            return Piece(f"sum({other.text})")
        raise NotJudged("nothing gives the vector of ones its size")

    def _of_vectors(self, a: Piece, b: Piece, sign: Token | None) -> Piece:
        if a.turned != b.turned:
            usual = self.rows and not self.reading.layout.everything
            remarks = ("", "vectors are read as columns") if usual else ("",)
            rows = usual != bool(self.reading.choose("vectors", "convention", *remarks))
            if (a.turned == rows) != self.reading.layout.everything:
                return Piece(f"outer({a.text}, {b.text})", a.shape + b.shape)
            return matrix_product(a, b)
        if sign is None:
            return self._unmarked(a, b, flaw=self.strict and self.has_products)
        return entrywise("({} * {})", a, b) if self._is_entrywise(sign) else matrix_product(a, b)

    def _unmarked(self, a: Piece, b: Piece, flaw: bool) -> Piece:
        """Two arrays side by side that can only be multiplied entry by entry."""
        a, b = (b, a) if self.reading.layout.everything else (a, b)
        if flaw and a.shape == b.shape:
            text = f"⊙ is missing between {a.text} and {b.text}, which have no matrix product"
            self.reading.flaws.append(Diagnosis("operator", text))
        elif self.has_products:
            self.reading.remark("vectors side by side are multiplied entry by entry")
        return entrywise("({} * {})", a, b)


def _broadcasts(a: Piece, b: Piece) -> bool:
    try:
        return sizes.broadcast(a.shape, b.shape) in (a.shape, b.shape)
    except ShapeError:
        return False
