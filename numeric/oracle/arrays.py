"""Stand-ins for the arrays in a user's function. Each holds a tensor, so autograd sees every operation.

Operators and slices mean the same in NumPy and in torch, though torch refuses a few, such as `x[::-1]`.
Methods do not, so there is a class for each library.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from showgrad.derive.errors import Error
from showgrad.numeric import eager
from showgrad.numeric.oracle.table import ARRAY_KEYWORDS, TABLE, TAKING_LISTS, array

Function = Callable[..., Any]

_CONDITIONS = {
    "where": (0, "condition"),
    "Tensor.where": (1, "condition"),
    "masked_fill": (1, "mask"),
}
"""The position and keyword of each argument that torch takes as truth values."""


class OracleError(Error):
    """PyTorch cannot run the user's function."""


def bare(value: Any) -> Any:
    """What torch takes in place of a value. Every float is of the default dtype, whatever the user named."""
    if isinstance(value, TorchArray):
        return value.tensor
    if type(value) in (list, tuple):
        return type(value)(map(bare, value))
    if isinstance(value, slice):
        return slice(bare(value.start), bare(value.stop), bare(value.step))
    if isinstance(value, np.ndarray):
        return torch.tensor(
            value.copy(), dtype=torch.get_default_dtype() if value.dtype.kind == "f" else None
        )
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.get_default_dtype()
    return value


def wrapped(value: Any, kind: "Callable[[torch.Tensor], Any]") -> Any:
    """`value` with each array in it made a `kind`."""
    if isinstance(value, TorchArray | np.ndarray | np.generic):
        value = bare(value)
    if isinstance(value, torch.Tensor):
        return kind(value)
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return type(value)([wrapped(each, kind) for each in value])
    return value


def holds_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_tensor, value))
    return isinstance(value, torch.Tensor | TorchArray)


def call(function: Function, /, *arguments: Any, **options: Any) -> Any:
    """Call a function of tensors."""
    return function(*map(bare, arguments), **{name: bare(value) for name, value in options.items()})


def call_torch(function: Function, /, *arguments: Any, **options: Any) -> Any:
    """Call one of torch's functions. Masks are drawn as 0.0 and 1.0, and torch selects by truth values."""
    name = "Tensor.where" if function is torch.Tensor.where else getattr(function, "__name__", "")
    position, keyword = _CONDITIONS.get(name, (len(arguments), ""))
    if position < len(arguments):
        arguments = (*arguments[:position], _truths(arguments[position]), *arguments[position + 1 :])
    elif keyword in options:
        options[keyword] = _truths(options[keyword])
    return call(function, *arguments, **options)


def _truths(value: Any) -> Any:
    value = bare(value)
    drawn = torch.is_tensor(value) and not value.requires_grad and ((value == 0) | (value == 1)).all()
    return value.bool() if drawn else value


def call_numpy(name: str, /, *arguments: Any, **options: Any) -> Any:
    """Call the table's version of one of NumPy's functions."""
    if name not in TABLE:
        raise OracleError(f"NumPy's {name} has no translation to PyTorch")
    if not arguments:
        arguments = tuple(options.pop(each) for each in ARRAY_KEYWORDS if each in options)
    if name not in TAKING_LISTS:  # Elsewhere, NumPy reads a list of arrays as one array.
        arguments = tuple(array(bare(each)) if holds_tensor(each) else each for each in arguments)
    dtype = options.pop("dtype", None)
    result = call(TABLE[name], *arguments, **options)
    return result if dtype is None else _cast(result, dtype)


def _cast(tensor: torch.Tensor, dtype: Any) -> Any:
    if isinstance(dtype, torch.dtype):
        return tensor.to(bare(dtype))
    kinds = {"b": torch.bool, "i": torch.int64, "u": torch.int64}
    return tensor.to(kinds.get(np.dtype(dtype).kind, torch.get_default_dtype()))


def _forwards(shape: torch.Size, key: Any) -> tuple[list[int], tuple[Any, ...]]:
    """The axes to flip, and the index that then selects the same elements with positive steps only."""
    parts = list(key) if isinstance(key, tuple) else [key]
    spanned = len(shape) - sum(part is not None and part is not ... for part in parts)
    flipped, axis = [], 0
    for position, part in enumerate(parts):
        if isinstance(part, slice) and (part.step or 1) < 0:
            start, stop, step = part.indices(shape[axis])
            parts[position] = slice(shape[axis] - 1 - start, shape[axis] - 1 - stop, -step)
            flipped.append(axis)
        axis += spanned if part is ... else part is not None
    return flipped, tuple(parts)


class TorchArray:
    """An array whose methods mean what they mean in PyTorch."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def _result(self, value: Any) -> Any:
        return wrapped(value, type(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("float", "double", "half", "bfloat16"):
            return lambda: self._result(eager.real(self.tensor))
        if not hasattr(torch.Tensor, name):
            return (
                getattr(NumpyArray(self.tensor), name)
                if hasattr(NumpyArray, name)
                else getattr(self.tensor, name)
            )
        if callable(method := getattr(torch.Tensor, name)):
            return lambda *arguments, **options: self._result(call_torch(method, self, *arguments, **options))
        return self._result(getattr(self.tensor, name))

    @property
    def T(self) -> Any:
        return self._result(call_numpy("transpose", self))

    def view(self, *shape: Any) -> Any:
        """Whether elements lie in order in memory is no part of the function."""
        return self.reshape(*shape)

    def __getitem__(self, key: Any) -> Any:
        flipped, key = _forwards(self.tensor.shape, bare(key))
        return self._result((self.tensor.flip(flipped) if flipped else self.tensor)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        """Write to a copy, since autograd may have saved the old elements."""
        flipped, key = _forwards(self.tensor.shape, bare(key))
        copy = self.tensor.flip(flipped)
        copy[key] = bare(value)
        self.tensor = copy.flip(flipped)

    def __iter__(self) -> Iterator[Any]:
        return map(type(self), self.tensor.unbind())

    def __len__(self) -> int:
        return len(self.tensor)

    def __index__(self) -> int:
        return self.tensor.__index__()

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *arguments: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self._result(call_numpy(name, *arguments, **options))

    def __array_function__(self, function: Function, types: Any, arguments: Any, options: Any) -> Any:
        return self._result(call_numpy(function.__name__, *arguments, **options))

    @classmethod
    def __torch_function__(
        cls, function: Function, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        return wrapped(call_torch(function, *arguments, **(options or {})), cls)


class NumpyArray(TorchArray):
    """An array whose methods mean what they mean in NumPy."""

    @property
    def size(self) -> int:
        return self.tensor.numel()

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self._result(_cast(self.tensor, dtype))

    def transpose(self, *axes: Any) -> Any:
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        return self._result(call_numpy("transpose", self, order))


def _method(name: str, reflected: bool = False) -> Function:
    def method(self: TorchArray, /, *arguments: Any, **options: Any) -> Any:
        if options.keys() & {"dim", "keepdim", "unbiased"}:  # These say whose method is meant.
            return self._result(call_torch(getattr(torch.Tensor, name), self, *arguments, **options))
        operands = (*arguments, self) if reflected else (self, *arguments)
        return self._result(call_numpy(name, *operands, **options))

    return method


_BINARY = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "logical_and",
    "or": "logical_or",
    "xor": "logical_xor",
}
_OTHERS = {
    "neg": "negative",
    "pos": "positive",
    "abs": "absolute",
    "invert": "logical_not",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
}
_NUMPY_METHODS = """sum mean max min argmax argmin any all var std cumsum clip dot squeeze swapaxes diagonal
    trace take repeat ravel copy"""

for _operator, _name in (_BINARY | _OTHERS).items():
    setattr(TorchArray, f"__{_operator}__", _method(_name))
for _operator, _name in _BINARY.items():
    setattr(TorchArray, f"__r{_operator}__", _method(_name, reflected=True))
for _name in _NUMPY_METHODS.split():
    setattr(NumpyArray, _name, _method(_name))
