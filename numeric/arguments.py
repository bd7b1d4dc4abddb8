"""Checking a kernel's arguments, and converting them to the arrays that a back end takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from showgrad.derive import sizes
from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import InputError
from showgrad.derive.signature import Binding, Spec

_FLOATS = ("float16", "bfloat16", "float32", "float64")


@cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name


class Arrays:
    """How arguments are handled as NumPy arrays. The torch back end has its own for tensors."""

    def given(self, name: str, value: Any) -> Any:
        """An argument as an array, with its own type."""
        if isinstance(value, np.ma.MaskedArray):
            raise InputError(f"{name} is a masked array, whose mask would be ignored: pass a plain array")
        try:
            return np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} cannot be read as an array: {error}") from None

    def type_of(self, array: Any) -> str:
        return _name_of(array.dtype)

    def cast(self, array: Any, dtype: str) -> Any:
        """A contiguous array of this type."""
        if array.dtype == dtype:
            return np.asarray(array, order="C")
        with np.errstate(over="ignore"):
            return np.asarray(array, dtype, order="C")

    def is_ready(self, array: Any, dtype: str) -> bool:
        return type(array) is np.ndarray and array.dtype == dtype and array.flags.c_contiguous

    def check_bounds(self, case: "Case", arrays: Sequence[Any]) -> None:
        check_bounds(case, arrays)

    def zeros(self, shape: tuple[int, ...]) -> Any:
        return np.zeros(shape)


@dataclass(frozen=True)
class Slot:
    """An array's shape, the type that the user sees, and the type that it is `computed` in."""

    shape: tuple[int, ...]
    dtype: str
    computed: str


@dataclass
class Case:
    """All that follows from the shapes and types of a kernel's inputs.

    `bounds` holds the position, name, number of classes and skipped value of each index input. A back end
    may keep what it has prepared for this case in `prepared`.
    """

    binding: Binding
    dtype: str
    inputs: list[Slot]
    outputs: list[Slot]
    gradients: list[Slot]
    bounds: list[tuple[int, str, int, int | None]]
    prepared: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def is_plain(self) -> bool:
        """Whether a back end's results are already as the user sees them."""
        return all(a.dtype == a.computed for a in self.outputs + self.gradients)


def real_type(name: str, dtype: str) -> str:
    if dtype not in _FLOATS and not dtype.startswith(("int", "uint", "bool")):
        raise InputError(f"{name} has type {dtype}; a kernel takes real numbers of at most double precision")
    return dtype


def _float_type(name: str, spec: Spec, dtype: str, is_number: bool) -> str | None:
    """The float type that an input asks for, or None if it follows the others."""
    real_type(name, dtype)
    if spec.classes is not None:
        if not dtype.startswith(("int", "uint")):
            raise InputError(f"{name} is declared an index, so it must hold integers, not {dtype}")
        return None
    if is_number or dtype == "bool":
        return None
    return dtype if dtype in _FLOATS else None if "mask" in spec.properties else "float64"


def case_of(derivation: Derivation, described: Sequence[tuple[tuple[int, ...], str, bool]]) -> Case:
    """The case for inputs of these shapes and types; the third item says which were plain Python numbers."""
    model = derivation.model
    given = dict(zip(model.specs, described, strict=True))
    asked = {name: _float_type(name, model.specs[name], *each[1:]) for name, each in given.items()}
    binding = model.signature.bind({name: each[0] for name, each in given.items()})
    types = set(filter(None, asked.values())) or {"float64"}
    computed = "float64" if "float64" in types else "float32"
    promoted = types.pop() if len(types) == 1 else computed

    def slot(shape: sizes.Shape, dtype: str, is_index: bool = False) -> Slot:
        return Slot(binding.shape(shape), *(("int64", "int64") if is_index else (dtype, computed)))

    inputs = {
        name: slot(spec.shape, asked[name] or promoted, spec.classes is not None)
        for name, spec in model.specs.items()
    }
    return Case(
        binding,
        computed,
        list(inputs.values()),
        [slot(each.shape, promoted, each.classes is not None) for each in derivation.forward.outputs],
        [inputs[name] for name in derivation.wrt],
        _bounds(model.specs, model.signature.skips, binding),
    )


def _bounds(
    specs: Mapping[str, Spec], skips: Mapping[str, int], binding: Binding
) -> list[tuple[int, str, int, int | None]]:
    return [
        (place, name, int(sizes.evaluate(spec.classes, binding.sizes)), skips.get(name))
        for place, (name, spec) in enumerate(specs.items())
        if spec.classes is not None
    ]


def check_bounds(case: Case, arrays: Sequence[Any]) -> None:
    for place, name, classes, skip in case.bounds:
        index = arrays[place]
        plain = type(index) is np.ndarray
        if plain and index.item(index.argmin()) >= 0 and index.item(index.argmax()) < classes:
            continue
        if getattr(index, "is_meta", False):  # A tensor on PyTorch's meta device holds no values.
            continue
        outside = (index < 0) | (index >= classes)
        if outside.any():
            wrong = [each for each in index[outside].tolist() if each != skip]
            if wrong:
                raise InputError(f"{name} holds the index {wrong[0]}, which is outside range({classes})")
