"""Comparing results by relative error, for each gradient and each time step."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from showgrad.derive.model import Model
from showgrad.derive.signature import Binding
from showgrad.derive.sizes import Shape
from showgrad.numeric.eager import Array
from showgrad.numeric.verification.sizing import loop_lengths
from showgrad.numeric.verification.verdict import Mismatch

TOLERANCES = {"float64": 1e-10, "float32": 64 * float(np.finfo(np.float32).eps)}


@dataclass(frozen=True)
class Quantity:
    """An output, or the gradient of `input`. `time` is an axis, counted from the end."""

    name: str
    shape: Shape
    input: str | None = None
    time: int | None = None

    def size(self, values: Array) -> Array:
        """The largest magnitude at each time step, or in all. It broadcasts against `values`."""
        values = np.abs(np.asarray(values, np.float64))
        others = tuple(axis for axis in range(-values.ndim, 0) if axis != self.time)
        return values.max(others, keepdims=True)

    def allowance(self, expected: Array, dtype: str) -> Array:
        """The error that is in order whatever its cause: the tolerance, and what underflow may lose."""
        return TOLERANCES[dtype] * self.size(finite(expected)) + 1024 * float(np.finfo(dtype).tiny)

    def errors(self, got: Array, expected: Array) -> Array:
        """Each element's error, relative to the largest expected magnitude at its time step."""
        gap = difference(got, expected)
        with np.errstate(all="ignore"):
            return np.where(gap == 0, 0.0, gap / self.size(finite(expected)))

    def mismatch(self, got: Array, expected: Array, among: Array = True) -> Mismatch:
        """The worst of the chosen elements."""
        errors = self.errors(got, expected)
        ranks = np.where(
            among, np.where(np.isinf(errors), 1e300 + difference(got, expected) * 1e290, errors), -1
        )
        element = tuple(map(int, np.unravel_index(np.argmax(ranks), errors.shape)))
        ours, theirs, error = (float(np.asarray(each)[element]) for each in (got, expected, errors))
        return Mismatch(self.name, element, ours, theirs, error)

    def concrete(self, binding: Binding) -> tuple[int, ...]:
        return binding.shape(self.shape)


def finite(values: Array) -> Array:
    """The values, with zero for those that are not finite."""
    return np.where(np.isfinite(values), values, 0)


def difference(got: Array, expected: Array) -> Array:
    """|got − expected|. Equal infinities are no distance apart, and NaN is infinitely far from anything."""
    with np.errstate(all="ignore"):
        gap = np.abs(np.asarray(got, np.float64) - expected)
    return np.where(got == expected, 0.0, np.where(np.isnan(gap), np.inf, gap))


def quantities(model: Model, wrt: Iterable[str]) -> list[Quantity]:
    """A model's outputs, then its gradients."""
    lengths = loop_lengths(model)
    symbols = {symbol for each in lengths for symbol in each.free_symbols}

    def time(shape: Shape) -> int | None:
        axes = (axis for axis, size in enumerate(shape) if size in lengths or size.free_symbols & symbols)
        return next((axis - len(shape) for axis in axes), None)

    found = [
        Quantity(f"out{number}" if model.returns_tuple else "out", each.shape, None, time(each.shape))
        for number, each in enumerate(model.program.outputs, 1)
    ]
    shapes = {name: model.specs[name].shape for name in wrt}
    return found + [Quantity(f"d{name}", shape, name, time(shape)) for name, shape in shapes.items()]
