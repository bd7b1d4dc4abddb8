"""From the structure of a formula to the text of a claim: sums, products, brackets and cases."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from showgrad.derive.sizes import LEADING, ONE, Shape
from showgrad.notes import derivatives, functions, syntax
from showgrad.notes.judge import Judge
from showgrad.notes.pieces import Piece, Products, entrywise, matrix_product, solid, transposed
from showgrad.notes.readings import Reading
from showgrad.notes.references import Definition, References
from showgrad.notes.symbols import Key, Scripts, Symbols
from showgrad.notes.syntax import Factor, Item, Relation, Sum, Term
from showgrad.notes.tokens import Token, Tokens, flat, split
from showgrad.numeric.checking.names import NotJudged

_OTHERWISE = ("otherwise", "else", "")


def _is(factor: Factor, *signs: str) -> bool:
    return factor.join is not None and factor.join.text in signs


def _condition_in(cells: Sequence[Tokens]) -> Iterator[Token]:
    """What the second column of `cases` says, in words or not, without "if" and punctuation."""
    for token in itertools.chain(*cells):
        for each in token.parts[0] if token.kind == "prose" and token.parts else (token,):
            if each.text not in ("if", "for", "when") and each.kind not in ("COMMA", "stop", "gap"):
                yield each


class Translator(References):
    """Reads the sides of one equation in one way. `strict`: the equation writes ⊙ somewhere."""

    def __init__(
        self,
        judge: Judge,
        symbols: Symbols,
        defined: Mapping[Key, Definition],
        reading: Reading,
        strict: bool,
    ) -> None:
        super().__init__(symbols, defined, reading)
        self.judge = judge
        self.products = Products(reading, symbols.notation.rows, strict, symbols.has_products)

    def measured(self, text: str) -> Piece:
        """A piece whose shape the checker works out."""
        return Piece(text, self.judge.term(text, self.indices.values()).node.shape)

    def extent(self, size: object, ends: list[str]) -> object:
        return self.measured(f"ones({size})[{':'.join(ends)}]").shape[0]

    def sum(self, tree: Sum) -> Piece:
        return self._added([(sign, self.term(term)) for sign, term in tree.terms])

    def _added(self, terms: Sequence[tuple[str, Piece]]) -> Piece:
        (first, piece), *rest = terms
        if not rest and first == "+":
            return piece
        if not rest and piece.kind:
            return self.products.of([Piece("(-1)"), piece], [None, None])
        template = " ".join(f"{sign} {{}}" for sign, _ in terms).removeprefix("+ ")
        return entrywise(f"({template})", *(each for _, each in terms))

    def applied(self, tree: Sum, probe: Piece) -> Piece:
        """A gradient multiplied into a Jacobian that is written out, in either layout."""
        return self._added([(sign, self._applied(term, probe)) for sign, term in tree.terms])

    def _jacobian_factors(self, term: Term) -> Iterator[Piece]:
        """The factors of a term, with u vᵀ as one."""
        if any(_is(each, "⊙", "/") for each in term):
            yield self.term(term)
            return
        pieces = (piece for piece, _ in self._operands(term))
        for _, group in itertools.groupby(pieces, lambda each: len(each.shape) == 1 and not each.scalar):
            run = list(group)
            if len(run) == 2 and run[0].turned != run[1].turned:
                yield self.products.of(run, [None, None])
            else:
                yield from run

    def _applied(self, term: Term, probe: Piece) -> Piece:
        factors, transposing = list(self._jacobian_factors(term)), self.reading.layout.everything
        has_matrix = any(len(each.shape) == 2 and not each.linear for each in factors)
        turned = False
        if has_matrix or sum(not each.scalar for each in factors) > 1:
            remarks = ("", "the Jacobian has a row for each entry of the denominator")
            turned = bool(self.reading.choose("layout", "convention", *remarks)) != transposing
        result = probe
        for each in factors[::-1] if turned != transposing else factors:
            if each.linear:
                result = each.linear(result)
            elif len(each.shape) == 2 and not each.scalar and (each.shape != result.shape or each.square):
                result = matrix_product(result, transposed(each) if turned else each)
            else:
                result = entrywise("({} * {})", result, replace(each, kind=""))
        return result

    def _operands(self, term: Term) -> Iterator[tuple[Piece, Token | None]]:
        """The values in a product, each with the sign before it. A function or Σ takes what follows."""
        while term:
            piece, rest = self.operand(term)
            yield piece, term[0].join
            term = rest

    def term(self, term: Term) -> Piece:
        """Juxtaposition binds more tightly than ⊙ and /, unless the reading says otherwise."""
        runs: list[tuple[Token | None, list[tuple[Piece, Token | None]]]] = []
        for piece, sign in self._operands(term):
            if not runs or (sign and sign.text != "·") or (sign and runs[-1][0] and runs[-1][0].text == "/"):
                runs.append((sign if runs else None, []))
            runs[-1][1].append((piece, sign))
        result: Piece | None = None
        for sign, run in runs:
            pieces, signs = [each for each, _ in run], [each for _, each in run]
            if result is None or sign is None:
                result = self.products.of(pieces, signs)
            elif self._from_the_left(sign, pieces):
                result = self.products.of([self._joined(result, pieces[0], sign), *pieces[1:]], signs)
            else:
                result = self._joined(result, self.products.of(pieces, signs), sign)
        assert result is not None
        return result

    def _from_the_left(self, sign: Token, pieces: Sequence[Piece]) -> bool:
        if sign.text == "/" and len(pieces) > 1:
            return bool(
                self.reading.choose(sign.start, "doubt", "a/bc is read as a/(bc)", "a/bc is read as (a/b)c")
            )
        several = sum(not each.scalar for each in pieces) > 1
        remark = "a ⊙ b C is read as (a ⊙ b) C"
        return several and bool(self.reading.choose(sign.start, "usual", "", remark))

    def _joined(self, a: Piece, b: Piece, sign: Token) -> Piece:
        if sign.text == "·" or not (a.text and b.text):
            return self.products.of([a, b], [None, sign])
        if sign.text == "⊗":
            if len(a.shape) != 1 or len(b.shape) != 1:
                raise NotJudged("⊗ is read only between two vectors")
            if self.reading.choose("⊗", "doubt", "⊗ is an outer product", "⊗ is an entrywise product") == 0:
                a, b = (b, a) if self.reading.layout.everything else (a, b)
                return Piece(f"outer({a.text}, {b.text})", a.shape + b.shape)
        return entrywise("({} / {})" if sign.text == "/" else "({} * {})", a, b)

    def operand(self, term: Term) -> tuple[Piece, Term]:
        """The first value in a product, and the factors that are left."""
        first, rest = term[0], term[1:]
        if found := derivatives.read(self, term):
            return found
        if first.head.kind == "operator" or (
            first.head.text.lower() in ("max", "var") and Scripts.of(first.scripts).below
        ):
            return self._over(first, rest), ()
        if first.head.kind == "name":
            return functions.read(self, first, rest) or (self.symbol(first), rest)
        if first.head.kind == "number" and first.head.text == "1" and first.head.bold:
            return functions.read(self, first, rest) or (self._ones(first), rest)
        if first.fence == "‖":
            return self._norm(first), rest
        if flat(first.scripts) == "direct":
            return derivatives.direct(self, self._atom(first)), rest
        return self.scripted(self._atom(first), Scripts.of(first.scripts)), rest

    def _ones(self, factor: Factor) -> Piece:
        scripts = Scripts.of(factor.scripts)
        return Piece("1", turned=bool(scripts.above), kind="" if "·" in flat(factor.scripts) else "ones")

    def of(self, tokens: Tokens) -> Piece:
        return self.sum(syntax.parse(tokens))

    def _atom(self, factor: Factor) -> Piece:
        head = factor.head
        if head.kind == "number":
            if len(head.text) > 40:
                raise NotJudged("a number is limited to 40 digits")
            return Piece(head.text if "." in head.text else str(int(head.text)))
        if head.kind == "frac":
            return entrywise("({} / {})", *map(self.of, head.parts))
        if head.kind == "root":
            if not head.text.isdecimal():
                raise NotJudged("a root's degree must be a number")
            return entrywise(
                "sqrt({})" if head.text == "2" else f"({{}} ** (1 / {int(head.text[:9])}))",
                self.of(head.parts[0]),
            )
        if head.kind == "table":
            return self._table(head)
        parts = [self.item(each) for each in factor.items]
        if factor.fence == "<" and len(parts) == 2:
            return Piece(f"sum({entrywise('{} * {}', *parts).text})")
        if len(parts) > 1:
            return self._concatenated(parts, ";" in factor.separator)
        if factor.fence == "|":
            options = ("bars are absolute values", "bars are a determinant")
            if parts[0].square and self.reading.choose("bars", "doubt", *options):
                return Piece(f"det({parts[0].text})", parts[0].shape[:-2])
            return entrywise("abs({})", parts[0])
        return parts[0]

    def item(self, item: Item) -> Piece:
        """A value, or a comparison as 0 or 1."""
        return (
            entrywise("(1.0 * {})", self.condition(item))
            if isinstance(item, Relation)
            else self.sum(syntax.only((item,)))
        )

    def condition(self, item: Item) -> Piece:
        if not isinstance(item, Relation):
            raise NotJudged("a condition must be a comparison")
        sides = [self.sum(each) for each in item.sides]
        pairs = zip(sides, item.signs, sides[1:], strict=False)
        tests = [entrywise(f"({{}} {'==' if sign == '=' else sign} {{}})", a, b) for a, sign, b in pairs]
        return entrywise("(" + " * ".join(["{}"] * len(tests)) + ")", *tests)

    def _concatenated(self, parts: Sequence[Piece], below: bool) -> Piece:
        axis = -2 if below and len(parts[0].shape) > 1 and not self.reading.layout.everything else -1
        return self.measured(f"concatenate([{', '.join(solid(each).text for each in parts)}], axis={axis})")

    def _norm(self, factor: Factor) -> Piece:
        scripts, inner = Scripts.of(factor.scripts), solid(self.sum(syntax.only(factor.items)))
        kind = "".join(map(flat, scripts.below))
        if kind not in ("", "F", "1", "2") or (kind == "2" and sum(size != 1 for size in inner.shape) > 1):
            raise NotJudged(
                f"the norm ‖·‖_{kind} of {inner.text} is not read; write ‖·‖_F for the sum of squares"
            )
        if kind != "1" and [*map(flat, scripts.above)] == ["2"]:
            return Piece(f"sum({inner.text} ** 2)")
        return self.raised(
            Piece(f"sum(abs({inner.text}))" if kind == "1" else f"norm({inner.text})"), scripts
        )

    def _table(self, head: Token) -> Piece:
        rows = [split(each, "column") for each in split(head.parts[0], "row") if each]
        if not rows:
            raise NotJudged("a table is empty")
        if not head.text.endswith("cases"):
            if len(rows) > 1 and max(map(len, rows)) > 1:
                raise NotJudged("a block matrix is not read")
            return self._concatenated([self.of(cell) for row in rows for cell in row], len(rows) > 1)
        result = Piece("inf")
        for value, *rest in reversed(rows):
            value = value[:-1] if value and value[-1].kind in ("COMMA", "stop") else value
            test = tuple(_condition_in(rest))
            if flat(test).lower() in _OTHERWISE:
                result = self.of(value)
            elif flat(value).strip().lower() != "undefined":
                result = entrywise(
                    "where({}, {}, {})", self.condition(syntax.items(test)[0]), self.of(value), result
                )
        return result

    def _over(self, sign: Factor, body: Term) -> Piece:
        """A sum, product, maximum or variance, of the rest of the term."""
        how, scripts = sign.head.text.lower(), Scripts.of(sign.scripts)
        if how not in ("sum", "prod", "max", "var") or not body:
            raise NotJudged(f"cannot read {how} here")
        body = (replace(body[0], join=None), *body[1:])
        if not scripts.below:
            return Piece(f"{how}({solid(self.term(body)).text})")
        limits = [
            (each[0].text, each[2:] if flat(each[1:2]) == "=" else None) for each in scripts.below if each
        ]
        if any(not each or flat(each[1:2]) not in ("", "=") for each in scripts.below):
            raise NotJudged(f"cannot read the limits of the {how}")
        if not scripts.above and (found := self._along_axes(how, [letter for letter, _ in limits], body)):
            return found
        with self.setting(indices=dict(self.indices), opening=False):
            ends = [self._limit(each) for each in (limits[0][1], *scripts.above[:1])]
            for letter, _ in limits:
                self.indices[letter] = self.fresh(letter)
            self.steps -= {letter for letter, _ in limits}
            piece = solid(self.term(body))
            stepwise, names = self.steps, [self.indices[letter] for letter, _ in limits]
        if how == "var" or (how == "prod" and piece.square):
            raise NotJudged(f"a {how} of this kind is not read")
        text = piece.text
        for name, (letter, _) in reversed(list(zip(names, limits, strict=True))):
            text = f"{how}_{name}({text}{self._limits(ends, name, letter in stepwise, text)})"
        return replace(piece, text=text)

    def _limit(self, tokens: Tokens | None) -> str | None:
        """A limit as text. A letter that the model does not have stands for the end of the axis."""
        if tokens is None:
            return None
        with contextlib.suppress(NotJudged) if len(tokens) == 1 else contextlib.nullcontext():
            return self.position(syntax.parse(tokens)).text
        return None

    def _limits(self, ends: list[str | None], name: str, stepwise: bool, body: str) -> str:
        """Entries count from 0 in a claim, and from 1 in most notes."""
        first, last = [*ends, None][:2]
        if last is None:
            if first not in (None, "0", "1") or (first == "0" and stepwise):
                raise NotJudged("cannot read the upper limit of a sum")
            return ""
        picks = re.search(rf"[\[ (]{name}[\], ]", body) and not stepwise
        return f", 0, {last} - 1" if picks and first in (None, "1") else f", {first or 1}, {last}"

    def _along_axes(self, how: str, letters: list[str], body: Term) -> Piece | None:
        """The form Σ_j [A]_{:,j}, whose colons say which axes remain."""
        scripts = Scripts.of(body[0].scripts)
        keys = [flat(each) for each in scripts.below]
        if (
            len(body) > 1
            or body[0].fence != "["
            or scripts.above
            or sorted(x for x in keys if x != ":") != sorted(letters)
        ):
            return None
        piece = solid(self._atom(body[0]))
        if len(keys) != len(piece.shape) or how == "prod":
            return None
        keys = keys[::-1] if self.reading.layout.everything and len(keys) == 2 else keys
        axes = [n for n, key in enumerate(keys) if key != ":"]
        if len(axes) == len(keys):
            return Piece(f"{how}({piece.text})")
        keep = axes != list(range(len(axes))) and not self.reading.choose("kept axes", "convention", "", "")
        shape: Shape = tuple(
            ONE if n in axes else size for n, size in enumerate(piece.shape) if keep or n not in axes
        )
        counted = tuple(n - len(keys) if 0 not in axes else n for n in axes)
        if 0 in axes and piece.shape[0] == LEADING:
            return (
                Piece(f"{how}_{(name := self.fresh('i'))}({piece.text}[{name}, :])", shape)
                if how == "sum" and len(axes) == 1
                else None
            )
        axis = counted[0] if len(axes) == 1 else counted
        return Piece(f"{how}({piece.text}, axis={axis}{', keepdims=True' * keep})", shape)
