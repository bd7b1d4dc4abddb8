"""What a kernel asks of a back end; and the numpy back end, which runs its generated module."""

import hashlib
import linecache
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np

from showgrad.derive.derivation import Derivation
from showgrad.numeric.arguments import Arrays, Case
from showgrad.numeric.backends.module import Module
from showgrad.numeric.singular import refusing

NUMPY_ARRAYS = Arrays()

Values = Sequence[Any]
Backward = Callable[[Values], Values]
Mode = Literal["forward", "split", "fused"]
"""The outputs alone; the two passes as separate calls; or both in one."""
Shortcut = Callable[..., Any]


class Backend(Protocol):
    """Inputs and seeds come checked and contiguous, in the case's float type.

    Results have that form too, and share memory with nothing.
    """

    @property
    def source(self) -> str: ...

    def library_for(self, inputs: Values) -> Arrays: ...

    def forward(self, case: Case, inputs: Values) -> Values: ...

    def vjp(self, case: Case, inputs: Values) -> tuple[Values, Backward]: ...

    def value_and_vjp(self, case: Case, inputs: Values, seeds: Values) -> tuple[Values, Values]: ...

    def shortcuts(self, case: Case, mode: Mode) -> list[Shortcut]:
        """Nothing, or a function for each call of the mode that checks its own arguments.

        It takes the inputs and any seeds; or as a second call, the seeds and what the first saved. It gives
        the outputs, what it saved if anything, and a dict of gradients; or None if the case does not fit.
        """


def executed(source: str, namespace: dict[str, Any]) -> dict[str, Any]:
    """Run generated code, in such a way that tracebacks show its lines."""
    file = f"<showgrad kernel {hashlib.blake2b(source.encode(), digest_size=6).hexdigest()}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), namespace)
    return namespace


class NumPyBackend:
    module = Module
    singular: type[Exception] = np.linalg.LinAlgError
    """What the module's `solve` raises for a singular matrix."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation

    @cached_property
    def source(self) -> str:
        return self.module(self.derivation).source()

    @cached_property
    def _functions(self) -> dict[str, Any]:
        functions = executed(self.source, {"__name__": "kernel"})
        if "solve" in functions:
            functions["solve"] = refusing(functions["solve"], self.singular, self.derivation.model)
        return functions

    def library_for(self, inputs: Values) -> Arrays:
        return NUMPY_ARRAYS

    def _listed(self, result: Any) -> Values:
        return result if self.derivation.model.returns_tuple else [result]

    def forward(self, case: Case, inputs: Values) -> Values:
        return self._listed(self._functions["forward"](*inputs))

    def vjp(self, case: Case, inputs: Values) -> tuple[Values, Backward]:
        result, pullback = self._functions["vjp"](*inputs)

        def backward(seeds: Values) -> Values:
            return list(pullback(seeds if self.derivation.model.returns_tuple else seeds[0]).values())

        return self._listed(result), backward

    def value_and_vjp(self, case: Case, inputs: Values, seeds: Values) -> tuple[Values, Values]:
        outputs, backward = self.vjp(case, inputs)
        return outputs, backward(seeds)

    def shortcuts(self, case: Case, mode: Mode) -> list[Shortcut]:
        return []


BACKEND = NumPyBackend
