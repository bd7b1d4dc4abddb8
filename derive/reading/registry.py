"""The table of every function and method that a model may call, by the library that spells it."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from showgrad.derive.errors import ModelError
from showgrad.derive.reading.values import Value

F = TypeVar("F", bound=Callable[..., Any])

MODULES = {
    "sg": "showgrad.numeric.functions",
    "np": "numpy",
    "np.linalg": "numpy.linalg",
    "scipy.special": "scipy.special",
    "torch": "torch",
    "F": "torch.nn.functional",
    "torch.linalg": "torch.linalg",
    "torch.special": "torch.special",
    "math": "math",
    "builtins": "builtins",
}
METHODS = {"numpy": "ndarray", "torch": "Tensor"}
_TORCH = ("torch", "F", "torch.linalg", "torch.special", "Tensor")
_TORCH_ALIASES = {"axis": "dim", "keepdims": "keepdim"}
_signature = cache(inspect.signature)


@dataclass(frozen=True)
class Operation:
    """One spelling. Its function has that library's signature, less the options that are not supported."""

    space: str
    name: str
    function: Callable[..., Value]

    @property
    def library(self) -> str | None:
        return (
            "torch"
            if self.space in _TORCH
            else "numpy"
            if self.space not in ("sg", "math", "builtins")
            else None
        )

    def __call__(self, *arguments: Value, **named: Value) -> Value:
        if self.library == "torch":
            named = {_TORCH_ALIASES.get(key, key): value for key, value in named.items()}
            if "input" in named and not arguments:
                arguments = (named.pop("input"),)
        signature = _signature(self.function)
        try:
            signature.bind(*arguments, **named)
        except TypeError as error:
            raise ModelError(
                f"this use of {self.name} is not supported ({error}); "
                f"it takes ({', '.join(signature.parameters)})"
            ) from None
        return self.function(*arguments, **named)


OPERATIONS: dict[tuple[str, str], Operation] = {}


def spelled(names: str, spaces: str) -> Callable[[F], F]:
    """Register a function under each of the names, in each of the modules or array types."""

    def register(function: F) -> F:
        for space in spaces.split():
            for name in names.split():
                assert (space, name) not in OPERATIONS, (space, name)
                OPERATIONS[space, name] = Operation(space, name, function)
        return function

    return register


@cache
def _by_identity(space: str) -> dict[int, Operation]:
    module = sys.modules[MODULES[space]]
    members = {**vars(module), **getattr(module, "FUNCTIONS", {})}
    return {
        id(members[name]): each
        for (where, name), each in OPERATIONS.items()
        if where == space and name in members
    }


def operation_of(function: object) -> Operation | None:
    """The entry for a library's function, however it was imported. No library is imported to find it."""
    for space, module in MODULES.items():
        if module in sys.modules and (found := _by_identity(space).get(id(function))):
            return found
    return None
