"""Attributes and methods of tensors, on which NumPy and PyTorch do not always agree."""

from typing import NamedTuple

from showgrad.derive import indexing, sizes
from showgrad.derive.errors import ModelError
from showgrad.derive.nodes import Node
from showgrad.derive.reading.registry import METHODS, OPERATIONS
from showgrad.derive.reading.values import Opaque, Value, named_axes
from showgrad.derive.signature import nearest


class Extremes(NamedTuple):
    """What `torch.max(x, dim)` returns."""

    values: Node
    indices: Node


def matrix_transpose(x: Node) -> Node:
    return indexing.move_axis(named_axes(x, 2), x.ndim - 1, x.ndim - 2)


def attribute(x: Node, name: str, library: str | None) -> Value:
    """An attribute that is not a method, or None."""
    match name:
        case "T":
            return indexing.transpose(named_axes(x), reversed(range(x.ndim)))
        case "mT":
            return matrix_transpose(x)
        case "shape":
            return x.shape
        case "ndim":
            return named_axes(x).ndim
        case "size" if library == "numpy":
            return sizes.product(x.shape)
        case "dtype" | "device":
            return Opaque(name)
    if not any((space, name) in OPERATIONS for space in METHODS.values()):
        if name.endswith("_") and ("Tensor", name[:-1]) in OPERATIONS:
            raise ModelError(f"{name} works in place, which is not supported; use {name[:-1]}")
        methods = [each for space, each in OPERATIONS if space in METHODS.values() and each[0] == name[0]]
        raise ModelError(f".{name} is not supported on tensors{nearest(name, methods)}")
    return None


def call_method(
    x: Node, name: str, arguments: tuple[Value, ...], named: dict[str, Value], library: str | None
) -> tuple[Value, str | None]:
    """A method's result, and the model's library, which a method that only one of them accepts settles."""
    results, refusal = {}, None
    for each in [library] if library else METHODS:
        if operation := OPERATIONS.get((METHODS[each], name)):
            try:
                results[each] = operation(x, *arguments, **named)
            except ModelError as error:
                refusal = error
    if not results:
        raise refusal or ModelError(
            f"the function otherwise uses {library}, whose arrays have no method {name}"
        )
    (settled, result), *rest = results.items()
    if rest and rest[0][1] != result:
        raise ModelError(
            f".{name} means different things in NumPy and PyTorch, and nothing in the function says which "
            f"is meant; call it as a function, such as np.{name}(x, ...)"
        )
    return result, None if rest else settled
