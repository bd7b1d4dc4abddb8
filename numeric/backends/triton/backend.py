"""The Triton back end: the torch back end's module, with its pointwise work and row reductions fused."""

from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch

from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import InputError
from showgrad.numeric.arguments import Case
from showgrad.numeric.backends.base import Backward, Values
from showgrad.numeric.backends.printing import Names
from showgrad.numeric.backends.torch_backend import TorchBackend, TorchModule
from showgrad.numeric.backends.triton.rewriting import rewritten
from showgrad.numeric.backends.triton.statements import TritonStatements
from showgrad.numeric.plan.plan import Plan

_IMPORTS = """\
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from showgrad.numeric.backends.triton import launches, library"""


def _version() -> tuple[int, ...]:
    return tuple(map(int, import_module("triton").__version__.split(".")[:2]))


class TritonModule(TorchModule):
    """`passes` holds the statements of `forward` and of `vjp`, once they are printed."""

    library = "PyTorch and Triton"
    imports = _IMPORTS
    decorators = ()

    def __init__(self, derivation: Derivation) -> None:
        super().__init__(derivation)
        self.reserved |= {"launches", "library"}
        self.passes: list[TritonStatements] = []

    def statements(self, *arguments: Any) -> TritonStatements:
        self.passes.append(TritonStatements(*arguments))
        return self.passes[-1]

    def _body(self, plan: Plan, names: Names, parameters: list[str]) -> list[str]:
        return super()._body(rewritten(plan), names, parameters)

    def source(self) -> str:
        host = super().source().rstrip()
        return "\n\n\n".join([host, *(text for each in self.passes for text in each.sources)]) + "\n"


class _Printed(NamedTuple):
    source: str
    borrowed: list[bool]


class TritonBackend(TorchBackend):
    """On CPU tensors and on NumPy arrays, the kernels run under Triton's interpreter."""

    def __init__(self, derivation: Derivation) -> None:
        if find_spec("triton") is None or _version() < (3, 6):
            raise InputError(
                "the triton back end needs Triton 3.6 or later: "
                "install showgrad[gpu], or use the torch back end"
            )
        super().__init__(derivation)

    @cached_property
    def _printed(self) -> _Printed:
        module = TritonModule(self.derivation)
        source, (_, vjp) = module.source(), module.passes
        return _Printed(source, [a in vjp.borrowed for a in vjp.plan.inputs])

    @cached_property
    def source(self) -> str:
        return self._printed.source

    def vjp(self, case: Case, inputs: Values, borrows: bool = False) -> tuple[Values, Backward]:
        """A pullback that `borrows` may read the inputs themselves, which must then stay as they are."""
        if not borrows and isinstance(inputs[0], torch.Tensor):
            inputs = [
                a.clone() if read else a for a, read in zip(inputs, self._printed.borrowed, strict=True)
            ]
        return super().vjp(case, inputs)

    def value_and_vjp(self, case: Case, inputs: Values, seeds: Values) -> tuple[Values, Values]:
        outputs, backward = self.vjp(case, inputs, borrows=True)
        return outputs, backward(seeds)


BACKEND = TritonBackend
