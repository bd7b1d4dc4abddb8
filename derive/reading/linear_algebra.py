"""Inverses, solves, determinants and matrix powers."""

from typing import NamedTuple

from showgrad.derive import build, indexing, matrices
from showgrad.derive.nodes import Node
from showgrad.derive.reading.arrays import trace
from showgrad.derive.reading.products import matmul
from showgrad.derive.reading.registry import spelled
from showgrad.derive.reading.values import Value, integer, named_axes, require, tensor

HIGHEST_POWER = 1024


class SignedLogarithm(NamedTuple):
    sign: Node
    logabsdet: Node


spelled("tr", "sg")(lambda a, /: trace(a) if tensor(a).ndim else tensor(a))
spelled("inv", "sg np.linalg torch.linalg")(lambda a, /: matrices.inverse(tensor(a)))
spelled("inverse", "torch Tensor")(lambda a, /: matrices.inverse(tensor(a)))
spelled("det", "sg np.linalg torch.linalg torch Tensor")(
    lambda a, /: matrices.determinant(tensor(a), "value")
)
spelled("logdet", "sg torch Tensor")(lambda a, /: matrices.determinant(tensor(a), "log"))


@spelled("slogdet", "sg np.linalg torch.linalg torch Tensor")
def slogdet(a: Value, /) -> SignedLogarithm:
    return SignedLogarithm(
        matrices.determinant(tensor(a), "sign"), matrices.determinant(tensor(a), "log_abs")
    )


def _solve(a: Node, b: Node, vectors: bool) -> Node:
    if not vectors and a.ndim == 2 < b.ndim:  # One factorisation serves the whole batch.
        return matmul(matrices.inverse(a), b)
    if not vectors:
        return matrices.solve(a, named_axes(b, 2))
    x = matrices.solve(a, indexing.expand_dims(named_axes(b, 1), [b.ndim]))
    return indexing.reshape(x, x.shape[:-1])


@spelled("solve", "sg np.linalg")
def solve(a: Value, b: Value, /) -> Node:
    return _solve(tensor(a), tensor(b), tensor(b).ndim == 1)


@spelled("solve", "torch.linalg")
def torch_solve(a: Value, b: Value, /) -> Node:
    """PyTorch also takes a batch of vectors."""
    return _solve(tensor(a), tensor(b), tensor(b).ndim == 1 or tensor(b).shape == tensor(a).shape[:-1])


@spelled("matrix_power", "sg np.linalg torch.linalg torch Tensor")
def matrix_power(a: Value, /, n: Value) -> Node:
    a, count = tensor(a), integer(n)
    inverse = matrices.inverse(a)
    require(abs(count) <= HIGHEST_POWER, f"a matrix power is limited to {HIGHEST_POWER}")
    if count == 0:
        return build.spread(matrices.identity(a.shape[-1]), a.shape, None)
    result = base = a if count > 0 else inverse
    for bit in f"{abs(count):b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, base) if bit == "1" else result
    return result
