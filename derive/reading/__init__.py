"""Evaluation of a function's syntax tree over symbolic tensors."""

# Importing these fills the registry of operations.
from showgrad.derive.reading import (  # noqa: F401
    activations,
    arrays,
    creation,
    layers,
    linear_algebra,
    losses,
    reductions,
    repeating,
)
