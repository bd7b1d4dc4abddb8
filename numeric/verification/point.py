"""One set of inputs, at which programs are interpreted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from showgrad.derive import sizes
from showgrad.derive.model import Model
from showgrad.derive.program import Program
from showgrad.derive.signature import Binding
from showgrad.numeric.eager import Array
from showgrad.numeric.verification.arithmetic import Arithmetic
from showgrad.numeric.verification.interpreter import Interpreter


@dataclass(frozen=True, eq=False)
class Point:
    """Inputs by name and an incoming gradient for each output, in the shapes that a user sees."""

    model: Model
    binding: Binding
    inputs: Mapping[str, Array]
    seeds: Sequence[Array]

    def rounded(self, dtype: str) -> "Point":
        """The nearest point that a dtype can hold."""

        def nearest(value: Array) -> Array:
            return np.asarray(value, dtype).astype(np.float64) if value.dtype.kind == "f" else value

        inputs = {name: nearest(value) for name, value in self.inputs.items()}
        return replace(self, inputs=inputs, seeds=[*map(nearest, self.seeds)])

    def interpret(
        self, program: Program, arithmetic: Arithmetic, anchor: Interpreter | None = None
    ) -> Interpreter:
        """A program whose inputs are the model's, and after them perhaps the seeds."""
        given = {}
        for var, value in zip(program.inputs, (*self.inputs.values(), *self.seeds), strict=False):
            flat = np.reshape(value, sizes.concrete(var.shape, self.binding.sizes))
            given[var] = flat if var.classes is not None else arithmetic.array(flat)
        return Interpreter(program, given, self.binding.sizes, arithmetic, anchor)

    def results(self, interpreter: Interpreter) -> list[Array]:
        """A program's outputs as float64, in the shapes that a user sees."""
        pairs = zip(interpreter.program.outputs, interpreter.outputs(), strict=True)
        return [value.astype(np.float64).reshape(self.binding.shape(var.shape)) for var, value in pairs]
