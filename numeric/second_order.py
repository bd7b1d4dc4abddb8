"""A kernel's directional derivatives and Hessians. Each is a derived program, run by the same back end."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from showgrad.derive import higher, sizes, structure
from showgrad.derive.derivation import Derivation
from showgrad.derive.derived import Derived
from showgrad.derive.errors import InputError
from showgrad.derive.nodes import Window, walk
from showgrad.derive.program import Program


class SecondOrder:
    """The part of a kernel that goes beyond gradients."""

    derivation: Derivation
    _derived: dict[tuple[Any, ...], Callable[..., Any] | None]

    def _like(self, derivation: Derivation, dense: bool) -> Callable[..., Any]:
        raise NotImplementedError

    def in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Sequence[Any]:
        raise NotImplementedError

    def _runner(self, what: str, key: tuple[str, ...], make: Callable[[Program], Program | None]) -> Any:
        if (what, *key) not in self._derived:
            program = make(self.derivation.evaluated)
            self._derived[what, *key] = (
                None
                if program is None
                else self._like(Derived(self.derivation.model, what, program), what == "hessian")
            )
        return self._derived[what, *key]

    def _moving(self, tangents: Mapping[str, Any]) -> tuple[str, ...]:
        if not isinstance(tangents, Mapping) or not tangents:
            raise InputError('give the direction first, as a dictionary such as {"w": v}')
        return Derivation(self.derivation.model, tangents).wrt

    def jvp(self, tangents: Mapping[str, Any], /, *arguments: Any, **named: Any) -> Any:
        """How fast the result changes as the named inputs move along their tangents."""
        moving = self._moving(tangents)
        run = self._runner("jvp", moving, lambda forward: higher.jvp_program(forward, moving))
        result = run(*self.in_order(arguments, named), *(tangents[name] for name in moving))
        return result if self.derivation.model.returns_tuple else result[0]

    def hvp(self, tangents: Mapping[str, Any], /, *arguments: Any, **named: Any) -> dict[str, Any]:
        """How fast each gradient changes as the named inputs move along their tangents.

        Where the result is not a scalar, its gradient `dy` follows the tangents, and is held fixed.
        """
        derivation, moving, seeds = self.derivation, self._moving(tangents), []
        if not derivation.scalar:
            if not arguments or len(arguments) + len(named) <= len(derivation.model.specs):
                raise InputError(
                    f"the result of {derivation.model.name} is not a scalar, so its gradient is needed too: "
                    "hvp(tangents, dy, **inputs)"
                )
            dy, arguments = arguments[0], arguments[1:]
            seeds = list(dy) if derivation.model.returns_tuple and isinstance(dy, tuple | list) else [dy]
            if len(seeds) != len(derivation.seeds):
                raise InputError(
                    f"{derivation.model.name} returns a tuple of {len(derivation.seeds)}; so must dy be"
                )
        run = self._runner(
            "hvp",
            moving,
            lambda forward: higher.hvp_program(forward, moving, derivation.wrt, derivation.scalar),
        )
        products = run(*self.in_order(arguments, named), *seeds, *(tangents[name] for name in moving))
        return dict(zip(derivation.wrt, products, strict=True))

    def hessian(self, /, *arguments: Any, **named: Any) -> Any:
        """Second derivatives of a scalar result, each with the axes of one input and then of the other.

        `hessian(**inputs)` gives each input's own block by name. `hessian("w", **inputs)` gives that block
        alone, and `hessian("w", "b", **inputs)` a mixed one.
        """
        derivation = self.derivation
        if not derivation.scalar:
            raise InputError(f"a Hessian needs a scalar result, and that of {derivation.model.name} is not")
        names = [each for each in arguments[:2] if isinstance(each, str)]
        inputs = self.in_order(arguments[len(names) :], named)
        if not names:
            return {name: self._block(name, name, inputs) for name in derivation.wrt}
        Derivation(derivation.model, names)
        return self._block(names[0], names[-1], inputs)

    def _block(self, name: str, other: str, inputs: Sequence[Any]) -> Any:
        def structured(forward: Program) -> Program | None:
            program = structure.hessian_program(forward, name, other)
            # A sliding window's tensor is nearly all zeros, and axes written ... can only stand first.
            if program is None or sizes.LEADING in program.outputs[0].shape[1:]:
                return None
            return (
                None
                if any(isinstance(each, Window) for each in walk(*program.definitions.values()))
                else program
            )

        if run := self._runner("hessian", (name, other), structured):
            return run(*inputs)[0]
        run = self._runner(
            "column", (name, other), lambda forward: higher.hvp_program(forward, [other], [name], True)
        )
        moved = inputs[list(self.derivation.model.specs).index(other)]
        shape = tuple(np.shape(moved))
        basis = np.eye(math.prod(shape), dtype=np.float32).reshape(-1, *shape)
        columns = [
            run(*inputs, moved.new_tensor(each) if hasattr(moved, "new_tensor") else each)[0]
            for each in basis
        ]
        block = (
            columns[0].new_empty
            if hasattr(columns[0], "new_empty")
            else lambda size: np.empty(size, columns[0].dtype)
        )
        result = block((*columns[0].shape, len(columns)))
        for place, column in enumerate(columns):
            result[..., place] = column
        return result.reshape((*columns[0].shape, *shape))
