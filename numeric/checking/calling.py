"""Running a user's backward pass: a NumPy function, or a `torch.autograd.Function`."""

import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np

from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.numeric.eager import Array
from showgrad.numeric.verification.point import Point


@dataclass(frozen=True)
class Answer:
    """What the code gave at one point, or how it failed. Only an autograd function has `outputs`."""

    gradients: Mapping[Any, Any] = field(default_factory=dict)
    outputs: tuple[Array, ...] | None = None
    failure: str = ""


def _is_autograd(backward: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and inspect.isclass(backward) and issubclass(backward, torch.autograd.Function)


def as_array(value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.to_dense() if value.is_sparse else value).numpy()
    return np.array(value)


def _constants(model: Model, backward: Callable[..., Any]) -> dict[str, Any]:
    """The model's constants that a function has parameters for."""
    asked = inspect.signature(backward).parameters if inspect.isfunction(backward) else ()
    return {name: value for name, value in model.constants.items() if name in asked}


def _check_parameters(model: Model, backward: Callable[..., Any]) -> None:
    if inspect.isfunction(backward):
        signature = inspect.signature(backward, follow_wrapped=False)
        try:
            signature.bind(None, **model.specs, **_constants(model, backward))
        except TypeError:
            raise InputError(
                f"{backward.__name__} takes ({', '.join(signature.parameters)}), and must take the incoming "
                f"gradient and then the inputs by name: (dy, {', '.join(model.specs)})"
            ) from None


@dataclass(frozen=True)
class Caller:
    """Calls the code on copies of a point's arrays, in `dtype`, with masks as numbers or as booleans."""

    model: Model
    backward: Callable[..., Any]
    dtype: str = "float64"
    booleans: bool = False

    @classmethod
    def of(cls, model: Model, backward: Any) -> "Caller":
        if _is_autograd(owner := getattr(backward, "__self__", None)):
            backward = owner
        if not callable(backward):
            raise InputError(
                "backward must be a function backward(dy, **inputs) or a torch.autograd.Function, "
                f"not {type(backward).__name__}"
            )
        if not _is_autograd(backward):
            _check_parameters(model, backward)
        return cls(model, backward)

    def __call__(self, point: Point) -> Answer:
        inputs = {name: self._copy(value, name) for name, value in point.inputs.items()}
        seeds = [self._copy(each, None) for each in point.seeds]
        try:
            with warnings.catch_warnings(action="ignore"):
                return (self._autograd if _is_autograd(self.backward) else self._plain)(inputs, seeds)
        except (Exception, SystemExit) as error:  # It is the user's code, and may raise anything.
            frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename != __file__]
            own = [each for each in frames if "site-packages" not in each.filename]
            place = f" at {PurePath(own[-1].filename).name}:{own[-1].lineno}" if own else ""
            shapes = [f"{name} {value.shape}" for name, value in point.inputs.items()]
            shapes += [f"dy {each.shape}" for each in point.seeds]
            return Answer(
                failure=f"{type(error).__name__}{place}: {error}\n    with the shapes {', '.join(shapes)}"
            )

    def _copy(self, value: Array, name: str | None) -> Array:
        if self.booleans and name and "mask" in self.model.specs[name].properties:
            return np.array(value, bool)
        return np.array(value, self.dtype if value.dtype.kind == "f" else None)

    def _plain(self, inputs: dict[str, Array], seeds: list[Array]) -> Answer:
        constants = _constants(self.model, self.backward)
        found = self.backward(tuple(seeds) if self.model.returns_tuple else seeds[0], **inputs, **constants)
        if not isinstance(found, Mapping):
            raise TypeError(
                f"it must return a dictionary of gradients by input name, not {type(found).__name__}"
            )
        return Answer({name: None if each is None else as_array(each) for name, each in found.items()})

    def _autograd(self, inputs: dict[str, Array], seeds: list[Array]) -> Answer:
        """Its backward is called directly: autograd would refuse a wrong shape and not name the input."""
        import torch

        function: Any = self.backward
        tensors = {name: torch.from_numpy(value) for name, value in inputs.items()}
        given = {**self.model.constants, **tensors}
        names = list(inspect.signature(function.forward).parameters)
        names = names[1:] if function.setup_context is torch.autograd.Function.setup_context else names
        if not tensors.keys() <= set(names) <= given.keys():
            names = list(tensors)
        with torch.inference_mode(False), torch.enable_grad():
            for name, each in tensors.items():
                given[name] = each.clone().requires_grad_(self.model.specs[name].differentiable).clone()
            result = function.apply(*(given[name] for name in names))
        outputs = tuple(result) if isinstance(result, tuple | list) else (result,)
        if len(outputs) != len(seeds):
            raise TypeError(f"its forward gives {len(outputs)} results, and the model gives {len(seeds)}")
        values, node = tuple(map(as_array, outputs)), next(filter(None, (each.grad_fn for each in outputs)))
        with torch.no_grad():
            found = node.apply(
                *(torch.from_numpy(seed).to(y.dtype) for seed, y in zip(seeds, outputs, strict=True))
            )
        found = found if isinstance(found, tuple | list) else (found,)
        if any(each is not None for each in found[len(names) :]):
            raise TypeError(f"its backward gives {len(found)} gradients for {len(names)} inputs")
        gradients = {}
        for name, each in zip(names, found, strict=False):
            if name in tensors and each is not None and self.model.specs[name].differentiable:
                shape = tensors[name].shape
                fits = each.ndim >= len(shape) and all(
                    a in (1, b) for a, b in zip(shape[::-1], each.shape[::-1], strict=False)
                )
                gradients[name] = as_array(each.sum_to_size(shape) if fits else each)  # As autograd does.
        return Answer(gradients, values)
