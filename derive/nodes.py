"""The immutable nodes that forward and backward passes are both made of.

Time is an implicit leading axis. A node inside a loop has `steps` set to the loop's length, and its `shape`
is that of one step's value. `At` enters a loop; `Stack`, `Total` and `Edge` leave it; `Shift` reads a
neighbouring step. A recurrence is therefore nothing but a cycle of equations through a `Shift`. A node
outside any loop may be an operand of one inside, and then has the same value at every step.

Nodes are made by the functions in `build`, which check shapes and keep nodes in canonical form. Axes are
never negative, and do not count time.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Any, Literal, TypeAlias, TypeVar, dataclass_transform

import sympy

from showgrad.derive.sizes import Expr, Shape, Size

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False)
def node(cls: type[T]) -> type[T]:
    return dataclass(frozen=True, eq=False)(cls)


@lru_cache(maxsize=1 << 16)
def _expression_key(expr: Expr) -> str:
    if not expr.args:
        return (
            f"{type(expr).__name__}:{expr.name}:{getattr(expr, 'value', '')}" if expr.is_Symbol else str(expr)
        )
    return f"{type(expr).__name__}({','.join(map(_expression_key, expr.args))})"


def _key(value: Any) -> str:
    if isinstance(value, Node):
        return value.digest
    if isinstance(value, tuple):
        return f"({','.join(map(_key, value))})"
    return _expression_key(value) if isinstance(value, sympy.Basic) else repr(value)


@node
class Node:
    """A tensor value. Nodes with the same structure are equal, in every process."""

    shape: Shape
    steps: Size | None
    operands: tuple["Node", ...]

    @cached_property
    def digest(self) -> str:
        parts = (type(self).__name__, *(_key(self._identity(each.name)) for each in fields(self)))
        return blake2b("|".join(parts).encode(), digest_size=12).hexdigest()

    def _identity(self, field: str) -> Any:
        return getattr(self, field)

    @cached_property
    def symbol(self) -> Expr:
        """What stands for this node in the expression of a `Pointwise` that uses it."""
        return sympy.Symbol(f"v{self.digest}", real=True)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def value(self) -> "Node":
        """The first operand."""
        return self.operands[0]

    @property
    def classes(self) -> Size | None:
        """For integers that can be used as indices, their exclusive upper bound; None for real numbers."""
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


@node
class Rearrangement(Node):
    """A node that only moves its first operand's elements, so indices stay indices."""

    @property
    def classes(self) -> Size | None:
        return self.value.classes


Role: TypeAlias = Literal["input", "value", "preactivation", "gradient", "tangent"]


@node
class Var(Node):
    """A named value: an input, or the left side of an equation.

    Where a name is assigned several times, `version` counts from 1; otherwise it is 0. An input keeps its
    name beside a value of the same name (the initial `h`, and `h` at each step). A pre-activation carries
    the name of the value that it feeds. A gradient or tangent belongs to `of`.
    """

    name: str
    role: Role = "value"
    version: int = 0
    of: "Var | None" = None
    bound: Size | None = None

    @property
    def classes(self) -> Size | None:
        return self.bound


@node
class Pointwise(Node):
    """A scalar expression over the operands' symbols, broadcast to `shape` and `steps`.

    The expression may also hold size symbols and named constants. Integer operands count as reals. The
    operands stand in the order in which they were written, which matters for printing only.
    """

    expr: Expr

    def _identity(self, field: str) -> Any:
        return () if field == "operands" else getattr(self, field)


@node
class Contract(Node):
    """`einsum(f"{left},{right}->{out}")`. Each label occurs in at least two of the three, once in each."""

    left: str
    right: str
    out: str

    @property
    def summed(self) -> Shape:
        """The sizes that the product sums over."""
        pairs = zip(self.left, self.value.shape, strict=True)
        return tuple(size for label, size in pairs if label not in self.out)


Reduction: TypeAlias = Literal[
    "sum", "mean", "var", "norm", "logsumexp", "max", "min", "first_max", "first_min", "argmax", "argmin"
]


@node
class Reduce(Node):
    """A reduction over sorted `axes`.

    `max` and `min` share the gradient among ties; `first_max` and `first_min` give it to the first, and like
    `argmax` and `argmin` take one axis. `var` divides by the count less `correction`. `norm` is Euclidean.
    """

    op: Reduction
    axes: tuple[int, ...]
    keepdims: bool
    correction: int = 0

    @property
    def classes(self) -> Size | None:
        return self.value.shape[self.axes[0]] if self.op in ("argmax", "argmin") else None


@node
class Cumsum(Node):
    """Running sums along an axis, from its end if `reverse`."""

    axis: int
    reverse: bool


@node
class Iota(Node):
    """The vector 0, 1, ..., n - 1."""

    @property
    def classes(self) -> Size | None:
        return self.shape[0]


@node
class Transpose(Rearrangement):
    """Axis `i` of the result is axis `order[i]` of the operand."""

    order: tuple[int, ...]


@node
class Reshape(Rearrangement):
    """The same elements in row-major order, in another shape."""


@node
class Flip(Rearrangement):
    axis: int


@node
class Slice(Rearrangement):
    """Positions `start`, `start + step`, ... of an axis, `step` being positive; one position if `drop`ped."""

    axis: int
    start: Size
    step: Size
    drop: bool


@node
class Embed(Node):
    """The transpose of `Slice`: the operand at those positions of a longer axis, and `fill` elsewhere."""

    axis: int
    start: Size
    step: Size
    drop: bool
    fill: Expr


@node
class Join(Node):
    """The operands concatenated along an axis."""

    axis: int


@node
class Window(Node):
    """Sliding windows along `axis`, which then counts windows; a new last axis runs within each."""

    axis: int
    stride: Size
    dilation: Size


@node
class Fold(Node):
    """The transpose of `Window`: overlapping windows add."""

    axis: int
    stride: Size
    dilation: Size


@node
class Gather(Rearrangement):
    """`out[b, p, r] = table[b, index[b, p], r]`, where `b` is the first `batch` axes of both operands.

    An index equal to `skip` gives zero.
    """

    batch: int
    skip: int | None


@node
class Scatter(Node):
    """The transpose of `Gather`: operands are values and indices; repeated indices add."""

    batch: int
    skip: int | None


@node
class At(Rearrangement):
    """Step t's slice of a sequence, along its first axis."""


@node
class Stack(Rearrangement):
    """All steps of a value, along a new first axis."""


@node
class Total(Node):
    """The sum of a value over all steps."""


@node
class Edge(Rearrangement):
    """A value at the last step, or at the first."""

    last: bool


@node
class Shift(Node):
    """The first operand at step t - `lag` (1 or -1); where there is no such step, the second operand.

    The first operand is inside the loop and the second outside. Both have this node's shape.
    """

    lag: int


@node
class Softmax(Node):
    """Softmax over `axes`, or its logarithm."""

    axes: tuple[int, ...]
    log: bool


@node
class Diagonal(Node):
    """The diagonal of the last two axes, or with `embed` the diagonal matrix of the last axis."""

    embed: bool


@node
class Solve(Node):
    """The X of A X = B, for operands A (..., n, n) and B (..., n, k) with the same leading axes."""


@node
class Inverse(Node):
    """The inverse over the last two axes."""


DeterminantKind: TypeAlias = Literal["value", "sign", "log_abs", "log"]


@node
class Determinant(Node):
    """det A, its sign, log |det A|, or log det A (NaN if that is negative), over the last two axes."""

    kind: DeterminantKind


@dataclass(frozen=True)
class Sliding:
    """How a window moves over the trailing axes. Padding is a (before, after) pair for each axis."""

    kernel: tuple[Size, ...]
    stride: tuple[Size, ...]
    padding: tuple[tuple[Size, Size], ...]
    dilation: tuple[Size, ...]


@node
class Convolution(Node):
    """One of the three faces of the cross-correlation y = x ⋆ w, with x (N, C, ...) and w (O, C/groups, ...).

    `output` takes (x, w). `input` takes (dy, w), and is the transposed convolution. `weight` takes (x, dy).
    """

    face: Literal["output", "input", "weight"]
    sliding: Sliding
    groups: Size


@node
class Pool(Node):
    """The maximum or mean of each window. Padding never wins a maximum, and counts in a mean."""

    op: Literal["max", "mean"]
    sliding: Sliding


@node
class Unpool(Node):
    """The transpose of pooling. Operands are a value for each window, and the array that was pooled."""

    op: Literal["max", "mean"]
    sliding: Sliding


def walk(*roots: Node) -> Iterator[Node]:
    """Each distinct node under the roots, operands first. Names are leaves."""
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        current, ready = pending.pop()
        if ready:
            yield current
        elif current not in seen:
            seen.add(current)
            pending.append((current, True))
            pending.extend((operand, False) for operand in reversed(current.operands))


def variables(*roots: Node) -> list[Var]:
    """The names that the roots read, in order of appearance."""
    return [each for each in walk(*roots) if isinstance(each, Var)]


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    found = set(starts)
    pending = list(found)
    while pending:
        for each in neighbours(pending.pop()):
            if each not in found:
                found.add(each)
                pending.append(each)
    return found
