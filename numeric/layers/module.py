"""A model as a `torch.nn.Module` that holds some of its inputs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from showgrad.derive.errors import InputError
from showgrad.derive.signature import nearest
from showgrad.numeric.layers.function import TorchFunction


class TorchModule(nn.Module):
    """Holds inputs as parameters, or as buffers where they have no gradient. A call takes the other inputs.

    An `nn.Parameter` is shared with whoever else holds it. Any other value is copied.
    """

    def __init__(self, function: TorchFunction, held: Mapping[str, Any]) -> None:
        super().__init__()
        model = function.model
        for name in held:
            if name not in model.specs:
                raise InputError(f"{model.name} has no input {name}{nearest(name, model.specs)}")
        self._function = function
        self._held = tuple(name for name in model.specs if name in held)
        self._free = tuple(name for name in model.specs if name not in held)
        for name in self._held:
            if hasattr(self, name):
                raise InputError(f"every nn.Module has an attribute {name}, so rename that input to hold it")
            if name in function.wrt:
                self.register_parameter(name, _parameter(name, held[name]))
            else:
                self.register_buffer(name, _copy(name, held[name]))

    def forward(self, /, *arguments: Any, **named: Any) -> Any:
        if len(arguments) > len(self._free):
            raise InputError(
                f"this module takes {len(self._free)} inputs ({', '.join(self._free)}), not {len(arguments)}"
            )
        given = dict(zip(self._free, arguments, strict=False))
        for name in named:
            if name in self._held:
                raise InputError(f"{name} is held by this module, so a call does not take it")
            if name in given:
                raise InputError(f"{name} is given twice: by position and by name")
        return self._function(**given, **named, **{name: getattr(self, name) for name in self._held})

    def extra_repr(self) -> str:
        held = (f"{name}={tuple(getattr(self, name).shape)}" for name in self._held)
        return ", ".join([f"{self._function.model.name}({', '.join(self._free)})", *held])


def _copy(name: str, value: Any) -> Tensor:
    try:
        return torch.as_tensor(value).detach().clone(memory_format=torch.contiguous_format)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as a tensor: {error}") from None


def _parameter(name: str, value: Any) -> nn.Parameter:
    if isinstance(value, nn.Parameter):
        return value
    tensor = _copy(name, value)
    is_real = tensor.is_floating_point() or tensor.is_complex()
    return nn.Parameter(tensor if is_real else tensor.to(torch.get_default_dtype()))
