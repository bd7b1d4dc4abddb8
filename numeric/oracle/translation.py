"""A copy of the user's function in which every library name computes with torch.

The copy runs the user's own bytecode. Only what its names refer to differs, and no module is changed.
"""

import builtins
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from showgrad.derive.model import Model
from showgrad.numeric.functions import FUNCTIONS
from showgrad.numeric.oracle import arrays
from showgrad.numeric.oracle.arrays import Function, NumpyArray, TorchArray, wrapped
from showgrad.numeric.oracle.table import TABLE

Kind = Callable[[torch.Tensor], Any]
_MAKERS = frozenset(FUNCTIONS[name] for name in ("zeros", "ones", "full", "arange", "eye"))


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """The kind of array that is a tensor itself: the fastest, and right for most functions."""
    return tensor


def kind_of(model: Model, otherwise: Kind = TorchArray) -> Kind:
    return {"numpy": NumpyArray, "torch": TorchArray}.get(model.library or "", otherwise)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _package(value: Any) -> str:
    if isinstance(value, np.ufunc):
        return "numpy"
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


class _Namespace:
    """A module whose attributes are translated."""

    def __init__(self, module: ModuleType, translate: Callable[[Any], Any]) -> None:
        self.__module, self.__translate = module, translate

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = value = self.__translate(getattr(self.__module, name))
        return value


class Translation:
    """Translates values for a function with arrays of one kind, under torch's default dtype and device."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self._done: dict[int, tuple[Any, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._done:
            self._done[id(value)] = value, self._translated(value)
        return self._done[id(value)][1]

    def _translated(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self, value))
        if type(value) is dict:
            return {key: self(each) for key, each in value.items()}
        if isinstance(value, torch.Tensor):
            value = value.detach().cpu().numpy()
        if isinstance(value, np.ndarray):
            return wrapped(value, self.kind)
        if isinstance(value, functools.partial):
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if isinstance(value, Model):
            return self._model(value)
        package = _package(value)
        if package in sys.stdlib_module_names and not isinstance(value, FunctionType):
            return value
        if package == "torch" and self.kind is plain:
            return value
        if isinstance(value, ModuleType):
            return _Namespace(value, self)
        if not callable(value) or isinstance(value, type):
            return value
        if package in ("numpy", "scipy"):
            return self._numpy(value)
        if package == "torch":
            return lambda *args, **options: wrapped(arrays.call_torch(value, *args, **options), self.kind)
        if any(value is each for each in FUNCTIONS.values()):
            return self._ours(value)
        return self._copy(value) if isinstance(value, FunctionType) else value

    def _numpy(self, function: Function) -> Function:
        name = function.__name__
        if self.kind is plain and isinstance(function, np.ufunc) and function.nin == 1 and name in TABLE:
            return lambda x: TABLE[name](x) if torch.is_tensor(x) else function(x)

        def translated(*arguments: Any, **options: Any) -> Any:
            if arrays.holds_tensor([*arguments, *options.values()]):
                return wrapped(arrays.call_numpy(name, *arguments, **options), self.kind)
            dtype = options.pop("dtype", None)
            if arguments and isinstance(arguments[-1], torch.dtype):  # As in np.zeros(n, x.dtype).
                arguments, dtype = arguments[:-1], arguments[-1]
            result = (np.zeros if name == "empty" else function)(*arguments, **options)
            if dtype is not None:
                return wrapped(arrays.call_numpy("asarray", np.asarray(result), dtype=dtype), self.kind)
            return wrapped(result, self.kind)

        return translated

    def _ours(self, function: Function) -> Function:
        if self.kind is plain and function not in _MAKERS:
            return function

        def translated(*arguments: Any, **options: Any) -> Any:
            listed = [list(each) if isinstance(each, Iterator) else each for each in arguments]
            return wrapped(arrays.call(function, *listed, **options), self.kind)

        return translated

    def _model(self, model: Model) -> Function:
        """A model that another one calls keeps its own library's meaning of methods."""
        kind = plain if self.kind is plain else kind_of(model, self.kind)
        function = Translation(kind)(model.function)
        signature = inspect.signature(model.written)

        def translated(*arguments: Any, **options: Any) -> Any:
            bound = signature.bind_partial(*arguments, **options).arguments
            return wrapped(function(**{name: wrapped(x, kind) for name, x in bound.items()}), self.kind)

        return translated

    def _copy(self, function: FunctionType) -> Function:
        def translated_import(*arguments: Any) -> Any:
            return self(builtins.__import__(*arguments))

        scope: dict[str, Any] = {name: function.__globals__.get(name) for name in ("__name__", "__package__")}
        scope["__builtins__"] = {**vars(builtins), "__import__": translated_import}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = FunctionType(function.__code__, scope, function.__name__, None, cells)
        self._done[id(function)] = function, copy  # It may refer to itself.
        for name in function.__globals__.keys() & set(_names(function.__code__)):
            scope[name] = self(function.__globals__[name])
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            if original != CellType():
                cell.cell_contents = self(original.cell_contents)
        copy.__defaults__, copy.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        return copy
