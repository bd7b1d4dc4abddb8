"""The torch back end: the numpy back end's module in PyTorch's spelling, run on the inputs' device."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from showgrad.derive.errors import InputError
from showgrad.derive.sizes import Expr
from showgrad.numeric.arguments import Arrays, Case, real_type
from showgrad.numeric.backends import torch_helpers
from showgrad.numeric.backends.base import NUMPY_ARRAYS, Backward, NumPyBackend, Values
from showgrad.numeric.backends.module import Module
from showgrad.numeric.backends.operations import Operations
from showgrad.numeric.backends.printing import Code, ScalarPrinter, wrapped
from showgrad.numeric.plan.values import Value


class TorchPrinter(ScalarPrinter):
    prefix = "torch."
    helpers = ("sigmoid", "sign", "sinh", "cosh")

    def as_real(self, code: str) -> Code:
        return Code(f"{wrapped(code)}.to(dtype)")

    def as_array(self, code: str) -> Code:
        return Code(f"torch.tensor({code}, **like)")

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
    decorators = ("@torch.no_grad()",)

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
            return torch.from_numpy(np.array(array, "int64" if "uint" in dtype else dtype, order="C")).to(
                self.device
            )
        if value.device != self.device and value.ndim:
            raise InputError(f"{name} is on the device {value.device}, but other inputs are on {self.device}")
        if value.layout != torch.strided:
            raise InputError(f"{name} is a sparse tensor; a kernel takes dense ones")
        return value.detach().to(self.device)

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


def _without_autocast(device: str) -> AbstractContextManager[Any]:
    active = torch.amp.autocast_mode.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if active else nullcontext()


class TorchBackend(NumPyBackend):
    module = TorchModule
    singular = torch.linalg.LinAlgError  # type: ignore[attr-defined]

    def library_for(self, inputs: Values) -> Arrays:
        tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
        return Tensors(max(tensors, key=lambda each: each.ndim > 0).device) if tensors else NUMPY_ARRAYS

    def forward(self, case: Case, inputs: Values) -> Values:
        if isinstance(inputs[0], torch.Tensor):
            with _without_autocast(inputs[0].device.type):
                return super().forward(case, inputs)
        return _arrays(self.forward(case, _tensors(inputs)))

    def vjp(self, case: Case, inputs: Values) -> tuple[Values, Backward]:
        if not isinstance(inputs[0], torch.Tensor):
            outputs, on_tensors = self.vjp(case, _tensors(inputs))
            return _arrays(outputs), lambda seeds: _arrays(on_tensors(_tensors(seeds)))
        device = inputs[0].device.type
        with _without_autocast(device):
            outputs, backward = super().vjp(case, inputs)

        def in_own_precision(seeds: Values) -> Values:
            with _without_autocast(device):
                return backward(seeds)

        return outputs, in_own_precision


BACKEND = TorchBackend
