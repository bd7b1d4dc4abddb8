"""A model's forward and backward passes, ready to call."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import numpy as np

from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import InputError
from showgrad.derive.signature import nearest
from showgrad.numeric.arguments import Arrays, Case, Slot, case_of, check_bounds, real_type
from showgrad.numeric.backends.base import NUMPY_ARRAYS, Backend, Mode, Shortcut
from showgrad.numeric.second_order import SecondOrder

BACKENDS = ("numpy", "compiled", "torch")
"""The back ends that always run on a CPU."""
TENSOR_BACKENDS = ("torch", "triton")
"""The back ends that take tensors, on a GPU too. The others take NumPy arrays."""
ALL_BACKENDS = (*BACKENDS, "triton")
_MODULES = {
    "numpy": "base",
    "compiled": "compiled.backend",
    "torch": "torch_backend",
    "triton": "triton.backend",
}
_REMEMBERED_SHAPES = 256
_layout_of = attrgetter("__class__", "shape", "strides", "dtype")

Gradients = dict[str, Any]


def _no_shortcut(*arrays: Any) -> None:
    return None


class Kernel(SecondOrder):
    """Computes a model, and the gradients that its derivation was asked for.

    Inputs are given by position or by name, and never written to. Results are new arrays.
    """

    def __init__(self, derivation: Derivation, backend: str = "compiled") -> None:
        if backend not in ALL_BACKENDS:
            hint = nearest(str(backend), ALL_BACKENDS) or f"; choose from {', '.join(ALL_BACKENDS)}"
            raise InputError(f"there is no back end {backend!r}{hint}")
        self.derivation, self.model, self.backend = derivation, derivation.model, backend
        self._backend: Backend = import_module(f"showgrad.numeric.backends.{_MODULES[backend]}").BACKEND(
            derivation
        )
        self._names = tuple(self.model.specs)
        self._returns_tuple = self.model.returns_tuple
        self._case_of = lru_cache(_REMEMBERED_SHAPES)(partial(case_of, derivation))
        self._derived = {}
        self._ready: dict[tuple[Any, ...], Case] = {}
        self._forward: Shortcut = _no_shortcut
        self._fused: Shortcut = _no_shortcut
        self._split: tuple[Any, ...] = (None, _no_shortcut, _no_shortcut)

    @property
    def source(self) -> str:
        """The generated code. For the numpy back end it is a module that needs NumPy alone."""
        return self._backend.source

    def __repr__(self) -> str:
        return f"<{self.backend} kernel of {self.model.name}>"

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        values = self.in_order(arguments, named) if named else arguments
        if found := self._forward(*values):
            return found[:-1] if self._returns_tuple else found[0]
        library, case, arrays = self._inputs(values)
        (self._forward,) = self._shortcuts(case, "forward")
        return self._value(library, case, self._backend.forward(case, arrays))

    def vjp(self, /, *arguments: Any, **named: Any) -> tuple[Any, Callable[[Any], Gradients]]:
        """The result, and a function from the result's gradient to those of the inputs."""
        values = self.in_order(arguments, named) if named else arguments
        case, forward, backward = self._split
        if found := forward(*values):
            value = found[:-2] if self._returns_tuple else found[0]
            return value, partial(self._pull_back, case, backward, found[-2])
        library, case, arrays = self._inputs(values)
        self._split = (case, *self._shortcuts(case, "split"))
        outputs, pull_back = self._backend.vjp(case, arrays)

        def pullback(dy: Any, /) -> Gradients:
            return self._gradients(library, case, pull_back(self._seeds(library, case, dy)))

        return self._value(library, case, outputs), pullback

    def _pull_back(self, case: Case, backward: Shortcut, saved: Any, dy: Any, /) -> Gradients:
        found = None if self._returns_tuple else backward(dy, saved)
        gradients: Gradients = (found or backward(*self._seeds(NUMPY_ARRAYS, case, dy), saved))[0]
        return gradients

    def value_and_vjp(self, dy: Any, /, *arguments: Any, **named: Any) -> tuple[Any, Gradients]:
        """The result, and the gradients of the inputs where that of the result is `dy`."""
        values = self.in_order(arguments, named) if named else arguments
        if not self._returns_tuple:
            if found := self._fused(*values, dy):
                return found[0], found[1]
        elif type(dy) is tuple and len(values) == len(self._names) and (found := self._fused(*values, *dy)):
            return found[:-1], found[-1]
        library, case, arrays = self._inputs(values)
        (self._fused,) = self._shortcuts(case, "fused")
        outputs, gradients = self._backend.value_and_vjp(case, arrays, self._seeds(library, case, dy))
        return self._value(library, case, outputs), self._gradients(library, case, gradients)

    def value_and_grad(self, /, *arguments: Any, **named: Any) -> tuple[Any, Gradients]:
        """A scalar result and its gradients."""
        values = self.in_order(arguments, named) if named else arguments
        if not self._returns_tuple and (found := self._fused(*values, 1.0)):
            return found[0], found[1]
        library, case, arrays = self._inputs(values)
        if self._returns_tuple or (case.outputs[0].shape and not self.derivation.scalar):
            result = "a tuple" if self._returns_tuple else f"shape {case.outputs[0].shape}"
            raise InputError(
                f"value_and_grad needs a scalar result, but {self.model.name} returns {result}; "
                "use value_and_vjp with the result's gradient"
            )
        (self._fused,) = self._shortcuts(case, "fused")
        if (one := case.prepared.get(library)) is None:
            one = case.prepared[library] = self._seeds(library, case, np.ones(case.outputs[0].shape))
        outputs, gradients = self._backend.value_and_vjp(case, arrays, one)
        return self._value(library, case, outputs), self._gradients(library, case, gradients)

    def bound(self, /, *arguments: Any) -> tuple[Backend, Arrays, Case]:
        """What runs a call like this one, for a caller that has its own way to tell that calls are alike."""
        return self._backend, *self._inputs(arguments)[:2]

    def _shortcuts(self, case: Case, mode: Mode) -> list[Shortcut]:
        """What to try first in the next call, since most calls repeat the shapes of the one before."""
        offered = self._backend.shortcuts(case, mode) if case.is_plain else []
        return offered or [_no_shortcut] * (2 if mode == "split" else 1)

    def _like(self, derivation: Derivation, dense: bool) -> "Kernel":
        """A `dense` result is a few large products, on which BLAS beats the compiled back end's routine."""
        return Kernel(derivation, "numpy" if dense and self.backend == "compiled" else self.backend)

    def in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Sequence[Any]:
        """A call's arguments in the order of the model's inputs."""
        names = self._names
        if len(arguments) + len(named) == len(names):
            try:
                return [*arguments, *map(named.__getitem__, names[len(arguments) :])] if named else arguments
            except KeyError:
                pass
        if len(arguments) > len(names):
            raise InputError(
                f"{self.model.name} takes {len(names)} inputs ({', '.join(names)}), not {len(arguments)}"
            )
        for name in named:
            if name in self.model.constants:
                raise InputError(
                    f"{name} is a constant of {self.model.name}: set it with model.bind({name}=...)"
                )
            if name not in names:
                raise InputError(f"{self.model.name} has no input {name}{nearest(name, names)}")
            if name in names[: len(arguments)]:
                raise InputError(f"{name} is given twice: by position and by name")
        missing = [name for name in names[len(arguments) :] if name not in named]
        raise InputError(f"{self.model.name} also needs {', '.join(missing)}")

    def _inputs(self, given: Sequence[Any]) -> tuple[Arrays, Case, Sequence[Any]]:
        values = self.in_order(tuple(given), {})
        try:
            layout = tuple(map(_layout_of, values))
        except AttributeError:
            layout = ()
        if (case := self._ready.get(layout)) is not None:
            if case.bounds:
                check_bounds(case, values)
            return NUMPY_ARRAYS, case, values
        library = self._backend.library_for(values)
        arrays = [library.given(name, value) for name, value in zip(self._names, values, strict=True)]
        case = self._case_of(
            tuple(
                (tuple(array.shape), library.type_of(array), type(value) in (int, float))
                for array, value in zip(arrays, values, strict=True)
            )
        )
        library.check_bounds(case, arrays)
        if all(library.is_ready(each, slot.computed) for each, slot in zip(values, case.inputs, strict=True)):
            if len(self._ready) >= _REMEMBERED_SHAPES:
                self._ready.clear()
            self._ready[layout] = case
        return (
            library,
            case,
            [library.cast(a, slot.computed) for a, slot in zip(arrays, case.inputs, strict=True)],
        )

    def _seeds(self, library: Arrays, case: Case, dy: Any) -> list[Any]:
        if not self._returns_tuple:
            return [self._seed(library, case, "dy", dy, case.outputs[0])]
        if not isinstance(dy, tuple | list) or len(dy) != len(case.outputs):
            raise InputError(
                f"{self.model.name} returns a tuple of {len(case.outputs)}, so dy must be one too"
            )
        return [
            self._seed(
                library, case, f"dy[{place}]", library.zeros(slot.shape) if each is None else each, slot
            )
            for place, (each, slot) in enumerate(zip(dy, case.outputs, strict=True))
        ]

    @staticmethod
    def _seed(library: Arrays, case: Case, name: str, dy: Any, slot: Slot) -> Any:
        if library.is_ready(dy, case.dtype) and dy.shape == slot.shape:
            return dy
        array = library.given(name, dy)
        real_type(name, library.type_of(array))
        if tuple(array.shape) != slot.shape:
            raise InputError(f"{name} has shape {tuple(array.shape)}, but the result has shape {slot.shape}")
        return library.cast(array, case.dtype)

    def _value(self, library: Arrays, case: Case, outputs: Sequence[Any]) -> Any:
        if not case.is_plain:
            outputs = _restored(library, outputs, case.outputs)
        return tuple(outputs) if self._returns_tuple else outputs[0]

    def _gradients(self, library: Arrays, case: Case, gradients: Sequence[Any]) -> Gradients:
        if not case.is_plain:
            gradients = _restored(library, gradients, case.gradients)
        return dict(zip(self.derivation.wrt, gradients, strict=True))


def _restored(library: Arrays, arrays: Sequence[Any], slots: list[Slot]) -> list[Any]:
    return [library.cast(array, slot.dtype) for array, slot in zip(arrays, slots, strict=True)]
