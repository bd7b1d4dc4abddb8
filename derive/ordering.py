"""The order of a chain of products: (A B) v as A (B v).

Sizes are not known yet, so a chain is regrouped only where that saves a whole loop in each product.
"""

from string import ascii_letters

from showgrad.derive import build
from showgrad.derive.nodes import Contract, Node
from showgrad.derive.program import Program
from showgrad.derive.sizes import ONE

Factor = tuple[Node, str]


def _loops(*factors: Factor) -> set[str]:
    """The loops that a product of these runs, time among them."""
    axes = (pair for value, labels in factors for pair in zip(labels, value.shape, strict=True))
    time = ["time" for value, _ in factors if value.steps is not None]
    return {*(label for label, size in axes if size != ONE), *time}


def _regrouped(node: Node) -> Node:
    if not isinstance(node, Contract):
        return node
    factors = list(zip(node.operands, (node.left, node.right), strict=True))
    for (inner, labels), outer in (factors, factors[::-1]):
        if not isinstance(inner, Contract):
            continue
        unused = (each for each in ascii_letters if each not in node.left + node.right)
        names = {each: next(unused) for each in inner.left if each not in inner.out}
        rename = str.maketrans(names | dict(zip(inner.out, labels, strict=True)))
        pair = list(
            zip(inner.operands, (inner.left.translate(rename), inner.right.translate(rename)), strict=True)
        )
        before = _loops(*pair)
        for near, far in (pair, pair[::-1]):
            kept = "".join(each for each in dict.fromkeys(near[1] + outer[1]) if each in far[1] + node.out)
            first = build.contract(*near, *outer, kept)
            costs = [_loops(near, outer), _loops(far, (first, kept))]
            if all(each < before for each in costs):
                return _regrouped(build.contract(*far, _regrouped(first), kept, node.out))
    return node


def ordered(program: Program) -> Program:
    return program.rewritten(build.rewriter(_regrouped))
