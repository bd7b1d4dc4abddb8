"""A model's two passes on tensors: which kernel runs, in which precision, and what shapes come out."""

import functools
import math
from collections.abc import Callable, Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from showgrad.derive.derivation import Derivation
from showgrad.derive.derived import Derived
from showgrad.derive.errors import Error, InputError
from showgrad.derive.higher import hvp_program, jvp_program
from showgrad.derive.model import Model
from showgrad.derive.program import Program
from showgrad.derive.sizes import LEADING, Size
from showgrad.numeric.arguments import Arrays, Case, real_type
from showgrad.numeric.backends.printing import size_code
from showgrad.numeric.backends.triton.backend import TritonBackend
from showgrad.numeric.kernel import TENSOR_BACKENDS, Kernel

Pullback = Callable[[Sequence[Tensor]], list[Tensor]]

_REMEMBERED_SHAPES = 256
_layout_of = attrgetter("shape", "dtype", "device")
_known: dict[str, "Passes"] = {}
"""Entries are never dropped: a graph that PyTorch has traced holds only the key, and may run at any time."""


class UnsupportedDerivative(Error, RuntimeError):
    """Autograd asked a layer for a derivative that it does not have."""


def register(model: Model, backend: str | None) -> str:
    """The key that stands for these equations in a traced graph. It is the same in every process."""
    program = model.program
    parts: list[object] = [
        model.shapes,
        backend,
        model.returns_tuple,
        [each.digest for each in program.inputs],
    ]
    parts += [(each.target.digest, each.value.digest, each.source) for each in program.equations]
    parts += [each.digest for each in program.outputs]
    key = f"{model.name}-{blake2b(repr(parts).encode(), digest_size=12).hexdigest()}"
    _known.setdefault(key, Passes(key, model, backend))
    return key


def passes_of(key: str) -> "Passes":
    if key not in _known:
        raise InputError(
            f"this graph calls the model {key.rpartition('-')[0]}, which this process has not wrapped: "
            "call sg.torch_function on it first"
        )
    return _known[key]


def result_type(inputs: Sequence[Tensor]) -> torch.dtype:
    """PyTorch's promotion: integers follow floats, and tensors with no axes follow those that have some."""
    floats = [each for each in inputs if each.is_floating_point()]
    types = {each.dtype for each in floats if each.ndim} or {each.dtype for each in floats}
    return functools.reduce(torch.promote_types, types) if types else torch.get_default_dtype()


def device_of(inputs: Sequence[Tensor]) -> torch.device:
    """A number on the CPU may accompany tensors on another device."""
    return next((each.device for each in inputs if not each.is_cpu), inputs[0].device)


def _evaluated(size: Size, values: dict[str, Any]) -> Any:
    """A size, from values that may be PyTorch's symbolic integers."""
    names = {name: f"values[{name!r}]" for name in values}
    return eval(size_code(size, names), {"values": values, "min": torch.sym_min, "max": torch.sym_max})


def _handed_over(results: Sequence[Tensor]) -> list[Tensor]:
    """Autograd lets no output that is a view be changed in place."""
    return [each.contiguous().detach() for each in results]


class Passes:
    """`wanted` says of each input whether its gradient is to be computed."""

    def __init__(self, key: str, model: Model, backend: str | None) -> None:
        self.key, self.model, self.backend = key, model, backend
        self.kernel = functools.cache(self._kernel)
        self._ready: dict[tuple[Any, ...], tuple[TritonBackend, Arrays, Case] | None] = {}

    def _names(self, wanted: Sequence[bool]) -> list[str]:
        return [name for name, needed in zip(self.model.specs, wanted, strict=True) if needed]

    def jvp(self, moving: Sequence[bool]) -> str:
        """The key of the program from the inputs and their tangents to the tangents of the outputs."""
        return self._second("jvp", jvp_program, self._names(moving))

    def hvp(self, moving: Sequence[bool], wanted: Sequence[bool]) -> str:
        """The key of the program from the inputs, seeds and tangents to the change in each gradient."""
        return self._second("hvp", hvp_program, self._names(moving), self._names(wanted), False)

    def _second(self, what: str, make: Callable[..., Program], *options: object) -> str:
        if (key := f"{self.key} {what} {options}") not in _known:
            derived = Derived(self.model, what, make(Derivation(self.model).evaluated, *options))
            _known.setdefault(key, _SecondPasses(key, derived, self.backend))
        return key

    def _derivation(self, wanted: Sequence[bool]) -> Derivation:
        return Derivation(self.model, self._names(wanted))

    def _kernel(self, wanted: tuple[bool, ...], device: torch.device) -> Kernel:
        backend = self.backend or ("compiled" if device.type == "cpu" else "torch")
        if device.type != "cpu" and backend not in TENSOR_BACKENDS:
            raise InputError(f"the {backend} back end runs on the CPU, and the inputs are on {device}")
        return Kernel(self._derivation(wanted), backend)

    def forward(
        self, inputs: Sequence[Tensor], wanted: tuple[bool, ...], borrows: bool = False
    ) -> tuple[list[Tensor], Pullback | None]:
        """The outputs; and if any gradient is wanted, a function from their gradients to the wanted ones.

        If that function `borrows`, it may read the inputs themselves.
        """
        ready = (inputs[0].is_cuda or self.backend == "triton") and self._readied(inputs, wanted)
        if not ready:
            return self._converting(inputs, wanted)
        backend, library, case = ready
        if case.bounds:
            library.check_bounds(case, inputs)
        if not any(wanted):
            return _handed_over(backend.forward(case, inputs)), None
        outputs, backward = backend.vjp(case, inputs, borrows)
        return _handed_over(outputs), lambda seeds: _handed_over(backward(seeds))

    def _readied(
        self, inputs: Sequence[Tensor], wanted: tuple[bool, ...]
    ) -> tuple[TritonBackend, Arrays, Case] | None:
        """What runs inputs that need no conversion. Checking each anew takes longer than most GPU kernels."""
        layout = (wanted, *map(_layout_of, inputs))
        try:
            return self._ready[layout]
        except KeyError:
            pass
        ready, dtype, device = None, result_type(inputs), inputs[0].device
        types = [dtype if each.classes is None else torch.int64 for each in self.model.specs.values()]
        is_plain = [(each.dtype, each.device) for each in inputs] == [(each, device) for each in types]
        if is_plain and dtype in (torch.float32, torch.float64):
            backend, library, case = self.kernel(wanted, device).bound(*inputs)
            if isinstance(backend, TritonBackend) and all(a.dtype == case.dtype for a in case.outputs):
                ready = backend, library, case
        if len(self._ready) >= _REMEMBERED_SHAPES:
            self._ready.clear()
        self._ready[layout] = ready
        return ready

    def _converting(
        self, inputs: Sequence[Tensor], wanted: tuple[bool, ...]
    ) -> tuple[list[Tensor], Pullback | None]:
        kernel, dtype = self.kernel(wanted, device_of(inputs)), result_type(inputs)
        computed = torch.float64 if dtype == torch.float64 else torch.float32
        on_arrays, several = kernel.backend not in TENSOR_BACKENDS, self.model.returns_tuple

        def given(tensor: Tensor, is_index: bool = False) -> Any:
            if tensor.dtype != computed and not is_index:
                tensor = tensor.to(computed)
            return tensor.numpy(force=True) if on_arrays else tensor

        def returned(result: Any, dtype: torch.dtype, on_cpu: bool = False) -> Tensor:
            tensor: Tensor = torch.from_numpy(result) if on_arrays else result.contiguous().detach()
            tensor = tensor if tensor.dtype == dtype else tensor.to(dtype)
            return tensor.cpu() if on_cpu and not on_arrays else tensor

        arrays = []
        for (name, spec), tensor in zip(self.model.specs.items(), inputs, strict=True):
            if tensor.dtype != computed:
                self._check_type(name, tensor, spec.classes is not None)
            arrays.append(given(tensor, spec.classes is not None))
        value, pullback = kernel.vjp(*arrays) if any(wanted) else (kernel(*arrays), None)
        outputs = [returned(each, dtype) for each in (value if several else [value])]
        if pullback is None:
            return outputs, None
        kinds = [(each.dtype, each.is_cpu) for each, needed in zip(inputs, wanted, strict=True) if needed]

        def backward(seeds: Sequence[Tensor]) -> list[Tensor]:
            gradients = pullback(tuple(map(given, seeds)) if several else given(seeds[0]))
            return [returned(each, *kind) for each, kind in zip(gradients.values(), kinds, strict=True)]

        return outputs, backward

    @staticmethod
    def _check_type(name: str, tensor: Tensor, is_index: bool) -> None:
        dtype = real_type(name, str(tensor.dtype).removeprefix("torch."))
        if is_index and tensor.is_floating_point():
            raise InputError(f"{name} is declared an index, so it must hold integers, not {dtype}")

    def output_shapes(self, shapes: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
        """Symbolic sizes stay symbolic. They are checked when the kernel runs, and plain ones here."""
        model, given = self.model, dict(zip(self.model.specs, shapes, strict=True))
        if all(type(size) is int for shape in shapes for size in shape):
            binding = model.signature.bind(given)
            return [binding.shape(each.shape) for each in model.program.outputs]
        leading: tuple[Any, ...] = ()
        for name, spec in model.specs.items():
            if spec.shape[:1] == (LEADING,):
                leading = tuple(given[name][: len(given[name]) + 1 - len(spec.shape)])
        values: dict[str, Any] = {LEADING.name: math.prod(leading)}
        for symbol, name, axis, formula in model.signature.solutions:
            values[symbol] = _evaluated(formula, {**values, "axis length": given[name][axis]})
        return [
            tuple(part for a in each.shape for part in (leading if a == LEADING else [_evaluated(a, values)]))
            for each in model.program.outputs
        ]


class _SecondPasses(Passes):
    """A part of a double backward pass. It has no gradients of its own."""

    def __init__(self, key: str, derived: Derived, backend: str | None) -> None:
        super().__init__(key, derived.model, backend)
        self.derived = derived

    def _derivation(self, wanted: Sequence[bool]) -> Derivation:
        return self.derived

    def forward(
        self, inputs: Sequence[Tensor], wanted: tuple[bool, ...], borrows: bool = False
    ) -> tuple[list[Tensor], Pullback]:
        return super().forward(inputs, (False,) * len(wanted))[0], _no_third_derivative


def _no_third_derivative(seeds: Sequence[Tensor]) -> list[Tensor]:
    raise UnsupportedDerivative(
        "a showgrad layer has first and second derivatives; for a third, call the model itself"
    )
