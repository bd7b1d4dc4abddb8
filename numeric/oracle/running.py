"""Running a model's function on tensors."""

import contextlib
import itertools
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from showgrad.derive.model import Model
from showgrad.numeric.eager import Array
from showgrad.numeric.oracle.arrays import Function, OracleError, bare, wrapped
from showgrad.numeric.oracle.table import array
from showgrad.numeric.oracle.translation import Kind, Translation, kind_of, plain

_settings = threading.RLock()


@contextlib.contextmanager
def _defaults(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Make new tensors of this dtype, on this device. Otherwise `0.1 * (x > 0)` would be float32."""
    with _settings, contextlib.nullcontext() if device.type == "cpu" else device:
        before = torch.get_default_dtype()
        torch.set_default_dtype(dtype)
        try:
            yield
        finally:
            torch.set_default_dtype(before)


@contextlib.contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn TF32 off, which a GPU would otherwise use in place of float32."""
    switches: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn] if device.type == "cuda" else []
    before = [each.allow_tf32 for each in switches]
    try:
        for each in switches:
            each.allow_tf32 = False
        yield
    finally:
        for each, allowed in zip(switches, before, strict=True):
            each.allow_tf32 = allowed


def _translated(model: Model, kind: Kind, dtype: torch.dtype, device: torch.device) -> Function:
    with _defaults(dtype, device):
        function = Translation(kind)(model.function)

    def run(**inputs: torch.Tensor) -> Any:
        with _defaults(dtype, device):
            if kind is plain:
                return function(**inputs)
            result = bare(function(**{name: wrapped(x, kind) for name, x in inputs.items()}))
            outputs = [
                torch.as_tensor(array(each)).to(dtype)
                for each in (result if model.returns_tuple else [result])
            ]
            return tuple(outputs) if model.returns_tuple else outputs[0]

    return run


def _same(first: Any, second: Any) -> bool:
    if isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool((first.shape, first.dtype) == (second.shape, second.dtype) and torch.allclose(first, second))


def torch_function_of(model: Model) -> Function:
    """The model's function on tensors, by name, at the speed of the same code written for PyTorch.

    The first call finds out whether the function runs rightly on tensors as they are. Most do.
    """
    chosen: dict[tuple[torch.dtype, torch.device], Function] = {}
    leader = next(
        (name for name, spec in model.specs.items() if spec.differentiable), next(iter(model.specs))
    )

    def function(**inputs: torch.Tensor) -> Any:
        key = inputs[leader].dtype, inputs[leader].device
        if key not in chosen:
            dtype = key[0] if key[0].is_floating_point else torch.get_default_dtype()
            careful, fast = (_translated(model, kind, dtype, key[1]) for kind in (kind_of(model), plain))
            chosen[key] = careful
            with torch.no_grad(), warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
                if _same(fast(**{name: x.clone() for name, x in inputs.items()}), careful(**inputs)):
                    chosen[key] = fast
        return chosen[key](**inputs)

    return function


class Oracle:
    """Values and gradients by autograd, as float64 NumPy arrays.

    `function` takes tensors by name and stands in for the model's own, as a `torch.nn` module might.
    """

    def __init__(self, model: Model, device: Any = "cpu", function: Function | None = None) -> None:
        self.model, self.device, self._given = model, torch.device(device), function
        self._functions: dict[torch.dtype, Function] = {}

    def _function(self, dtype: torch.dtype) -> Function:
        if dtype not in self._functions:
            self._functions[dtype] = self._given or _translated(
                self.model, kind_of(self.model), dtype, self.device
            )
        return self._functions[dtype]

    def __call__(
        self,
        inputs: Mapping[str, Array],
        seeds: Sequence[Array] = (),
        wrt: Iterable[str] = (),
        dtype: str = "float64",
    ) -> tuple[list[Array], dict[str, Array]]:
        """Each output, and the gradients `wrt` that `seeds`, the outputs' incoming gradients, give."""
        precision = getattr(torch, dtype)

        def tensor(value: Array) -> torch.Tensor:
            value = np.array(value, order="C")
            return torch.tensor(
                value, dtype=precision if value.dtype.kind == "f" else None, device=self.device
            )

        with torch.inference_mode(False), torch.enable_grad(), full_precision(self.device):
            leaves = {name: tensor(value) for name, value in inputs.items()}
            wanted = {name: leaves[name].requires_grad_() for name in wrt}
            try:
                with warnings.catch_warnings(action="ignore"):
                    result = self._function(precision)(**{name: x.clone() for name, x in leaves.items()})
                outputs = list(result) if self.model.returns_tuple else [result]
                for output, seed in zip(outputs, seeds, strict=False):
                    if output.shape != np.shape(seed):
                        raise OracleError(f"its result has shape {tuple(output.shape)}, not {np.shape(seed)}")
                live = [(y, tensor(seed)) for y, seed in zip(outputs, seeds, strict=False) if y.requires_grad]
                if live:
                    torch.autograd.backward([(y * seed).sum() for y, seed in live])
            except Exception as error:  # It is the user's code, and may raise anything.
                cause = str(error) if isinstance(error, OracleError) else f"{type(error).__name__}: {error}"
                raise OracleError(f"PyTorch cannot run {self.model.name}: {cause}") from error
        gradients = {name: torch.zeros_like(x) if x.grad is None else x.grad for name, x in wanted.items()}
        return [*map(_array, outputs)], {name: _array(each) for name, each in gradients.items()}

    def departure(self, inputs: Mapping[str, Array]) -> str:
        """How this oracle's value differs from that of the untouched function on its own library's arrays.

        It is empty if they agree. Some functions run on neither library as they stand, for instance where
        `sg.zeros` meets `torch.tanh`; those have no other meaning to depart from.
        """
        ours = self(inputs)[0]
        masks = [name for name, spec in self.model.specs.items() if "mask" in spec.properties]
        libraries = {"numpy": ["NumPy"], "torch": ["PyTorch"]}.get(
            self.model.library or "", ["NumPy", "PyTorch"]
        )
        departure = ""
        for library, truths in itertools.product(libraries, ([], masks)):
            given = {name: np.array(x, bool if name in truths else None) for name, x in inputs.items()}
            if (theirs := self._untouched(given, library)) is None:
                continue
            if all(map(_alike, ours, theirs)):
                return ""
            departure = f"on {library}'s own arrays the function gives another value than under the oracle"
        return departure

    def _untouched(self, inputs: Mapping[str, Array], library: str) -> list[Array] | None:
        given = inputs if library == "NumPy" else {name: torch.from_numpy(x) for name, x in inputs.items()}
        try:
            with _defaults(torch.float64, torch.device("cpu")), warnings.catch_warnings(action="ignore"):
                result = self.model.function(**given)
            parts = result if self.model.returns_tuple else [result]
            return [_array(each) if torch.is_tensor(each) else np.asarray(each, np.float64) for each in parts]
        except Exception:  # It is the user's code, and may raise anything.
            return None


def _alike(first: Array, second: Array) -> bool:
    """A function may name float32 for itself, and a wrong translation is not a matter of digits."""
    return first.shape == second.shape and np.allclose(first, second, 0, 1e-5 * np.abs(first).max() + 1e-12)


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().cpu().double().numpy()
