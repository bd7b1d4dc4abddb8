"""Directional derivatives of a model's forward equations, by finite differences in mpmath.

No backward equation takes part. With 160 digits and a step of 1e-70, a difference is good to over 50.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from showgrad.derive.model import Model
from showgrad.derive.signature import Binding
from showgrad.numeric.eager import Array
from showgrad.numeric.verification.arithmetic import Precise
from showgrad.numeric.verification.interpreter import Interpreter
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.sizing import cost

DIGITS = 50
PRECISE = Precise(160)
_STEP = PRECISE.context.mpf("1e-70")
_BUDGET = 150_000
"""The most operations that one forward pass in mpmath may take."""


def affordable(model: Model, binding: Binding) -> bool:
    elements, multiplications = cost(model, binding.sizes)
    return 5 * elements + multiplications <= _BUDGET


class Differences:
    """Derivatives at a point of the loss Σ seed ⊙ output."""

    def __init__(self, point: Point) -> None:
        self.point = point
        self.forward = point.interpret(point.model.program, PRECISE)
        self._seeds = [PRECISE.array(each).ravel() for each in point.seeds]

    @property
    def noise(self) -> Any:
        """A bound on what the method itself adds to a derivative that is truly zero."""
        sizes = [abs(x) for each in self.forward.outputs() for x in each.flat if PRECISE.context.isfinite(x)]
        return (1 + max(sizes, default=0)) * PRECISE.context.mpf("1e-62")

    def along(self, direction: Mapping[str, Array], side: int = 1) -> Any:
        """The derivative along a direction, given for some of the inputs, from the right or (-1) the left."""
        base, step = self.forward, side * _STEP
        given = dict(base.given)
        for var in base.program.inputs:
            if var.name in direction:
                shift = PRECISE.array(direction[var.name]).reshape(given[var].shape)
                given[var] = np.asarray(given[var] + shift * step)
        moved = Interpreter(base.program, given, base.sizes, PRECISE, anchor=base)
        changes = (
            seed * (after - before)
            for seeds, new, old in zip(self._seeds, moved.outputs(), base.outputs(), strict=True)
            for seed, after, before in zip(seeds, new.flat, old.flat, strict=True)
            if after != before
        )
        return PRECISE.context.fsum(changes) / step

    def partial(self, name: str, element: tuple[int, ...], side: int = 1) -> Any:
        """The derivative with respect to one element of an input."""
        direction = np.zeros(np.shape(self.point.inputs[name]))
        direction[element] = 1
        return self.along({name: direction}, side)
