"""The tensor of a linear program: a whole Jacobian or Hessian, with its structure kept.

Each term is a product of tensors in index notation. A Kronecker delta is a label used twice, so it costs
nothing until the end, where one that remains becomes a diagonal. Axes of size 1 have no label.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from string import ascii_letters
from typing import TypeAlias

from showgrad.derive import build, indexing, matrices, nodes, sizes, slopes
from showgrad.derive.nodes import Node, Pointwise, Var
from showgrad.derive.program import Program
from showgrad.derive.scalars import And, Equal, GreaterEqual, Not
from showgrad.derive.sizes import ONE, Expr, Shape, Size

MOST_TERMS = 64
_TYPICAL_SIZE = 100

Labels: TypeAlias = tuple[int | None, ...]
Factor: TypeAlias = tuple[Node, tuple[int, ...]]


class NoStructure(Exception):
    """The tensor has no short form, for the reason given."""


@dataclass(frozen=True)
class Term:
    """`out` labels the axes of the value, and `source` those of the input in which it is linear."""

    factors: tuple[Factor, ...]
    out: Labels
    source: Labels

    def times(self, value: Node, labels: Labels) -> "Term":
        kept = [(size, label) for size, label in zip(value.shape, labels, strict=True) if size != 1 and label]
        squeezed = indexing.reshape(value, [size for size, _ in kept])
        return replace(self, factors=(*self.factors, (squeezed, tuple(label for _, label in kept))))


class _Network:
    def __init__(self, program: Program, source: Var) -> None:
        self.definitions, self.active = program.definitions, program.influenced_by([source])
        self.sizes: list[Size] = [ONE]
        labels = self.fresh(source.shape)
        self.known: dict[Node, list[Term]] = {source: [Term((), labels, labels)]}

    def fresh(self, shape: Shape) -> Labels:
        self.sizes += shape
        return tuple(
            None if size == 1 else label for label, size in enumerate(shape, len(self.sizes) - len(shape))
        )

    def terms(self, value: Node) -> list[Term]:
        if value not in self.known:
            if value.steps is not None and self.active.intersection(nodes.variables(value)):
                raise NoStructure("it passes through a loop")
            if isinstance(value, Var):
                found = self.terms(self.definitions[value]) if value in self.active else []
            else:
                found = [
                    passed
                    for position, operand in enumerate(value.operands)
                    for term in self.terms(operand)
                    if (passed := self._through(value, position, term))
                ]
            if len(found) > MOST_TERMS:
                raise NoStructure(f"it has more than {MOST_TERMS} terms")
            self.known[value] = found
        return self.known[value]

    def _leaving(self, term: Term, out: Labels) -> Term:
        """The term with new value axes. Summing a label that nothing carries multiplies by its size."""
        carried = {*out, *term.source, *(label for _, labels in term.factors for label in labels)}
        count = sizes.product(self.sizes[label] for label in set(term.out) - carried if label)
        return replace(term if count == 1 else term.times(build.full((), count), ()), out=out)

    def _through(self, value: Node, position: int, term: Term) -> Term | None:
        out, operand = term.out, value.operands[position]
        match value:
            case Pointwise():
                slope = slopes.plain_slope(value.expr, operand.symbol)
                used = [each for each in value.operands if each.symbol in slope.free_symbols]
                own = (*[None] * (value.ndim - len(out)), *out)
                out = tuple(old or new for old, new in zip(own, self.fresh(value.shape), strict=True))
                coefficient = build.pointwise(slope, used)
                return (
                    replace(term, out=out).times(coefficient, out[len(out) - coefficient.ndim :])
                    if slope
                    else None
                )
            case nodes.Contract():
                ours, theirs = (value.left, value.right)[:: -1 if position else 1]
                other = value.operands[1 - position]
                labels = dict(zip(theirs, self.fresh(other.shape), strict=True)) | dict(
                    zip(ours, out, strict=True)
                )
                return replace(term, out=tuple(map(labels.get, value.out))).times(
                    other, tuple(map(labels.get, theirs))
                )
            case nodes.Reduce(op="sum" | "mean"):
                kept = [None if axis in value.axes else label for axis, label in enumerate(out)]
                out = tuple(
                    label for axis, label in enumerate(kept) if value.keepdims or axis not in value.axes
                )
                scale = build.full((), 1 / build.count(operand, value.axes) if value.op == "mean" else ONE)
                return self._leaving(term.times(scale, ()), out)
            case nodes.Transpose():
                return replace(term, out=tuple(out[axis] for axis in value.order))
            case nodes.Reshape() if [n for n in value.shape if n != 1] == [
                n for n in operand.shape if n != 1
            ]:
                remaining = filter(None, out)
                return replace(
                    term, out=tuple(None if size == 1 else next(remaining) for size in value.shape)
                )
            case nodes.Diagonal(embed=True):
                return replace(term, out=(*out, out[-1]))
            case nodes.Diagonal():
                return replace(_renamed(term, out[-1], out[-2]), out=_relabelled(out[:-1], out[-1], out[-2]))
            case nodes.Solve():
                new = (*out[:-2], *self.fresh(value.shape[-2:-1]), out[-1])
                return replace(term, out=new).times(matrices.inverse(value.value), (*new[:-1], out[-2]))
        return self._selection(value, position, term)

    def _selection(self, value: Node, position: int, term: Term) -> Term:
        """A node that moves elements is a tensor of zeros and ones, given by a condition on positions."""
        operand, new = value.operands[position], self.fresh(value.shape)
        if isinstance(value, nodes.Reshape):
            eye = matrices.identity(sizes.product(value.shape))
            return replace(term, out=new).times(
                indexing.reshape(eye, value.shape + operand.shape), new + term.out
            )
        gathers = isinstance(value, nodes.Slice | nodes.Window | nodes.Gather | nodes.Flip)
        part, whole = (value, operand) if gathers else (operand, value)
        axis: int = getattr(value, "axis", getattr(value, "batch", 0))
        own, condition, extra = _selecting(value, position, part, axis)
        shared = [place for place in range(part.ndim) if place not in own]
        around = [place for place in range(whole.ndim) if place != axis]
        old, relabelled = (around, shared) if gathers else (shared, around)
        out = list(new)
        for before, after in zip(old, relabelled, strict=True):
            out[after] = term.out[before]
        part_labels, whole_labels = (out, term.out) if gathers else (term.out, out)
        places = [*range(axis), *own] if extra else own
        shape = (*(part.shape[place] for place in places), whole.shape[axis])
        counters = [indexing.expand_dims(each, [each.ndim]) for each in extra] or [
            indexing.positions(shape, place) for place in range(len(own))
        ]
        chosen = build.spread(build.apply(condition, indexing.iota(shape[-1]), *counters), shape, None)
        return replace(term, out=tuple(out)).times(
            chosen, (*(part_labels[p] for p in places), whole_labels[axis])
        )


def _selecting(
    value: Node, position: int, part: Node, axis: int
) -> tuple[list[int], Callable[..., Expr], list[Node]]:
    """The part's axes that stand for the whole's `axis`; when its position i is chosen; any index array."""
    match value:
        case nodes.Slice() | nodes.Embed():
            return [] if value.drop else [axis], lambda i, j=0: Equal(i, value.start + value.step * j), []
        case nodes.Flip():
            return [axis], lambda i, j: Equal(i, value.shape[axis] - 1 - j), []
        case nodes.Cumsum():
            return [axis], lambda i, j: GreaterEqual(j, i) if value.reverse else GreaterEqual(i, j), []
        case nodes.Join():
            offset = sum(each.shape[axis] for each in value.operands[:position])
            return [axis], lambda i, j: Equal(i, offset + j), []
        case nodes.Window() | nodes.Fold():
            return [axis, part.ndim - 1], lambda i, j, k: Equal(i, value.stride * j + value.dilation * k), []
        case nodes.Gather() | nodes.Scatter():
            index, skip = value.operands[1], value.skip
            own = list(range(axis, index.ndim))
            return (
                own,
                lambda i, y: Equal(i, y) if skip is None else And(Equal(i, y), Not(Equal(y, skip))),
                [index],
            )
    raise NoStructure(f"it passes through {'a loop' if value.value.steps else type(value).__name__}")


def _relabelled(labels: Labels, old: int | None, new: int | None) -> Labels:
    return tuple(new if each == old else each for each in labels)


def _renamed(term: Term, old: int | None, new: int | None) -> Term:
    result = Term((), _relabelled(term.out, old, new), _relabelled(term.source, old, new))
    for value, labels in term.factors:
        renamed = _relabelled(labels, old, new)
        if renamed.count(new) == 2:
            pair = [axis for axis, label in enumerate(renamed) if label == new]
            rest = [axis for axis in range(value.ndim) if axis not in pair]
            value = indexing.diagonal(indexing.transpose(value, rest + pair))
            renamed = (*(renamed[axis] for axis in rest), new)
        result = result.times(value, renamed)
    return result


def _merged(factors: Sequence[Factor]) -> list[Factor]:
    """Factors over the same labels, multiplied entry by entry."""
    merged: dict[frozenset[int], Factor] = {}
    for value, labels in factors:
        if other := merged.get(frozenset(labels)):
            value, labels = (
                build.multiply(other[0], indexing.transpose(value, map(labels.index, other[1]))),
                other[1],
            )
        merged[frozenset(labels)] = value, labels
    return list(merged.values())


def _with_diagonals(factors: list[Factor], visible: list[int], network: _Network) -> list[Factor]:
    """Give each visible axis its own label. In a chain of matrices, a vector is a diagonal."""
    plain = len(visible) == 2 and all(value.ndim <= 2 for value, _ in factors)
    for place, (vector, labels) in enumerate(factors):
        users = [
            other for other, (_, theirs) in enumerate(factors) if other != place and set(labels) & set(theirs)
        ]
        if plain and len(labels) == 1 and len(users) + visible.count(labels[0]) == 2:
            new = network.fresh(vector.shape)[0] or 0
            factors[place] = indexing.diagonal_matrix(vector), (labels[0], new)
            if users:
                value, theirs = factors[users[-1]]
                factors[users[-1]] = value, tuple(new if each == labels[0] else each for each in theirs)
            else:
                visible[1] = new
    for place, label in enumerate(visible):
        if label in visible[:place]:
            visible[place] = network.fresh((network.sizes[label],))[0] or 0
            factors.append((matrices.identity(network.sizes[label]), (label, visible[place])))
    missing = [label for label in visible if not any(label in labels for _, labels in factors)]
    return factors + [(build.full((network.sizes[label],), ONE), (label,)) for label in missing]


def _tensor(term: Term, visible: list[int], network: _Network) -> Node:
    factors = _with_diagonals(_merged(term.factors), visible, network)
    scale = build.multiply(ONE, *(value for value, labels in factors if not labels))
    factors = [each for each in factors if each[1]] or [(build.full((), ONE), ())]
    letter = dict(
        zip(dict.fromkeys(label for _, labels in factors for label in labels), ascii_letters, strict=False)
    )

    def kept(pair: Sequence[int]) -> tuple[int, ...]:
        needed = {
            *visible,
            *(label for place, (_, labels) in enumerate(factors) if place not in pair for label in labels),
        }
        return tuple(
            label
            for label in dict.fromkeys(label for place in pair for label in factors[place][1])
            if label in needed
        )

    def price(pair: tuple[int, int]) -> tuple[bool, int]:
        lengths = [network.sizes[label] for label in kept(pair)]
        apart = set(factors[pair[0]][1]).isdisjoint(factors[pair[1]][1])
        return apart, math.prod(int(each) if each.is_Integer else _TYPICAL_SIZE for each in lengths)

    def spelled(labels: Sequence[int]) -> str:
        return "".join(letter[each] for each in labels)

    if len({label for _, labels in factors for label in labels}) > len(letter):
        raise NoStructure("it has too many indices")
    while len(factors) > 1:
        pair = min(itertools.combinations(range(len(factors)), 2), key=price)
        (a, left), (b, right), out = factors[pair[0]], factors[pair[1]], kept(pair)
        factors[pair[0]] = build.contract(a, spelled(left), b, spelled(right), spelled(out)), out
        del factors[pair[1]]
    value, labels = factors[0]
    value = build.reduce("sum", value, [axis for axis, label in enumerate(labels) if label not in visible])
    return build.multiply(scale, indexing.transpose(value, map(kept([0]).index, visible)))


def tensor_of(program: Program, output: Var, source: Var, source_first: bool = False) -> Node:
    """The derivative of `output` with respect to `source`, in which it is linear."""
    network = _Network(program, source)
    shape = source.shape + output.shape if source_first else output.shape + source.shape
    parts = [
        _tensor(
            term,
            list(filter(None, term.source + term.out if source_first else term.out + term.source)),
            network,
        )
        for term in network.terms(output)
    ]
    return indexing.reshape(build.add(*parts), shape) if parts else build.full(shape)
