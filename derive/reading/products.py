"""Matrix products and einsum."""

from collections import Counter

from showgrad.derive import build, indexing, sizes
from showgrad.derive.errors import ShapeError
from showgrad.derive.nodes import Node
from showgrad.derive.reading.registry import spelled
from showgrad.derive.reading.values import (
    Items,
    Value,
    axis_of,
    describe,
    integer,
    leaves,
    named_axes,
    require,
    tensor,
)
from showgrad.derive.sizes import LEADING, Size

_BATCH = "αβγδεζηθικλμ"


def _without_ones(x: Node, labels: str, extent: dict[str, Size]) -> tuple[Node, str]:
    """Drop the axes of size 1 that broadcast against a longer one."""
    kept = [axis for axis, label in enumerate(labels) if x.shape[axis] != 1 or extent[label] == 1]
    return indexing.reshape(x, [x.shape[axis] for axis in kept]), "".join(labels[axis] for axis in kept)


def _without_repeats(x: Node, labels: str) -> tuple[Node, str]:
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first, last = labels.index(label), labels.rindex(label)
            rest = [axis for axis in range(x.ndim) if axis not in (first, last)]
            x = indexing.diagonal(indexing.transpose(x, [*rest, first, last]))
            labels = "".join(labels[axis] for axis in rest) + label
    return x, labels


def _product(factors: list[tuple[Node, str]], out: str, stretched: str = "") -> Node:
    """A product from left to right. Along the `stretched` labels, a size of 1 broadcasts."""
    extent: dict[str, Size] = {}
    for x, labels in factors:
        for label, size in zip(labels, x.shape, strict=True):
            other = extent.setdefault(label, size)
            if label in stretched:
                (extent[label],) = sizes.broadcast((other,), (size,))
            elif other != size:
                raise sizes.clash(other, size)
    (result, have), *rest = [_without_repeats(*_without_ones(x, labels, extent)) for x, labels in factors]
    for place, (x, labels) in enumerate(rest, 1):
        later = out + "".join(each for _, each in rest[place:])
        kept = (
            out
            if place == len(rest)
            else "".join(each for each in dict.fromkeys(have + labels) if each in later)
        )
        result, have = build.contract(result, have, x, labels, kept), kept
    result = build.reduce("sum", result, [axis for axis, label in enumerate(have) if label not in out])
    return indexing.transpose(
        result, ["".join(each for each in have if each in out).index(label) for label in out]
    )


def _batch(count: int) -> str:
    require(count <= len(_BATCH), "too many axes")
    return _BATCH[len(_BATCH) - count :] if count > 0 else ""


@spelled("matmul", "sg np torch Tensor")
def matmul(a: Value, b: Value, /) -> Node:
    a, b = tensor(a), tensor(b)
    if not a.ndim or not b.ndim:
        raise ShapeError("@ needs vectors or matrices; multiply by a scalar with *")
    named_axes(a, 1 if b.ndim <= 2 else 2), named_axes(b, 2 if b.ndim > 1 else 1)
    left, right = _batch(a.ndim - 2) + "ij"[-a.ndim :], _batch(b.ndim - 2) + "jk"[: b.ndim]
    out = _batch(max(a.ndim, b.ndim) - 2) + "i" * (a.ndim > 1) + "k" * (b.ndim > 1)
    return _product([(a, left), (b, right)], out, _BATCH)


def _of_ranks(name: str, first: int, second: int, spaces: str) -> None:
    @spelled(name, spaces)
    def product(a: Value, b: Value, /) -> Node:
        a, b = named_axes(tensor(a)), named_axes(tensor(b))
        if (a.ndim, b.ndim) != (first, second):
            raise ShapeError(f"{name} needs operands with {first} and {second} axes")
        return matmul(a, b)


_of_ranks("mm", 2, 2, "torch Tensor")
_of_ranks("mv", 2, 1, "torch Tensor")
_of_ranks("bmm", 3, 3, "torch Tensor")
_of_ranks("dot", 1, 1, "torch Tensor")


@spelled("addmm addmv baddbmm", "torch Tensor")
def addmm(bias: Value, a: Value, b: Value, /) -> Node:
    return build.add(matmul(a, b), tensor(bias))


@spelled("tensordot", "np")
def tensordot(a: Value, b: Value, /, axes: Value = 2) -> Node:
    a, b = tensor(a), named_axes(tensor(b))
    if not isinstance(axes, tuple | Items):
        axes = (tuple(range(-integer(axes), 0)), tuple(range(integer(axes))))
    require(len(axes) == 2, "axes must be a number or a pair")
    ours, theirs = (
        [axis_of(x.shape, each) for each in leaves(side)] for x, side in zip((a, b), axes, strict=True)
    )
    require(len(ours) == len(theirs), "the two lists of axes differ in length")
    left, own = build.labels(a.ndim), build.labels(b.ndim, a.ndim)
    right = "".join(left[ours[theirs.index(axis)]] if axis in theirs else own[axis] for axis in range(b.ndim))
    return _product(
        [(a, left), (b, right)], "".join(each for each in left + right if (left + right).count(each) == 1)
    )


spelled("tensordot", "torch")(lambda a, b, /, dims=2: tensordot(a, b, dims))


@spelled("dot", "sg np ndarray")
def dot(a: Value, b: Value, /) -> Node:
    a, b = tensor(a), tensor(b)
    return tensordot(a, b, (-1, -2 if b.ndim > 1 else -1)) if a.ndim and b.ndim else build.multiply(a, b)


@spelled("inner", "np torch Tensor")
def inner(a: Value, b: Value, /) -> Node:
    a, b = tensor(a), tensor(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else build.multiply(a, b)


@spelled("outer", "sg np torch Tensor")
def outer(a: Value, b: Value, /) -> Node:
    a, b = (
        indexing.reshape(x, [sizes.product(x.shape)]) for x in (named_axes(tensor(a)), named_axes(tensor(b)))
    )
    return build.contract(a, "i", b, "j", "ij")


@spelled("einsum", "sg np torch")
def einsum(subscripts: Value, /, *operands: Value, optimize: Value = False) -> Node:
    require(isinstance(subscripts, str), f"einsum takes its subscripts as text, not {describe(subscripts)}")
    inputs, arrow, out = subscripts.replace(" ", "").replace("...", "*").partition("->")
    tensors, terms = [tensor(each) for each in leaves(operands)], inputs.split(",")
    plain = (inputs + out).replace("*", "").replace(",", "")
    require(
        plain.isascii() and (plain.isalpha() or not plain) and "," not in out, f"cannot read {subscripts!r}"
    )
    require(
        len(terms) == len(tensors),
        f"{subscripts!r} names {len(terms)} operands, and {len(tensors)} are given",
    )
    factors, widest = [], 0
    for x, term in zip(tensors, terms, strict=True):
        spare = x.ndim - len(term.replace("*", ""))
        if spare < 0 or term.count("*") > 1 or (spare and "*" not in term):
            raise ShapeError(f"the subscripts {term.replace('*', '...')!r} do not match {x.ndim} axes")
        if LEADING in x.shape and not (term.startswith("*") and spare):
            raise ShapeError("leading axes ... need ... in the subscripts too")
        factors.append((x, term.replace("*", _batch(spare))))
        widest = max(widest, spare)
    if not arrow:
        out = "*" + "".join(sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1))
    require(
        len(set(out)) == len(out) and set(out) <= {*inputs, "*"}, f"cannot form the result of {subscripts!r}"
    )
    return _product(factors, out.replace("*", _batch(widest)), _BATCH + plain)
