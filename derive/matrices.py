"""Linear algebra on the last two axes: constructors, and products with an inverse as solves."""

from collections.abc import Mapping

from showgrad.derive import build, indexing, sizes
from showgrad.derive.errors import ShapeError
from showgrad.derive.nodes import (
    Contract,
    Determinant,
    DeterminantKind,
    Diagonal,
    Inverse,
    Node,
    Solve,
    Transpose,
    Var,
)
from showgrad.derive.scalars import Equal
from showgrad.derive.sizes import Size


def _square(a: Node) -> Node:
    if a.ndim < 2 or sizes.LEADING in a.shape[-2:]:
        raise ShapeError("this needs a matrix")
    if a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"the matrix is not square: {sizes.clash(*a.shape[-2:])}")
    return build.real(a)


def identity(n: Size) -> Node:
    rows, columns = indexing.positions((n, n), 0), indexing.iota(n)
    return build.pointwise(Equal(rows.symbol, columns.symbol), (rows, columns), (n, n))


def transposed(a: Node) -> Node:
    return indexing.move_axis(a, a.ndim - 1, a.ndim - 2)


def product(a: Node, b: Node) -> Node:
    """Matrix products over equal leading axes."""
    batch = build.labels(a.ndim - 2, 3)
    return build.contract(a, f"{batch}ab", b, f"{batch}bc", f"{batch}ac")


def inverse(a: Node) -> Node:
    return Inverse(a.shape, a.steps, (_square(a),))


def determinant(a: Node, kind: DeterminantKind) -> Node:
    return Determinant(a.shape[:-2], a.steps, (_square(a),), kind)


def solve(a: Node, b: Node) -> Node:
    """The X of A X = B. Leading axes broadcast."""
    a = _square(a)
    if b.shape[-2] != a.shape[-1]:
        raise sizes.clash(a.shape[-1], b.shape[-2])
    batch = sizes.broadcast(a.shape[:-2], b.shape[:-2])
    a, b = (build.spread(each, batch + each.shape[-2:], each.steps) for each in (a, b))
    return Solve(b.shape, build.common_steps((a, b)), (a, b))


def scaled(node: Contract) -> Node | None:
    """A product with a diagonal matrix, as the other factor scaled along one axis."""
    factors = list(zip(node.operands, (node.left, node.right), strict=True))
    for (a, ours), (b, theirs) in (factors, factors[::-1]):
        summed = [label for label in ours if label not in node.out]
        kept = ours.replace("".join(summed), "")
        if isinstance(a, Diagonal) and a.embed and a.ndim == 2 and len(summed) == 1 and kept not in theirs:
            weights = indexing.expand_dims(a.value, range(1, b.ndim - theirs.index(summed[0])))
            return indexing.transpose(
                build.multiply(b, weights), map(theirs.replace(summed[0], kept).index, node.out)
            )
    return None


def solved(node: Contract, definitions: Mapping[Var, Node]) -> Node:
    """A product along one axis of an inverse, as a solve with the other factor's other axes as columns."""
    factors = list(zip(node.operands, (node.left, node.right), strict=True))
    for (a, ours), (b, theirs) in (factors, factors[::-1]):
        while isinstance(a, Var) and a in definitions:
            a = definitions[a]
        if isinstance(a, Transpose):
            ours, a = build.untransposed(ours, a.order), a.value
        batch, summed = ours[:-2], [label for label in ours if label not in node.out]
        if not isinstance(a, Inverse) or len(summed) != 1 or summed[0] in batch:
            continue
        kept = ours[-2:].replace(summed[0], "")
        if kept in theirs or not set(batch) <= set(theirs):
            continue
        columns = "".join(label for label in theirs if label not in ours)
        b = indexing.transpose(b, map(theirs.index, batch + summed[0] + columns))
        flat = indexing.reshape(b, (*a.shape[:-1], sizes.product(b.shape[a.ndim - 1 :])))
        x = solve(a.value if ours[-1] == summed[0] else transposed(a.value), flat)
        return indexing.transpose(indexing.reshape(x, b.shape), map((batch + kept + columns).index, node.out))
    return node
