"""The Triton back end: the torch back end's module, with its pointwise work and row reductions fused."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import InputError
from showgrad.numeric.backends.operations import Operations
from showgrad.numeric.backends.printing import Names
from showgrad.numeric.backends.statements import Statements, suggested_name
from showgrad.numeric.backends.torch_backend import TorchBackend, TorchModule
from showgrad.numeric.backends.triton.groups import Fused, group
from showgrad.numeric.backends.triton.kernels import TritonKernel
from showgrad.numeric.plan.plan import Plan
from showgrad.numeric.plan.values import Value

_IMPORTS = """\
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from showgrad.numeric.backends.triton import library"""


class TritonStatements(Statements):
    """A kernel's results are allocated first. One that is kept for all steps is written where it is kept."""

    def __init__(
        self, sources: list[str], plan: Plan, dialect: type[Operations], names: Names, *others: Any
    ) -> None:
        self.sources, self.names, self.kernels = sources, names, group(plan)
        super().__init__(plan, dialect, names, *others)

    def _is_inlined(self, value: Value) -> bool:
        return value not in self.kernels and super()._is_inlined(value)

    def _assignment(self, value: Value, target: str, code: Callable[[Value], str]) -> str:
        if value not in self.kernels:
            return super()._assignment(value, target, code)
        return "\n".join(self._launch(fused)) if (fused := self.kernels[value]).members[-1] is value else ""

    def _launch(self, fused: Fused) -> list[str]:
        loop = self.plan.loop_of.get(fused.members[0])
        operations, held = (self._stepper(loop), self.steps) if loop else (self.all_steps, self.arrays)
        kernel = TritonKernel(fused, operations, self.numbers)
        name = self.names.new(f"{'vjp' if self.plan.seeds else 'forward'}_{suggested_name(fused.stores[-1])}")
        self.sources.append(kernel.source(name))
        places = {
            held[each]: f"{self.arrays[each]}[t]" if loop and each in self.arrays else operations.empty(each)
            for each in fused.stores
        }
        return [*(f"{each} = {place}" for each, place in places.items()), *kernel.launch(name, list(places))]

    def lines(self, backward: bool) -> list[str]:
        lines = []
        for text in super().lines(backward):
            indent = text.removesuffix(text.lstrip())
            lines += [indent + line for line in text.lstrip().splitlines()]
        return lines


class TritonModule(TorchModule):
    library = "PyTorch and Triton"
    imports = _IMPORTS

    def __init__(self, derivation: Derivation) -> None:
        super().__init__(derivation)
        self.reserved.add("library")
        self.sources: list[str] = []
        self.statements = partial(TritonStatements, self.sources)

    def source(self) -> str:
        host = super().source().rstrip()
        return "\n\n\n".join([host, *self.sources]) + "\n"


class TritonBackend(TorchBackend):
    """On CPU tensors and on NumPy arrays, the kernels run under Triton's interpreter."""

    module = TritonModule

    def __init__(self, derivation: Derivation) -> None:
        if find_spec("triton") is None:
            raise InputError(
                "the triton back end needs Triton: install showgrad[gpu], or use the torch back end"
            )
        super().__init__(derivation)


BACKEND = TritonBackend
