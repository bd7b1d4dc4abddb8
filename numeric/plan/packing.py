"""Packing the sibling products of a recurrence into one.

`h @ W_z` and `h @ W_r` become slices of `h @ [W_z W_r]`. The backward pass then has one product for `dh`
and one for both weight gradients.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import takewhile

import sympy

from showgrad.derive import indexing, sizes
from showgrad.derive.nodes import Contract, Join, Pointwise, Slice, Var
from showgrad.numeric.plan import expressions
from showgrad.numeric.plan.loops import recurrences
from showgrad.numeric.plan.values import Value, ancestors, postorder, readers_of


def _labels(product: Value, side: int) -> str:
    return (product.node.left, product.node.right)[side]  # type: ignore[no-any-return]


def _own_label(product: Value, side: int) -> str | None:
    """The label that only this operand gives to the result, if there is exactly one."""
    own = [label for label in _labels(product, side) if label not in _labels(product, 1 - side)]
    return own[0] if len(own) == 1 else None


def _summed_label(product: Value) -> str | None:
    summed = [label for label in product.node.left if label not in product.node.out]
    return summed[0] if len(summed) == 1 else None


def _is_weight(value: Value) -> bool:
    return value.steps is None and value.base.is_a(Var)


def _form(product: Value, side: int) -> Hashable:
    return product.node.left, product.node.right, product.node.out, side, product.backward


def joint_name(parts: list[Value]) -> str:
    """`W_hzr` for `W_hz` and `W_hr`."""
    names = [part.name or part.base.name for part in parts]
    last = names[0].rpartition("_")[1:]
    suffix = "".join(last) if len(last[1]) > 1 and all(each.endswith("".join(last)) for each in names) else ""
    names = [name.removesuffix(suffix) for name in names]
    shared = len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))))
    endings = [name[shared:] for name in names]
    joined = ("" if max(map(len, endings)) == 1 else "_").join(endings)
    return names[0][:shared] + joined + suffix if all(names) else ""


class _Packer:
    def __init__(self, results: Sequence[Value]) -> None:
        self.values = ancestors(results)
        self.results = set(results)
        self.loops = recurrences(results)
        self.readers = readers_of(self.values)
        self.joins: dict[tuple[frozenset[Value], int], Value] = {}
        self.parts: dict[Value, list[Value]] = {}
        self.shared: set[Value] = set()

    def joined(self, parts: list[Value], axis: int) -> Value:
        known = self.joins.get((frozenset(parts), axis))
        if known is not None and self.parts[known] == parts:
            return known
        shape = indexing.resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        join = Value(Join(shape, parts[0].steps, (), axis), list(parts), name=joint_name(parts))
        self.joins.setdefault((frozenset(parts), axis), join)
        self.parts[join] = parts
        return join

    def nest(self) -> None:
        """A join that holds all of a smaller one, in order, is made of that one."""
        joins = sorted(self.parts, key=lambda each: -len(self.parts[each]))
        for place, outer in enumerate(joins):
            for inner in joins[place + 1 :]:
                parts = self.parts[inner]
                if inner.node.axis == outer.node.axis and parts[0] in outer.operands:
                    start = outer.operands.index(parts[0])
                    if outer.operands[start : start + len(parts)] == parts:
                        outer.operands[start : start + len(parts)] = [inner]

    def in_known_order(self, products: list[Value], side: int, axis: int) -> list[Value] | None:
        """The products in the order of an existing join of their operands on one side."""
        by_part = {each.operands[side]: each for each in products}
        known = self.joins.get((frozenset(by_part), axis))
        if known is None or not len(self.parts[known]) == len(by_part) == len(products):
            return None
        return [by_part[part] for part in self.parts[known]]

    def side_by_side(self, products: list[Value], side: int) -> None:
        """Products that share their other operand become slices of one."""
        first = products[0]
        label = _own_label(first, side) or ""
        axis, out_axis = _labels(first, side).index(label), first.node.out.index(label)
        products = self.in_known_order(products, side, axis) or products
        operands = list(first.operands)
        operands[side] = self.joined([each.operands[side] for each in products], axis)
        shape = indexing.resized(first.shape, out_axis, operands[side].shape[axis])
        packed = Value(replace(first.node, shape=shape), operands)
        self.shared.add(operands[1 - side])
        start = sizes.ZERO
        for each in products:
            each.node = Slice(each.shape, each.steps, (), out_axis, start, sizes.ONE, False)
            each.operands = [packed]
            start = sizes.size(start + each.shape[out_axis])

    def projections(self, inputs: Sequence[Value]) -> None:
        siblings: dict[Hashable, list[Value]] = defaultdict(list)
        sides = {}
        for value in self.values:
            if value.is_a(Contract) and value.steps is not None:
                for side in (0, 1):
                    if _is_weight(value.operands[side]) and _own_label(value, side):
                        siblings[_form(value, side), value.operands[1 - side], self.loops.get(value)].append(
                            value
                        )
                        sides[value] = side
        for products in siblings.values():
            if len(products) > 1:
                side = sides[products[0]]
                self.side_by_side(
                    sorted(products, key=lambda each: inputs.index(each.operands[side].base)), side
                )

    def sums(self, value: Value) -> None:
        """Terms that are products with the parts of one packed weight become one product."""
        known = dict(zip(value.terms, value.operands, strict=True))
        siblings: dict[Hashable, dict[Value, sympy.Expr]] = defaultdict(dict)
        sides = {}
        for term in value.node.expr.args:
            product = known.get(term)
            if product is None or not product.is_a(Contract) or product.steps is None:
                continue
            if (
                len(self.readers.get(product, ())) != 1
                or product in self.results
                or not _summed_label(product)
            ):
                continue
            for side in (0, 1):
                for join in self.joins.values():
                    if _is_weight(product.operands[side]) and product.operands[side] in join.operands:
                        siblings[_form(product, side), product.shape, join][product] = term
                        sides[product] = side
        for terms in siblings.values():
            first = next(iter(terms))
            axes = [_labels(first, side).index(_summed_label(first) or "") for side in (0, 1)]
            products = self.in_known_order(list(terms), sides[first], axes[sides[first]])
            if products and set(terms.values()) <= set(value.node.expr.args):
                operands = [
                    self.joined([each.operands[side] for each in products], axes[side]) for side in (0, 1)
                ]
                symbol = sympy.Symbol(f"packed_{terms[first]}", real=True)
                known = {symbol: Value(first.node, operands), **known}
                rest = [each for each in value.node.expr.args if each not in terms.values()]
                value.node = replace(value.node, expr=sympy.Add(symbol, *rest, evaluate=False))
                value.terms = expressions.leaves(value.node.expr, known)
                value.operands = [known[term] for term in value.terms]
        if value.node.expr in value.terms and (only := value.operands[0]).shape == value.shape:
            value.node, value.operands, value.terms = only.node, only.operands, []

    def weight_gradients(self) -> None:
        totals = [each for each in self.values if each.is_a(Contract) and each.steps is None and each.span]
        later = set(postorder(totals, lambda value: self.readers[value]))
        for side in (1, 0):
            siblings: dict[Hashable, list[Value]] = defaultdict(list)
            for value in totals:
                if value.is_a(Contract) and _own_label(value, side) and later.isdisjoint(value.operands):
                    siblings[_form(value, side), value.operands[1 - side]].append(value)
            for products in siblings.values():
                axis = _labels(products[0], side).index(_own_label(products[0], side) or "")
                shared = products[0].operands[1 - side] in self.shared
                if len(products) > 1 and (shared or self.in_known_order(products, side, axis)):
                    self.side_by_side(products, side)


def pack(results: Sequence[Value], inputs: Sequence[Value]) -> None:
    """Pack sibling products in place. Weights are joined in the order of the `inputs`."""
    packer = _Packer(results)
    packer.projections(inputs)
    for value in packer.values:
        if value.is_a(Pointwise) and value.node.expr.is_Add and value.node.expr not in value.terms:
            packer.sums(value)
    packer.weight_gradients()
    packer.nest()
