"""The torch back end: the numpy back end's module in PyTorch's spelling, run on the inputs' device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from showgrad.derive.errors import InputError
from showgrad.derive.sizes import Expr
from showgrad.numeric.arguments import Arrays, Case, check_bounds, real_type
from showgrad.numeric.backends import torch_helpers
from showgrad.numeric.backends.base import NUMPY_ARRAYS, Backward, NumPyBackend, Values
from showgrad.numeric.backends.module import Module
from showgrad.numeric.backends.operations import Operations
from showgrad.numeric.backends.printing import Code, ScalarPrinter, wrapped
from showgrad.numeric.plan.values import Value

T = TypeVar("T")
_MOST_FETCHED = 1 << 16
"""Up to this many indices are checked on the host, since one copy takes less time than a few launches."""


class TorchPrinter(ScalarPrinter):
    prefix = "torch."
    helpers = ("sigmoid", "sign", "sinh", "cosh")

    def as_real(self, code: str) -> Code:
        return Code(f"{wrapped(code)}.to(dtype)")

    def as_array(self, code: str) -> Code:
        return Code(f"number({code}, **like)")

    def _power(self, base: Expr, exponent: Expr) -> str:
        if self.is_array(exponent) and not self.is_array(base):
            return self.call("pow", self.array(base), self.code(exponent))
        return super()._power(base, exponent)


class TorchOperations(Operations):
    prefix = "torch."
    printer = TorchPrinter
    permute = "permute"
    placement = "**like"
    index_placement = 'dtype=torch.int64, device=like["device"]'

    def _einsum(self, labels: str, first: str, second: str) -> Code:
        return self.call("einsum", labels, first, second)

    def _sum(self, text: str, options: list[str], trailing: bool) -> Code:
        return super()._sum(text, options, trailing=True)

    def _running(self, text: str, axis: int) -> Code:
        return self.call("cumsum", text, axis)

    def _iota(self, value: Value) -> Code:
        return self.call("arange", self.size(value.shape[0]), self.index_placement)


class TorchModule(Module):
    library = "PyTorch"
    imports = "import torch"
    helpers = torch_helpers
    dialect = TorchOperations
    packs_gates = False
    decorators: tuple[str, ...] = ("@torch.no_grad()",)

    def copy(self, code: str) -> str:
        return f"{wrapped(code)}.clone(memory_format=torch.contiguous_format)"

    def scalar(self, code: str) -> str:
        return self.copy(code)

    def conversions(self, reals: list[str], indices: list[str]) -> list[str]:
        return []

    def placement(self, reals: list[str], indices: list[str]) -> list[str]:
        return [
            f"dtype = {reals[0]}.dtype" if reals else "dtype = torch.float64",
            f'like = {{"dtype": dtype, "device": {(reals + indices)[0]}.device}}',
        ]

    def seed(self, name: str) -> list[str]:
        return []


@dataclass(frozen=True)
class Tensors(Arrays):
    """Arguments as tensors on one device."""

    device: torch.device

    def given(self, name: str, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            array = super().given(name, value)
            dtype = real_type(name, array.dtype.name)
            value = torch.from_numpy(np.array(array, "int64" if "uint" in dtype else dtype, order="C"))
        elif value.device != self.device and value.ndim:
            raise InputError(f"{name} is on the device {value.device}, but other inputs are on {self.device}")
        if value.layout != torch.strided:
            raise InputError(f"{name} is a sparse tensor; a kernel takes dense ones")
        if value.device != self.device and not value.ndim:  # A copy from the host would wait for the device.
            return torch.full((), value.item(), dtype=value.dtype, device=self.device)
        return value.detach().to(self.device)

    def check_bounds(self, case: Case, arrays: Values) -> None:
        """On a GPU this waits for the indices. A caller's CUDA graph cannot, so there the device asserts."""
        if self.device.type != "cuda":
            check_bounds(case, arrays)
        elif case.bounds and torch.cuda.is_current_stream_capturing():
            for place, _, classes, skip in case.bounds:
                inside = (arrays[place] >= 0) & (arrays[place] < classes)
                torch._assert_async((inside if skip is None else inside | (arrays[place] == skip)).all())
        else:
            few = {place for place, *_ in case.bounds if arrays[place].numel() <= _MOST_FETCHED}
            check_bounds(case, [a.cpu().numpy() if place in few else a for place, a in enumerate(arrays)])

    def type_of(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def cast(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(torch, dtype))

    def is_ready(self, array: Any, dtype: str) -> bool:
        return False


def _tensors(arrays: Values) -> Values:
    return [
        torch.from_numpy(each if each.flags.writeable and min(each.strides, default=0) >= 0 else each.copy())
        for each in arrays
    ]


def _arrays(tensors: Values) -> Values:
    return [each.numpy() for each in tensors]


def _called(device: torch.device, function: Callable[..., T], *arguments: Any) -> T:
    """Outside autocast, and with the device current: Triton launches there, wherever the tensors are."""
    kind = device.type
    if kind == "cuda" and device.index != torch.cuda.current_device():
        with torch.cuda.device(device):
            return _called(device, function, *arguments)
    if torch.amp.autocast_mode.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        with torch.autocast(kind, enabled=False):
            return function(*arguments)
    return function(*arguments)


class TorchBackend(NumPyBackend):
    module = TorchModule
    singular = torch.linalg.LinAlgError  # type: ignore[attr-defined]

    def library_for(self, inputs: Values) -> Arrays:
        tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
        return Tensors(max(tensors, key=lambda each: each.ndim > 0).device) if tensors else NUMPY_ARRAYS

    def forward(self, case: Case, inputs: Values) -> Values:
        if isinstance(inputs[0], torch.Tensor):
            return _called(inputs[0].device, super().forward, case, inputs)
        return _arrays(self.forward(case, _tensors(inputs)))

    def vjp(self, case: Case, inputs: Values) -> tuple[Values, Backward]:
        if not isinstance(inputs[0], torch.Tensor):
            outputs, on_tensors = self.vjp(case, _tensors(inputs))
            return _arrays(outputs), lambda seeds: _arrays(on_tensors(_tensors(seeds)))
        outputs, backward = _called(inputs[0].device, super().vjp, case, inputs)
        return outputs, partial(_called, inputs[0].device, backward)


BACKEND = TorchBackend
