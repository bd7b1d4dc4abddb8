"""How the functions of the model language choose between NumPy and PyTorch."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a torch tensor or a number."""
Axes: TypeAlias = int | tuple[int, ...] | None
F = TypeVar("F", bound=Callable[..., Any])


def torch_for(*values: Array) -> Any:
    """The torch module if any of the values is a tensor, else None. It is never imported for this."""
    torch = sys.modules.get("torch")
    if torch is not None:
        for value in values:
            if isinstance(value, torch.Tensor):
                return torch
    return None


def tensors(torch: Any, *values: Array) -> list[Array]:
    """The values as tensors of one dtype, on the device of those that are tensors already."""
    given = [each for each in values if isinstance(each, torch.Tensor)]
    dtype = functools.reduce(torch.promote_types, (each.dtype for each in given))
    others = (each for each in values if not isinstance(each, torch.Tensor))
    if not dtype.is_floating_point and any(np.asarray(each).dtype.kind == "f" for each in others):
        dtype = torch.get_default_dtype()
    elif dtype == torch.bool and len(given) < len(values):
        dtype = torch.int64
    return [torch.as_tensor(each, dtype=dtype, device=given[0].device) for each in values]


def real(x: Array) -> Array:
    """`x` with integers and truth values as floats."""
    if torch := torch_for(x):
        return x if x.is_floating_point() else x.to(torch.get_default_dtype())
    x = np.asarray(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def named(function: F, name: str, doc: str) -> F:
    """Give a generated function its public identity."""
    function.__name__ = function.__qualname__ = name
    function.__module__ = "showgrad.numeric.functions"
    function.__doc__ = doc
    return function


def unary(name: str, on_numpy: Callable[[Array], Array], in_torch: str = "") -> Callable[[Array], Array]:
    def function(x: Array) -> Array:
        if torch := torch_for(x):
            return getattr(torch, in_torch or name)(x)
        return on_numpy(x)

    return named(function, name, f"{name}(x), element by element.")


def binary(name: str, in_torch: str = "") -> Callable[[Array, Array], Array]:
    def function(a: Array, b: Array) -> Array:
        if torch := torch_for(a, b):
            return getattr(torch, in_torch or name)(*tensors(torch, a, b))
        return getattr(np, name)(a, b)

    return named(function, name, f"As numpy.{name}(a, b).")


def of_matrices(name: str) -> Callable[..., Array]:
    def function(a: Array, *arguments: Any, **options: Any) -> Array:
        return getattr((torch_for(a) or np).linalg, name)(real(a), *arguments, **options)

    return named(function, name, f"As numpy.linalg.{name}, over the last two axes.")


def reduced(operator: Callable[..., Array], x: Array, axis: Axes, keepdims: bool, **options: Any) -> Array:
    """A reduction of torch's over NumPy's `axis`, where an empty tuple means no axis and None means all."""
    axes = tuple(range(x.ndim)) if axis is None else axis
    if axes == ():
        return operator(x[None], dim=0, **options)
    return operator(x, dim=axes, keepdim=keepdims, **options)


def functional(name: str) -> Callable[..., Array]:
    """A function of torch.nn.functional that takes NumPy arrays too."""

    def function(*arguments: Any, **options: Any) -> Array:
        torch = importlib.import_module("torch")
        operator = getattr(torch.nn.functional, name)
        given = (*arguments, *options.values())
        if torch_for(*given):
            return operator(*arguments, **options)
        arguments = (real(arguments[0]), *arguments[1:]) if arguments else arguments
        arrays = [each for each in (*arguments, *options.values()) if isinstance(each, np.ndarray)]
        dtype = np.result_type(np.float32, *(each for each in arrays if each.dtype.kind == "f"))

        def converted(value: Any) -> Any:
            if not isinstance(value, np.ndarray | np.generic):
                return value
            labels = name == "cross_entropy" and value.dtype.kind in "iu"
            return torch.from_numpy(np.array(value, dtype=np.int64 if labels else dtype, order="C"))

        return operator(*map(converted, arguments), **{k: converted(v) for k, v in options.items()}).numpy()

    return named(function, name, f"As torch.nn.functional.{name}, on NumPy arrays too.")
