"""Running models on symbols and on numbers, and the checks without which no result is printed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from showgrad.derive import sizes
from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import Error
from showgrad.derive.model import Model
from showgrad.derive.program import Program
from showgrad.derive.sizes import Expr
from showgrad.numeric.eager import Array
from showgrad.numeric.verification import sizing
from showgrad.numeric.verification.arithmetic import Floats, Symbols
from showgrad.numeric.verification.interpreter import Interpreter
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.sampling import Sampler

TOLERANCE = 1e-10
"""The relative error up to which two float64 results agree."""


class ResultError(Error):
    """A derived result failed its check."""


def require(holds: Any, claim: str) -> None:
    if not holds:
        raise ResultError(f"this result failed its check: {claim}")


def distance(got: Array, expected: Array) -> float:
    """The norm of the difference, relative to that of `expected` unless that is zero."""
    got, expected = (np.asarray(each, np.float64).ravel() for each in (got, expected))
    return float(np.linalg.norm(got - expected) / (np.linalg.norm(expected) or 1))


def agree(got: Array, expected: Array, claim: str, tolerance: float = TOLERANCE) -> float:
    """Check two arrays against each other, and return the tolerance that they met."""
    require(np.shape(got) == np.shape(expected) and distance(got, expected) <= tolerance, claim)
    return tolerance


def prove(left: Array, right: Array, claim: str) -> None:
    """Check that two expressions, or arrays of them, are the same for all values of their symbols."""
    for gap in np.ravel(np.subtract(left, right, dtype=object)):
        require(sympy.expand(gap) == 0 or sympy.simplify(gap) == 0, claim)


def solved(left: Expr, right: Expr, unknown: Expr) -> Expr:
    """The one value of `unknown` at which two expressions are equal."""
    roots = sympy.solve(left - right, unknown)
    require(len(roots) == 1, f"{left} = {right} has one solution")
    return roots[0]


def symbol_array(name: str, *shape: int, **assumptions: bool) -> Array:
    return sympy.symarray(name, shape, **(assumptions or {"real": True}))


def _on_symbols(
    program: Program, model: Model, inputs: Mapping[str, Array], seeds: Sequence[Array]
) -> list[Array]:
    binding = model.signature.bind({name: np.shape(each) for name, each in inputs.items()})
    values = [*(inputs[name] for name in model.specs), *seeds]
    given = {
        var: np.reshape(np.asarray(value, object), sizes.concrete(var.shape, binding.sizes))
        for var, value in zip(program.inputs, values, strict=True)
    }
    outputs = Interpreter(program, given, binding.sizes, Symbols()).outputs()
    return [
        each.reshape(binding.shape(var.shape))[()] for var, each in zip(program.outputs, outputs, strict=True)
    ]


def symbolic_value(model: Model, **inputs: Array) -> Array:
    """A smooth model's result, from its equations, for arrays of SymPy expressions."""
    return _on_symbols(model.program, model, inputs, ())[0]


def symbolic_gradients(derivation: Derivation, dy: Array, /, **inputs: Array) -> dict[str, Array]:
    """The gradients that the printed backward equations give for arrays of SymPy expressions."""
    gradients = _on_symbols(derivation.printed, derivation.model, inputs, [dy])[1:]
    return dict(zip(derivation.wrt, gradients, strict=True))


def numeric_value(model: Model, inputs: Mapping[str, Array]) -> Array:
    """A model's result in float64, from its equations and not from its function."""
    point = Point(
        model, model.signature.bind({name: each.shape for name, each in inputs.items()}), inputs, ()
    )
    return point.results(point.interpret(model.program, Floats()))[0]


def random_inputs(model: Model, seed: int = 0, **wanted: int) -> dict[str, Array]:
    """Standard normal inputs, and weights of variance 1/fan-in. Other sizes are 4, or near it."""
    values = sizing.fitted(model, {name: wanted.get(name, 4) for name in model.signature.size_names}, {})
    sampler = Sampler(model)
    return dict(
        sampler.draw(sizing.binding_of(values), sampler.uniform("normal"), np.random.default_rng(seed))
    )


def by_pytorch(model: Model, inputs: Mapping[str, Array], dy: Array = None) -> tuple[Array, dict[str, Array]]:
    """The value and gradients of PyTorch's own version of a catalog entry. By default `dy` is all ones."""
    import torch

    from showgrad.models.references import references_of

    tensors = {
        name: torch.tensor(np.asarray(each), requires_grad=model.specs[name].differentiable)
        for name, each in inputs.items()
    }
    with torch.enable_grad():
        value = next(iter(references_of(model).values()))(**tensors)
        value.backward(torch.ones_like(value) if dy is None else torch.tensor(dy))
    gradients = {name: each.grad.numpy() for name, each in tensors.items() if each.grad is not None}
    return value.detach().numpy(), gradients
