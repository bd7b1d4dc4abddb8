"""An expression in its shortest matrix form: (A + Aᵀ)x, X⁻ᵀ, 2Xᵀ(Xw − y) + λw."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping

import sympy

from showgrad.derive import build, indexing, matrices, words
from showgrad.derive.collect import separated
from showgrad.derive.nodes import (
    Contract,
    Diagonal,
    Inverse,
    Node,
    Pointwise,
    Reshape,
    Solve,
    Transpose,
    Var,
    variables,
    walk,
)
from showgrad.derive.program import Program
from showgrad.derive.scalars import times
from showgrad.derive.shortening import KnownSums, expanded
from showgrad.derive.signature import Spec
from showgrad.derive.sizes import LEADING, ONE, Expr, Shape, Size
from showgrad.derive.steps import ClosedForm
from showgrad.derive.words import Factor, Sum, Word

MOST_TERMS = 8


def _size(shape: Shape) -> tuple[Size, Size]:
    return (*shape, ONE, ONE)[0], (*shape, ONE, ONE)[1]


def _is_number(value: Node) -> bool:
    return set(value.shape) <= {ONE}


def _is_matrix(value: Node) -> bool:
    return value.ndim <= 2 and value.steps is None and LEADING not in value.shape


class _Algebra:
    """Reads nodes as sums of products, and writes those back with as few operations as it finds.

    With `split`, the inverse of a product of square matrices is the product of their inverses. With `expand`,
    products of sums are multiplied out.
    """

    def __init__(self, symmetric: Collection[Node], split: bool, expand: bool) -> None:
        self.symmetric, self.split, self.expand = symmetric, split, expand
        self.brackets = words.Brackets()
        self.numbers: dict[Expr, Node] = {}
        self.sums: dict[Node, Sum] = {}

    def simplified(self, value: Node) -> Node:
        if value.classes is not None:
            return value
        if not _is_matrix(value):
            return build.with_operands(value, [self.simplified(each) for each in value.operands])
        return indexing.reshape(self._written(self.read(value)), value.shape)

    def read(self, value: Node) -> Sum:
        if value not in self.sums:
            structured = all(map(_is_matrix, value.operands)) and value.classes is None
            found = self._read(value) if structured else None
            self.sums[value] = found or self._leaf(value)
        return self.sums[value]

    def _leaf(self, value: Node) -> Sum:
        value = build.with_operands(value, [self.simplified(each) for each in value.operands])
        value = expanded(value) or value
        if _is_number(value):
            return self._number(value)
        number, value = (
            separated(value, lambda each: not _is_number(each)) if value.classes is None else (None, value)
        )
        symmetric = value in self.symmetric or (isinstance(value, Diagonal) and value.embed)
        found = words.single(Factor(value, _size(value.shape), symmetric=symmetric))
        return found if number is None else found.scaled(self._coefficient(number))

    def _coefficient(self, value: Node) -> Expr:
        expr, operands = build.expression(value)
        self.numbers.update({each.symbol: each for each in operands})
        return expr

    def _number(self, value: Node) -> Sum:
        return words.added([((), self._coefficient(value))], (ONE, ONE))

    def _read(self, value: Node) -> Sum | None:
        size = _size(value.shape)
        match value:
            case Pointwise() if value.ndim == 2 and value == matrices.identity(size[0]):
                return Sum({(): ONE}, size)
            case Pointwise() if not _is_number(value):
                return self.read(shorter) if (shorter := expanded(value)) else self._linear(value)
            case Transpose():
                return self.read(value.value).T
            case Reshape() if _size(value.value.shape) in (size, size[::-1]) and ONE in size:
                return (
                    self.read(value.value) if _size(value.value.shape) == size else self.read(value.value).T
                )
            case Diagonal(embed=True):
                number, rest = separated(value.value, lambda each: not _is_number(each))
                ones = rest == build.full(rest.shape, ONE)
                unscaled = Sum({(): ONE}, size) if ones else self._leaf(indexing.diagonal_matrix(rest))
                return unscaled.scaled(self._coefficient(self.simplified(number)))
            case Inverse() if not _is_number(value):
                return self._inverse(self.read(value.value))
            case Solve() if not _is_number(value.value):
                inverse = self._inverse(self.read(value.value))
                return inverse and self._product(inverse, self.read(value.operands[1]))
            case Contract():
                return self._contraction(value)
        return None

    def _linear(self, value: Pointwise) -> Sum | None:
        terms: list[tuple[Word, Expr]] = []
        for term in sorted(sympy.Add.make_args(value.expr), key=lambda each: _first_use(each, value)):
            number, rest = separated(
                build.pointwise(term, value.operands, value.shape, None), lambda each: not _is_number(each)
            )
            part = self._leaf(rest) if rest == value else self.read(rest)
            terms += part.scaled(self._coefficient(self.simplified(number))).terms.items()
        total = words.added(terms, _size(value.shape))
        if len(total.terms) > 1:
            self.brackets.factor(total)  # The orientation that comes first is the one that is printed.
        return total

    def _contraction(self, value: Contract) -> Sum | None:
        summed = [label for label in value.left if label in value.right]
        if len(summed) > 1 or (summed and summed[0] in value.out):
            return None
        if not summed and (len(value.left), len(value.right)) != (1, 1):
            return None
        a, b = (self.read(each) for each in value.operands)
        if not summed:
            product = self._product(a, b.T)
        else:
            product = self._product(
                a.T if value.left[0] == summed[0] else a, b if value.right[0] == summed[0] else b.T
            )
        rows = value.left.replace("".join(summed), "")
        return product if not value.out or value.out[0] == rows else product.T

    def _product(self, a: Sum, b: Sum) -> Sum:
        size = a.size[0], b.size[1]
        if not a.terms or not b.terms:
            return Sum({}, size)
        if self.expand and len(a.terms) * len(b.terms) <= MOST_TERMS:
            left, right = ([(number, word) for word, number in each.terms.items()] for each in (a, b))
        else:
            left, right = [self.brackets.word(a)], [self.brackets.word(b)]
        total = words.added([(words.cancelled(u + v), times(m, n)) for m, u in left for n, v in right], size)
        return self._number(self._written(total)) if size == (1, 1) else total

    def _inverse(self, value: Sum) -> Sum | None:
        if not value.terms:
            return None
        number, word = self.brackets.word(value)
        if len(word) > 1 and not (self.split and all(each.size[0] == each.size[1] for each in word)):
            scale, factor = self.brackets.factor(Sum({word: ONE}, value.size))
            number, word = times(number, scale), (factor,)
        return Sum({tuple(each.inverse for each in reversed(word)): 1 / number}, value.size)

    def _factorings(self, value: Sum) -> Iterator[Sum]:
        """`value` with a factor taken out of all the terms that begin with it, or end with it."""
        for form, is_turned in ((value, False), (value.T, True)):
            for first in dict.fromkeys(word[0] for word in form.terms if word):
                inside = {word[1:]: number for word, number in form.terms.items() if word[:1] == (first,)}
                if len(inside) > 1:
                    rest = Sum(inside, (first.size[1], form.size[1]))
                    rest = self._factored(rest.T).T if is_turned else self._factored(rest)
                    number, word = self._bracketed(rest.T if is_turned else rest)
                    taken = ((first, *(words.turned(word) if is_turned else word)), number)
                    others = [each for each in form.terms.items() if each[0][:1] != (first,)]
                    joined = words.added([taken, *others], form.size)
                    yield joined.T if is_turned else joined

    def _bracketed(self, value: Sum) -> tuple[Expr, Word]:
        return words.Brackets().word(value)

    def _factored(self, value: Sum) -> Sum:
        if not 1 < len(value.terms) <= MOST_TERMS:
            return value
        best = min([value, *self._factorings(value)], key=_cost)
        return value if best is value else self._factored(best)

    def _written(self, value: Sum) -> Node:
        value = self._factored(value)
        if not value.terms:
            return build.full(value.size)
        if all(len(word) == 1 for word in value.terms):  # A + Aᵀ rather than Aᵀ + A
            value = Sum(dict(sorted(value.terms.items(), key=lambda term: term[0][0].turned)), value.size)
        parts = [self._chain(word, value.size) for word in value.terms]
        shape = min((each.shape for each in parts), key=len)
        parts = [indexing.reshape(each, shape) for each in parts]
        numbers, common = list(value.terms.values()), value.common
        total = sympy.Add(
            *(times(number / common, part.symbol) for number, part in zip(numbers, parts, strict=True))
        )
        order = [
            each
            for number, part in zip(numbers, parts, strict=True)
            for each in (*(node for symbol, node in self.numbers.items() if number.has(symbol)), part)
        ]
        found = build.pointwise(times(common, total), order)
        return indexing.reshape(found, shape) if len(shape) == 1 else found  # A number may be 1 × 1.

    def _chain(self, word: Word, size: tuple[Size, Size]) -> Node:
        if not word:
            return build.full((), ONE) if size == (1, 1) else matrices.identity(size[0])
        if _word_cost(words.turned(word)) + 1 < _word_cost(word) - 1 and ONE not in size:
            return Transpose(size, None, (self._chain(words.turned(word), size[::-1]),), (1, 0))
        result, have = self._factor(word[0], "ab")
        for place, factor in enumerate(word[1:], 1):
            here, there = build.labels(1, place), build.labels(1, place + 1)
            node, labels = self._factor(factor, here + there)
            kept = "".join(each for each in ("a", there) if each in have + labels)
            result, have = build.contract(result, have, node, labels, kept), kept
        return matrices.transposed(result) if have == "ba" else result

    def _factor(self, factor: Factor, labels: str) -> tuple[Node, str]:
        node = self._written(factor.content) if isinstance(factor.content, Sum) else factor.content
        node = matrices.inverse(node) if factor.inverted else node
        if node.ndim == 1:
            return node, labels[factor.size[0] == 1]
        return node, labels[::-1] if factor.turned else labels


def _first_use(term: Expr, value: Pointwise) -> int:
    uses = [
        place for place, each in enumerate(value.operands) if each.symbol in term.free_symbols and each.ndim
    ]
    return min(uses, default=len(value.operands))


def _word_cost(word: Word) -> int:
    inner = sum(_cost(each.content) for each in word if isinstance(each.content, Sum))
    return abs(len(word) - 1) + sum(each.turned + each.inverted for each in word) + inner


def _cost(value: Sum) -> int:
    scales = sum(number not in (1, -1) for number in value.terms.values())
    return len(value.terms) - 1 + scales + sum(map(_word_cost, value.terms))


def operation_count(value: Node) -> int:
    """How many operations the expression has when it is written out in full."""
    counts: dict[Node, int] = {}
    for node in walk(value):
        if isinstance(node, Pointwise):
            by_symbol = {each.symbol: counts[each] for each in node.operands}
            uses = sum(by_symbol.get(part, 0) for part in sympy.preorder_traversal(node.expr))
            counts[node] = (
                0 if node == matrices.identity(_size(node.shape)[0]) else sympy.count_ops(node.expr) + uses
            )
            continue
        own = int(bool(node.operands) and not isinstance(node, Reshape))
        if isinstance(node, Contract):
            own += len(node.left) == 2 and node.left[0] not in node.out
            own += len(node.right) == 2 and node.right[1] not in node.out
        counts[node] = own + sum(counts[each] for each in node.operands)
    return counts[value]


def opener(program: Program, longest: int) -> Callable[[Node], Node | None]:
    """A function that writes a value in the inputs alone; None if that needs a loop, or is too long."""
    done: dict[Var, Node] = {each: each for each in program.inputs}

    def opened(value: Node) -> Node | None:
        read = variables(value)
        if any(each not in done for each in read) or any(each.steps is not None for each in walk(value)):
            return None
        return build.replacer({each: done[each] for each in read})(value)

    for target, definition in program.definitions.items():
        if (value := opened(definition)) is not None and operation_count(value) <= longest:
            done[target] = value
    return opened


def closed_form(value: Node, program: Program, specs: Mapping[str, Spec]) -> ClosedForm:
    """The shortest form found for an expression in the inputs, using declared properties if that helps."""
    sums = KnownSums(program, specs)
    value = build.rewriter(sums)(value)
    present = [each for each in variables(value) if each in program.inputs and each.name in specs]
    declared = [each for each in present if specs[each.name].properties & {"symmetric", "spd"}]

    def shortest(symmetric: list[Var]) -> Node:
        options = itertools.product((False, True), repeat=2)
        return min((_Algebra(symmetric, *each).simplified(value) for each in options), key=operation_count)

    best = shortest(declared)
    for var in list(declared):
        fewer = [each for each in declared if each != var]
        if operation_count(without := shortest(fewer)) <= operation_count(best):
            best, declared = without, fewer
    return ClosedForm(best, (*sums.assumptions, *(f"{each.name} is symmetric" for each in declared)))
