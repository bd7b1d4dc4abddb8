"""A model as a function of tensors, under autograd."""

from numbers import Integral, Real
from typing import Any, Self

import torch
from torch import Tensor

from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import InputError
from showgrad.numeric.kernel import Kernel
from showgrad.numeric.layers import pickling
from showgrad.numeric.layers.operators import call
from showgrad.numeric.layers.passes import register


class TorchFunction:
    """Called like the model, on tensors. Inputs outside the derivation's `wrt` count as detached."""

    def __init__(self, derivation: Derivation, backend: str | None = None) -> None:
        self.model, self.wrt, self.backend = derivation.model, derivation.wrt, backend
        self._kernel = Kernel(derivation, backend or "torch")  # It never runs, but it knows the parameters.
        self._inputs = [
            (name, name in self.wrt, spec.classes is not None) for name, spec in self.model.specs.items()
        ]
        self._returns_tuple = self.model.returns_tuple
        self.key = register(self.model, backend)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        values = self._kernel.in_order(arguments, named)
        tensors = []
        for (name, has_gradient, is_index), value in zip(self._inputs, values, strict=True):
            tensor = value if isinstance(value, Tensor) else _number(name, value, is_index, values)
            if tensor.layout != torch.strided or tensor.is_nested:
                raise InputError(f"{name} is a sparse or nested tensor; a layer takes dense ones")
            tensors.append(tensor if has_gradient else tensor.detach())
        outputs = call(self.key, tensors)
        return tuple(outputs) if self._returns_tuple else outputs[0]

    def __repr__(self) -> str:
        return f"<torch function {self.model.name}({', '.join(self.model.specs)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (pickling.dumps(self.model), self.wrt, self.backend)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _restored(model: bytes, wrt: tuple[str, ...], backend: str | None) -> TorchFunction:
    return TorchFunction(Derivation(pickling.loads(model), wrt), backend)


def _number(name: str, value: Any, is_index: bool, others: Any) -> Tensor:
    """A Python number as a tensor that widens no other input."""
    if not isinstance(value, Real):
        raise InputError(f"{name} must be a tensor or a number, not {type(value).__name__}")
    if is_index and isinstance(value, Integral):
        return torch.scalar_tensor(int(value), dtype=torch.int64)
    is_double = any(isinstance(each, Tensor) and each.dtype == torch.float64 for each in others)
    return torch.scalar_tensor(float(value), dtype=torch.float64 if is_double else torch.float32)
