"""Running a Triton kernel on CPU tensors, under Triton's interpreter. This checks values, and is very slow.

Triton's own switch is an environment variable that must be set before it is imported, and that would send
CUDA tensors to the interpreter too. This does the same for one launch.
"""

import threading
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any
from unittest import mock

import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, TensorHandle
from triton.runtime.jit import JITFunction

from showgrad.derive.scalars import PRIMITIVES
from showgrad.numeric.backends.triton import library

_one_at_a_time = threading.Lock()
"""The interpreter changes Triton's modules while it runs."""


def _on_the_cpu(name: str) -> Callable[..., Any]:
    def function(*tiles: Any) -> Any:
        result = getattr(torch, name)(*(torch.tensor(each.handle.data, device="cpu") for each in tiles))
        return tl.tensor(TensorHandle(result.numpy(), tiles[0].handle.dtype), tiles[0].type)

    return function


_NAMES = ("sqrt", "pow", *(each.__name__ for each in PRIMITIVES))
_LIBDEVICE = {name: _on_the_cpu(name) for name in _NAMES if hasattr(libdevice, name)}
"""CUDA's mathematical library exists only on a GPU. PyTorch's functions of the same names stand in for it."""


@cache
def _interpreted(function: Callable[..., Any]) -> Any:
    function.__globals__["_core"] = tl.core  # The interpreter takes over the modules that a kernel can see.
    interpreted = InterpretedFunction(function)
    interpreted.rewrite()
    return interpreted


def _inlined(function: Any, *arguments: Any, **named: Any) -> Any:
    return function.fn(*arguments, **named)


def _range(*bounds: Any) -> range:
    """Triton 3.6 cannot make integers of its own numbers under NumPy 2.4."""
    return range(*(each.handle.data.item() if isinstance(each, tl.tensor) else each for each in bounds))


def _binary(*arguments: Any, own: Callable[..., Any] = InterpreterBuilder.binary_op) -> Any:
    """The interpreter gives a comparison its operands' type, and then spreads a truth value as a float."""
    result = own(*arguments)
    return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


def interpret(kernel: Any, grid: tuple[int, ...], *arguments: Any) -> None:
    with _one_at_a_time:
        interpreted = _interpreted(kernel.fn)
    with (
        _one_at_a_time,
        mock.patch.object(JITFunction, "__call__", _inlined),
        mock.patch.object(InterpreterBuilder, "binary_op", _binary),
        mock.patch.dict(vars(libdevice), _LIBDEVICE),
        mock.patch.dict(kernel.fn.__globals__, range=_range),
        mock.patch.dict(vars(library), range=_range),
        warnings.catch_warnings(action="ignore"),  # Elements beyond the edge of an array may overflow.
    ):
        interpreted[grid](*arguments)
